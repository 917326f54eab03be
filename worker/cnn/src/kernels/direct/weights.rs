//! The direct gradient of the weights. A bf16 word pairs the same pixel of two images, so one copy
//! of a chunk serves every tap.
#![allow(unsafe_code)]

use std::ops::Range;

use crate::kernels::patches::{BAND, Method, Patch, Products, Totals};
use crate::kernels::plan::{CHUNK_OUTPUTS, Chunk};
use crate::kernels::simd::{Simd, vectorized};
use crate::kernels::{Element, Shape};

pub struct WeightSum<'a, T> {
    shape: &'a Shape,
    chunks: &'a [Chunk],
    x: &'a [T],
    dz: &'a [T],
    /// Words from one band of a chunk's inputs to the next.
    band_pitch: usize,
}

impl<'a, T> WeightSum<'a, T> {
    pub fn new(shape: &'a Shape, chunks: &'a [Chunk], x: &'a [T], dz: &'a [T]) -> Self {
        let inputs = chunks.iter().map(|chunk| chunk.inputs.len()).max();
        // An odd number of lines, so that bands do not share cache sets.
        let band_pitch = (inputs.unwrap_or(0) | 1) * BAND;
        Self { shape, chunks, x, dz, band_pitch }
    }
}

impl<T: Element> Method for WeightSum<'_, T> {
    fn points(&self) -> usize {
        self.shape.taps()
    }

    fn chunks(&self) -> usize {
        self.chunks.len()
    }

    fn words_len<S: Simd>(&self, bands: usize) -> usize {
        CHUNK_OUTPUTS * S::PANEL + bands * self.band_pitch
    }

    fn sum<S: Simd>(
        &self,
        simd: S,
        patch: &Patch,
        chunks: Range<usize>,
        words: &mut [f32],
        sums: &mut [f32],
    ) {
        let (dz_words, x_words) = words.split_at_mut(CHUNK_OUTPUTS * S::PANEL);
        vectorized!(simd, {
            let Self { shape, x, dz, band_pitch, .. } = *self;
            let (bands, input_len, output_len) =
                (patch.bands(), shape.input_len(), shape.output_len());
            for (number, chunk) in self.chunks[chunks].iter().enumerate() {
                for (place, &pixel) in chunk.inputs.iter().enumerate() {
                    let at = pixel as usize * shape.channels + patch.first_channel;
                    for band in 0..bands {
                        let to = &mut x_words[band * band_pitch + place * BAND..][..BAND];
                        copy_words(simd, x, at + band * BAND, input_len, to);
                    }
                }
                for (panel, filter) in patch.filters.clone().step_by(S::PANEL).enumerate() {
                    for (place, &pixel) in chunk.outputs.iter().enumerate() {
                        let to = &mut dz_words[place * S::PANEL..][..S::PANEL];
                        copy_words(
                            simd,
                            dz,
                            pixel as usize * shape.filters + filter,
                            output_len,
                            to,
                        );
                    }
                    for band in 0..bands {
                        let (x_words, add) = (&x_words[band * band_pitch..], number > 0);
                        for (tap, rows) in chunk.products.iter().enumerate() {
                            let products = Products { rows, x_words, dz_words, add };
                            // SAFETY: a chunk's products index its inputs and its outputs, and
                            // each of those has just been given a row.
                            unsafe {
                                patch.multiply::<S, T>(simd, [band, panel, tap], products, sums)
                            };
                        }
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn write<'a, S: Simd, G: Element>(
        &self,
        simd: S,
        totals: Totals,
        row: impl Fn(usize) -> &'a mut [G],
    ) {
        for tap in 0..self.points() {
            let to = row(tap);
            for filter in simd.vectors(to.len()) {
                simd.store(to, filter, totals.get(simd, tap, filter));
            }
        }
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
    let len = to.len();
    let second_at = at + (T::PER_WORD - 1) * per_image;
    if let Some(second) = values.get(second_at..second_at + len) {
        let first = &values[at..][..len];
        for lane in simd.vectors(len) {
            let words = T::words(simd, simd.load(first, lane), simd.load(second, lane));
            simd.store(to, lane, words);
        }
        return;
    }
    for lane in simd.vectors(len) {
        let first = simd.load(values, values.len().min(at + lane));
        let second = match second_at + lane < values.len() {
            true => simd.load(values, second_at + lane),
            false => simd.zero(),
        };
        simd.store(to, lane, T::words(simd, first, second));
    }
}
