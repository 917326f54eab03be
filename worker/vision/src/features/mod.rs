//! A picture's HOG, LBP and covariance channels, summed so that any rectangle costs four reads.
//!
//! Channels are computed once for the whole picture, pixel by pixel, and pooled into cells of
//! 2x2 pixels. Rectangles are made of whole cells.

pub(crate) mod covariance;
pub(crate) mod hog;
mod integral;
pub(crate) mod lbp;
mod saliency;

use fieldmark_imaging::{Picture, Size};

pub(crate) use self::integral::{Rect, Span};
use self::{covariance::Covariance, hog::Hog, lbp::Lbp, saliency::saliency};

pub(crate) struct Channels {
    pub size: Size,
    pub hog: Hog,
    pub lbp: Lbp,
    pub covariance: Covariance,
}

impl Channels {
    pub fn new(picture: &Picture) -> Self {
        vectorised(
            #[inline(always)]
            || {
                let size = picture.size();
                let pixels = picture.pixels().as_chunks::<3>().0;
                let grey: Vec<f32> = pixels.iter().map(|&rgb| luma(rgb)).collect();
                Self {
                    size,
                    hog: Hog::new(picture),
                    lbp: Lbp::new(&grey, size),
                    covariance: Covariance::new(&grey, &saliency(picture), size),
                }
            },
        )
    }
}

/// Runs `work`, and all that is inlined into it, with the widest vectors that the processor has.
/// Rust never reorders or fuses floating-point operations, so the result is the same on all.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

/// A whole level from 0 to 255.
#[inline(always)]
fn luma([red, green, blue]: [u8; 3]) -> f32 {
    ((77 * i32::from(red) + 150 * i32::from(green) + 29 * i32::from(blue) + 128) >> 8) as f32
}

/// The nearest integer, for magnitudes under 2²². Unlike `as`, which saturates, this vectorises.
#[inline(always)]
pub(crate) fn nearest(value: f32) -> i32 {
    const SHIFT: f32 = (3 << 22) as f32;
    ((value + SHIFT).to_bits() as i32).wrapping_sub(SHIFT.to_bits() as i32)
}

/// Rounds down, likewise.
#[inline(always)]
pub(crate) fn floor(value: f32) -> i32 {
    let near = nearest(value);
    near - i32::from(near as f32 > value)
}

/// A feature's value from 0 to 1, as it is stored and compared.
#[inline(always)]
pub(crate) fn byte(value: f32) -> u8 {
    nearest(255.0 * value).clamp(0, 255) as u8
}

/// Central differences across and down a plane of `[height, width]` whose edge repeats outwards.
#[inline(always)]
pub(crate) fn slopes(plane: &[f32], width: usize) -> [Vec<f32>; 2] {
    let (mut across, mut down) = (vec![0.0; plane.len()], vec![0.0; plane.len()]);
    let last = plane.len() / width - 1;
    let row = |y: usize| &plane[y * width..][..width];
    for (y, (across, down)) in across.chunks_mut(width).zip(down.chunks_mut(width)).enumerate() {
        let (above, here, below) = (row(y.saturating_sub(1)), row(y), row((y + 1).min(last)));
        for ((out, above), below) in down.iter_mut().zip(above).zip(below) {
            *out = below - above;
        }
        if width > 1 {
            for ((out, left), right) in across[1..].iter_mut().zip(here).zip(&here[2..]) {
                *out = right - left;
            }
            across[0] = here[1] - here[0];
            across[width - 1] = here[width - 1] - here[width - 2];
        }
    }
    [across, down]
}

/// Adds by halves, which vectorises where a running sum would not.
#[inline(always)]
pub(crate) fn total<const N: usize>(mut lanes: [f32; N]) -> f32 {
    const { assert!(N.is_power_of_two()) };
    let mut half = N / 2;
    while half > 0 {
        for lane in 0..half {
            lanes[lane] += lanes[lane + half];
        }
        half /= 2;
    }
    lanes[0]
}

#[cfg(test)]
mod tests;
