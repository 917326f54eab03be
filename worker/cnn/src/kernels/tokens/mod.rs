//! A transformer's layers, on one image's `[tokens, channels]`.
//!
//! Unlike the other kernels these stay on the calling thread. An image's activations fit in one
//! core's cache, so it is images that are shared out.
#![allow(unsafe_code)]

mod attention;
mod exponential;
mod linear;
mod norm;
#[cfg(test)]
mod tests;

use std::ops::Range;

use super::Element;
use super::plan::part;
use super::simd::Simd;
use super::tile::{MAX_ROWS, Sums, TileKernel};

pub use attention::HEAD_WIDTH;
pub use linear::Output;

/// The tokens of each tile.
fn tiles(tokens: usize) -> impl Iterator<Item = Range<usize>> {
    let count = tokens.div_ceil(MAX_ROWS);
    (0..count).map(move |tile| part(tokens, count, tile))
}

/// A tile's rows times one panel, `[words, PANEL]`.
struct Product<'a, T> {
    /// With the values from one row to the next.
    rows: (&'a [T], usize),
    panel: &'a [f32],
    /// With the values from one row to the next.
    sums: (&'a mut [f32], usize),
    /// Memory to fetch meanwhile, with the bytes to move on by at each word. Asked for all at once,
    /// much of it would not come in time.
    ahead: (*const f32, usize),
}

impl<S: Simd, T: Element> TileKernel<S> for Product<'_, T> {
    #[inline(always)]
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S) {
        let ((values, pitch), words) = (self.rows, self.panel.len() / S::PANEL);
        assert!(COLUMNS <= S::COLUMNS && (ROWS - 1) * pitch + words * T::PER_WORD <= values.len());
        let rows = std::array::from_fn(|row| values.as_ptr().wrapping_add(row * pitch));
        let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
        for (word, vectors) in self.panel.chunks_exact(S::PANEL).enumerate() {
            simd.prefetch_far(self.ahead.0.wrapping_byte_add(word * self.ahead.1));
            // SAFETY: by the assertion, each row holds this word and `vectors` every column.
            unsafe { sums.step(simd, rows, word * T::PER_WORD, vectors.as_ptr()) };
        }
        sums.write_rows(simd, self.sums.0, self.sums.1, false);
    }
}
