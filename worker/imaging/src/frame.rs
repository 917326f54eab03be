//! Windows for a network that regresses the box: most of the picture, with the object in it.

use rand::{Rng, RngExt};

use crate::{PixelBox, Size, resample::Window};

/// Each side of the picture is cut by up to this share of its margin around the object,
const OF_MARGIN: f64 = 0.8;
/// and this share of the object's side.
const OF_OBJECT: f64 = 0.08;

/// Small cuts are the likelier, since a detector is given whole pictures.
pub(crate) fn training_window(picture: Size, object: PixelBox, rng: &mut impl Rng) -> Window {
    let mut axis = |start: u32, end: u32, extent: u32| {
        let [before, after] = [start, extent - end].map(|margin| {
            let most = OF_MARGIN * f64::from(margin) + OF_OBJECT * f64::from(end - start);
            most * rng.random::<f64>() * rng.random::<f64>()
        });
        (before, f64::from(extent) - before - after)
    };
    let (left, width) = axis(object.left(), object.right(), picture.width);
    let (top, height) = axis(object.top(), object.bottom(), picture.height);
    Window { left, top, width, height }
}

/// The part of `object` that is in `window`, as fractions of it.
pub(crate) fn edges(object: PixelBox, window: Window) -> [f32; 4] {
    let across = |x: u32| (f64::from(x) - window.left) / window.width;
    let down = |y: u32| (f64::from(y) - window.top) / window.height;
    [across(object.left()), down(object.top()), across(object.right()), down(object.bottom())]
        .map(|edge| edge.clamp(0.0, 1.0) as f32)
}

/// The edges of the same box in the mirrored picture.
pub fn mirrored([left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
    [1.0 - right, top, 1.0 - left, bottom]
}
