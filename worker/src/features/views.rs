//! What a frozen network is shown of a picture.
//!
//! The picture is resized so that its shorter side is 256/224 of the network's, and the plain view
//! is its centre. Augmentation follows Razavian et al., "CNN Features off-the-shelf" (2014), in
//! taking 16 views: the whole picture, five crops and two rotations, each with its mirror. They
//! train on each view. We average them, since fusion needs one row a picture.

use fieldmark_imaging::{Error, Picture, Size};

const MARGIN: f64 = 256.0 / 224.0;
/// Of a longer picture only the middle is used, which keeps the resized one small.
const MOST_ASPECT: u32 = 3;
const TURN_DEGREES: f32 = 20.0;

pub fn count(augment: bool) -> usize {
    if augment { 16 } else { 1 }
}

/// `[views, side, side, 3]`
pub fn of(picture: &Picture, side: u32, augment: bool) -> Result<Vec<u8>, Error> {
    let middle = middle(picture)?;
    let shorter = (f64::from(side) * MARGIN).round();
    let size = middle.size().scaled(shorter / f64::from(middle.size().shorter()));
    let (resized, right, bottom) = (middle.resized(size)?, size.width - side, size.height - side);
    let centre = (right / 2, bottom / 2);
    let mut views = cut(&resized, side, centre, 0.0);
    if augment {
        for corner in [(0, 0), (right, 0), (0, bottom), (right, bottom)] {
            views.extend(cut(&resized, side, corner, 0.0));
        }
        for degrees in [TURN_DEGREES, -TURN_DEGREES] {
            views.extend(cut(&resized, side, centre, degrees));
        }
        views.extend(picture.resized(Size::new(side, side))?.pixels());
        let plain = views.len();
        views.extend_from_within(..);
        views[plain..].as_chunks_mut::<3>().0.chunks_mut(side as usize).for_each(<[_]>::reverse);
    }
    Ok(views)
}

fn middle(picture: &Picture) -> Result<Picture, Error> {
    let Size { width, height } = picture.size();
    let size = Size::new(width.min(MOST_ASPECT * height), height.min(MOST_ASPECT * width));
    let (left, top) = ((width - size.width) as usize / 2, (height - size.height) as usize / 2);
    let rows = picture.pixels().chunks(3 * width as usize).skip(top).take(size.height as usize);
    let rows = Vec::from_iter(rows.map(|row| &row[3 * left..][..3 * size.width as usize]));
    Picture::from_rgb(size, rows.concat())
}

/// A square, turned about its centre and sampled bilinearly. The picture's edge goes on outside it.
fn cut(picture: &Picture, side: u32, (left, top): (u32, u32), degrees: f32) -> Vec<u8> {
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

    #[test]
    fn views_are_the_centre_the_corners_two_turns_the_whole_and_their_mirrors() {
        let picture = ramp(100, 64);
        let views = of(&picture, 56, true).unwrap();
        let views = Vec::from_iter(views.chunks(3 * 56 * 56));
        assert_eq!(views.len(), count(true));
        assert_eq!(views[0], of(&picture, 56, false).unwrap());
        let starts = Vec::from_iter(views.iter().map(|view| [view[0], view[1]]));
        assert_eq!(starts[..5], [[22, 4], [0, 0], [44, 0], [0, 8], [44, 8]]);
        // The centre's corner is 27.5 pixels from (49.5, 31.5) each way, before it is turned.
        assert_eq!(starts[5..8], [[33, 0], [14, 15], [0, 0]]);
        assert_eq!(starts[8..10], [[77, 4], [55, 0]]);
    }

    #[test]
    fn tiny_and_very_long_pictures_have_views() {
        for (width, height) in [(1, 1), (1500, 1), (2, 1500)] {
            assert_eq!(of(&ramp(width, height), 32, true).unwrap().len(), 16 * 32 * 32 * 3);
        }
    }
}
