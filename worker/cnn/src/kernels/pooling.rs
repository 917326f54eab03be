//! Max pooling over 3x3 windows at stride 2, and the mean over all pixels.
//!
//! Max pooling records which of the nine places won, the first among equals. Its backward pass
//! gathers: each input pixel asks the windows over it, so no two tasks write the same value.

use rayon::prelude::*;

use super::convolve::count_images;
use super::simd::{Simd, dispatch, vectorized};
use super::{Buffer, Cpu, Element, slide};

/// The input of a max pooling.
#[derive(Clone, Copy, Debug)]
pub struct Pooling {
    /// Height and width.
    pub input: [usize; 2],
    pub channels: usize,
    pub padding: usize,
}

impl Pooling {
    pub fn output(&self) -> [usize; 2] {
        self.input.map(|length| slide(length, 3, 2, self.padding))
    }

    /// The inputs that a window covers along `axis`, each with its place in the window.
    #[inline(always)]
    fn inputs(&self, axis: usize, output: usize) -> impl Iterator<Item = (usize, usize)> {
        let first = self.padding.saturating_sub(2 * output);
        let end = 3.min(self.input[axis] + self.padding - 2 * output);
        let padding = self.padding;
        (first..end).map(move |place| (2 * output + place - padding, place))
    }

    /// The windows over an input along `axis`, each with the input's place in it.
    #[inline(always)]
    fn windows(&self, outputs: usize, input: usize) -> impl Iterator<Item = (usize, usize)> {
        let padded = input + self.padding;
        let windows = padded.saturating_sub(1) / 2..outputs.min(padded / 2 + 1);
        windows.map(move |output| (output, padded - 2 * output))
    }
}

impl Cpu {
    /// The maxima, and their places as `3 · row + column`.
    pub fn max_pool<T: Element>(&self, pooling: &Pooling, x: &[T]) -> [Buffer<T>; 2] {
        let ([height, width], channels) = (pooling.output(), pooling.channels);
        let image_len = pooling.input[0] * pooling.input[1] * channels;
        let len = count_images(x, image_len) * height * width * channels;
        let [mut y, mut places] = [(); 2].map(|()| self.pool.take(len));
        let rows = y
            .par_chunks_mut(width * channels)
            .zip(places.par_chunks_mut(width * channels));
        rows.enumerate().for_each(|(row, (y, places))| {
            let image = &x[row / height * image_len..][..image_len];
            dispatch!(self.isa, simd => max_row(simd, pooling, image, row % height, y, places));
        });
        [y, places]
    }

    pub fn max_pool_backward<T: Element>(
        &self,
        pooling: &Pooling,
        places: &[T],
        dy: &[T],
    ) -> Buffer<T> {
        let ([height, width], channels) = (pooling.input, pooling.channels);
        let image_len = pooling.output()[0] * pooling.output()[1] * channels;
        assert_eq!(places.len(), dy.len());
        let mut dx = self
            .pool
            .take(count_images(dy, image_len) * height * width * channels);
        dx.par_chunks_mut(width * channels).enumerate().for_each(|(row, dx)| {
            let [places, dy] = [places, dy].map(|all| &all[row / height * image_len..][..image_len]);
            dispatch!(self.isa, simd => gather_row(simd, pooling, places, dy, row % height, dx));
        });
        dx
    }

    /// From `[images, pixels, channels]` to `[images, channels]`.
    pub fn average<T: Element>(&self, x: &[T], pixels: usize, channels: usize) -> Buffer<f32> {
        let mut y = self
            .pool
            .zeros::<f32>(count_images(x, pixels * channels) * channels);
        (y.par_chunks_mut(channels)
            .zip(x.par_chunks(pixels * channels)))
        .for_each(|(y, x)| {
            vectorized!(self.isa, {
                for pixel in x.chunks_exact(channels) {
                    y.iter_mut()
                        .zip(pixel)
                        .for_each(|(sum, x)| *sum += x.widen());
                }
                y.iter_mut().for_each(|sum| *sum /= pixels as f32);
            })
        });
        y
    }

    pub fn average_backward<T: Element>(
        &self,
        dy: &[f32],
        pixels: usize,
        channels: usize,
    ) -> Buffer<T> {
        let mut dx = self.pool.take(dy.len() * pixels);
        (dx.par_chunks_mut(pixels * channels)
            .zip(dy.par_chunks(channels)))
        .for_each(|(dx, dy)| {
            let (first, rest) = dx.split_at_mut(channels);
            first
                .iter_mut()
                .zip(dy)
                .for_each(|(dx, dy)| *dx = T::narrow(dy / pixels as f32));
            rest.chunks_exact_mut(channels)
                .for_each(|pixel| pixel.copy_from_slice(first));
        });
        dx
    }
}

fn max_row<S: Simd, T: Element>(
    simd: S,
    pooling: &Pooling,
    image: &[T],
    row: usize,
    y: &mut [T],
    places: &mut [T],
) {
    let channels = pooling.channels;
    vectorized!(simd, {
        let pixels = y
            .chunks_exact_mut(channels)
            .zip(places.chunks_exact_mut(channels));
        for (column, (y, places)) in pixels.enumerate() {
            // Padding repeats the window's first pixel, which cannot win against itself.
            let mut window = [(0, 0.0); 9];
            let mut count = 0;
            for (input_row, down) in pooling.inputs(0, row) {
                for (input_column, across) in pooling.inputs(1, column) {
                    let start = (input_row * pooling.input[1] + input_column) * channels;
                    window[count] = (start, (3 * down + across) as f32);
                    count += 1;
                }
            }
            let first = window[0];
            window[count..].fill(first);
            for at in simd.vectors(channels) {
                let (mut best, mut best_place) =
                    (simd.load(image, first.0 + at), simd.splat(first.1));
                for &(start, place) in &window[1..] {
                    let value = simd.load(image, start + at);
                    best_place = simd.if_greater(value, best, simd.splat(place), best_place);
                    best = simd.if_greater(value, best, value, best);
                }
                simd.store(y, at, best);
                simd.store(places, at, best_place);
            }
        }
    });
}

fn gather_row<S: Simd, T: Element>(
    simd: S,
    pooling: &Pooling,
    places: &[T],
    dy: &[T],
    row: usize,
    dx: &mut [T],
) {
    let ([height, width], channels) = (pooling.output(), pooling.channels);
    vectorized!(simd, {
        for (column, dx) in dx.chunks_exact_mut(channels).enumerate() {
            let mut windows = [(0, 0.0); 4];
            let mut count = 0;
            for (output_row, down) in pooling.windows(height, row) {
                for (output_column, across) in pooling.windows(width, column) {
                    let start = (output_row * width + output_column) * channels;
                    windows[count] = (start, (3 * down + across) as f32);
                    count += 1;
                }
            }
            for at in simd.vectors(channels) {
                let mut sum = simd.zero();
                for &(start, place) in &windows[..count] {
                    let (winner, slope) =
                        (simd.load(places, start + at), simd.load(dy, start + at));
                    sum = simd.add(sum, simd.if_equal(winner, simd.splat(place), slope));
                }
                simd.store(dx, at, sum);
            }
        }
    });
}
