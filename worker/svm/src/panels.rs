//! Sums over every pair of a query and a stored row: dot products, and χ²'s harmonic terms.
//!
//! Stored rows are transposed in panels of 64, `[panel][dimension][row]`, so that each pair has a
//! vector lane to itself and adds its terms in the order of the dimensions. Its sum therefore
//! depends on neither the other queries nor the processor. A general matrix product would not do:
//! it chooses its order of summation by the matrices' shapes and the caches' sizes.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use crate::vector::{Lanes, WIDTH, add_scaled};

/// The queries whose sums stay in registers together.
const TILE: usize = 6;
/// The dimensions of a panel that stay in the cache together.
const DEPTH: usize = 512;
/// The same for χ², which reads far more for each operation, and needs the nearest cache.
const BINS: usize = 128;

pub(crate) struct Panels {
    panels: Vec<Vec<Lanes>>,
    length: usize,
}

impl Panels {
    pub fn new(rows: &[f32], length: usize) -> Self {
        Self::mapped(&rows.chunks(length).collect::<Vec<_>>(), length, |value| value)
    }

    /// The same, for one or more rows that lie apart.
    pub fn of(rows: &[&[f32]]) -> Self {
        Self::mapped(rows, rows[0].len(), |value| value)
    }

    /// For [`Self::harmonic_sums`]. Values are from 0 to 1.
    pub fn of_reciprocals(rows: &[f32], length: usize) -> Self {
        Self::mapped(&rows.chunks(length).collect::<Vec<_>>(), length, reciprocal)
    }

    fn mapped(rows: &[&[f32]], length: usize, map: impl Fn(f32) -> f32 + Sync) -> Self {
        let transpose = |rows: &[&[f32]]| {
            let mut panel = vec![Lanes([0.0; WIDTH]); length];
            for (start, block) in (0..).step_by(32).zip(panel.chunks_mut(32)) {
                for (lane, row) in (0..WIDTH).zip(rows) {
                    block.iter_mut().zip(&row[start..]).for_each(|(to, &x)| to.0[lane] = x);
                }
                block.iter_mut().for_each(|lanes| lanes.0.iter_mut().for_each(|x| *x = map(*x)));
            }
            panel
        };
        Self { panels: rows.par_chunks(WIDTH).map(transpose).collect(), length }
    }

    /// The number of stored rows, with the zeros that fill the last panel.
    pub fn padded(&self) -> usize {
        self.panels.len() * WIDTH
    }

    /// Σ pq, as `[query][row]`, for the first `rows` stored rows: a multiple of [`WIDTH`].
    pub fn products(&self, queries: &[f32], rows: usize) -> Vec<f32> {
        self.products_of(queries.chunks(self.length).collect(), rows)
    }

    /// The same, for queries that lie apart.
    pub fn products_of(&self, queries: Vec<&[f32]>, rows: usize) -> Vec<f32> {
        Arch::new().dispatch(Products(self.pairs(queries, rows)))
    }

    /// Σ pq/(p + q), laid out as [`Self::products`] is. A query's zeros cost nothing.
    pub fn harmonic_sums(&self, queries: &[f32], rows: usize) -> Vec<f32> {
        Arch::new().dispatch(HarmonicSums(self.pairs(queries.chunks(self.length).collect(), rows)))
    }

    fn pairs<'a>(&'a self, queries: Vec<&'a [f32]>, rows: usize) -> Pairs<'a> {
        let sums = vec![0.0; queries.len() * rows];
        Pairs { panels: &self.panels[..rows / WIDTH], queries, sums }
    }
}

struct Pairs<'a> {
    panels: &'a [Vec<Lanes>],
    queries: Vec<&'a [f32]>,
    sums: Vec<f32>,
}

struct Products<'a>(Pairs<'a>);

impl WithSimd for Products<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        if S::REGISTER_COUNT >= 32 {
            products::<S, 4>(simd, self.0)
        } else {
            products::<S, 2>(simd, self.0)
        }
    }
}

