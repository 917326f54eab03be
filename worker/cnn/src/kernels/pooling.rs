//! Max pooling over 3x3 windows at stride 2, and the mean over all pixels.
//!
//! Max pooling records which of the nine places won, the first among equals. Its backward pass
//! gathers: each input pixel asks the windows over it, so no two tasks write the same value.
//!
//! A norm and a ReLU can be fused in front. Their output is the largest in a ResNet, and then
//! neither it nor its gradient is ever stored.

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::norm::{Slopes, affine};
use super::simd::{Simd, dispatch, for_vectors, vectorized};
use super::{Affine, Buffer, Cpu, Element, Mask, count_images, slide};

/// A place in a window, `3 · row + column`, as it is stored.
const PLACES: [f32; 9] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];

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

    /// The pixels under an output, each with its place. Padding repeats its neighbour, which cannot
    /// win against itself.
    #[inline(always)]
    fn window<'a, T>(&self, image: &'a [T], row: usize, column: usize) -> [(&'a [T], f32); 9] {
        let mut window = [(&image[..self.channels], 0.0); 9];
        for (at, entry) in window.iter_mut().enumerate() {
            let (y, down) = self.source(0, row, at / 3);
            let (x, across) = self.source(1, column, at % 3);
            let start = (y * self.input[1] + x) * self.channels;
            *entry = (&image[start..][..self.channels], PLACES[3 * down + across]);
        }
        window
    }

    /// Along `axis`, the input nearest to a place in an output's window, and its own place.
    #[inline(always)]
    fn source(&self, axis: usize, output: usize, place: usize) -> (usize, usize) {
        let input = (2 * output + place).saturating_sub(self.padding);
        let input = input.min(self.input[axis] - 1);
        (input, input + self.padding - 2 * output)
    }

    /// Along an axis, the outputs whose windows hold an input, each with the input's place.
    #[inline(always)]
    fn readers(&self, outputs: usize, input: usize) -> [Option<(usize, usize)>; 2] {
        let (last, place) = ((input + self.padding) / 2, (input + self.padding) % 2);
        [
            (place == 0 && (1..=outputs).contains(&last)).then(|| (last - 1, 2)),
            (last < outputs).then_some((last, place)),
        ]
    }
}

impl Cpu {
    /// The maxima and their places.
    pub fn max_pool<T: Element>(&self, pooling: &Pooling, x: &[T]) -> [Buffer<T>; 2] {
        let ([height, width], channels) = (pooling.output(), pooling.channels);
        let image_len = pooling.input[0] * pooling.input[1] * channels;
        let len = count_images(x, image_len) * height * width * channels;
        let [mut y, mut places] = [(); 2].map(|()| self.pool.take(len));
        let rows = y.par_chunks_mut(width * channels).zip(places.par_chunks_mut(width * channels));
        rows.enumerate().for_each(|(row, (y, places))| {
            let image = &x[row / height * image_len..][..image_len];
            dispatch!(self.isa, simd => max_row(simd, pooling, image, row % height, y, places));
        });
        [y, places]
    }

    /// Pools `relu(norm(z))`. Returns the maxima, their places, and the `z` that gave each.
    pub fn normalise_and_pool<T: Element>(
        &self,
        pooling: &Pooling,
        z: &[T],
        norm: &Affine,
    ) -> [Buffer<T>; 3] {
        let ([height, width], channels) = (pooling.output(), pooling.channels);
        let (image_len, row_len) =
            (pooling.input[0] * pooling.input[1] * channels, width * channels);
        let len = count_images(z, image_len) * height * row_len;
        let mut results = [(); 3].map(|()| self.pool.take(len));
        let [y, places, winners] = results.each_mut().map(|all| all.par_chunks_mut(row_len));
        (y, places, winners).into_par_iter().enumerate().for_each(|(row, to)| {
            let image = &z[row / height * image_len..][..image_len];
            let (row, to) = (row % height, to.into());
            dispatch!(self.isa, simd => normed_max_row(simd, pooling, image, norm, row, to));
        });
        results
    }

