//! Values stored without their zeros, which are most of a histogram.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sparse {
    length: usize,
    /// A bit for each value, set unless it is zero.
    present: Vec<u64>,
    values: Vec<f32>,
}

impl Sparse {
    pub fn new(values: &[f32]) -> Self {
        let mut sparse = Self::default();
        sparse.extend(values);
        sparse
    }

    pub fn extend(&mut self, values: &[f32]) {
        self.present.resize((self.length + values.len()).div_ceil(64), 0);
        let mut kept = self.values.len();
        self.values.resize(kept + values.len(), 0.0);
        for (at, &value) in (self.length..).zip(values) {
            self.present[at / 64] |= u64::from(value != 0.0) << (at % 64);
            self.values[kept] = value;
            kept += usize::from(value != 0.0);
        }
        self.values.truncate(kept);
        self.length += values.len();
    }

    /// All the values, if they are finite and fill `rows` rows of `length`.
    pub fn expand(&self, rows: usize, length: usize) -> Option<Vec<f32>> {
        if rows.checked_mul(length)? != self.length
            || self.present.len() != self.length.div_ceil(64)
        {
            return None;
        }
        let (mut all, mut values) = (vec![0.0; self.length], self.values.iter());
        for (all, mut bits) in all.chunks_mut(64).zip(self.present.iter().copied()) {
            while bits != 0 {
                *all.get_mut(bits.trailing_zeros() as usize)? =
                    *values.next().filter(|value| value.is_finite())?;
                bits &= bits - 1;
            }
        }
        Some(all)
    }
}
