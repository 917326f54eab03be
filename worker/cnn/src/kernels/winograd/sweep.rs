//! Winograd's convolution and its input's gradient.
//!
//! A task transforms a batch of cells into `[cells, POINTS, channels]`, multiplies each point by
//! its weights with cells as the tile's rows, and transforms the sums back.
#![allow(unsafe_code)]

use rayon::prelude::*;

use super::{Cell, Cells, Input, Output, POINTS, Padded, Transform, load_points, store_points};
use crate::kernels::buffer::with_scratch;
use crate::kernels::pack::{Panel, Panels};
use crate::kernels::plan::{Direction, part};
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::target::Target;
use crate::kernels::tile::{LINE, MAX_ROWS, Sums, TileKernel, run_tile};
use crate::kernels::{Element, Shape};

const BLOCK_CELLS: usize = 54;
/// Weights of up to this many words stay in the second-level cache, so a batch can be one tile
/// and stay in the first. Larger ones are read once for a whole block.
const CACHED_WORDS: usize = 160 << 10;

pub fn block_count(shape: &Shape, images: usize) -> usize {
    Cells::new(shape, images).count.div_ceil(BLOCK_CELLS).next_power_of_two()
}

pub struct Job<'a, T> {
    cells: Cells,
    blocks: usize,
    direction: Direction,
    panels: &'a Panels,
    source: &'a [T],
    target: &'a Target<'a, T>,
}

impl<'a, T: Element> Job<'a, T> {
    pub fn new(
        shape: &Shape,
        direction: Direction,
        panels: &'a Panels,
        source: &'a [T],
        target: &'a Target<'a, T>,
    ) -> Self {
        let layout = &panels.layout;
        assert!(layout.taps == POINTS && layout.depth == layout.words * T::PER_WORD);
        let images = source.len() / (shape.input_pixels() * layout.groups * layout.depth);
        Self {
            cells: Cells::new(shape, images),
            blocks: block_count(shape, images),
            direction,
            panels,
            source,
            target,
        }
    }

    /// A task is a block of cells. Its panels are split only to occupy idle threads, since each
    /// part transforms the cells again; that changes no sum.
    pub fn run<S: Simd>(&self, simd: S) {
        let (layout, panels) = (&self.panels.layout, self.panels.list::<S>());
        let zeros = vec![T::zeroed(); layout.groups * layout.depth];
        let source = Padded {
            values: self.source,
            size: self.cells.size,
            channels: zeros.len(),
            first: 0,
            zeros: &zeros,
        };
        let runs = rayon::current_num_threads().div_ceil(self.blocks).min(panels.len());
        let tasks = (0..self.blocks * runs).into_par_iter().with_max_len(1);
        tasks.for_each(|task| {
            let panels = &panels[part(panels.len(), runs, task % runs)];
            self.run_task(simd, source, task / runs, panels);
        });
    }

    fn run_task<S: Simd>(&self, simd: S, source: Padded<T>, block: usize, panels: &[Panel]) {
        let cells = part(self.cells.count, self.blocks, block);
        let cached = self.panels.values.len() <= CACHED_WORDS;
        let batches = if cached { cells.len().div_ceil(MAX_ROWS) } else { 1 };
        let most = cells.len().div_ceil(batches);
        // The extra line keeps a tile's rows from sharing cache sets.
        let pitch = POINTS * source.channels + 64 / size_of::<T>();
        let moments_len = panels.len() * 2 * S::PANEL;
        // Each point's sums, then one cell's outputs.
        let sums_len = (POINTS * (most | 1) + 4) * S::PANEL;
        with_scratch(moments_len + sums_len + most * pitch / T::PER_WORD, |scratch| {
            let (moments, scratch) = scratch.split_at_mut(moments_len);
            let (sums, inputs) = scratch.split_at_mut(sums_len);
            let inputs = bytemuck::cast_slice_mut::<f32, T>(inputs);
            moments.fill(0.0);
            for batch in 0..batches {
                let batch = part(cells.len(), batches, batch);
                let members = self.cells.from(cells.start + batch.start).take(batch.len());
                transform_inputs(simd, source, members.clone(), inputs, pitch);
                for (&panel, moments) in panels.iter().zip(moments.chunks_mut(2 * S::PANEL)) {
                    self.multiply(simd, panel, &inputs[..batch.len() * pitch], pitch, sums);
                    self.store(simd, panel, members.clone(), batch.len(), sums, moments);
                }
            }
            // SAFETY: each panel of a block is in one task.
            unsafe { self.target.report::<S>(block, panels, moments) };
        });
    }

