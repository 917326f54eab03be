//! A weighted sum of kernels, whose rows are formed when they are first needed.

use std::ops::Range;

use crate::{
    kernel::Gram,
    vector::{Aligned, add_scaled},
};

/// About the most values that are kept.
const CACHE: usize = 4 << 20;

pub(crate) struct Mixture<'a> {
    pub kernels: &'a [Gram],
    pub weights: Vec<f32>,
    pub diagonal: Aligned,
    /// Where each row starts in `values`.
    starts: Vec<Option<usize>>,
    pub values: Aligned,
    used: usize,
}

impl<'a> Mixture<'a> {
    pub fn new(kernels: &'a [Gram], weights: &[f32]) -> Self {
        let (diagonal, values) = (Aligned::zeros(kernels[0].padded), Aligned::zeros(0));
        let starts = vec![None; diagonal.len()];
        let mut mixture = Self { kernels, weights: Vec::new(), diagonal, starts, values, used: 0 };
        mixture.weigh(weights);
        mixture
    }

    pub fn weigh(&mut self, weights: &[f32]) {
        self.weights = weights.to_vec();
        self.forget();
        self.diagonal.fill(0.0);
        for (kernel, &weight) in self.kernels.iter().zip(weights) {
            add_scaled(&mut self.diagonal, weight, &kernel.diagonal);
        }
    }

    /// Forgets every row, if too many are kept.
    pub fn make_room(&mut self) {
        if self.used > CACHE {
            self.forget();
        }
    }

    fn forget(&mut self) {
        self.starts.fill(None);
        self.used = 0;
    }

    /// Where the row lies in `values`.
    #[inline(always)]
    pub fn form(&mut self, row: usize) -> Range<usize> {
        let start = *self.starts[row].get_or_insert(self.used);
        let span = start..start + self.starts.len();
        if start == self.used {
            self.used = span.end;
            self.values.grow(span.end);
            let mixed = &mut self.values[span.clone()];
            mixed.fill(0.0);
            for (kernel, &weight) in self.kernels.iter().zip(&self.weights) {
                add_scaled(mixed, weight, kernel.row(row));
            }
        }
        span
    }
}
