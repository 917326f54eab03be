//! Kernels between normalised rows.
//!
//! K = exp(−D/μ), where μ is the mean D between two training rows (Zhang and others, 2007). For
//! histograms D = Σ (p − q)²/(p + q) = Σp + Σq − 4 Σ pq/(p + q), and for dense vectors
//! D = ‖p‖² + ‖q‖² − 2 p·q. A linear channel's kernel is p·q itself.

use rayon::prelude::*;

use crate::{
    Channel, Kind,
    panels::Panels,
    vector::{Aligned, WIDTH, decay, sum_of, vectorised},
};

/// A mean distance below this is rounding error: the rows are all the same.
pub(crate) const LEAST_DISTANCE: f32 = 1e-5;

/// The rows of one channel that others are compared with.
pub(crate) struct Basis {
    kind: Kind,
    length: usize,
    panels: Panels,
    /// Each row's Σp or ‖p‖².
    norms: Vec<f32>,
}

impl Basis {
    pub fn new(channel: &Channel, rows: &[f32]) -> Self {
        let Channel { kind, length, .. } = *channel;
        let panels = match kind {
            Kind::Histogram => Panels::of_reciprocals(rows, length),
            _ => Panels::new(rows, length),
        };
        Self { kind, length, panels, norms: rows.chunks(length).map(norm).collect() }
    }

    /// K as `[query][row]`, with rows padded to a multiple of [`WIDTH`].
    pub fn kernel(&self, queries: &[f32], mean_distance: f32) -> Vec<f32> {
        let mut values = self.compare(queries, self.panels.padded());
        self.finish(&mut values, mean_distance);
        values
    }

    /// D to the first `rows` rows, or K for a linear channel.
    fn compare(&self, queries: &[f32], rows: usize) -> Vec<f32> {
        let (mut values, factor) = match self.kind {
            Kind::Histogram => (self.panels.harmonic_sums(queries, rows), 4.0),
            Kind::Dense { .. } => (self.panels.products(queries, rows), 2.0),
            Kind::Linear => return self.panels.products(queries, rows),
        };
        for (values, query) in values.chunks_mut(rows).zip(queries.chunks(self.length).map(norm)) {
            for (value, row) in values.iter_mut().zip(&self.norms) {
                *value = (query + row - factor * *value).max(0.0);
            }
        }
        values
    }

    /// Turns what [`Self::compare`] gave into K.
    fn finish(&self, values: &mut [f32], mean_distance: f32) {
        if self.kind != Kind::Linear {
            let rate = mean_distance.recip();
            vectorised(
                #[inline(always)]
                || values.iter_mut().for_each(|value| *value = decay(*value * rate)),
            );
        }
    }
}

/// A normalised row's norm is 1 unless it is blank.
fn norm(row: &[f32]) -> f32 {
    f32::from(row.iter().any(|&value| value != 0.0))
}

/// The kernel between every two training rows.
pub(crate) struct Gram {
    values: Aligned,
    /// The number of rows, up to a multiple of [`WIDTH`].
    pub padded: usize,
    pub diagonal: Vec<f32>,
    /// μ.
    pub mean_distance: f32,
}

impl Gram {
    pub fn new(channel: &Channel, rows: &[f32]) -> Self {
        let basis = Basis::new(channel, rows);
        let (count, padded) = (basis.norms.len(), basis.panels.padded());
        let mut values = Aligned::zeros(count * padded);
        let blocks =
            values.par_chunks_mut(WIDTH * padded).zip(rows.par_chunks(WIDTH * basis.length));
        let sums: Vec<f64> = (blocks.enumerate().with_max_len(1))
            .map(|(block, (values, queries))| {
                let (reach, mut sum) = ((block + 1) * WIDTH, 0.0);
                let found = basis.compare(queries, reach);
                let rows = values.chunks_mut(padded).zip(found.chunks(reach));
                for (row, (values, found)) in (block * WIDTH..).zip(rows) {
                    values[..row].copy_from_slice(&found[..row]);
                    sum += sum_of(&found[..row], |distance| distance);
                }
                sum
            })
            .collect();
        let mean = (sums.iter().sum::<f64>() / (count * (count - 1) / 2) as f64) as f32;
        let mean_distance = if mean > LEAST_DISTANCE { mean } else { 1.0 };

        let diagonal =
            if channel.kind == Kind::Linear { basis.norms.clone() } else { vec![1.0; count] };
        values.par_chunks_mut(padded).enumerate().for_each(|(row, values)| {
            basis.finish(&mut values[..row], mean_distance);
            values[row] = diagonal[row];
        });
        for first in (0..count).step_by(16) {
            for column in 0..count.min(first + 16) {
                for row in first.max(column)..count.min(first + 16) {
                    values[column * padded + row] = values[row * padded + column];
                }
            }
        }
        Self { values, padded, diagonal, mean_distance }
    }

    /// Padded with zeros.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.padded..][..self.padded]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{channel, random_rows};

    #[test]
    fn kernels_match_their_formulas() {
        let (count, length) = (71, 531);
        for kind in [Kind::Histogram, Kind::Dense { power: 1.0 }, Kind::Linear] {
            let mut values = random_rows(count, length, 0);
            values[..length].fill(0.0);
            values[length] = 1e-30;
            values.chunks_mut(length).for_each(|row| kind.normalise(row));
            let rows: Vec<_> = values.chunks(length).collect();
            let term = |(&p, &q): (&f32, &f32)| match kind {
                Kind::Histogram if p + q == 0.0 => 0.0,
                Kind::Histogram => f64::from((p - q).powi(2) / (p + q)),
                Kind::Dense { .. } => f64::from((p - q).powi(2)),
                Kind::Linear => f64::from(p * q),
            };
            let sum = |i: usize, j: usize| rows[i].iter().zip(rows[j]).map(term).sum::<f64>();
            let pairs = || (0..count).flat_map(|i| (0..count).map(move |j| (i, j)));
            let mean = pairs().map(|(i, j)| sum(i, j)).sum::<f64>() / (count * (count - 1)) as f64;

            let channel = channel(kind, length);
            let gram = Gram::new(&channel, &values);
            let across = Basis::new(&channel, &values).kernel(&values, gram.mean_distance);
            for (i, j) in pairs() {
                let exact =
                    if kind == Kind::Linear { sum(i, j) } else { (-sum(i, j) / mean).exp() };
                for found in [gram.row(i)[j], across[i * gram.padded + j]] {
                    assert!((f64::from(found) - exact).abs() < 1e-5, "{kind:?} at {i}, {j}");
                }
            }
        }
    }
}
