//! Direct convolution, and its input's gradient, which is the same sum with other weights:
//!
//! ```text
//! target[pixel, t] = Σ_tap Σ_s source[pixel + offset(tap), s] · weight[tap, s, t]
//! ```
//!
//! A tile's rows are target pixels and its columns are target channels. Sources are read where
//! they lie, a word at a time, while a panel of weights streams from the second-level cache.
#![allow(unsafe_code)]

use std::ops::Range;

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::disjoint::Disjoint;
use super::pack::Panels;
use super::plan::{Direction, Sweep, Tap, Tile, part};
use super::simd::{Simd, dispatch, vectorized};
use super::tile::{MAX_ROWS, Sums, TileKernel, run_tile};
use super::{Buffer, Cpu, Element, Moments, Packed};

/// The words of weights that a task goes over again and again.
const CACHED_WORDS: usize = 80 << 10;

/// What happens to a convolution's sums before they are stored, in this order.
#[derive(Clone, Copy)]
pub struct Finish<'a, T> {
    pub bias: &'a [f32],
    pub residual: Option<&'a [T]>,
    pub relu: bool,
}

#[derive(Clone, Copy)]
enum Ending<'a, T> {
    Store,
    /// Adds to what the target holds.
    Accumulate,
    Finish(Finish<'a, T>),
    /// Also sums the stored values and their squares, into `[blocks, 2, channels]`.
    Measure(&'a Disjoint<'a, f32>),
}

impl Cpu {
    pub fn convolve<T: Element>(
        &self,
        weights: &Packed<T>,
        x: &[T],
        finish: Finish<T>,
    ) -> Buffer<T> {
        let images = count_images(x, weights.shape.input_len());
        let mut y = self.pool.take(images * weights.shape.output_len());
        assert_eq!(finish.bias.len(), weights.shape.filters);
        assert!(
            finish
                .residual
                .is_none_or(|residual| residual.len() == y.len())
        );
        self.sweep(
            weights,
            Direction::Forward,
            x,
            &mut y,
            Ending::Finish(finish),
        );
        y
    }

    /// The bare convolution, and each channel's moments for a batch norm.
    pub fn convolve_and_measure<T: Element>(
        &self,
        weights: &Packed<T>,
        x: &[T],
    ) -> (Buffer<T>, Moments) {
        let shape = &weights.shape;
        let images = count_images(x, shape.input_len());
        let blocks = self
            .plans
            .sweep(shape, images, Direction::Forward)
            .blocks
            .len();
        let mut z = self.pool.take(images * shape.output_len());
        let mut sums = self.pool.take(blocks * 2 * shape.filters);
        let ending = Ending::Measure(&Disjoint::new(&mut sums));
        self.sweep(weights, Direction::Forward, x, &mut z, ending);
        (
            z,
            Moments::new(&sums, shape.filters, images * shape.output_pixels()),
        )
    }

    /// Writes the input's gradient to `dx`, or with `add` adds it.
    pub fn input_gradient<T: Element>(
        &self,
        weights: &Packed<T>,
        dz: &[T],
        dx: &mut [T],
        add: bool,
    ) {
        let ending = if add {
            Ending::Accumulate
        } else {
            Ending::Store
        };
        self.sweep(weights, Direction::Backward, dz, dx, ending);
    }

    fn sweep<T: Element>(
        &self,
        weights: &Packed<T>,
        direction: Direction,
        source: &[T],
        target: &mut [T],
        ending: Ending<T>,
    ) {
        let shape = &weights.shape;
        let (panels, source_len, source_channels, target_len) = match direction {
            Direction::Forward => (
                &weights.forward,
                shape.input_len(),
                shape.channels,
                shape.output_len(),
            ),
            Direction::Backward => {
                let panels = weights.backward.as_ref().expect("packed for training");
                (panels, shape.output_len(), shape.filters, shape.input_len())
            }
        };
        let images = count_images(source, source_len);
        assert_eq!(target.len(), images * target_len);
        let plan = self.plans.sweep(shape, images, direction);

        // An odd run of bf16 values ends in half a word. Its other half meets a zero weight, but
        // must be there to read.
        let layout = &panels.layout;
        let last_run = plan.last_source * source_channels + (layout.groups - 1) * layout.depth;
        let end = last_run + layout.words * T::PER_WORD;
        let lengthened = (end > source.len()).then(|| {
            let mut copy = self.pool.zeros(end);
            copy[..source.len()].copy_from_slice(source);
            copy
        });
        let job = Job {
            plan: &plan,
            panels,
            source: lengthened.as_deref().unwrap_or(source),
            source_channels,
            target: Disjoint::new(target),
            ending,
        };
        dispatch!(weights.isa, simd => job.run(simd));
    }
}

