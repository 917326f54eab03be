//! The register tile under every convolution: up to six rows by [`Simd::COLUMNS`] vectors of f32
//! sums, to which each step adds one word of each row times one row of vectors.
#![allow(unsafe_code)]

use super::Element;
use super::simd::{Simd, vectorized};

pub const MAX_ROWS: usize = 6;
/// Words in a cache line.
pub const LINE: usize = 16;

pub struct Sums<S: Simd, const ROWS: usize, const COLUMNS: usize>([[S::Vector; COLUMNS]; ROWS]);

impl<S: Simd, const ROWS: usize, const COLUMNS: usize> Sums<S, ROWS, COLUMNS> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self([[simd.zero(); COLUMNS]; ROWS])
    }

    /// Adds the product of the word that starts `at` values after each of `rows` with `vectors`.
    ///
    /// # Safety
    /// Those words, and `COLUMNS` vectors at `vectors`, must be readable. None need be aligned.
    #[inline(always)]
    pub unsafe fn step<T: Element>(
        &mut self,
        simd: S,
        rows: [*const T; ROWS],
        at: usize,
        vectors: *const f32,
    ) {
        let mut columns = [simd.zero(); COLUMNS];
        for (column, vector) in columns.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the vectors.
            *vector = unsafe { simd.read_f32(vectors.add(column * S::LANES)) };
        }
        for (sums, row) in self.0.iter_mut().zip(rows) {
            // SAFETY: the caller vouches for the word.
            let word = simd.splat(unsafe { row.add(at).cast::<f32>().read_unaligned() });
            for (sum, vector) in sums.iter_mut().zip(columns) {
                *sum = match T::PER_WORD {
                    1 => simd.mul_add(word, vector, *sum),
                    _ => simd.dot_pairs(word, vector, *sum),
                };
            }
        }
    }

    /// Writes the sums to `to`, which is `[ROWS, S::PANEL]`, or adds them to it.
    #[inline(always)]
    pub fn write(self, simd: S, to: &mut [f32], add: bool) {
        self.write_rows(simd, to, S::PANEL, add);
    }

    /// As [`Sums::write`], to rows that start `pitch` values apart.
    #[inline(always)]
    pub fn write_rows(self, simd: S, to: &mut [f32], pitch: usize, add: bool) {
        assert!(COLUMNS <= S::COLUMNS && to.len() >= (ROWS - 1) * pitch + S::PANEL);
        let to = to.as_mut_ptr();
        let mut sums = self.0;
        if add {
            for (row, sums) in sums.iter_mut().enumerate() {
                for (column, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: within `to`, by the assertion.
                    let old = unsafe { simd.read_f32(to.add(row * pitch + column * S::LANES)) };
                    *sum = simd.add(*sum, old);
                }
            }
        }
        for (row, sums) in sums.iter().enumerate() {
            for (column, sum) in sums.iter().enumerate() {
                // SAFETY: within `to`, by the assertion.
                unsafe { simd.write_f32(to.add(row * pitch + column * S::LANES), *sum) };
            }
        }
    }
}

/// Work on a tile whose size is known at compile time. Each size is compiled as its own function,
/// so that nothing competes with the sums for registers.
pub trait TileKernel<S: Simd> {
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S);
}

/// Runs `kernel` on a tile of `rows` rows and at least `width` channels.
#[inline(always)]
pub fn run_tile<S: Simd>(simd: S, rows: usize, width: usize, kernel: &mut impl TileKernel<S>) {
    if const { S::COLUMNS == 2 } || width <= 2 * S::LANES {
        run_rows::<S, 2>(simd, rows, kernel);
    } else if width <= 3 * S::LANES {
        run_rows::<S, 3>(simd, rows, kernel);
    } else {
        run_rows::<S, 4>(simd, rows, kernel);
    }
}

#[inline(always)]
fn run_rows<S: Simd, const COLUMNS: usize>(simd: S, rows: usize, kernel: &mut impl TileKernel<S>) {
    match rows {
        1 => vectorized!(simd, kernel.run::<1, COLUMNS>(simd)),
        2 => vectorized!(simd, kernel.run::<2, COLUMNS>(simd)),
        3 => vectorized!(simd, kernel.run::<3, COLUMNS>(simd)),
        4 => vectorized!(simd, kernel.run::<4, COLUMNS>(simd)),
        5 => vectorized!(simd, kernel.run::<5, COLUMNS>(simd)),
        6 => vectorized!(simd, kernel.run::<6, COLUMNS>(simd)),
        _ => unreachable!("a tile has 1 to {MAX_ROWS} rows"),
    }
}
