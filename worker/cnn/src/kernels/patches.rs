//! How the gradient of a convolution's weights is shared between tasks.
//!
//! A task sums one patch of weights over chunks of pixels. Chunk by chunk it copies its channels
//! of `x` and `dz` into words that stay in cache, two pixels to a word in bf16. A tile's rows are
//! input channels and its columns are filters.
//!
//! Where there are few weights, the chunks are split between tasks too. The number of splits
//! depends on the shapes alone, and they are added in order.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::disjoint::Disjoint;
use super::plan::part;
use super::simd::{Simd, vectorized};
use super::tile::{MAX_ROWS, Sums, TileKernel, run_tile};
use super::{Element, Pool, Shape};

/// Input channels that are copied together: a cache line of words, and three tiles.
pub const BAND: usize = 16;
/// Chunks are split until there are this many tasks, or tasks of so few products.
const ENOUGH_TASKS: usize = 16;
const LEAST_PRODUCTS: usize = 96 << 20;

/// A way to sum a weight gradient.
pub trait Method: Sync {
    /// The sums kept for each pair of a channel and a filter.
    fn points(&self) -> usize;
    fn chunks(&self) -> usize;
    /// The scratch that `sum` needs for a patch of this many bands.
    fn words_len<S: Simd>(&self, bands: usize) -> usize;
    /// Sets `sums` to the patch's sums over `chunks`.
    fn sum<S: Simd>(
        &self,
        simd: S,
        patch: &Patch,
        chunks: Range<usize>,
        words: &mut [f32],
        sums: &mut [f32],
    );
    /// Turns one channel's totals into its rows of `dw`, which `row` gives by tap.
    fn write<'a, S: Simd, G: Element>(
        &self,
        simd: S,
        totals: Totals,
        row: impl Fn(usize) -> &'a mut [G],
    );
}

/// A rectangle of weights within one group, for all taps. Its sums are
/// `[bands, panels, points, BAND, PANEL]`.
pub struct Patch {
    /// Within the group.
    channels: Range<usize>,
    /// The first channel's place in a pixel.
    pub first_channel: usize,
    /// Among all filters.
    pub filters: Range<usize>,
    points: usize,
}

impl Patch {
    #[inline(always)]
    pub fn channels(&self) -> usize {
        self.channels.len()
    }

    #[inline(always)]
    pub fn bands(&self) -> usize {
        self.channels().div_ceil(BAND)
    }

    /// Where the sums of a band, a panel and a point start.
    #[inline(always)]
    fn start<S: Simd>(&self, band: usize, panel: usize, point: usize) -> usize {
        let panels = self.filters.len().div_ceil(S::PANEL);
        ((band * panels + panel) * self.points + point) * BAND * S::PANEL
    }

    /// Sums `products` into one band, panel and point.
    ///
    /// # Safety
    /// Each product must index a row of `x_words` and a row of `dz_words`.
    #[inline(always)]
    pub unsafe fn multiply<S: Simd, T: Element>(
        &self,
        simd: S,
        [band, panel, point]: [usize; 3],
        products: Products,
        sums: &mut [f32],
    ) {
        let sums = &mut sums[self.start::<S>(band, panel, point)..];
        let channels = BAND.min(self.channels() - band * BAND);
        let width = self.filters.len() - panel * S::PANEL;
        let mut row = 0;
        while row < channels {
            // Tiles of nearly equal height, since a low one cannot hide the products' latency.
            let rows = match channels - row {
                left @ ..=MAX_ROWS => left,
                left @ ..=12 => left / 2,
                left => left / 3,
            };
            let sums = &mut sums[row * S::PANEL..];
            run_tile(simd, rows, width, &mut Product::<T>(&products, row, sums, PhantomData));
            row += rows;
        }
    }
}

pub struct Products<'a> {
    /// The rows of `x_words` and `dz_words` to multiply.
    pub rows: &'a [[u16; 2]],
    /// `[.., BAND]`
    pub x_words: &'a [f32],
    /// `[.., PANEL]`
    pub dz_words: &'a [f32],
    /// Whether the sums hold earlier chunks.
    pub add: bool,
}

/// One channel's sums in each split of a patch.
#[derive(Clone, Copy)]
pub struct Totals<'a> {
    patch: &'a Patch,
    channel: usize,
    splits: &'a [&'a [f32]],
}

impl Totals<'_> {
    /// The totals of a vector of the patch's filters.
    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S, point: usize, filter: usize) -> S::Vector {
        let start = self.patch.start::<S>(self.channel / BAND, filter / S::PANEL, point);
        let at = start + self.channel % BAND * S::PANEL + filter % S::PANEL;
        let mut total = simd.load(self.splits[0], at);
        for sums in &self.splits[1..] {
            total = simd.add(total, simd.load(sums, at));
        }
        total
    }
}