pub(super) fn count_images<T>(values: &[T], per_image: usize) -> usize {
    assert!(!values.is_empty() && values.len().is_multiple_of(per_image));
    values.len() / per_image
}

/// `source` holds every word that `plan` reads, and `panels` were packed for the [`Simd`] that
/// runs the job.
struct Job<'a, T> {
    plan: &'a Sweep,
    panels: &'a Panels,
    source: &'a [T],
    source_channels: usize,
    target: Disjoint<'a, T>,
    ending: Ending<'a, T>,
}

/// Where a panel lies among the channels.
#[derive(Clone, Copy)]
struct Panel {
    index: usize,
    first_source: usize,
    first_target: usize,
    width: usize,
}

impl<T: Element> Job<'_, T> {
    /// A task is a block of pixels by a run of panels. Runs are shortened to occupy every thread,
    /// which changes no sum.
    fn run<S: Simd>(&self, simd: S) {
        let layout = &self.panels.layout;
        let (blocks, panels) = (self.plan.blocks.len(), layout.groups * layout.panels);
        let fitting = (CACHED_WORDS / (layout.row(1, 0) * S::PANEL)).max(1);
        let wanted = (4 * rayon::current_num_threads()).div_ceil(blocks);
        let runs = panels
            .div_ceil(fitting)
            .max(wanted)
            .next_power_of_two()
            .min(panels);
        (0..blocks * runs)
            .into_par_iter()
            .with_max_len(1)
            .for_each(|task| {
                self.run_task(simd, task / runs, part(panels, runs, task % runs));
            });
    }

    fn run_task<S: Simd>(&self, simd: S, block: usize, panels: Range<usize>) {
        let (layout, tiles) = (&self.panels.layout, &self.plan.blocks[block]);
        let panels: Vec<_> = panels.map(|index| self.panel::<S>(index)).collect();
        // A panel too large for the cache takes several passes, with every tile's sums kept between.
        let passes = (layout.row(1, 0) * S::PANEL)
            .div_ceil(CACHED_WORDS)
            .min(layout.words);
        let tile_len = MAX_ROWS * S::PANEL;
        let kept = if passes > 1 {
            tiles.len() * panels.len()
        } else {
            1
        };
        let moments_len = panels.len() * 2 * S::PANEL;
        with_scratch(moments_len + kept * tile_len, |scratch| {
            vectorized!(simd, {
                let (moments, sums) = scratch.split_at_mut(moments_len);
                moments.fill(0.0);
                for pass in 0..passes {
                    let words = part(layout.words, passes, pass);
                    let mut slot = 0;
                    for tile in tiles {
                        let taps = &self.plan.classes[usize::from(tile.class)];
                        if taps.is_empty() && matches!(self.ending, Ending::Accumulate) {
                            continue;
                        }
                        for (&panel, moments) in
                            panels.iter().zip(moments.chunks_exact_mut(2 * S::PANEL))
                        {
                            let sums = &mut sums[slot..][..tile_len];
                            slot += if passes > 1 { tile_len } else { 0 };
                            if pass + 1 == passes {
                                self.prefetch_target(simd, tile, panel);
                            }
                            let mut product = Product {
                                job: self,
                                tile,
                                taps,
                                panel,
                                words: words.clone(),
                                sums,
                            };
                            run_tile(simd, tile.rows.into(), panel.width, &mut product);
                            if pass + 1 == passes {
                                self.end_tile(simd, tile, panel, sums, moments);
                            }
                        }
                    }
                }
                if let Ending::Measure(totals) = self.ending {
                    for (at, moment) in moments.chunks_exact(S::PANEL).enumerate() {
                        let (panel, row) = (panels[at / 2], block * 2 + at % 2);
                        let at = row * self.target_channels() + panel.first_target;
                        // SAFETY: this block's share of these channels belongs to this task alone.
                        unsafe { totals.piece(at, panel.width) }
                            .copy_from_slice(&moment[..panel.width]);
                    }
                }
            })
        });
    }

    fn panel<S: Simd>(&self, index: usize) -> Panel {
        let layout = &self.panels.layout;
        let (group, first) = (index / layout.panels, index % layout.panels * S::PANEL);
        Panel {
            index,
            first_source: group * layout.depth,
            first_target: group * layout.width + first,
            width: S::PANEL.min(layout.width - first),
        }
    }

    #[inline(always)]
    fn target_channels(&self) -> usize {
        self.panels.layout.groups * self.panels.layout.width
    }

    #[inline(always)]
    fn prefetch_target<S: Simd>(&self, simd: S, tile: &Tile, panel: Panel) {
        for pixel in tile.targets {
            for line in 0..(S::PANEL * size_of::<T>()).div_ceil(64) {
                let first = panel.first_target + line * 64 / size_of::<T>();
                let at = pixel as usize * self.target_channels() + first;
                simd.prefetch(self.target.address(at));
                if let Ending::Finish(Finish {
                    residual: Some(residual),
                    ..
                }) = self.ending
                {
                    simd.prefetch(residual.as_ptr().wrapping_add(at));
                }
            }
        }
    }

    #[inline(always)]
    fn end_tile<S: Simd>(
        &self,
        simd: S,
        tile: &Tile,
        panel: Panel,
        sums: &[f32],
        moments: &mut [f32],
    ) {
        // With a constant width the loops over columns unroll and their bounds checks go.
        if panel.width == S::PANEL {
            self.end_rows(simd, tile, panel.first_target, S::PANEL, sums, moments);
        } else {
            self.end_rows(simd, tile, panel.first_target, panel.width, sums, moments);
        }
    }

    #[inline(always)]
    fn end_rows<S: Simd>(
        &self,
        simd: S,
        tile: &Tile,
        first: usize,
        width: usize,
        sums: &[f32],
        moments: &mut [f32],
    ) {
        let moments = &mut moments[..2 * S::PANEL];
        let (ending, channels) = (self.ending, self.target_channels());
        let columns = simd.vectors(width);
        let pixels = &tile.targets[..tile.rows.into()];
        for (&pixel, sums) in pixels.iter().zip(sums.chunks_exact(S::PANEL)) {
            let start = pixel as usize * channels + first;
            // SAFETY: each pixel is in one tile, and each panel of a block in one task.
            let to = unsafe { self.target.piece(start, width) };
            match ending {
                Ending::Store => {
                    for at in columns.clone() {
                        simd.store(to, at, simd.load(sums, at));
                    }
                }
                Ending::Accumulate => {
                    for at in columns.clone() {
                        simd.store(to, at, simd.add(simd.load(sums, at), simd.load(to, at)));
                    }
                }
                Ending::Finish(finish) => {
                    let bias = &finish.bias[first..][..width];
                    let residual = finish.residual.map(|values| &values[start..][..width]);
                    for at in columns.clone() {
                        let mut y = simd.add(simd.load(sums, at), simd.load(bias, at));
                        if let Some(residual) = residual {
                            y = simd.add(y, simd.load(residual, at));
                        }
                        simd.store(to, at, if finish.relu { simd.relu(y) } else { y });
                    }
                }
                Ending::Measure(_) => {
                    for at in columns.clone() {
                        let z = T::round(simd, simd.load(sums, at));
                        simd.store(to, at, z);
                        simd.store(moments, at, simd.add(z, simd.load(moments, at)));
                        let at = S::PANEL + at;
                        simd.store(moments, at, simd.mul_add(z, z, simd.load(moments, at)));
                    }
                }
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
        vectorized!(simd, {
            let Job {
                source,
                source_channels,
                panels,
                ..
            } = *self.job;
            let weights = panels.values.as_ptr();
            let first = self.panel.first_source + self.words.start * T::PER_WORD;
            let mut rows = [source.as_ptr(); ROWS];
            for (row, &pixel) in rows.iter_mut().zip(&self.tile.sources) {
                *row = row.wrapping_add(pixel as usize * source_channels + first);
            }
            let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
            for tap in self.taps {
                let row = panels.layout.row(self.panel.index, tap.index) + self.words.start;
                let mut vectors = weights.wrapping_add(row * S::PANEL);
                let start = tap.offset * source_channels;
                for word in 0..self.words.len() {
                    // SAFETY: a job's source holds every word that its plan reads, and `vectors`
                    // is a row of `PANEL` words within this tap of this panel.
                    unsafe { sums.step(simd, rows, start + word * T::PER_WORD, vectors) };
                    vectors = vectors.wrapping_add(S::PANEL);
                }
            }
            sums.write(simd, self.sums, self.words.start > 0);
        })
    }
}