    /// As [`Cpu::norm_backward`], from the gradient of the maxima.
    pub fn pooled_norm_backward<T: Element>(
        &self,
        pooling: &Pooling,
        norm: &Affine,
        [places, winners]: [&[T]; 2],
        dy: &mut [T],
        z: &mut [T],
    ) -> [Vec<f32>; 2] {
        let ([height, width], channels) = (pooling.input, pooling.channels);
        let image_len = pooling.output()[0] * pooling.output()[1] * channels;
        assert_eq!(z.len(), count_images(dy, image_len) * height * width * channels);
        // Only the winners have a gradient, so the sums need no other pixel.
        let totals = self.mask_and_sum(channels, Mask::Normed, dy, Some((norm, winners)));
        let (slopes, gradients) = Slopes::new(norm, &totals, z.len() / channels);
        z.par_chunks_mut(width * channels).enumerate().for_each(|(row, z)| {
            let [places, dy] =
                [places, dy].map(|all| &all[row / height * image_len..][..image_len]);
            with_scratch(z.len(), |scratch| {
                let g = &mut bytemuck::cast_slice_mut(scratch)[..z.len()];
                dispatch!(self.isa, simd => {
                    gather_row(simd, pooling, places, dy, row % height, g);
                    slopes.z_gradient(simd, g, z);
                });
            });
        });
        gradients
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
        let mut dx = self.pool.take(count_images(dy, image_len) * height * width * channels);
        dx.par_chunks_mut(width * channels).enumerate().for_each(|(row, dx)| {
            let start = row / height * image_len;
            let [places, dy] = [places, dy].map(|all| &all[start..][..image_len]);
            dispatch!(self.isa, simd => gather_row(simd, pooling, places, dy, row % height, dx));
        });
        dx
    }

    /// From `[images, pixels, channels]` to `[images, channels]`.
    pub fn average<T: Element>(&self, x: &[T], pixels: usize, channels: usize) -> Buffer<f32> {
        let mut y = self.pool.zeros::<f32>(count_images(x, pixels * channels) * channels);
        (y.par_chunks_mut(channels).zip(x.par_chunks(pixels * channels))).for_each(|(y, x)| {
            vectorized!(self.isa, {
                for pixel in x.chunks_exact(channels) {
                    y.iter_mut().zip(pixel).for_each(|(sum, x)| *sum += x.widen());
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
        (dx.par_chunks_mut(pixels * channels).zip(dy.par_chunks(channels))).for_each(|(dx, dy)| {
            let (first, rest) = dx.split_at_mut(channels);
            first.iter_mut().zip(dy).for_each(|(dx, dy)| *dx = T::narrow(dy / pixels as f32));
            rest.chunks_exact_mut(channels).for_each(|pixel| pixel.copy_from_slice(first));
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
        for column in 0..y.len() / channels {
            let y = &mut y[column * channels..][..channels];
            let places = &mut places[column * channels..][..channels];
            let window = pooling.window(image, row, column);
            for_vectors!(S, at in channels, {
                let mut best = simd.load(window[0].0, at);
                let mut best_place = simd.splat(window[0].1);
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

/// The norm is monotonic, so the largest result comes from the largest `z · factor`.
fn normed_max_row<S: Simd, T: Element>(
    simd: S,
    pooling: &Pooling,
    image: &[T],
    norm: &Affine,
    row: usize,
    [y, places, winners]: [&mut [T]; 3],
) {
    vectorized!(simd, {
        let (pooling, channels) = (*pooling, pooling.channels);
        let terms @ [_, factor, _] = norm.terms(channels);
        for column in 0..y.len() / channels {
            let y = &mut y[column * channels..][..channels];
            let places = &mut places[column * channels..][..channels];
            let winners = &mut winners[column * channels..][..channels];
            let window = pooling.window(image, row, column);
            for_vectors!(S, at in channels, {
                let mut winner = simd.load(window[0].0, at);
                let mut best_place = simd.splat(window[0].1);
                let factor = simd.load(factor, at);
                let mut best = simd.mul(winner, factor);
                for &(pixel, place) in &window[1..] {
                    let z = simd.load(pixel, at);
                    let value = simd.mul(z, factor);
                    best_place = simd.if_greater(value, best, simd.splat(place), best_place);
                    winner = simd.if_greater(value, best, z, winner);
                    best = simd.if_greater(value, best, value, best);
                }
                simd.store(y, at, simd.relu(affine(simd, terms, winner, at)));
                simd.store(places, at, best_place);
                simd.store(winners, at, winner);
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
        let rows = pooling.readers(height, row);
        for column in 0..dx.len() / channels {
            let dx = &mut dx[column * channels..][..channels];
            let columns = pooling.readers(width, column);
            let mut windows = [None; 4];
            for (at, entry) in windows.iter_mut().enumerate() {
                if let (Some((y, down)), Some((x, across))) = (rows[at / 2], columns[at % 2]) {
                    let start = (y * width + x) * channels;
                    let place = PLACES[3 * down + across];
                    *entry = Some((&places[start..][..channels], &dy[start..][..channels], place));
                }
            }
            for_vectors!(S, at in channels, {
                let mut sum = simd.zero();
                for window in windows {
                    let Some((places, dy, place)) = window else { continue };
                    let (won, slope) = (simd.load(places, at), simd.load(dy, at));
                    sum = simd.add(sum, simd.if_equal(won, simd.splat(place), slope));
                }
                simd.store(dx, at, sum);
            });
        }
    });
}
