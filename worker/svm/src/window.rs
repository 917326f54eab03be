//! The pages of training rows that the linear method holds, already mapped.

use rayon::prelude::*;

use crate::{
    Error,
    feature_map::FeatureMap,
    training_set::{Reader, TrainingSet},
    vector::Aligned,
};

pub(crate) struct Point<'a> {
    pub row: usize,
    pub x: &'a [f32],
    /// ‖x‖².
    pub square: f32,
}

pub(crate) struct Window<'a> {
    pub set: &'a TrainingSet,
    pub map: &'a FeatureMap,
    /// In pages.
    pub capacity: usize,
    /// The first rows of each belong to the page of the same place in `pages`.
    slots: Vec<Slot>,
    pages: Vec<usize>,
}

struct Slot {
    xs: Aligned,
    squares: Vec<f32>,
}

impl<'a> Window<'a> {
    /// Holds about `bytes`, or one page if that is more.
    pub fn new(set: &'a TrainingSet, map: &'a FeatureMap, bytes: usize) -> Self {
        let (largest, rows) =
            (set.pages.iter().map(|rows| rows.len()).max(), bytes / (4 * map.padded()));
        let most =
            if set.examples.len() <= rows { usize::MAX } else { rows / largest.unwrap_or(1) };
        // Windows of equal size, since a small last one would pull the planes its own way.
        let capacity = set.pages.len().div_ceil(set.pages.len().div_ceil(most.max(1)));
        Self { set, map, capacity, slots: Vec::new(), pages: Vec::new() }
    }

    /// The rows of `pages`. If the window holds every page, each is read only the first time.
    pub fn load(&mut self, pages: &[usize], read: &mut Reader) -> Result<Vec<Point<'_>>, Error> {
        let Self { set, map, .. } = *self;
        if self.pages.len() < set.pages.len() {
            self.pages = pages.to_vec();
            let empty = || Slot { xs: Aligned::zeros(0), squares: Vec::new() };
            self.slots.resize_with(self.capacity, empty);
            for (&page, slot) in pages.iter().zip(&mut self.slots) {
                let rows = set.read(page, read)?;
                slot.xs.grow(set.pages[page].len() * map.padded());
                let pairs =
                    rows.par_chunks(set.layout.length).zip(slot.xs.par_chunks_mut(map.padded()));
                slot.squares = pairs.map(|(row, x)| map.apply(row, x)).collect();
            }
        }
        let points = self.pages.iter().zip(&self.slots).flat_map(|(&page, slot)| {
            let rows = set.pages[page].clone().zip(slot.xs.chunks(map.padded())).zip(&slot.squares);
            rows.map(|((row, x), &square)| Point { row, x, square })
        });
        Ok(points.collect())
    }
}
