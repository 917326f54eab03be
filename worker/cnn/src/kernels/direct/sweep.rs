//! The direct convolution and its input's gradient.
//!
//! A tile's rows are target pixels and its columns are target channels. Sources are read where
//! they lie, a word at a time, while a panel of weights streams from the second-level cache.
#![allow(unsafe_code)]

use std::ops::Range;

use rayon::prelude::*;

use crate::kernels::Element;
use crate::kernels::buffer::with_scratch;
use crate::kernels::pack::{Panel, Panels};
use crate::kernels::plan::{Sweep, Tap, Tile, part};
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::target::{Ending, Target};
use crate::kernels::tile::{MAX_ROWS, Sums, TileKernel, run_tile};

/// The words of weights that a task goes over again and again.
const CACHED_WORDS: usize = 80 << 10;

pub struct Job<'a, T> {
    plan: &'a Sweep,
    panels: &'a Panels,
    source: &'a [T],
    source_channels: usize,
    target: &'a Target<'a, T>,
}

/// How long a source must be to hold every word that `plan` reads.
pub fn values_read<T: Element>(plan: &Sweep, panels: &Panels, source_channels: usize) -> usize {
    let layout = &panels.layout;
    let last_run = plan.last_source * source_channels + (layout.groups - 1) * layout.depth;
    last_run + layout.words * T::PER_WORD
}

impl<'a, T: Element> Job<'a, T> {
    pub fn new(
        plan: &'a Sweep,
        panels: &'a Panels,
        source: &'a [T],
        source_channels: usize,
        target: &'a Target<'a, T>,
    ) -> Self {
        assert!(values_read::<T>(plan, panels, source_channels) <= source.len());
        Self { plan, panels, source, source_channels, target }
    }

    /// A task is a block of pixels by a run of panels. Runs are shortened to occupy every thread,
    /// which changes no sum.
    pub fn run<S: Simd>(&self, simd: S) {
        let (blocks, panels) = (self.plan.blocks.len(), self.panels.list::<S>());
        let fitting = (CACHED_WORDS / (self.panels.layout.row(1, 0) * S::PANEL)).max(1);
        let wanted = (4 * rayon::current_num_threads()).div_ceil(blocks);
        let runs = panels.len().div_ceil(fitting).max(wanted);
        let runs = runs.next_power_of_two().min(panels.len());
        let tasks = (0..blocks * runs).into_par_iter().with_max_len(1);
        tasks.for_each(|task| {
            let panels = &panels[part(panels.len(), runs, task % runs)];
            self.run_task(simd, task / runs, panels);
        });
    }

    fn run_task<S: Simd>(&self, simd: S, block: usize, panels: &[Panel]) {
        let (layout, tiles) = (&self.panels.layout, &self.plan.blocks[block]);
        // A panel too large for the cache takes several passes, with each tile's sums kept between.
        let passes = (layout.row(1, 0) * S::PANEL).div_ceil(CACHED_WORDS);
        let passes = passes.min(layout.words);
        let tile_len = MAX_ROWS * S::PANEL;
        let pitch = if passes > 1 { tile_len } else { 0 };
        let moments_len = panels.len() * 2 * S::PANEL;
        let len = moments_len + tile_len + tiles.len() * panels.len() * pitch;
        with_scratch(len, |scratch| {
            let (moments, sums) = scratch.split_at_mut(moments_len);
            moments.fill(0.0);
            for pass in 0..passes {
                let words = part(layout.words, passes, pass);
                vectorized!(simd, {
                    for (at, tile) in tiles.iter().enumerate() {
                        let sums = &mut sums[at * panels.len() * pitch..];
                        self.run_tile(simd, tile, panels, &words, (sums, pitch), moments);
                    }
                });
            }
            // SAFETY: each panel of a block is in one task.
            unsafe { self.target.report::<S>(block, panels, moments) };
        });
    }

    /// One pass of one tile over `panels`, whose sums lie `pitch` apart.
    #[inline(always)]
    fn run_tile<S: Simd>(
        &self,
        simd: S,
        tile: &Tile,
        panels: &[Panel],
        words: &Range<usize>,
        (sums, pitch): (&mut [f32], usize),
        moments: &mut [f32],
    ) {
        let taps = &self.plan.classes[usize::from(tile.class)];
        if taps.is_empty() && matches!(self.target.ending, Ending::Accumulate) {
            return;
        }
        let pixels = &tile.targets[..tile.rows.into()];
        let last_pass = words.end == self.panels.layout.words;
        for (at, &panel) in panels.iter().enumerate() {
            let (sums, moments) = (&mut sums[at * pitch..], &mut moments[at * 2 * S::PANEL..]);
            if last_pass {
                self.target.prefetch(simd, &tile.targets, panel);
            }
            let mut product = Product { job: self, tile, taps, panel, words: words.clone(), sums };
            run_tile(simd, pixels.len(), panel.width, &mut product);
            if last_pass {
                // SAFETY: each pixel is in one tile, and each panel of a block in one task.
                unsafe { self.target.store(simd, pixels, panel, sums, moments) };
            }
        }
    }
}

/// One tile's sum over `words` of each tap. It adds to `sums` unless those are the first words.
struct Product<'a, T> {
    job: &'a Job<'a, T>,
    tile: &'a Tile,
    taps: &'a [Tap],
    panel: Panel,
    words: Range<usize>,
    sums: &'a mut [f32],
}

impl<S: Simd, T: Element> TileKernel<S> for Product<'_, T> {
    #[inline(always)]
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S) {
        let (job, panels) = (self.job, self.job.panels);
        let weights = panels.values.as_ptr();
        let first = self.panel.first_source + self.words.start * T::PER_WORD;
        let mut rows = [job.source.as_ptr(); ROWS];
        for (row, &pixel) in rows.iter_mut().zip(&self.tile.sources) {
            *row = row.wrapping_add(pixel as usize * job.source_channels + first);
        }
        let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
        for tap in self.taps {
            let row = panels.layout.row(self.panel.index, tap.index) + self.words.start;
            let mut vectors = weights.wrapping_add(row * S::PANEL);
            let start = tap.offset * job.source_channels;
            for word in 0..self.words.len() {
                // SAFETY: a job's source holds every word that its plan reads, and `vectors` is a
                // row of `PANEL` words within this tap of this panel.
                unsafe { sums.step(simd, rows, start + word * T::PER_WORD, vectors) };
                vectors = vectors.wrapping_add(S::PANEL);
            }
        }
        sums.write(simd, self.sums, self.words.start > 0);
    }
}
