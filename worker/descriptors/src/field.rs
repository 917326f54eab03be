//! Histograms of gradient orientation for a cell at any place, from which SIFT and HOG are read.
//!
//! A pixel's gradient is that of the channel in which it is strongest. It votes by its magnitude
//! for the two nearest of 16 directions. A cell sums the votes under a triangular window that falls
//! to zero at the next cell's centre, which is the bilinear voting of Lowe and of Dalal and Triggs.
//! The sums are taken once, at nodes half a cell apart, `[rows, columns, 16]`, so overlapping
//! descriptors share all the work on pixels.

use std::f32::consts::TAU;

use fieldmark_imaging::Picture;

use crate::vectorised;

pub(crate) const DIRECTIONS: usize = 16;
/// Directions run from the x axis towards the y axis.
pub(crate) type Histogram = [f32; DIRECTIONS];

/// Pixels between nodes, and so half a cell's side. The first node is at the picture's corner.
const SPACING: usize = 2;

/// A gradient's angle is rounded to one of these.
const ANGLES: usize = 128;

/// A patch with a lower mean gradient, in levels a pixel, has no shape to speak of.
const FLAT: f32 = 0.5;

/// The votes of a unit gradient at each angle.
static VOTES: [Histogram; ANGLES] = {
    let mut votes = [[0.0; DIRECTIONS]; ANGLES];
    let (mut angle, between) = (0, ANGLES / DIRECTIONS);
    while angle < ANGLES {
        let past = (angle % between) as f32 / between as f32;
        votes[angle][angle / between] = 1.0 - past;
        votes[angle][(angle / between + 1) % DIRECTIONS] = past;
        angle += 1;
    }
    votes
};

pub(crate) struct Field {
    columns: usize,
    rows: usize,
    nodes: Vec<Histogram>,
}

impl Field {
    pub fn new(picture: &Picture) -> Self {
        let size = picture.size();
        let [columns, rows] =
            [size.width, size.height].map(|at| (at as usize).div_ceil(SPACING) + 1);
        let mut field = Self { columns, rows, nodes: vec![[0.0; _]; rows * columns] };
        vectorised(
            #[inline(always)]
            || {
                field.vote(picture);
                field.widen();
            },
        );
        field
    }

    /// The node nearest to the top-left corner of a pixel.
    #[inline(always)]
    pub fn node(point: [u32; 2]) -> [i32; 2] {
        point.map(|at| ((at + SPACING as u32 / 2) / SPACING as u32) as i32)
    }

    /// The mean gradient by direction, in levels a pixel, of the cell around a node.
    /// Past the picture's edge, it is that of the nearest node.
    #[inline(always)]
    pub fn cell(&self, [x, y]: [i32; 2]) -> &Histogram {
        let (x, y) = (x.max(0) as usize, y.max(0) as usize);
        &self.nodes[y.min(self.rows - 1) * self.columns + x.min(self.columns - 1)]
    }

    /// Shares each pixel's votes between the four nodes around it.
    #[inline(always)]
    fn vote(&mut self, picture: &Picture) {
        let planes = [plane::<0>(picture), plane::<1>(picture), plane::<2>(picture)];
        let width = picture.size().width as usize;
        let shares: [_; SPACING] = std::array::from_fn(|at| (at as f32 + 0.5) / SPACING as f32);
        // Central differences span two pixels, and a window's weights sum to a cell's area.
        let scale = 0.5 / (4 * SPACING * SPACING) as f32;
        let (mut across, mut down) = (vec![0.0; width], vec![0.0; width]);
        let (mut magnitudes, mut angles) = (vec![0.0; width], vec![0; width]);
        for y in 0..picture.size().height as usize {
            across.fill(0.0);
            down.fill(0.0);
            for plane in &planes {
                keep_stronger(&plane[y * (width + 2)..], &mut across, &mut down);
            }
            for x in 0..width {
                magnitudes[x] = scale * (across[x] * across[x] + down[x] * down[x]).sqrt();
                angles[x] = angle(across[x], down[x]);
            }

            let nodes = &mut self.nodes[y / SPACING * self.columns..];
            let (upper, lower) = nodes.split_at_mut(self.columns);
            let below = shares[y % SPACING];
            let mut carried = [0.0; DIRECTIONS];
            for (column, (upper, lower)) in upper.iter_mut().zip(lower).enumerate() {
                let mut sum = std::mem::take(&mut carried);
                for (x, share) in (column * SPACING..width).zip(&shares) {
                    let votes = &VOTES[angles[x] as usize % ANGLES];
                    add(&mut sum, votes, magnitudes[x] * (1.0 - share));
                    add(&mut carried, votes, magnitudes[x] * share);
                }
                add(upper, &sum, 1.0 - below);
                add(lower, &sum, below);
            }
        }
    }

