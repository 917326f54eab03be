//! 3x3 convolutions by Winograd's F(2x2, 3x3) (Lavin and Gray, 2016): 16 products for a cell of
//! 2x2 outputs, where the definition takes 36.
//!
//! With `d` the 4x4 inputs under a cell, `g` a 3x3 filter and `∘` the product point by point:
//!
//! ```text
//! z  = Aᵀ [ Σ_channels (Bᵀ d B) ∘ (G g Gᵀ) ] A
//! dg = Gᵀ [ Σ_cells    (Bᵀ d B) ∘ (A dz Aᵀ) ] G
//! ```
//!
//! So each of the 16 points is a matrix product of its own. The transforms only add and halve, in
//! f32; in mixed precision their results are rounded to bf16 before they are multiplied.

mod sweep;
mod weights;

use std::marker::PhantomData;

use rayon::prelude::*;

pub use sweep::{Job, block_count};
pub use weights::WeightSum;

use super::simd::{MAX_LANES, Simd, vectorized};
use super::{Element, Shape};

pub const POINTS: usize = 16;

/// Whether the products saved outweigh the transforms. It depends on the shape of one image alone.
pub fn suits(shape: &Shape) -> bool {
    let wide = |channels: usize| channels >= 32 && channels.is_multiple_of(MAX_LANES);
    let [height, width] = shape.input;
    // The direct method skips padding, and a cell may hang over the edge.
    let direct = (3 * height - 2) * (3 * width - 2);
    (shape.window, shape.stride, shape.padding) == ([3, 3], 1, 1)
        && wide(shape.depth)
        && wide(shape.filters_per_group())
        && 10 * direct >= 17 * POINTS * Cells::new(shape, 1).count
}

/// From weights `[9, len]` to `G g Gᵀ`, `[POINTS, len]`.
pub fn transform_weights<S: Simd>(simd: S, weights: &[f32], to: &mut [f32]) {
    const RUN: usize = 4096;
    let len = weights.len() / 9;
    let mut points = Vec::from_iter(to.chunks_mut(len).map(|point| point.chunks_mut(RUN)));
    let mut next_run = || Vec::from_iter(points.iter_mut().filter_map(Iterator::next));
    let runs = Vec::from_iter((0..len).step_by(RUN).map(|start| (start, next_run())));
    runs.into_par_iter().for_each(|(start, mut to)| {
        vectorized!(simd, {
            for at in simd.vectors(to[0].len()) {
                let mut g = [[simd.zero(); 3]; 3];
                for (tap, g) in g.as_flattened_mut().iter_mut().enumerate() {
                    *g = simd.load(weights, tap * len + start + at);
                }
                for (to, &u) in to.iter_mut().zip(Filter::apply(simd, g).as_flattened()) {
                    simd.store(to, at, u);
                }
            }
        })
    });
}

/// The cells that cover some images, numbered through `[images, rows, columns]`.
#[derive(Clone, Copy)]
struct Cells {
    /// The height and width of an image, in pixels.
    size: [usize; 2],
    count: usize,
}

/// The image of a cell, and the row and column of its first output.
#[derive(Clone, Copy)]
struct Cell([usize; 3]);

impl Cells {
    fn new(shape: &Shape, images: usize) -> Self {
        let size = shape.input;
        Self { size, count: images * size[0].div_ceil(2) * size[1].div_ceil(2) }
    }

    /// The cells from number `first` on, without end.
    #[inline(always)]
    fn from(self, first: usize) -> impl Iterator<Item = Cell> + Clone {
        let [height, width] = self.size;
        let (rows, columns) = (height.div_ceil(2), width.div_ceil(2));
        let first = [first / columns / rows, first / columns % rows * 2, first % columns * 2];
        std::iter::successors(Some(Cell(first)), move |&Cell([image, y, x])| {
            Some(Cell(match (y + 2 < height, x + 2 < width) {
                (_, true) => [image, y, x + 2],
                (true, false) => [image, y + 2, 0],
                (false, false) => [image + 1, 0, 0],
            }))
        })
    }
}

/// Some channels of a tensor `[images, height, width, channels]`, with zeros all around it.
#[derive(Clone, Copy)]
struct Padded<'a, T> {
    values: &'a [T],
    size: [usize; 2],
    channels: usize,
    first: usize,
    /// As many as the channels wanted.
    zeros: &'a [T],
}