/// Works on `VECTORS` vectors of a panel's lanes at a time.
#[inline(always)]
fn products<S: Simd, const VECTORS: usize>(simd: S, pairs: Pairs) -> Vec<f32> {
    let Pairs { panels, queries, mut sums } = pairs;
    let stride = panels.len() * WIDTH;
    for start in (0..panels.first().map_or(0, Vec::len)).step_by(DEPTH) {
        for (nth, panel) in panels.iter().enumerate() {
            let panel = &panel[start..panel.len().min(start + DEPTH)];
            for (queries, sums) in queries.chunks(TILE).zip(sums.chunks_mut(TILE * stride)) {
                // A short tile repeats its last query.
                let mut tile: [&[f32]; TILE] = [&[]; TILE];
                for (at, query) in tile.iter_mut().enumerate() {
                    *query = &queries[at.min(queries.len() - 1)][start..][..panel.len()];
                }
                for first in (0..WIDTH / S::F32_LANES).step_by(VECTORS) {
                    let mut found = [[simd.splat_f32s(0.0); VECTORS]; TILE];
                    for (at, lanes) in panel.iter().enumerate() {
                        let stored = &S::as_simd_f32s(&lanes.0).0[first..][..VECTORS];
                        for (found, query) in found.iter_mut().zip(tile) {
                            let value = simd.splat_f32s(query[at]);
                            for (found, &stored) in found.iter_mut().zip(stored) {
                                *found = simd.mul_add_f32s(value, stored, *found);
                            }
                        }
                    }
                    for (found, sums) in found.into_iter().zip(sums.chunks_mut(stride)) {
                        let sums = S::as_mut_simd_f32s(&mut sums[nth * WIDTH..][..WIDTH]).0;
                        for (sum, found) in sums[first..].iter_mut().zip(found) {
                            *sum = simd.add_f32s(*sum, found);
                        }
                    }
                }
            }
        }
    }
    sums
}

/// Keeps the product of four reciprocals, or of four sums of two, within range.
const SCALE: f32 = 1.0 / (1 << 20) as f32;

/// A zero counts as 10⁻¹³.
fn reciprocal(value: f32) -> f32 {
    SCALE / value.max(1e-13)
}

/// Each term is 1/(1/p + 1/q). Four are put over one denominator, since division is slow.
struct HarmonicSums<'a>(Pairs<'a>);

impl WithSimd for HarmonicSums<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<f32> {
        let Pairs { panels, queries, mut sums } = self.0;
        let stride = panels.len() * WIDTH;
        let mut lists = vec![Occupied { bins: [(0, 0.0); BINS], count: 0 }; queries.len()];
        for start in (0..panels.first().map_or(0, Vec::len)).step_by(BINS) {
            for (list, query) in lists.iter_mut().zip(&queries) {
                list.find(&query[start..query.len().min(start + BINS)]);
            }
            for (nth, panel) in panels.iter().enumerate() {
                let panel = &panel[start..];
                for (list, sums) in lists.iter().zip(sums.chunks_mut(stride)) {
                    let mut found = Lanes([0.0; WIDTH]);
                    for four in list.bins[..list.count].as_chunks().0 {
                        add_terms(simd, panel, four, &mut found);
                    }
                    add_scaled(&mut sums[nth * WIDTH..][..WIDTH], SCALE, &found.0);
                }
            }
        }
        sums
    }
}

#[inline(always)]
fn add_terms<S: Simd>(simd: S, panel: &[Lanes], bins: &[(u32, f32); 4], sums: &mut Lanes) {
    for (at, sum) in S::as_mut_simd_f32s(&mut sums.0).0.iter_mut().enumerate() {
        let mut below = [*sum; 4];
        for (below, &(bin, query)) in below.iter_mut().zip(bins) {
            let stored = S::as_simd_f32s(&panel[bin as usize].0).0[at];
            *below = simd.add_f32s(stored, simd.splat_f32s(query));
        }
        let [a, b, c, d] = below;
        let (ab, cd) = (simd.mul_f32s(a, b), simd.mul_f32s(c, d));
        let above = simd.mul_f32s(simd.add_f32s(a, b), cd);
        let above = simd.mul_add_f32s(simd.add_f32s(c, d), ab, above);
        *sum = simd.add_f32s(*sum, simd.div_f32s(above, simd.mul_f32s(ab, cd)));
    }
}

/// A query's bins that are not zero, each with its reciprocal. Zeros fill the last four.
#[derive(Clone)]
struct Occupied {
    bins: [(u32, f32); BINS],
    count: usize,
}

impl Occupied {
    fn find(&mut self, values: &[f32]) {
        let mut count = 0;
        for (bin, &value) in (0..).zip(values) {
            self.bins[count] = (bin, reciprocal(value));
            count += usize::from(value > 0.0);
        }
        self.count = count.next_multiple_of(4);
        self.bins[count..self.count].fill((0, reciprocal(0.0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::random_rows;

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        let (rows, queries) = (random_rows(70, 600, 0), random_rows(7, 600, 1));
        let panels = Panels::new(&rows, 600);
        let plain =
            Arch::Scalar.dispatch(Products(panels.pairs(queries.chunks(600).collect(), 128)));
        assert_eq!(panels.products(&queries, 128), plain);

        let panels = Panels::of_reciprocals(&rows, 600);
        let plain =
            Arch::Scalar.dispatch(HarmonicSums(panels.pairs(queries.chunks(600).collect(), 128)));
        assert_eq!(panels.harmonic_sums(&queries, 128), plain);
    }
}