pub fn run<S: Simd, G: Element>(
    simd: S,
    shape: &Shape,
    images: usize,
    method: &impl Method,
    pool: &Pool,
    dw: &Disjoint<G>,
) {
    let (patches, chunks) = (cut(shape, method), method.chunks());
    let sums_len = patches[0].start::<S>(patches[0].bands(), 0, 0);
    let words_len = method.words_len::<S>(patches[0].bands());
    let write_band = |patch: &Patch, band: usize, splits: &[&[f32]]| {
        vectorized!(simd, {
            for channel in band * BAND..patch.channels().min((band + 1) * BAND) {
                let row = |tap: usize| {
                    let row = tap * shape.depth + patch.channels.start + channel;
                    let (at, len) =
                        (row * shape.filters + patch.filters.start, patch.filters.len());
                    // Short rows far apart, which the processor would not foresee.
                    for line in (0..len).step_by(64 / size_of::<G>()) {
                        simd.prefetch_far(dw.address(at + 4 * shape.filters + line));
                    }
                    // SAFETY: patches do not overlap, one task writes each band, and a method
                    // asks once for each tap.
                    unsafe { dw.piece(at, len) }
                };
                method.write(simd, Totals { patch, channel, splits }, row);
            }
        })
    };

    let products = images * shape.output_pixels() * shape.weight_len();
    let tasks = (products / LEAST_PRODUCTS).clamp(2, ENOUGH_TASKS);
    let splits = 1 << (tasks / patches.len()).clamp(1, chunks).ilog2();
    if splits == 1 {
        patches.par_iter().with_max_len(1).for_each(|patch| {
            with_scratch(sums_len + words_len, |scratch| {
                let (sums, words) = scratch.split_at_mut(sums_len);
                method.sum(simd, patch, 0..chunks, words, sums);
                (0..patch.bands()).for_each(|band| write_band(patch, band, &[sums]));
            });
        });
        return;
    }
    let mut partial = pool.take::<f32>(splits * patches.len() * sums_len);
    let tasks = partial.par_chunks_mut(sums_len).with_max_len(1);
    tasks.enumerate().for_each(|(task, sums)| {
        let chunks = part(chunks, splits, task / patches.len());
        let patch = &patches[task % patches.len()];
        with_scratch(words_len, |words| method.sum(simd, patch, chunks, words, sums));
    });
    patches.par_iter().enumerate().for_each(|(at, patch)| {
        let splits = Vec::from_iter(partial.chunks(sums_len).skip(at).step_by(patches.len()));
        let bands = (0..patch.bands()).into_par_iter();
        bands.for_each(|band| write_band(patch, band, &splits));
    });
}

/// Patches sized for the second-level cache. The first is the largest.
fn cut(shape: &Shape, method: &impl Method) -> Vec<Patch> {
    let (depth, filters, points) = (shape.depth, shape.filters_per_group(), method.points());
    let (most_channels, most_filters) = match (points, method.chunks()) {
        // Little to sum, so writing `dw` in long runs matters most.
        (1, 1) => (64, 1024),
        (1, _) => (256, 256),
        _ => (64, 64),
    };
    let mut patches = Vec::new();
    for group in 0..shape.groups {
        for channel in (0..depth).step_by(most_channels) {
            let end = (group + 1) * filters;
            for filter in (group * filters..end).step_by(most_filters) {
                patches.push(Patch {
                    channels: channel..depth.min(channel + most_channels),
                    first_channel: group * depth + channel,
                    filters: filter..end.min(filter + most_filters),
                    points,
                });
            }
        }
    }
    patches
}

/// One tile's sum: the products, its first row in the band, and where its sums go.
struct Product<'a, T>(&'a Products<'a>, usize, &'a mut [f32], PhantomData<T>);

impl<S: Simd, T: Element> TileKernel<S> for Product<'_, T> {
    #[inline(always)]
    fn run<const ROWS: usize, const COLUMNS: usize>(&mut self, simd: S) {
        let Self(products, first, to, _) = self;
        let mut rows = [products.x_words.as_ptr().cast::<T>(); ROWS];
        for (channel, row) in rows.iter_mut().enumerate() {
            *row = row.wrapping_add((*first + channel) * T::PER_WORD);
        }
        let mut sums = Sums::<S, ROWS, COLUMNS>::zero(simd);
        for &[input, output] in products.rows {
            // SAFETY: the caller of `multiply` vouches for both rows, and the tile is in the band.
            unsafe {
                let vectors = products.dz_words.as_ptr().add(usize::from(output) * S::PANEL);
                sums.step(simd, rows, usize::from(input) * BAND * T::PER_WORD, vectors);
            }
        }
        sums.write(simd, to, products.add);
    }
}