/// Where the wanted channels of `N` by `N` pixels start.
#[derive(Clone, Copy)]
struct Window<'a, T, const N: usize> {
    pixels: [[*const T; N]; N],
    len: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T: Element> Padded<'a, T> {
    /// A cell's 2x2 outputs or its 4x4 inputs.
    #[inline(always)]
    fn window<const N: usize>(&self, Cell([image, y, x]): Cell) -> Window<'a, T, N> {
        let [height, width] = self.size;
        assert!(self.first + self.zeros.len() <= self.channels);
        let mut pixels = [[self.zeros.as_ptr(); N]; N];
        if (image + 1) * height * width * self.channels <= self.values.len() {
            for (down, row) in pixels.iter_mut().enumerate() {
                for (across, pixel) in row.iter_mut().enumerate() {
                    let (y, x) = ((y + down).wrapping_sub(N / 4), (x + across).wrapping_sub(N / 4));
                    if y < height && x < width {
                        let at = ((image * height + y) * width + x) * self.channels + self.first;
                        *pixel = self.values.as_ptr().wrapping_add(at);
                    }
                }
            }
        }
        Window { pixels, len: self.zeros.len(), borrow: PhantomData }
    }
}

impl<T: Element, const N: usize> Window<'_, T, N> {
    /// A whole vector of channels from each pixel.
    #[inline(always)]
    #[allow(unsafe_code)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> [[S::Vector; N]; N] {
        assert!(at < self.len.saturating_sub(S::LANES - 1));
        let mut values = [[simd.zero(); N]; N];
        for (value, pixel) in (values.as_flattened_mut().iter_mut()).zip(self.pixels.as_flattened())
        {
            // SAFETY: each pixel has `len` values, in the tensor or in the zeros.
            *value = unsafe { T::read(simd, pixel.add(at)) };
        }
        values
    }
}

/// Stores a vector for each point, `pitch` values apart.
#[inline(always)]
#[allow(unsafe_code)]
fn store_points<S: Simd, T: Element>(
    simd: S,
    points: [[S::Vector; 4]; 4],
    to: &mut [T],
    pitch: usize,
) {
    assert!((POINTS - 1) * pitch + S::LANES <= to.len());
    for (point, &value) in points.as_flattened().iter().enumerate() {
        // SAFETY: within `to`, by the assertion.
        unsafe { T::write(simd, to.as_mut_ptr().add(point * pitch), value) };
    }
}

/// Loads a vector for each point, `pitch` values apart.
#[inline(always)]
#[allow(unsafe_code)]
fn load_points<S: Simd>(simd: S, from: &[f32], pitch: usize) -> [[S::Vector; 4]; 4] {
    assert!((POINTS - 1) * pitch + S::LANES <= from.len());
    let mut points = [[simd.zero(); 4]; 4];
    for (point, value) in points.as_flattened_mut().iter_mut().enumerate() {
        // SAFETY: within `from`, by the assertion.
        *value = unsafe { simd.read_f32(from.as_ptr().add(point * pitch)) };
    }
    points
}

/// A matrix `M` of `TO` rows by `FROM` columns, applied to a square as `M x Mᵀ`.
trait Transform<const FROM: usize, const TO: usize> {
    fn line<S: Simd>(simd: S, x: [S::Vector; FROM]) -> [S::Vector; TO];

    #[inline(always)]
    fn apply<S: Simd>(simd: S, x: [[S::Vector; FROM]; FROM]) -> [[S::Vector; TO]; TO] {
        let mut half = [[simd.zero(); FROM]; TO];
        for (row, x) in x.into_iter().enumerate() {
            for (column, value) in Self::line(simd, x).into_iter().enumerate() {
                half[column][row] = value;
            }
        }
        let mut whole = [[simd.zero(); TO]; TO];
        for (column, x) in half.into_iter().enumerate() {
            for (row, value) in Self::line(simd, x).into_iter().enumerate() {
                whole[row][column] = value;
            }
        }
        whole
    }
}

/// `Bᵀ`
struct Input;
/// `G`
struct Filter;
/// `Aᵀ`
struct Output;
/// `A`
struct OutputGradient;
/// `Gᵀ`
struct FilterGradient;

impl Transform<4, 4> for Input {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 4] {
        [simd.sub(a, c), simd.add(b, c), simd.sub(c, b), simd.sub(b, d)]
    }
}

impl Transform<3, 4> for Filter {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c]: [S::Vector; 3]) -> [S::Vector; 4] {
        let (ends, half) = (simd.add(a, c), simd.splat(0.5));
        let (plus, minus) = (simd.add(ends, b), simd.sub(ends, b));
        [a, simd.mul(plus, half), simd.mul(minus, half), c]
    }
}

impl Transform<4, 2> for Output {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 2] {
        [simd.add(a, simd.add(b, c)), simd.sub(simd.sub(b, c), d)]
    }
}

impl Transform<2, 4> for OutputGradient {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b]: [S::Vector; 2]) -> [S::Vector; 4] {
        [a, simd.add(a, b), simd.sub(a, b), simd.sub(simd.zero(), b)]
    }
}

impl Transform<4, 3> for FilterGradient {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c, d]: [S::Vector; 4]) -> [S::Vector; 3] {
        let half = simd.splat(0.5);
        let (plus, minus) = (simd.mul(simd.add(b, c), half), simd.mul(simd.sub(b, c), half));
        [simd.add(a, plus), minus, simd.add(plus, d)]
    }
}
