//! Pictures for this crate's tests.

use crate::{Picture, PixelBox, Size};

pub fn boxed(corners: [u32; 4]) -> PixelBox {
    corners.try_into().unwrap()
}

pub fn painted(width: u32, height: u32, paint: impl Fn(u32, u32) -> [u8; 3]) -> Picture {
    let pixels = (0..width * height).flat_map(|at| paint(at % width, at / width));
    Picture::from_rgb(Size::new(width, height), pixels.collect()).unwrap()
}

/// Smooth enough to survive JPEG, and different under every flip, turn and shift.
pub fn waves(width: u32, height: u32) -> Picture {
    painted(width, height, |x, y| {
        let (x, y) = (f64::from(x), f64::from(y));
        [x / 9.0, y / 7.0, (x + y) / 23.0].map(|phase| (128.0 + 100.0 * phase.sin()) as u8)
    })
}

/// The mean absolute difference, in grey levels.
pub fn distance(a: &[u8], b: &[u8]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / a.len() as f64
}