    /// Filtering by (½, 1, ½) each way turns triangles of half a cell into those of a whole one.
    #[inline(always)]
    fn widen(&mut self) {
        let columns = self.columns;
        let mut above = vec![[0.0; DIRECTIONS]; columns];
        let mut sums = vec![[0.0; DIRECTIONS]; columns + 2];
        for row in 0..self.rows {
            let (here, below) = self.nodes[row * columns..].split_at_mut(columns);
            for (column, node) in here.iter().enumerate() {
                let mut sum = *node;
                add(&mut sum, &std::mem::replace(&mut above[column], *node), 0.5);
                add(&mut sum, below.get(column).unwrap_or(&[0.0; _]), 0.5);
                sums[column + 1] = sum;
            }
            for (node, sums) in here.iter_mut().zip(sums.windows(3)) {
                let mut sum = sums[1];
                add(&mut sum, &sums[0], 0.5);
                add(&mut sum, &sums[2], 0.5);
                *node = sum;
            }
        }
    }
}

#[inline(always)]
pub(crate) fn add<const N: usize>(sum: &mut [f32; N], term: &[f32; N], weight: f32) {
    let (mut new, term) = (*sum, *term);
    for at in 0..N {
        new[at] += weight * term[at];
    }
    *sum = new;
}

/// One channel, `[height + 2, width + 2]`, with the picture's edge repeated.
#[inline(always)]
fn plane<const CHANNEL: usize>(picture: &Picture) -> Vec<f32> {
    let (width, height) = (picture.size().width as usize, picture.size().height as usize);
    let mut plane = vec![0.0; (width + 2) * (height + 2)];
    for (y, row) in plane.chunks_exact_mut(width + 2).enumerate() {
        let pixels = &picture.pixels().as_chunks::<3>().0[(y.clamp(1, height) - 1) * width..];
        for (level, pixel) in row[1..=width].iter_mut().zip(pixels) {
            *level = f32::from(pixel[CHANNEL]);
        }
        (row[0], row[width + 1]) = (row[1], row[width]);
    }
    plane
}

/// Takes the differences along the second row of `plane` wherever they beat those given.
#[inline(always)]
fn keep_stronger(plane: &[f32], across: &mut [f32], down: &mut [f32]) {
    let width = across.len();
    let (above, below) = (&plane[1..][..width], &plane[2 * width + 5..][..width]);
    let (left, right) = (&plane[width + 2..][..width], &plane[width + 4..][..width]);
    let down = &mut down[..width];
    for x in 0..width {
        let (new, old) = ([right[x] - left[x], below[x] - above[x]], [across[x], down[x]]);
        let stronger = new[0] * new[0] + new[1] * new[1] > old[0] * old[0] + old[1] * old[1];
        across[x] = if stronger { new[0] } else { old[0] };
        down[x] = if stronger { new[1] } else { old[1] };
    }
}

/// A number whose remainder by [`ANGLES`] is the angle of a vector. It has no branches.
#[inline(always)]
fn angle(x: f32, y: f32) -> u32 {
    let steep = y.abs() > x.abs();
    let (less, more) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    let slope = less / (more + f32::MIN_POSITIVE);
    // The arctangent in turns, to within a quarter of a degree.
    let turns = slope * (0.125 + 0.273 / TAU * (1.0 - slope));
    let turns = if steep { 0.25 - turns } else { turns };
    let turns = if x < 0.0 { 0.5 - turns } else { turns };
    rounded(ANGLES as f32 * if y < 0.0 { 1.0 - turns } else { turns })
}

/// The low bits of the result are `value`, rounded. Unlike a cast, this vectorises.
#[inline(always)]
pub(crate) fn rounded(value: f32) -> u32 {
    (value + (1 << 23) as f32).to_bits()
}

/// Appends the square roots of `bins` over their sum, so that the Euclidean distance between
/// descriptors is Hellinger's (Arandjelović and Zisserman, 2012). A flat patch gives zeros.
#[inline(always)]
pub(crate) fn push_roots<const N: usize>(cells: &[[f32; N]], out: &mut Vec<u8>) {
    let mut sums = [0.0; N];
    for cell in cells {
        add(&mut sums, cell, 1.0);
    }
    let (sum, bins) = (sums.iter().sum::<f32>(), cells.as_flattened());
    // An even spread comes to 45, which leaves room for peaks.
    let scale =
        if sum < FLAT * cells.len() as f32 { 0.0 } else { 2048.0 * bins.len() as f32 / sum };
    let start = out.len();
    out.resize(start + bins.len(), 0);
    for (byte, bin) in out[start..].iter_mut().zip(bins) {
        let root = (bin * scale).sqrt();
        *byte = rounded(if root < 255.0 { root } else { 255.0 }) as u8;
    }
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::Size;

    use super::*;
    use crate::testing::{slow_cell, waves};

    #[test]
    fn every_cell_matches_the_definition() {
        for (seed, (width, height)) in (0..).zip([(1, 1), (2, 9), (23, 1), (37, 18)]) {
            let picture = waves(Size::new(width, height), seed, 0.0);
            let field = Field::new(&picture);
            for node in 0..field.nodes.len() {
                let node = [node % field.columns, node / field.columns];
                let slow: Histogram = slow_cell(&picture, node.map(|at| 2.0 * at as f32), 0.0);
                let fast = field.cell(node.map(|at| at as i32));
                // Rounding an angle moves up to a thirteenth of its vote to the next direction.
                let slack = slow.iter().sum::<f32>() / 13.0;
                let close = fast.iter().zip(slow).all(|(fast, slow)| (fast - slow).abs() <= slack);
                assert!(close, "{width}x{height} at {node:?}: {fast:?} is not {slow:?}");
            }
        }
    }
}
