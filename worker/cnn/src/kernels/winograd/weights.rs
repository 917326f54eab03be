//! Winograd's gradient of the weights. The sum runs over cells, two to a word in bf16.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{
    Cells, FilterGradient, Input, OutputGradient, POINTS, Padded, Transform, store_points,
};
use crate::kernels::patches::{BAND, Method, Patch, Products, Totals};
use crate::kernels::plan::part;
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::{Element, Shape};

/// The most words in a chunk. It is odd, so that points do not share cache sets.
const CHUNK: usize = 49;

/// At every point, each word of the inputs meets the same word of the gradients.
const ROWS: [[u16; 2]; CHUNK] = {
    let (mut rows, mut row) = ([[0; 2]; CHUNK], 0);
    while row < CHUNK {
        rows[row] = [row as u16; 2];
        row += 1;
    }
    rows
};

pub struct WeightSum<'a, T> {
    shape: &'a Shape,
    cells: Cells,
    x: &'a [T],
    dz: &'a [T],
    zeros: Vec<T>,
}

impl<'a, T: Element> WeightSum<'a, T> {
    pub fn new(shape: &'a Shape, images: usize, x: &'a [T], dz: &'a [T]) -> Self {
        let zeros = vec![T::zeroed(); shape.channels.max(shape.filters)];
        Self { shape, cells: Cells::new(shape, images), x, dz, zeros }
    }

    fn words(&self) -> usize {
        self.cells.count.div_ceil(T::PER_WORD)
    }

    fn padded(&self, values: &'a [T], channels: usize, first: usize, len: usize) -> Padded<'_, T> {
        Padded { values, size: self.cells.size, channels, first, zeros: &self.zeros[..len] }
    }

    /// Fills `to`, `[runs of channels, POINTS, CHUNK, RUN]`. A last word's missing cell lies past
    /// the last image, where everything is zero.
    fn transform<S: Simd, M: Transform<N, 4>, const N: usize>(
        &self,
        simd: S,
        source: Padded<T>,
        words: Range<usize>,
        run: impl Fn() -> usize,
        to: &mut [f32],
    ) {
        vectorized!(simd, {
            let (source, run) = (source, run());
            let mut cells = self.cells.from(words.start * T::PER_WORD);
            for word in 0..words.len() {
                let first = source.window::<N>(cells.next().expect("cells never end"));
                let second = match T::PER_WORD {
                    1 => first,
                    _ => source.window::<N>(cells.next().expect("cells never end")),
                };
                for at in simd.vectors(source.zeros.len()) {
                    let mut points = M::apply(simd, first.load(simd, at));
                    if T::PER_WORD == 2 {
                        let seconds = M::apply(simd, second.load(simd, at));
                        for (point, &second) in
                            points.as_flattened_mut().iter_mut().zip(seconds.as_flattened())
                        {
                            *point = simd.round_pair(*point, second);
                        }
                    }
                    let start = (at / run * POINTS * CHUNK + word) * run + at % run;
                    store_points(simd, points, &mut to[start..], CHUNK * run);
                }
            }
        });
    }
}

impl<T: Element> Method for WeightSum<'_, T> {
    fn points(&self) -> usize {
        POINTS
    }

    fn chunks(&self) -> usize {
        self.words().div_ceil(CHUNK)
    }

    fn words_len<S: Simd>(&self, bands: usize) -> usize {
        POINTS * CHUNK * (S::PANEL + bands * BAND)
    }

    fn sum<S: Simd>(
        &self,
        simd: S,
        patch: &Patch,
        chunks: Range<usize>,
        words: &mut [f32],
        sums: &mut [f32],
    ) {
        let (dz_words, x_words) = words.split_at_mut(POINTS * CHUNK * S::PANEL);
        let x = self.padded(self.x, self.shape.channels, patch.first_channel, patch.channels());
        for chunk in chunks.clone() {
            let words = part(self.words(), self.chunks(), chunk);
            let (rows, add) = (&ROWS[..words.len()], chunk > chunks.start);
            self.transform::<S, Input, 4>(simd, x, words.clone(), || BAND, x_words);
            for (panel, filter) in patch.filters.clone().step_by(S::PANEL).enumerate() {
                let width = S::PANEL.min(patch.filters.end - filter);
                let dz = self.padded(self.dz, self.shape.filters, filter, width);
                self.transform::<S, OutputGradient, 2>(
                    simd,
                    dz,
                    words.clone(),
                    || S::PANEL,
                    dz_words,
                );
                for (point, dz_words) in dz_words.chunks_exact(CHUNK * S::PANEL).enumerate() {
                    for band in 0..patch.bands() {
                        let x_words =
                            &x_words[(band * POINTS + point) * CHUNK * BAND..][..CHUNK * BAND];
                        let products = Products { rows, x_words, dz_words, add };
                        // SAFETY: `rows` count up to `CHUNK` at most, and both have that many.
                        unsafe {
                            patch.multiply::<S, T>(simd, [band, panel, point], products, sums)
                        };
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn write<'a, S: Simd, G: Element>(
        &self,
        simd: S,
        totals: Totals,
        row: impl Fn(usize) -> &'a mut [G],
    ) {
        let mut taps: [_; 9] = std::array::from_fn(row);
        for filter in simd.vectors(taps[0].len()) {
            let mut points = [[simd.zero(); 4]; 4];
            for (point, total) in points.as_flattened_mut().iter_mut().enumerate() {
                *total = totals.get(simd, point, filter);
            }
            for (to, &dw) in taps.iter_mut().zip(FilterGradient::apply(simd, points).as_flattened())
            {
                simd.store(to, filter, dw);
            }
        }
    }
}
