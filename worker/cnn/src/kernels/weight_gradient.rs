//! The gradient of a convolution's weights:
//!
//! ```text
//! dw[tap, c, f] = Σ_pixel x[pixel + offset(tap), c] · dz[pixel, f]
//! ```
//!
//! A tile's rows are input channels and its columns are filters. The sum runs over pixels, so a
//! bf16 word pairs the same pixel of two images. Chunk by chunk, a task copies its channels of `x`
//! and `dz` into words that stay in the first-level cache for all taps.
//!
//! Where there are few weights, the pixels are split between tasks too. The number of splits
//! depends on the shapes alone, and they are added in order.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::convolve::count_images;
use super::disjoint::Disjoint;
use super::plan::{CHUNK_OUTPUTS, Chunk, part};
use super::simd::{Simd, dispatch, vectorized};
use super::tile::{MAX_ROWS, Sums, TileKernel, run_tile};
use super::{Cpu, Element, Pool, Shape};

/// Input channels that are copied together: a cache line of words, and three tiles.
const BAND: usize = 16;
/// Pixels are split until there are this many tasks, or tasks of so few products.
const ENOUGH_TASKS: usize = 16;
const LEAST_PRODUCTS: usize = 24 << 20;

impl Cpu {
    /// Writes `dw`, `[taps, depth, filters]`.
    pub fn weight_gradient<T: Element, G: Element>(
        &self,
        shape: &Shape,
        x: &[T],
        dz: &[T],
        dw: &mut [G],
    ) {
        let images = count_images(x, shape.input_len());
        assert_eq!(dz.len(), images * shape.output_len());
        assert_eq!(dw.len(), shape.weight_len());
        let chunks = &self.plans.chunks(shape, images, T::PER_WORD);
        let job = Job {
            shape,
            chunks,
            x,
            dz,
        };
        dispatch!(self.isa, simd => job.run(simd, &self.pool, &Disjoint::new(dw)));
    }
}

struct Job<'a, T> {
    shape: &'a Shape,
    chunks: &'a [Chunk],
    x: &'a [T],
    dz: &'a [T],
}

/// A rectangle of weights within one group, for all taps. Its sums are
/// `[bands, panels, taps, BAND, PANEL]`.
struct Patch {
    group: usize,
    /// Within the group.
    channels: Range<usize>,
    /// Among all filters.
    filters: Range<usize>,
}

impl Patch {
    fn bands(&self) -> usize {
        self.channels.len().div_ceil(BAND)
    }

    fn band_len<S: Simd>(&self, taps: usize) -> usize {
        self.filters.len().next_multiple_of(S::PANEL) * taps * BAND
    }
}

impl<T: Element> Job<'_, T> {
    fn run<S: Simd, G: Element>(&self, simd: S, pool: &Pool, dw: &Disjoint<G>) {
        let (patches, taps) = (self.patches(), self.shape.taps());
        let sums_len = patches[0].bands() * patches[0].band_len::<S>(taps);
        let inputs = self.chunks.iter().map(|chunk| chunk.inputs.len()).max();
        // An odd number of lines, so that bands do not share cache sets.
        let band_pitch = (inputs.unwrap_or(0) | 1) * BAND;
        let words_len = CHUNK_OUTPUTS * S::PANEL + patches[0].bands() * band_pitch;

        let splits = self.splits(patches.len());
        if splits == 1 {
            patches.par_iter().with_max_len(1).for_each(|patch| {
                with_scratch(sums_len + words_len, |scratch| {
                    let (sums, words) = scratch.split_at_mut(sums_len);
                    self.sum(simd, patch, self.chunks, words, band_pitch, sums);
                    for band in 0..patch.bands() {
                        write_band(simd, self.shape, patch, band, &[sums], dw);
                    }
                });
            });
            return;
        }
        let mut partial = pool.take::<f32>(splits * patches.len() * sums_len);
        (partial.par_chunks_mut(sums_len).with_max_len(1).enumerate()).for_each(|(task, sums)| {
            let chunks = &self.chunks[part(self.chunks.len(), splits, task / patches.len())];
            let patch = &patches[task % patches.len()];
            with_scratch(words_len, |words| {
                self.sum(simd, patch, chunks, words, band_pitch, sums)
            });
        });
        patches.par_iter().enumerate().for_each(|(at, patch)| {
            let sums: Vec<_> = partial
                .chunks(sums_len)
                .skip(at)
                .step_by(patches.len())
                .collect();
            let write = |band| write_band(simd, self.shape, patch, band, &sums, dw);
            (0..patch.bands()).into_par_iter().for_each(write);
        });
    }

    /// Sized for the second-level cache. The first is the largest.
    fn patches(&self) -> Vec<Patch> {
        let (depth, filters) = (self.shape.depth, self.shape.filters_per_group());
        let (most_channels, most_filters) = match (self.shape.taps(), self.chunks.len()) {
            // Little to sum, so writing `dw` in long runs matters most.
            (1, 1) => (64, 1024),
            (1, _) => (256, 256),
            _ => (64, 64),
        };
        let mut patches = Vec::new();
        for group in 0..self.shape.groups {
            for channel in (0..depth).step_by(most_channels) {
                let end = (group + 1) * filters;
                patches.extend(
                    (group * filters..end)
                        .step_by(most_filters)
                        .map(|filter| Patch {
                            group,
                            channels: channel..depth.min(channel + most_channels),
                            filters: filter..end.min(filter + most_filters),
                        }),
                );
            }
        }
        patches
    }

    fn splits(&self, patches: usize) -> usize {
        let products = self.dz.len() * self.shape.taps() * self.shape.depth;
        let tasks = ENOUGH_TASKS.min(products / LEAST_PRODUCTS).max(2);
        1 << (tasks / patches).clamp(1, self.chunks.len()).ilog2()
    }

    /// Sets `sums` to the patch's sums over `chunks`.
    fn sum<S: Simd>(
        &self,
        simd: S,
        patch: &Patch,
        chunks: &[Chunk],
        words: &mut [f32],
        band_pitch: usize,
        sums: &mut [f32],
    ) {
        let (shape, taps) = (self.shape, self.shape.taps());
        let (dz_words, x_words) = words.split_at_mut(CHUNK_OUTPUTS * S::PANEL);
        let first_channel = patch.group * shape.depth + patch.channels.start;
        vectorized!(simd, {
            for (number, chunk) in chunks.iter().enumerate() {
                for (place, &pixel) in chunk.inputs.iter().enumerate() {
                    let at = pixel as usize * shape.channels + first_channel;
                    for band in 0..patch.bands() {
                        let to = &mut x_words[band * band_pitch + place * BAND..][..BAND];
                        copy_words(simd, self.x, at + band * BAND, shape.input_len(), to);
                    }
                }
                for (panel, filter) in patch.filters.clone().step_by(S::PANEL).enumerate() {
                    for (&pixel, to) in chunk
                        .outputs
                        .iter()
                        .zip(dz_words.chunks_exact_mut(S::PANEL))
                    {
                        let at = pixel as usize * shape.filters + filter;
                        copy_words(simd, self.dz, at, shape.output_len(), to);
                    }
                    for band in 0..patch.bands() {
                        let start =
                            band * patch.band_len::<S>(taps) + panel * taps * BAND * S::PANEL;
                        let sums = sums[start..].chunks_exact_mut(BAND * S::PANEL);
                        let x_words = &x_words[band * band_pitch..][..chunk.inputs.len() * BAND];
                        let channels = BAND.min(patch.channels.len() - band * BAND);
                        for (products, sums) in chunk.products.iter().zip(sums) {
                            let mut row = 0;
                            for tiles_left in (1..channels.div_ceil(MAX_ROWS) + 1).rev() {
                                let rows = match tiles_left {
                                    1 => channels - row,
                                    2 => (channels - row) / 2,
                                    _ => (channels - row) / 3,
                                };
                                let mut product = Product::<T> {
                                    products,
                                    x_words: &x_words[row..],
                                    dz_words,
                                    sums: &mut sums[row * S::PANEL..],
                                    add: number > 0,
                                    element: PhantomData,
                                };
                                run_tile(simd, rows, patch.filters.end - filter, &mut product);
                                row += rows;
                            }
                        }
                    }
                }
            }
        });
    }
}

