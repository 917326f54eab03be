//! Attention (Vaswani et al., 2017), with a softmax in base two and no scale of its own:
//!
//! ```text
//! y[i] = Σ_j 2^(q[i]·k[j]) · v[j] / Σ_j 2^(q[i]·k[j])
//! ```
//!
//! A head's keys and values are packed as weights are. One tile of queries at a time then goes
//! through both products and the softmax, so memory is linear in the tokens.

use super::exponential::exp2;
use super::{Product, tiles};
use crate::kernels::buffer::with_scratch;
use crate::kernels::pack::{interleave, transpose};
use crate::kernels::simd::{Simd, dispatch, vectorized};
use crate::kernels::tile::{MAX_ROWS, run_tile};
use crate::kernels::{Cpu, Element};

/// The channels of a head, and a multiple of every instruction set's panel.
pub const HEAD_WIDTH: usize = 64;

impl Cpu {
    /// The rows that [`Cpu::attend`] reads of the keys and values of so many tokens.
    pub fn attended_rows(tokens: usize) -> usize {
        tokens.next_multiple_of(HEAD_WIDTH) + 1
    }

    /// Replaces each of `queries` with what it attends to. All three are `[rows, channels]`. The
    /// keys and values have [`Cpu::attended_rows`], which after the first `tokens` hold zeros.
    pub fn attend<T: Element>(
        &self,
        queries: &mut [T],
        [keys, values]: [&[T]; 2],
        tokens: usize,
        channels: usize,
    ) {
        assert!(channels.is_multiple_of(HEAD_WIDTH));
        for first in (0..channels).step_by(HEAD_WIDTH) {
            let head = Head { first, keys, values, tokens, channels };
            dispatch!(self.isa, simd => head.run(simd, queries));
        }
    }
}

struct Head<'a, T> {
    /// Its first channel.
    first: usize,
    keys: &'a [T],
    values: &'a [T],
    tokens: usize,
    channels: usize,
}

impl<T: Element> Head<'_, T> {
    fn run<S: Simd>(&self, simd: S, queries: &mut [T]) {
        let &Self { first, tokens, channels, .. } = self;
        let pitch = tokens.next_multiple_of(HEAD_WIDTH);
        let packed_len = pitch * HEAD_WIDTH / T::PER_WORD;
        let key_panel = HEAD_WIDTH / T::PER_WORD * S::PANEL;
        let value_panel = tokens.div_ceil(T::PER_WORD) * S::PANEL;
        with_scratch(2 * (packed_len + MAX_ROWS * pitch), |scratch| {
            let (keys, scratch) = scratch.split_at_mut(packed_len);
            let (values, scratch) = scratch.split_at_mut(packed_len);
            let (sums, shares) = scratch.split_at_mut(MAX_ROWS * pitch);
            let keys = &mut keys[..tokens.div_ceil(S::PANEL) * key_panel];
            let values = &mut values[..HEAD_WIDTH / S::PANEL * value_panel];
            let shares: &mut [T] = bytemuck::cast_slice_mut(shares);
            vectorized!(simd, {
                for (index, to) in keys.chunks_exact_mut(key_panel).enumerate() {
                    let band = &self.keys[index * S::PANEL * channels + first..];
                    let band = bytemuck::cast_slice(&band[..S::PANEL * channels]);
                    transpose::<S>(band, channels / T::PER_WORD, to);
                }
                for (index, to) in values.chunks_exact_mut(value_panel).enumerate() {
                    interleave(simd, &self.values[first + index * S::PANEL..], channels, to);
                }
                for tile in tiles(queries.len() / channels) {
                    let queries = &mut queries[tile.start * channels + first..];
                    for (index, panel) in keys.chunks_exact(key_panel).enumerate() {
                        let sums = (&mut sums[index * S::PANEL..], pitch);
                        let mut product = Product {
                            rows: (queries, channels),
                            panel,
                            sums,
                            ahead: (panel.as_ptr(), 0),
                        };
                        let width = S::PANEL.min(tokens - index * S::PANEL);
                        run_tile(simd, tile.len(), width, &mut product);
                    }
                    let factors = softmax(simd, sums, shares, tile.len(), tokens, pitch);
                    for (index, panel) in values.chunks_exact(value_panel).enumerate() {
                        let sums = (&mut sums[index * S::PANEL..], HEAD_WIDTH);
                        let mut product = Product {
                            rows: (shares, pitch),
                            panel,
                            sums,
                            ahead: (panel.as_ptr(), 0),
                        };
                        run_tile(simd, tile.len(), S::PANEL, &mut product);
                    }
                    for (row, sums) in sums.chunks_exact(HEAD_WIDTH).take(tile.len()).enumerate() {
                        let to = &mut queries[row * channels..][..HEAD_WIDTH];
                        let factor = simd.splat(factors[row]);
                        for at in simd.vectors(HEAD_WIDTH) {
                            simd.store(to, at, simd.mul(simd.load(sums, at), factor));
                        }
                    }
                }
            })
        });
    }
}

/// Writes `2^(score − highest)` for the first `tokens` of each row, and returns the factors that
/// would make each row sum to one.
#[inline(always)]
fn softmax<S: Simd, T: Element>(
    simd: S,
    scores: &mut [f32],
    shares: &mut [T],
    rows: usize,
    tokens: usize,
    pitch: usize,
) -> [f32; MAX_ROWS] {
    let len = tokens.next_multiple_of(S::LANES);
    // Three loops, so that one row's steps need not wait for each other.
    for scores in scores.chunks_exact_mut(pitch).take(rows) {
        scores[tokens..len].fill(f32::MIN);
    }
    let (mut highest, mut factors) = ([0.0; MAX_ROWS], [0.0; MAX_ROWS]);
    for row in 0..rows {
        let mut most = simd.splat(f32::MIN);
        for scores in scores[row * pitch..][..len].chunks_exact(S::LANES) {
            most = simd.max(most, simd.load(scores, 0));
        }
        highest[row] = simd.reduce(most, |a, b| if a > b { a } else { b });
    }
    for row in 0..rows {
        let (highest, mut total) = (simd.splat(highest[row]), simd.zero());
        let shares = shares[row * pitch..][..len].chunks_exact_mut(S::LANES);
        for (scores, to) in scores[row * pitch..][..len].chunks_exact(S::LANES).zip(shares) {
            let share = exp2::<S, T>(simd, simd.sub(simd.load(scores, 0), highest));
            simd.store(to, 0, share);
            total = simd.add(total, share);
        }
        factors[row] = simd.reduce(total, |a, b| a + b).recip();
    }
    factors
}
