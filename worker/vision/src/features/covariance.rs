//! Region covariance (Tuzel, Porikli and Meer, 2006) of x, y, I, |Ix| and |Iy|.
//!
//! A rectangle is described by the nine correlations that can vary (x and y never correlate), and
//! by the mean and the deviation of I, |Ix| and |Iy|. The moments of x and y alone follow from the
//! rectangle, which leaves 15 sums to keep. The mean saliency makes a sixteenth. All are whole
//! numbers below 2⁵³, so `f64` is exact.

use fieldmark_imaging::Size;

use super::{
    Rect, Span,
    integral::{CELL, Integral},
    slopes,
};

pub(crate) const STATISTICS: usize = 16;
/// The variables I, |Ix|, |Iy|, x and y are numbered 0 to 4.
const PAIRS: [(usize, usize); 9] =
    [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3), (0, 4), (1, 4), (2, 4)];
/// Added to each variance, so that noise in a flat area does not correlate.
const FLOOR: f32 = 1.0;

/// Sums of the first three variables, of their squares, of the products in [`PAIRS`], and of
/// saliency.
pub(crate) struct Covariance(Integral<f64, 16>);

impl Covariance {
    #[inline(always)]
    pub(super) fn new(grey: &[f32], saliency: &[f32], size: Size) -> Self {
        let width = size.width as usize;
        let [gx, gy] = slopes(grey, width);
        Self(Integral::new(
            size,
            #[inline(always)]
            |y, cells: &mut [[f64; 16]]| {
                let (grey, gx, gy) = (
                    &grey[y * width..][..width],
                    &gx[y * width..][..width],
                    &gy[y * width..][..width],
                );
                for (column, cell) in cells.iter_mut().enumerate() {
                    // One cell's sums are below 2²⁴, so `f32` is exact too.
                    let mut sums = [0.0; 16];
                    for x in column * CELL..width.min((column + 1) * CELL) {
                        let salient = saliency[y * width + x];
                        let (i, a, b) = (grey[x], gx[x].abs(), gy[x].abs());
                        let (x, y) = (x as i32 as f32, y as i32 as f32);
                        let first = [i, a, b, i, a, b, i, i, a, i, a, b, i, a, b, salient];
                        let second = [1.0, 1.0, 1.0, i, a, b, a, b, b, x, x, x, y, y, y, 1.0];
                        for lane in 0..16 {
                            sums[lane] += first[lane] * second[lane];
                        }
                    }
                    for lane in 0..16 {
                        cell[lane] += f64::from(sums[lane]);
                    }
                }
            },
        ))
    }

    /// Correlations, means, deviations and saliency, each brought to about 0 to 1.
    #[inline(always)]
    pub fn statistics(&self, rect: Rect) -> [f32; STATISTICS] {
        let (mut moments, each) = (self.0.sums(rect), 1.0 / f64::from(rect.pixels()));
        for moment in &mut moments {
            *moment *= each;
        }
        let (x, y) = (uniform(rect.across), uniform(rect.down));
        let means = [moments[0], moments[1], moments[2], x.0, y.0];
        let variance = |at: usize| (moments[3 + at] - means[at] * means[at]) as f32 + FLOOR;
        let variances = [variance(0), variance(1), variance(2), x.1 + FLOOR, y.1 + FLOOR];

        // Every statistic is offset + scale/√under, so that all share one root and one division.
        let (mut scale, mut under) = ([0.0; 16], [1.0; 16]);
        for (nth, (a, b)) in PAIRS.into_iter().enumerate() {
            scale[nth] = 0.5 * (moments[6 + nth] - means[a] * means[b]) as f32;
            under[nth] = variances[a] * variances[b];
        }
        for at in 0..3 {
            let mean = means[at] as f32 + FLOOR;
            (scale[9 + at], under[9 + at]) = (mean / if at == 0 { 16.0 } else { 10.0 }, mean);
            (scale[12 + at], under[12 + at]) = (variances[at] / 100.0, variances[at]);
        }
        scale[15] = moments[15] as f32 / 255.0;
        let mut statistics = [0.0; 16];
        for lane in 0..16 {
            let offset = if lane < PAIRS.len() { 0.5 } else { 0.0 };
            statistics[lane] = offset + scale[lane] / under[lane].sqrt();
        }
        statistics
    }
}

/// The mean and variance of a span's coordinates.
#[inline(always)]
fn uniform(span: Span) -> (f64, f32) {
    let length = span.len() as i32 as f32;
    (f64::from((span.start + span.end - 1) as i32) / 2.0, (length * length - 1.0) / 12.0)
}
