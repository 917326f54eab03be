//! Windows that follow the box in size and shape, so that a small crop keeps the object's detail.
//!
//! ```text
//! √(window area)  = √(box area) · scale          scale   ~ U(0.75, 1.3)
//! width / height  = √(box aspect) · exp(stretch) stretch ~ U(−0.29, 0.29)
//! centre          = box centre + shift · box     shift   ~ U(−0.12, 0.12) on each axis
//! ```
//!
//! Each side is then cut to the picture's, and the window is moved inside.

use std::ops::Range;

use rand::{Rng, RngExt};

use crate::{PixelBox, Size, resample::Window};

const SCALE: Range<f64> = 0.75..1.3;
const STRETCH: Range<f64> = -0.29..0.29;
const SHIFT: Range<f64> = -0.12..0.12;
/// The `scale` of the test window, which is neither stretched nor shifted.
pub const TEST_SCALE: f64 = 1.05;

pub(crate) fn training_window(picture: Size, object: PixelBox, rng: &mut impl Rng) -> Window {
    let (scale, stretch) = (rng.random_range(SCALE), rng.random_range(STRETCH));
    window(picture, object, scale, stretch, [SHIFT; 2].map(|shift| rng.random_range(shift)))
}

pub(crate) fn test_window(picture: Size, object: PixelBox) -> Window {
    window(picture, object, TEST_SCALE, 0.0, [0.0; 2])
}

fn window(picture: Size, object: PixelBox, scale: f64, stretch: f64, shift: [f64; 2]) -> Window {
    let side = (object.area() as f64).sqrt() * scale;
    let aspect = (f64::from(object.width()) / f64::from(object.height())).sqrt() * stretch.exp();
    let place = |length: f64, start: u32, span: u32, shift: f64, extent: u32| {
        let length = length.min(extent.into());
        let centre = f64::from(start) + f64::from(span) * (0.5 + shift);
        ((centre - length / 2.0).clamp(0.0, f64::from(extent) - length), length)
    };
    let (left, width) =
        place(side * aspect.sqrt(), object.left(), object.width(), shift[0], picture.width);
    let (top, height) =
        place(side / aspect.sqrt(), object.top(), object.height(), shift[1], picture.height);
    Window { left, top, width, height }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::testing::boxed;

    fn rounded(window: Window) -> [f64; 4] {
        [window.left, window.top, window.width, window.height].map(|v| (v * 10.0).round() / 10.0)
    }

    #[test]
    fn the_test_window_is_halfway_between_the_box_and_a_square() {
        let window = test_window(Size::new(1000, 1000), boxed([100, 400, 900, 450]));
        assert_eq!(rounded(window), [290.0, 372.5, 420.0, 105.0]);
    }

    #[test]
    fn a_window_is_cut_to_the_picture_and_then_moved_inside() {
        let window = test_window(Size::new(300, 100), boxed([200, 0, 300, 100]));
        assert_eq!(rounded(window), [195.0, 0.0, 105.0, 100.0]);
    }

    #[test]
    fn training_windows_fill_the_stated_ranges() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut ranges = [(f64::MAX, f64::MIN); 4];
        for _ in 0..20_000 {
            let w = training_window(Size::new(1000, 1000), boxed([300, 450, 700, 550]), &mut rng);
            let drawn = [
                (w.width * w.height).sqrt() / 200.0,
                (w.width / w.height / 2.0).ln(),
                (w.left + w.width / 2.0 - 500.0) / 400.0,
                (w.top + w.height / 2.0 - 500.0) / 100.0,
            ];
            for ((low, high), value) in ranges.iter_mut().zip(drawn) {
                (*low, *high) = (low.min(value), high.max(value));
            }
        }
        let thousandths = ranges.map(|(low, high)| [low, high].map(|v| (v * 1e3).round() as i32));
        assert_eq!(thousandths, [[750, 1300], [-290, 290], [-120, 120], [-120, 120]]);
    }
}