/// Fills `to` with the words from `values[at]` on. A pair's second value comes from the next
/// image, and is zero if there is none. Words past the wanted channels reach no stored sum.
#[inline(always)]
fn copy_words<S: Simd, T: Element>(
    simd: S,
    values: &[T],
    at: usize,
    per_image: usize,
    to: &mut [f32],
) {
    for lane in simd.vectors(to.len()) {
        let first = simd.load(values, values.len().min(at + lane));
        let words = match T::PER_WORD {
            1 => first,
            _ if at + lane + per_image >= values.len() => simd.pair(first, simd.zero()),
            _ => simd.pair(first, simd.load(values, at + lane + per_image)),
        };
        simd.store(to, lane, words);
    }
}

/// Adds up one band of a patch over its splits, and stores it. One task calls this for each band.
fn write_band<S: Simd, G: Element>(
    simd: S,
    shape: &Shape,
    patch: &Patch,
    band: usize,
    splits: &[&[f32]],
    dw: &Disjoint<G>,
) {
    let taps = shape.taps();
    let first = patch.channels.start + band * BAND;
    vectorized!(simd, {
        for tap in 0..taps {
            for row in 0..BAND.min(patch.channels.end - first) {
                let at = (tap * shape.depth + first + row) * shape.filters + patch.filters.start;
                // SAFETY: patches do not overlap, and nor do their bands.
                let to = unsafe { dw.piece(at, patch.filters.len()) };
                let start = band * patch.band_len::<S>(taps) + (tap * BAND + row) * S::PANEL;
                for filter in simd.vectors(to.len()) {
                    let at = start + filter / S::PANEL * taps * BAND * S::PANEL + filter % S::PANEL;
                    let mut total = simd.load(splits[0], at);
                    for sums in &splits[1..] {
                        total = simd.add(total, simd.load(sums, at));
                    }
                    simd.store(to, filter, total);
                }
            }
        }
    });
}

/// One tile's sum over one tap's products in a chunk.
struct Product<'a, T> {
    products: &'a [[u16; 2]],
    /// `[inputs, BAND]`, from the tile's first channel on.
    x_words: &'a [f32],
    /// `[outputs, PANEL]`
    dz_words: &'a [f32],
    sums: &'a mut [f32],
    add: bool,
    element: PhantomData<T>,
}

impl<S: Simd, T: Element> TileKernel<S> for Product<'_, T> {
    #[inline(always)]
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S) {
        vectorized!(simd, {
            let mut rows = [self.x_words.as_ptr().cast::<T>(); ROWS];
            for (channel, row) in rows.iter_mut().enumerate() {
                *row = row.wrapping_add(channel * T::PER_WORD);
            }
            let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
            for &[input, output] in self.products {
                // SAFETY: a chunk's products index its inputs and outputs, which have `BAND` and
                // `PANEL` words each here, and the tile's rows lie within the band.
                unsafe {
                    let vectors = self.dz_words.as_ptr().add(usize::from(output) * S::PANEL);
                    sums.step(simd, rows, usize::from(input) * BAND * T::PER_WORD, vectors);
                }
            }
            sums.write(simd, self.sums, self.add);
        })
    }
}
