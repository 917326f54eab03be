//! Integral images of several channels at once.
//!
//! The layout is `[rows + 1, columns + 1, channels]`, so a rectangle's sums in all channels are
//! four contiguous reads. Sums are whole numbers and exact.

use std::ops::{Add, Sub};

use fieldmark_imaging::Size;

use super::nearest;

/// A cell's side, in pixels. The last cell of an odd row or column has half as many.
pub(super) const CELL: usize = 2;

/// Pixels along one axis, from one cell's edge to another's or to the picture's. Never empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Span {
    /// The nearest span of at least one cell, in a picture `extent` pixels long.
    #[inline(always)]
    pub fn new(start: f32, end: f32, extent: u32) -> Self {
        let cells = extent.div_ceil(CELL as u32) as i32;
        let start = nearest(start / CELL as f32).max(0).min(cells - 1);
        let end = nearest(end / CELL as f32).max(start + 1).min(cells);
        Self { start: start as usize * CELL, end: (end as usize * CELL).min(extent as usize) }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.end - self.start
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rect {
    pub across: Span,
    pub down: Span,
}

impl Rect {
    #[inline(always)]
    pub fn pixels(self) -> f32 {
        (self.across.len() * self.down.len()) as i32 as f32
    }
}

pub(super) struct Integral<T, const N: usize> {
    stride: usize,
    points: Vec<[T; N]>,
}

impl<T: Copy + Default + Add<Output = T> + Sub<Output = T>, const N: usize> Integral<T, N> {
    /// `pool(y, cells)` adds the pixels of row `y` to the row of cells that they lie in.
    #[inline(always)]
    pub fn new(size: Size, mut pool: impl FnMut(usize, &mut [[T; N]])) -> Self {
        let (width, height) = (size.width as usize, size.height as usize);
        let (stride, zero) = (width.div_ceil(CELL) + 1, [T::default(); N]);
        let mut points = Vec::with_capacity(stride * (height.div_ceil(CELL) + 1));
        points.resize(stride, zero);
        // Never cleared, so each holds its whole column so far.
        let mut cells = vec![zero; stride - 1];
        for top in (0..height).step_by(CELL) {
            for y in top..height.min(top + CELL) {
                pool(y, &mut cells);
            }
            let mut sum = zero;
            points.push(sum);
            for cell in &cells {
                for channel in 0..N {
                    sum[channel] = sum[channel] + cell[channel];
                }
                points.push(sum);
            }
        }
        Self { stride, points }
    }

    /// The sums above and left of a cell's top-left corner.
    #[inline(always)]
    pub fn at(&self, column: usize, row: usize) -> &[T; N] {
        &self.points[row * self.stride + column]
    }

    #[inline(always)]
    pub fn sums(&self, rect: Rect) -> [T; N] {
        let [a, b, c, d] = self.corners(rect);
        let mut sums = *d;
        for channel in 0..N {
            sums[channel] = (d[channel] - c[channel]) - (b[channel] - a[channel]);
        }
        sums
    }

    #[inline(always)]
    pub fn sum(&self, rect: Rect, channel: usize) -> T {
        let [a, b, c, d] = self.corners(rect);
        (d[channel] - c[channel]) - (b[channel] - a[channel])
    }

    #[inline(always)]
    fn corners(&self, Rect { across, down }: Rect) -> [&[T; N]; 4] {
        let (left, right) = (across.start / CELL, across.end.div_ceil(CELL));
        let (top, bottom) = (down.start / CELL, down.end.div_ceil(CELL));
        [self.at(left, top), self.at(right, top), self.at(left, bottom), self.at(right, bottom)]
    }
}
