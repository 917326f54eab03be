//! A layer norm (Ba, Kiros and Hinton, 2016), less its scale and shift.

use crate::kernels::simd::{MAX_LANES, Simd, dispatch, vectorized};
use crate::kernels::{Cpu, Element};

const EPSILON: f32 = 1e-6;

impl Cpu {
    /// `y = (x − mean) / √(variance + ε)` over each token's `channels`, a multiple of 16.
    pub fn standardise<T: Element>(&self, x: &[f32], channels: usize, y: &mut [T]) {
        assert!(x.len() == y.len() && channels.is_multiple_of(MAX_LANES));
        dispatch!(self.isa, simd => vectorized!(simd, {
            for (x, y) in x.chunks_exact(channels).zip(y.chunks_exact_mut(channels)) {
                standardise_token(simd, x, y);
            }
        }));
    }
}

#[inline(always)]
fn standardise_token<S: Simd, T: Element>(simd: S, x: &[f32], y: &mut [T]) {
    let (count, vectors) = (x.len() as f32, x.chunks_exact(S::LANES));
    let mut sum = simd.zero();
    for x in vectors.clone() {
        sum = simd.add(sum, simd.load(x, 0));
    }
    let mean = simd.splat(simd.reduce(sum, |a, b| a + b) / count);
    let mut squares = simd.zero();
    for x in vectors.clone() {
        let centred = simd.sub(simd.load(x, 0), mean);
        squares = simd.mul_add(centred, centred, squares);
    }
    let factor = simd.splat((simd.reduce(squares, |a, b| a + b) / count + EPSILON).sqrt().recip());
    for (x, y) in vectors.zip(y.chunks_exact_mut(S::LANES)) {
        simd.store(y, 0, simd.mul(simd.sub(simd.load(x, 0), mean), factor));
    }
}