    /// From `inputs`, `[cells, pitch]`, to `sums`, `[POINTS, cells | 1, PANEL]`.
    fn multiply<S: Simd>(
        &self,
        simd: S,
        panel: Panel,
        inputs: &[T],
        pitch: usize,
        sums: &mut [f32],
    ) {
        let layout = &self.panels.layout;
        let (cells, channels) = (inputs.len() / pitch, layout.groups * layout.depth);
        let tiles = cells.div_ceil(MAX_ROWS);
        let (least, taller) = (cells / tiles, cells % tiles);
        vectorized!(simd, {
            for tap in 0..POINTS {
                // Going backward the filter is mirrored, which swaps the outer rows and columns.
                let mirror = [3, 1, 2, 0];
                let point = match self.direction {
                    Direction::Forward => tap,
                    Direction::Backward => mirror[tap / 4] * 4 + mirror[tap % 4],
                };
                let weights = &self.panels.values[layout.row(panel.index, tap) * S::PANEL..];
                let mut cell = 0;
                for tile in 0..tiles {
                    let mut product = Product {
                        inputs: &inputs[cell * pitch + point * channels + panel.first_source..],
                        pitch,
                        weights: &weights[..layout.words * S::PANEL],
                        ahead: layout.words * S::PANEL + tile * LINE % S::PANEL,
                        sums: &mut sums[(point * (cells | 1) + cell) * S::PANEL..],
                    };
                    let rows = least + usize::from(tile < taller);
                    run_tile(simd, rows, panel.width, &mut product);
                    cell += rows;
                }
            }
        });
    }

    fn store<S: Simd>(
        &self,
        simd: S,
        panel: Panel,
        cells: impl Iterator<Item = Cell>,
        count: usize,
        sums: &mut [f32],
        moments: &mut [f32],
    ) {
        let pitch = (count | 1) * S::PANEL;
        let (sums, outputs) = sums.split_at_mut(POINTS * pitch);
        vectorized!(simd, {
            let [height, width] = self.cells.size;
            let outputs = &mut outputs[..4 * S::PANEL];
            for (at, Cell([image, y, x])) in cells.take(count).enumerate() {
                for column in simd.vectors(panel.width.min(S::PANEL)) {
                    let points = load_points(simd, &sums[at * S::PANEL + column..], pitch);
                    for (pixel, &z) in Output::apply(simd, points).as_flattened().iter().enumerate()
                    {
                        simd.store(outputs, pixel * S::PANEL + column, z);
                    }
                }
                for down in 0..2.min(height - y) {
                    let first = ((image * height + y + down) * width + x) as u32;
                    let pixels = &[first, first + 1][..2.min(width - x)];
                    let sums = &outputs[2 * down * S::PANEL..];
                    // SAFETY: each pixel is in one cell, and each panel of a block in one task.
                    unsafe { self.target.store(simd, pixels, panel, sums, moments) };
                }
            }
        });
    }
}

fn transform_inputs<S: Simd, T: Element>(
    simd: S,
    source: Padded<T>,
    cells: impl Iterator<Item = Cell>,
    inputs: &mut [T],
    pitch: usize,
) {
    vectorized!(simd, {
        let (source, channels) = (source, source.channels);
        for (cell, to) in cells.zip(inputs.chunks_exact_mut(pitch)) {
            let window = source.window::<4>(cell);
            for at in simd.vectors(channels) {
                let points = Input::apply(simd, window.load(simd, at));
                store_points(simd, points, &mut to[at..], channels);
            }
        }
    });
}

/// One tile's sum over the channels of one point.
struct Product<'a, T> {
    /// From the first row's first channel on.
    inputs: &'a [T],
    pitch: usize,
    /// `[words, PANEL]`
    weights: &'a [f32],
    /// From a row of weights to this tile's line of the same row at the next point.
    ahead: usize,
    sums: &'a mut [f32],
}

impl<S: Simd, T: Element> TileKernel<S> for Product<'_, T> {
    #[inline(always)]
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S) {
        let words = self.weights.len() / S::PANEL;
        assert!((ROWS - 1) * self.pitch + words * T::PER_WORD <= self.inputs.len());
        let mut rows = [self.inputs.as_ptr(); ROWS];
        for (cell, row) in rows.iter_mut().enumerate() {
            *row = row.wrapping_add(cell * self.pitch);
        }
        let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
        for (word, vectors) in self.weights.chunks_exact(S::PANEL).enumerate() {
            // SAFETY: the rows hold `words` words, by the assertion, and `vectors` is a whole row.
            unsafe { sums.step(simd, rows, word * T::PER_WORD, vectors.as_ptr()) };
            simd.prefetch_far(vectors.as_ptr().wrapping_add(self.ahead));
        }
        sums.write(simd, self.sums, false);
    }
}
