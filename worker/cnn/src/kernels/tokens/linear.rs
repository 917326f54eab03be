//! A linear layer. Each panel of weights meets all the tokens while the next is fetched, since a
//! whole model's weights fit in no cache.

use super::exponential::gelu;
use super::{Product, tiles};
use crate::kernels::buffer::with_scratch;
use crate::kernels::simd::{Simd, dispatch, vectorized};
use crate::kernels::tile::{LINE, MAX_ROWS, run_tile};
use crate::kernels::{Element, Packed};

/// Where a linear layer's `[tokens, outputs]` go.
pub enum Output<'a, T> {
    Store(&'a mut [T]),
    Gelu(&'a mut [T]),
    /// Added to what is there.
    Add(&'a mut [f32]),
}

impl<T: Element> Packed<T> {
    /// `x · weights + bias`, for a linear layer whose inputs fill words and whose outputs fill
    /// panels.
    pub fn multiply(&self, x: &[T], bias: &[f32], output: Output<T>) {
        dispatch!(self.isa, simd => self.multiply_with(simd, x, bias, output));
    }

    fn multiply_with<S: Simd>(&self, simd: S, x: &[T], bias: &[f32], mut output: Output<T>) {
        let (inputs, outputs) = (self.shape.channels, self.shape.filters);
        let (weights, panel_len) = (&self.forward.values[..], inputs / T::PER_WORD * S::PANEL);
        assert!(bias.len() == outputs && weights.len() * T::PER_WORD == inputs * outputs);
        let tiles = Vec::from_iter(tiles(x.len() / inputs));
        let pace = (S::PANEL * size_of::<f32>()).div_ceil(tiles.len());
        with_scratch(MAX_ROWS * S::PANEL, |sums| {
            vectorized!(simd, {
                for (index, panel) in weights.chunks_exact(panel_len).enumerate() {
                    let bias = &bias[index * S::PANEL..][..S::PANEL];
                    let mut ahead = (panel.as_ptr_range().end, pace);
                    for tile in &tiles {
                        let starts = tile.clone().map(|token| token * outputs + index * S::PANEL);
                        for start in starts.clone() {
                            output.prefetch(simd, start);
                        }
                        let rows = (&x[tile.start * inputs..], inputs);
                        let mut product = Product { rows, panel, sums: (sums, S::PANEL), ahead };
                        ahead.0 = ahead.0.wrapping_byte_add(pace * inputs / T::PER_WORD);
                        run_tile(simd, tile.len(), S::PANEL, &mut product);
                        for (start, sums) in starts.zip(sums.chunks_exact(S::PANEL)) {
                            output.put(simd, start, sums, bias);
                        }
                    }
                }
            })
        });
    }
}

impl<T: Element> Output<'_, T> {
    /// Asks for what [`Output::put`] will touch.
    #[inline(always)]
    fn prefetch<S: Simd>(&self, simd: S, start: usize) {
        let (words, len) = match self {
            Self::Store(to) | Self::Gelu(to) => {
                (to.as_ptr().wrapping_add(start).cast(), S::PANEL / T::PER_WORD)
            }
            Self::Add(to) => (to.as_ptr().wrapping_add(start), S::PANEL),
        };
        for line in 0..len.div_ceil(LINE) {
            simd.prefetch(words.wrapping_add(line * LINE));
        }
    }

    /// Ends one token's panel, which lies at `start`.
    #[inline(always)]
    fn put<S: Simd>(&mut self, simd: S, start: usize, sums: &[f32], bias: &[f32]) {
        let mut values = [simd.zero(); 4];
        for (column, value) in values[..S::COLUMNS].iter_mut().enumerate() {
            let at = column * S::LANES;
            *value = simd.add(simd.load(sums, at), simd.load(bias, at));
        }
        let values = simd.vectors(S::PANEL).zip(values);
        match self {
            Self::Store(to) => {
                let to = &mut to[start..][..S::PANEL];
                for (at, y) in values {
                    simd.store(to, at, y);
                }
            }
            Self::Gelu(to) => {
                let to = &mut to[start..][..S::PANEL];
                for (at, y) in values {
                    simd.store(to, at, gelu::<S, T>(simd, y));
                }
            }
            Self::Add(to) => {
                let to = &mut to[start..][..S::PANEL];
                for (at, y) in values {
                    simd.store(to, at, simd.add(y, simd.load(to, at)));
                }
            }
        }
    }
}
