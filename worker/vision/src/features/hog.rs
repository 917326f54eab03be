//! Histograms of oriented gradients (Dalal and Triggs, 2005).
//!
//! A pixel's gradient is that of its steepest colour plane. It votes for the two nearest of 16
//! directions round the full circle, since the sign tells a shadow's edge from a roof's. The vote
//! is the root of its magnitude, so that a few strong edges do not drown the rest.

use fieldmark_imaging::{Picture, Size};

use super::{
    Rect, floor,
    integral::{CELL, Integral},
    nearest, slopes,
};

pub(crate) const DIRECTIONS: usize = 16;
/// Votes are whole numbers, this many for a slope of one level.
pub(crate) const UNIT: f32 = 16.0;

pub(crate) struct Hog {
    size: Size,
    votes: Integral<i32, DIRECTIONS>,
}

impl Hog {
    #[inline(always)]
    pub(super) fn new(picture: &Picture) -> Self {
        let (size, width) = (picture.size(), picture.size().width as usize);
        let [gx, gy] = steepest(picture);
        let mut ballots = vec![[0; 3]; width];
        let votes = Integral::new(
            size,
            #[inline(always)]
            |y, cells: &mut [[i32; DIRECTIONS]]| {
                let row = gx[y * width..].iter().zip(&gy[y * width..]);
                for (ballot, (&gx, &gy)) in ballots.iter_mut().zip(row) {
                    let vote = UNIT * (gx * gx + gy * gy).sqrt().sqrt();
                    let direction = turns(gx, gy) * DIRECTIONS as f32;
                    let below = floor(direction);
                    let upper = vote * (direction - below as f32);
                    *ballot = [below, nearest(vote - upper), nearest(upper)];
                }
                for (cell, ballots) in cells.iter_mut().zip(ballots.chunks(CELL)) {
                    for &[below, lower, upper] in ballots {
                        cell[below as usize % DIRECTIONS] += lower;
                        cell[(below + 1) as usize % DIRECTIONS] += upper;
                    }
                }
            },
        );
        Self { size, votes }
    }

    /// The mean vote of a pixel for each direction.
    #[inline(always)]
    pub fn means(&self, rect: Rect) -> [f32; DIRECTIONS] {
        let (sums, share) = (self.votes.sums(rect), 1.0 / rect.pixels());
        let mut means = [0.0; DIRECTIONS];
        for direction in 0..DIRECTIONS {
            means[direction] = sums[direction] as f32 * share;
        }
        means
    }

    #[inline(always)]
    pub fn mean(&self, rect: Rect, direction: usize) -> f32 {
        self.votes.sum(rect, direction) as f32 * (1.0 / rect.pixels())
    }

    /// The mean vote of a pixel for all directions together.
    #[inline(always)]
    pub fn energy(&self, rect: Rect) -> f32 {
        self.votes.sums(rect).iter().sum::<i32>() as f32 / rect.pixels()
    }

    /// The votes above and left of any point, as if each cell's were spread evenly over it.
    #[inline(always)]
    pub fn up_to(&self, x: f32, y: f32) -> [f32; DIRECTIONS] {
        let (column, right) = split(x, self.size.width);
        let (row, down) = split(y, self.size.height);
        let (a, b) = (self.votes.at(column, row), self.votes.at(column + 1, row));
        let (c, d) = (self.votes.at(column, row + 1), self.votes.at(column + 1, row + 1));
        let mut sums = [0.0; DIRECTIONS];
        for k in 0..DIRECTIONS {
            let upper = a[k] as f32 + right * (b[k] - a[k]) as f32;
            let lower = c[k] as f32 + right * (d[k] - c[k]) as f32;
            sums[k] = upper + down * (lower - upper);
        }
        sums
    }
}

/// The cell that a coordinate falls in, and how far into it.
#[inline(always)]
fn split(at: f32, extent: u32) -> (usize, f32) {
    let cells = extent.div_ceil(CELL as u32) as i32;
    let cell = floor(at / CELL as f32).max(0).min(cells - 1);
    (cell as usize, (at / CELL as f32 - cell as f32).clamp(0.0, 1.0))
}

#[inline(always)]
fn steepest(picture: &Picture) -> [Vec<f32>; 2] {
    let pixels = picture.pixels().as_chunks::<3>().0;
    let [mut best_x, mut best_y] = [(); 2].map(|()| vec![0.0; pixels.len()]);
    let mut plane = vec![0.0; pixels.len()];
    for colour in 0..3 {
        for (level, rgb) in plane.iter_mut().zip(pixels) {
            *level = f32::from(rgb[colour]);
        }
        let [gx, gy] = slopes(&plane, picture.size().width as usize);
        for ((x, y), (&gx, &gy)) in best_x.iter_mut().zip(&mut best_y).zip(gx.iter().zip(&gy)) {
            let steeper = gx * gx + gy * gy > *x * *x + *y * *y;
            (*x, *y) = if steeper { (gx, gy) } else { (*x, *y) };
        }
    }
    [best_x, best_y]
}

/// The direction of a vector of whole numbers, in turns from 0 to 1, to within a thousandth.
#[inline(always)]
fn turns(x: f32, y: f32) -> f32 {
    let (across, down) = (x.abs(), y.abs());
    let ratio = across.min(down) / across.max(down).max(1.0);
    let octant = ratio * (0.125 + 0.0435 * (1.0 - ratio));
    let quadrant = if down > across { 0.25 - octant } else { octant };
    let half = if x < 0.0 { 0.5 - quadrant } else { quadrant };
    if y < 0.0 { 1.0 - half } else { half }
}
