//! Arithmetic on slices. The order of each sum is fixed, whatever the width of the vectors.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

/// The values that are worked on together: four of the widest vectors.
pub(crate) const WIDTH: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Lanes(pub [f32; WIDTH]);

/// A multiple of [`WIDTH`] values, placed so that no vector straddles two cache lines.
#[derive(Clone)]
pub(crate) struct Aligned(Vec<Lanes>);

impl Aligned {
    /// At least `length` of them.
    pub fn zeros(length: usize) -> Self {
        Self(vec![Lanes::zeroed(); length.div_ceil(WIDTH)])
    }

    /// Adds zeros, if need be, up to at least `length` values.
    pub fn grow(&mut self, length: usize) {
        self.0.resize(length.div_ceil(WIDTH).max(self.0.len()), Lanes::zeroed());
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// Runs `work`, and all that is inlined into it, with the widest vectors that the processor has.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<WIDTH>(), b.as_chunks::<WIDTH>());
    let mut sums = [0.0; WIDTH];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..WIDTH {
            sums[lane] += a[lane] * b[lane];
        }
    }
    let quarters: [f32; 16] =
        std::array::from_fn(|at| (sums[at] + sums[at + 16]) + (sums[at + 32] + sums[at + 48]));
    quarters.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Σ term(x), in double precision.
#[inline(always)]
pub(crate) fn sum_of(values: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for chunk in chunks {
        for (sum, &x) in sums.iter_mut().zip(chunk) {
            *sum += term(x.into());
        }
    }
    sums.iter().sum::<f64>() + rest.iter().map(|&x| term(x.into())).sum::<f64>()
}

#[inline(always)]
pub(crate) fn add_scaled(sums: &mut [f32], factor: f32, values: &[f32]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

/// exp(−x) for x ≥ 0, without branches. It stops falling at x = 40, far above the subnormal
/// numbers that would slow later products.
#[inline(always)]
pub(crate) fn decay(x: f32) -> f32 {
    // Adding this rounds to a whole number, and leaves that number in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let exponent = x.min(40.0) * -std::f32::consts::LOG2_E;
    let whole = exponent + ROUNDER;
    let rest = (exponent - (whole - ROUNDER)) * std::f32::consts::LN_2;
    let taylor = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = taylor.into_iter().fold(1.0 / 720.0, |sum: f32, term| sum * rest + term);
    f32::from_bits(series.to_bits().wrapping_add(whole.to_bits() << 23))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decay_is_the_exponential() {
        assert_eq!(decay(0.0), 1.0);
        for x in (0..10_000).map(|step| step as f32 / 100.0) {
            assert!((f64::from(decay(x)) - f64::from(-x).exp()).abs() < 3e-7, "at {x}");
        }
    }
}
