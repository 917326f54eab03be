//! Which pixels show the object.

use fieldmark_imaging::{Picture, PixelBox, Size};

use crate::view::{resized, sources};

/// The object's pixels in a picture. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreground {
    /// The picture's size.
    picture: Size,
    /// The mask's size, which is the one that the picture was segmented at.
    size: Size,
    mask: Vec<bool>,
}

impl Foreground {
    /// `mask` is `[height, width]` of `size`, and not empty.
    pub(crate) fn new(picture: Size, size: Size, mask: Vec<bool>) -> Self {
        Self { picture, size, mask }
    }

    /// The smallest box around the object, in the picture's pixels.
    pub fn bounds(&self) -> PixelBox {
        let [mut left, mut top, mut right, mut bottom] = [u32::MAX, u32::MAX, 0, 0];
        for (y, row) in (0..).zip(self.mask.chunks_exact(self.size.width as usize)) {
            if let Some(first) = row.iter().position(|&inside| inside) {
                let last = row.iter().rposition(|&inside| inside).unwrap_or(first);
                (left, right) = (left.min(first as u32), right.max(last as u32 + 1));
                (top, bottom) = (top.min(y), y + 1);
            }
        }
        let bounds = PixelBox::new(left, top, right, bottom).expect("the mask is not empty");
        bounds.scaled(self.size, self.picture)
    }

    /// `picture`, at any size, with its background painted `colour` and a soft edge between.
    pub fn blanked(&self, picture: &Picture, colour: [u8; 3]) -> Picture {
        let levels = self.mask.iter().flat_map(|&inside| [255 * u8::from(inside); 3]).collect();
        let mask = Picture::from_rgb(self.size, levels).expect("the mask has its stated size");
        let mask = resized(&mask, picture.size());
        let pixels = (picture.pixels().iter().zip(mask.pixels())).zip(colour.iter().cycle()).map(
            |((&level, &opacity), &blank)| {
                let [level, opacity, blank] = [level, opacity, blank].map(u32::from);
                ((level * opacity + blank * (255 - opacity) + 127) / 255) as u8
            },
        );
        Picture::from_rgb(picture.size(), pixels.collect()).expect("the size is unchanged")
    }

    /// Tells whether a pixel is the object's, in `part` of the picture once resized to `size`.
    pub(crate) fn within(&self, part: PixelBox, size: Size) -> impl Fn([u32; 2]) -> bool {
        let axis = |start: u32, length: u32, resized: u32, picture: u32, mask: u32| {
            let place = |at| (2 * at + 1) * mask as usize / (2 * picture as usize);
            sources(start, length, resized).map(place).collect::<Vec<_>>()
        };
        let (picture, mask) = (self.picture, self.size);
        let columns = axis(part.left(), part.width(), size.width, picture.width, mask.width);
        let rows = axis(part.top(), part.height(), size.height, picture.height, mask.height);
        move |[x, y]| self.mask[rows[y as usize] * mask.width as usize + columns[x as usize]]
    }
}
