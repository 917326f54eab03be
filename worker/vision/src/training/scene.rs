//! One training image at the working size, and its mirror image.

use std::cell::OnceCell;

use fieldmark_imaging::{Header, Picture, PixelBox, Size};
use rand::{Rng, RngExt};

use super::Example;
use crate::{
    Error,
    features::Channels,
    resize::{fitted, mirrored},
    window::Window,
};

pub(super) struct Scene {
    pub id: u64,
    pub picture: Picture,
    pub object: Window,
    views: [OnceCell<Channels>; 2],
}

impl Scene {
    pub fn new(example: &Example, side: u32) -> Result<Self, Error> {
        let (id, (size, object)) = (example.id, measure(example)?);
        let picture = Picture::decode_resized(example.jpeg, fitted(size, side))
            .map_err(|source| Error::Picture { id, source })?;
        let object = Window::scaled(object, size, picture.size());
        Ok(Self { id, picture, object, views: Default::default() })
    }

    pub fn channels(&self, mirror: bool) -> &Channels {
        self.views[usize::from(mirror)].get_or_init(|| {
            if mirror {
                Channels::new(&mirrored(&self.picture))
            } else {
                Channels::new(&self.picture)
            }
        })
    }

    /// Where a window of the picture is in either view.
    pub fn seen(&self, window: Window, mirror: bool) -> Window {
        if mirror { window.mirrored(self.picture.size()) } else { window }
    }

    /// Moves each edge at random, with a deviation of `spread` times the window's side.
    pub fn jittered(&self, window: Window, spread: f32, rng: &mut impl Rng) -> Window {
        // Three uniform numbers sum to something near enough to normal, with variance ¼.
        let mut normal = || 2.0 * (rng.random::<[f32; 3]>().iter().sum::<f32>() - 1.5);
        window.moved([(); 4].map(|()| spread * normal()), self.picture.size())
    }
}

/// The picture's size and the part of the box inside it, from the header alone.
pub(super) fn measure(example: &Example) -> Result<(Size, PixelBox), Error> {
    let id = example.id;
    let size = Header::read(example.jpeg).map_err(|source| Error::Picture { id, source })?.size;
    Ok((size, example.object.clipped(size).ok_or(Error::BoxOutsidePicture { id })?))
}
