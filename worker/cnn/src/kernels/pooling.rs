//! Max pooling over 3x3 windows at stride 2, and the mean over all pixels.
//!
//! Max pooling records which of the nine places won, the first among equals. Its backward pass
//! gathers: each input pixel asks the windows over it, so no two tasks write the same value.

use rayon::prelude::*;

use super::convolve::count_images;
use super::simd::{Simd, dispatch, for_vectors, vectorized};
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

    /// The inputs that a window covers along `axis`, each with its place in the window. Padding
    /// repeats its neighbour, which cannot win against itself.
    #[inline(always)]
    fn inputs(&self, axis: usize, output: usize) -> [(usize, f32); 3] {
        [0, 1, 2].map(|place| {
            let input = (2 * output + place)
                .saturating_sub(self.padding)
                .min(self.input[axis] - 1);
            (input, (input + self.padding - 2 * output) as u8 as f32)
        })
    }

    /// The windows over an input along an axis, each with the input's place in it. A window that
    /// is not there has a place that never wins.
    #[inline(always)]
    fn windows(&self, outputs: usize, input: usize) -> [(usize, f32); 2] {
        let padded = input + self.padding;
        [1, 0].map(|back| match (padded / 2).checked_sub(back) {
            Some(output) if output < outputs && padded - 2 * output < 3 => {
                (output, (padded - 2 * output) as u8 as f32)
            }
            _ => (0, 9.0),
        })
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
    vectorized!(simd, {
        let (pooling, channels) = (*pooling, pooling.channels);
        let rows = pooling.inputs(0, row);
        for column in 0..y.len() / channels {
            let y = &mut y[column * channels..][..channels];
            let places = &mut places[column * channels..][..channels];
            let columns = pooling.inputs(1, column);
            let mut window = [(&image[..channels], 0.0); 9];
            for (at, entry) in window.iter_mut().enumerate() {
                let ((input_row, down), (input_column, across)) = (rows[at / 3], columns[at % 3]);
                let start = (input_row * pooling.input[1] + input_column) * channels;
                *entry = (&image[start..][..channels], 3.0 * down + across);
            }
            for_vectors!(S, at in channels, {
                let (mut best, mut best_place) = (simd.load(window[0].0, at), simd.splat(window[0].1));
                for &(pixel, place) in &window[1..] {
                    let value = simd.load(pixel, at);
                    best_place = simd.if_greater(value, best, simd.splat(place), best_place);
                    best = simd.if_greater(value, best, value, best);
                }
                simd.store(y, at, best);
                simd.store(places, at, best_place);
            });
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
    vectorized!(simd, {
        let (pooling, [height, width], channels) = (*pooling, pooling.output(), pooling.channels);
        let rows = pooling.windows(height, row);
        for column in 0..dx.len() / channels {
            let dx = &mut dx[column * channels..][..channels];
            let columns = pooling.windows(width, column);
            let mut windows = [(&places[..channels], &dy[..channels], 0.0); 4];
            for (at, entry) in windows.iter_mut().enumerate() {
                let ((output_row, down), (output_column, across)) = (rows[at / 2], columns[at % 2]);
                let start = (output_row * width + output_column) * channels;
                *entry = (
                    &places[start..][..channels],
                    &dy[start..][..channels],
                    3.0 * down + across,
                );
            }
            for_vectors!(S, at in channels, {
                let mut sum = simd.zero();
                for &(winners, dy, place) in &windows {
                    let slope = simd.if_equal(simd.load(winners, at), simd.splat(place), simd.load(dy, at));
                    sum = simd.add(sum, slope);
                }
                simd.store(dx, at, sum);
            });
        }
    });
}
