//! Local response normalisation (Krizhevsky, Sutskever and Hinton, 2012), on `[pixels, channels]`.
//!
//! With each sum over the five nearest channels:
//!
//! ```text
//! s = k + α·Σ x²        y = x·s^−β        dx = dy·s^−β − 2αβ·x·Σ dy·x·s^(−β−1)
//! ```
//!
//! As in the paper, and unlike in PyTorch, α is not divided by five.

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::simd::{MAX_LANES, Simd, dispatch, vectorized};
use super::{Buffer, Cpu, Element};

pub const K: f32 = 2.0;
pub const ALPHA: f32 = 1e-4;
/// The kernel takes this power as two square roots.
pub const BETA: f32 = 0.75;
/// Channels summed on each side.
pub const REACH: usize = 2;

/// Pixels whose terms are stored before any is read back at an offset, which would stall.
const PIXELS_PER_TASK: usize = 16;

impl Cpu {
    pub fn response_norm<T: Element>(&self, x: &[T], channels: usize) -> Buffer<T> {
        self.respond(x, None, channels)
    }

    pub fn response_norm_backward<T: Element>(
        &self,
        x: &[T],
        dy: &[T],
        channels: usize,
    ) -> Buffer<T> {
        assert_eq!(x.len(), dy.len());
        self.respond(x, Some(dy), channels)
    }

    fn respond<T: Element>(&self, x: &[T], dy: Option<&[T]>, channels: usize) -> Buffer<T> {
        assert!(x.len().is_multiple_of(channels));
        let task_len = PIXELS_PER_TASK * channels;
        let mut result = self.pool.take(x.len());
        result.par_chunks_mut(task_len).enumerate().for_each(|(task, to)| {
            let (x, dy) = (&x[task * task_len..], dy.map(|dy| &dy[task * task_len..]));
            dispatch!(self.isa, simd => respond(simd, x, dy, channels, to));
        });
        result
    }
}

/// Writes `y`, or given `dy` writes `dx`.
fn respond<S: Simd, T: Element>(simd: S, x: &[T], dy: Option<&[T]>, channels: usize, to: &mut [T]) {
    // A pixel's terms lie between vectors of zeros, which stand for the channels beyond each end.
    let pitch = channels.next_multiple_of(MAX_LANES) + MAX_LANES;
    let len = PIXELS_PER_TASK * pitch + MAX_LANES;
    let start = |pixel: usize| MAX_LANES + pixel * pitch;
    with_scratch(3 * len, |scratch| {
        vectorized!(simd, {
            scratch[..2 * len].fill(0.0);
            let (squares, scratch) = scratch.split_at_mut(len);
            let (terms, direct) = scratch.split_at_mut(len);
            let pixels = x[..to.len()].chunks_exact(channels).enumerate();
            for (pixel, x) in pixels.clone() {
                for at in simd.vectors(channels) {
                    let x = simd.load(x, at);
                    simd.store(squares, start(pixel) + at, simd.mul(x, x));
                }
            }
            for ((pixel, x), to) in pixels.clone().zip(to.chunks_exact_mut(channels)) {
                for at in simd.vectors(channels) {
                    let place = start(pixel) + at;
                    let s = simd.mul_add(
                        neighbours(simd, squares, place),
                        simd.splat(ALPHA),
                        simd.splat(K),
                    );
                    let fourth_root = simd.sqrt(simd.sqrt(s));
                    let reciprocal = simd.div(simd.splat(1.0), s);
                    let power = simd.mul(fourth_root, reciprocal);
                    let x = simd.load(x, at);
                    match dy {
                        None => simd.store(to, at, simd.mul(x, power)),
                        Some(dy) => {
                            let slope = simd.mul(simd.load(dy, pixel * channels + at), power);
                            simd.store(direct, place, slope);
                            simd.store(terms, place, simd.mul(slope, simd.mul(x, reciprocal)));
                        }
                    }
                }
            }
            if dy.is_none() {
                return;
            }
            for ((pixel, x), to) in pixels.zip(to.chunks_exact_mut(channels)) {
                for at in simd.vectors(channels) {
                    let place = start(pixel) + at;
                    let x = simd.mul(simd.load(x, at), simd.splat(-2.0 * ALPHA * BETA));
                    let dx =
                        simd.mul_add(x, neighbours(simd, terms, place), simd.load(direct, place));
                    simd.store(to, at, dx);
                }
            }
        })
    });
}

#[inline(always)]
fn neighbours<S: Simd>(simd: S, values: &[f32], centre: usize) -> S::Vector {
    let values = &values[centre - REACH..][..2 * REACH + S::LANES];
    let mut sum = simd.load(values, 0);
    for at in 1..2 * REACH + 1 {
        sum = simd.add(sum, simd.load(values, at));
    }
    sum
}
