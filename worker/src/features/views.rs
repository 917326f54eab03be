//! What a frozen network is shown of a picture.
//!
//! A *wide* crop has 0.875 of the picture's shorter side, and a *close* one 0.7. Augmentation
//! follows Razavian et al., "CNN Features off-the-shelf" (2014), in taking 16 views: the picture,
//! five crops and two rotations, each with its mirror. They train on each view. We average them,
//! since fusion needs one row a picture.

use fieldmark_imaging::{Error, Picture, Size};

/// Raised with any change to what a network is shown, its side included.
pub const VERSION: u32 = 1;

const WIDE: f64 = 0.875;
const CLOSE: f64 = 0.7;
/// Of a longer picture only the middle is used, which keeps the resized one small.
const MOST_ASPECT: u32 = 3;
const TURN_DEGREES: f32 = 20.0;

#[derive(Clone, Copy, serde::Serialize)]
pub enum Views {
    /// The wide crop at the centre.
    One,
    /// Its mirror, and the close crop at the centre.
    Two,
    /// The wide crop; close ones at the centre, at the corners and turned each way; their mirrors.
    Augmented,
}

impl Views {
    pub fn count(self) -> usize {
        match self {
            Self::One => 1,
            Self::Two => 2,
            Self::Augmented => 16,
        }
    }

    /// `[views, side, side, 3]`
    pub fn of(self, picture: &Picture, side: u32) -> Result<Vec<u8>, Error> {
        let middle = middle(picture)?;
        let resized = |share: f64| {
            let shorter = (f64::from(side) / share).round();
            middle.resized(middle.size().scaled(shorter / f64::from(middle.size().shorter())))
        };
        let margins =
            |picture: &Picture| (picture.size().width - side, picture.size().height - side);
        let centre = |picture: &Picture, degrees| {
            let (across, down) = margins(picture);
            cut(picture, side, (across / 2, down / 2), degrees)
        };
        let mut views = centre(&resized(WIDE)?, 0.0);
        match self {
            Self::One => {}
            Self::Two => {
                mirror(&mut views, side);
                views.extend(centre(&resized(CLOSE)?, 0.0));
            }
            Self::Augmented => {
                let close = resized(CLOSE)?;
                let (right, bottom) = margins(&close);
                for corner in [(0, 0), (right, 0), (0, bottom), (right, bottom)] {
                    views.extend(cut(&close, side, corner, 0.0));
                }
                for degrees in [0.0, TURN_DEGREES, -TURN_DEGREES] {
                    views.extend(centre(&close, degrees));
                }
                let plain = views.len();
                views.extend_from_within(..);
                mirror(&mut views[plain..], side);
            }
        }
        Ok(views)
    }
}

fn mirror(views: &mut [u8], side: u32) {
    views.as_chunks_mut::<3>().0.chunks_mut(side as usize).for_each(<[_]>::reverse);
}

fn middle(picture: &Picture) -> Result<Picture, Error> {
    let Size { width, height } = picture.size();
    let size = Size::new(width.min(MOST_ASPECT * height), height.min(MOST_ASPECT * width));
    let corner = ((width - size.width) / 2, (height - size.height) / 2);
    Picture::from_rgb(size, copy(picture, size, corner))
}

fn copy(picture: &Picture, size: Size, (left, top): (u32, u32)) -> Vec<u8> {
    let rows = picture.pixels().chunks(3 * picture.size().width as usize).skip(top as usize);
    let rows = rows.map(|row| &row[3 * left as usize..][..3 * size.width as usize]);
    Vec::from_iter(rows.take(size.height as usize)).concat()
}

/// A square, turned about its centre and sampled bilinearly.
fn cut(picture: &Picture, side: u32, (left, top): (u32, u32), degrees: f32) -> Vec<u8> {
    if degrees == 0.0 {
        return copy(picture, Size::new(side, side), (left, top));
    }
    let (Size { width, height }, pixels) = (picture.size(), picture.pixels().as_chunks::<3>().0);
    let ((sin, cos), half) = (libm::sincosf(degrees.to_radians()), (side - 1) as f32 / 2.0);
    let neighbours = |at: f32, extent: u32| {
        let at = at.clamp(0.0, (extent - 1) as f32);
        (at as usize, (at as usize + 1).min(extent as usize - 1), at - (at as usize) as f32)
    };
    let mut view = Vec::with_capacity(3 * (side * side) as usize);
    for down in (0..side).map(|y| y as f32 - half) {
        for across in (0..side).map(|x| x as f32 - half) {
            let (x0, x1, dx) = neighbours(left as f32 + half + cos * across - sin * down, width);
            let (y0, y1, dy) = neighbours(top as f32 + half + sin * across + cos * down, height);
            view.extend([0, 1, 2].map(|channel| {
                let [upper, lower] = [y0, y1].map(|y| {
                    let [a, b] =
                        [x0, x1].map(|x| f32::from(pixels[y * width as usize + x][channel]));
                    a + (b - a) * dx
                });
                (upper + (lower - upper) * dy + 0.5) as u8
            }));
        }
    }
    view
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Red is x, and green is y.
    fn ramp(width: u32, height: u32) -> Picture {
        let pixels = (0..height).flat_map(|y| (0..width).flat_map(move |x| [x as u8, y as u8, 0]));
        Picture::from_rgb(Size::new(width, height), pixels.collect()).unwrap()
    }

    /// Where in the picture each view of 56 pixels starts.
    fn starts(views: Views, picture: &Picture) -> Vec<[u8; 2]> {
        let pixels = views.of(picture, 56).unwrap();
        assert_eq!(pixels.len(), views.count() * 3 * 56 * 56);
        pixels.chunks(3 * 56 * 56).map(|view| [view[0], view[1]]).collect()
    }

    #[test]
    fn views_are_cut_where_they_should_be() {
        // These need no resizing for a wide crop and for a close one.
        let (wide, close) = (ramp(100, 64), ramp(100, 80));
        assert_eq!(starts(Views::One, &wide), [[22, 4]]);
        assert_eq!(starts(Views::Two, &wide)[0], [77, 4]);
        assert_eq!(starts(Views::Two, &close)[1], [22, 12]);
        let all = starts(Views::Augmented, &close);
        assert_eq!(all[1..6], [[0, 0], [44, 0], [0, 24], [44, 24], [22, 12]]);
        // The centre's corner is 27.5 pixels from (49.5, 39.5) each way, before it is turned.
        assert_eq!(all[6..8], [[33, 4], [14, 23]]);
        assert_eq!(all[9..11], [[55, 0], [99, 0]]);
    }

    #[test]
    fn tiny_and_very_long_pictures_have_views() {
        for (width, height) in [(1, 1), (1500, 1), (2, 1500)] {
            assert_eq!(starts(Views::Augmented, &ramp(width, height)).len(), 16);
        }
    }
}
