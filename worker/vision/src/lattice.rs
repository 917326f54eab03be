//! The fixed regionlets that re-localisation describes a window by.
//!
//! Long and others (2014) regress from the features that boosting chose. Those are chosen to
//! overlook small shifts, so we use a lattice instead, which is finest along the window's edges
//! and reaches past them. HOG is read between cells, so that it follows a window smoothly.
//!
//! The layout is HOG `[rows, columns, directions]`, LBP and covariance likewise on coarser
//! lattices, then the window's placement. What lies outside the picture reads as zero.

use crate::{
    features::{
        Channels, Rect, Span, byte,
        covariance::STATISTICS,
        hog::{self, DIRECTIONS},
        lbp::PATTERNS,
        total, vectorised,
    },
    regionlet::{PLACEMENT, placement, roots},
    window::Window,
};

/// The lattices' lines, in window sides from its left or top edge.
const HOG_LINES: [f32; 13] =
    [-0.3, -0.12, -0.02, 0.07, 0.18, 0.33, 0.5, 0.67, 0.82, 0.93, 1.02, 1.12, 1.3];
const LBP_LINES: [f32; 6] = [-0.2, 0.0, 0.25, 0.75, 1.0, 1.2];
const COVARIANCE_LINES: [f32; 9] = [-0.25, -0.05, 0.08, 0.25, 0.5, 0.75, 0.92, 1.05, 1.25];

const HOG_SIDE: usize = HOG_LINES.len() - 1;
const HOG: usize = HOG_SIDE.pow(2) * DIRECTIONS;
const LBP: usize = (LBP_LINES.len() - 1).pow(2) * PATTERNS;
const COVARIANCE: usize = (COVARIANCE_LINES.len() - 1).pow(2) * STATISTICS;
/// Padded with zeros to whole vectors.
pub(crate) const LENGTH: usize = (HOG + LBP + COVARIANCE + PLACEMENT).next_multiple_of(32);

pub(crate) fn describe(channels: &Channels, window: Window) -> [u8; LENGTH] {
    vectorised(
        #[inline(always)]
        || {
            let mut features = [0; LENGTH];
            let (hog, rest) = features.split_at_mut(HOG);
            let (lbp, rest) = rest.split_at_mut(LBP);
            let (covariance, rest) = rest.split_at_mut(COVARIANCE);
            gradients(channels, window, hog);
            for (rect, out) in
                rects(LBP_LINES, channels, window).zip(lbp.as_chunks_mut::<PATTERNS>().0)
            {
                if let Some(rect) = rect {
                    let mut bytes = [0; 64];
                    roots(&channels.lbp.shares(rect), 1.0, &mut bytes);
                    out.copy_from_slice(&bytes[..PATTERNS]);
                }
            }
            let cells = covariance.as_chunks_mut::<STATISTICS>().0;
            for (rect, out) in rects(COVARIANCE_LINES, channels, window).zip(cells) {
                if let Some(rect) = rect {
                    for (out, value) in out.iter_mut().zip(channels.covariance.statistics(rect)) {
                        *out = byte(value);
                    }
                }
            }
            rest[..PLACEMENT].copy_from_slice(&placement(window, channels.size));
            features
        },
    )
}

/// A lattice's lines across and down, in pixels, clipped to the picture.
#[inline(always)]
fn lines<const N: usize>(lines: [f32; N], channels: &Channels, window: Window) -> [[f32; N]; 2] {
    let (width, height) = (channels.size.width as f32, channels.size.height as f32);
    [
        lines.map(|line| (window.left + line * window.width()).clamp(0.0, width)),
        lines.map(|line| (window.top + line * window.height()).clamp(0.0, height)),
    ]
}

/// A lattice's regionlets, row by row; `None` for one with less than a pixel in the picture.
#[inline(always)]
fn rects<const N: usize>(
    lattice: [f32; N],
    channels: &Channels,
    window: Window,
) -> impl Iterator<Item = Option<Rect>> {
    let [xs, ys] = lines(lattice, channels, window);
    let spans = |lines: [f32; N], extent| -> [Option<Span>; N] {
        std::array::from_fn(|nth| {
            let (start, end) = (lines[nth], *lines.get(nth + 1)?);
            (end - start >= 1.0).then(|| Span::new(start, end, extent))
        })
    };
    let (across, down) = (spans(xs, channels.size.width), spans(ys, channels.size.height));
    (0..(N - 1) * (N - 1))
        .map(move |nth| Some(Rect { across: across[nth % (N - 1)]?, down: down[nth / (N - 1)]? }))
}

/// Each regionlet's histogram, over the energy of the region of 3x3 regionlets around it.
#[inline(always)]
fn gradients(channels: &Channels, window: Window, out: &mut [u8]) {
    let [xs, ys] = lines(HOG_LINES, channels, window);
    let mut sums = [[[0.0; DIRECTIONS]; HOG_SIDE + 1]; HOG_SIDE + 1];
    let mut totals = [[0.0; HOG_SIDE + 1]; HOG_SIDE + 1];
    for (row, &y) in ys.iter().enumerate() {
        for (column, &x) in xs.iter().enumerate() {
            sums[row][column] = channels.hog.up_to(x, y);
            totals[row][column] = total(sums[row][column]);
        }
    }
    for (nth, out) in out.as_chunks_mut::<DIRECTIONS>().0.iter_mut().enumerate() {
        let (row, column) = (nth / HOG_SIDE, nth % HOG_SIDE);
        let (top, bottom) = (row.saturating_sub(1), (row + 2).min(HOG_SIDE));
        let (left, right) = (column.saturating_sub(1), (column + 2).min(HOG_SIDE));
        let around = (totals[bottom][right] - totals[bottom][left])
            - (totals[top][right] - totals[top][left]);
        let energy = around.max(0.0) / ((xs[right] - xs[left]) * (ys[bottom] - ys[top]) + 1.0);
        let pixels = (xs[column + 1] - xs[column]) * (ys[row + 1] - ys[row]) + 1.0;

        let (above, below) = (&sums[row], &sums[row + 1]);
        let mut votes = [0.0; DIRECTIONS];
        for k in 0..DIRECTIONS {
            let sum = (below[column + 1][k] - below[column][k])
                - (above[column + 1][k] - above[column][k]);
            votes[k] = if sum > 0.0 { sum } else { 0.0 };
        }
        roots(&votes, 1.0 / (pixels * (energy + hog::UNIT)), out);
    }
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::Size;

    use super::*;
    use crate::{resize::mirrored, testing::noise};

    const SIZE: Size = Size::new(64, 48);

    #[test]
    fn a_mirror_image_has_the_mirrored_gradients() {
        let (picture, window) =
            (noise(SIZE, 0), Window::clipped([5.3, 7.1, 50.0, 41.7], SIZE).unwrap());
        let plain = describe(&Channels::new(&picture), window);
        let mirror = describe(&Channels::new(&mirrored(&picture)), window.mirrored(SIZE));
        for (nth, &value) in plain[..HOG].iter().enumerate() {
            let (cell, direction) = (nth / DIRECTIONS, nth % DIRECTIONS);
            let cell = cell / HOG_SIDE * HOG_SIDE + (HOG_SIDE - 1 - cell % HOG_SIDE);
            let direction = (DIRECTIONS + DIRECTIONS / 2 - direction) % DIRECTIONS;
            assert!(value.abs_diff(mirror[cell * DIRECTIONS + direction]) <= 2);
        }
    }

    #[test]
    fn what_lies_outside_the_picture_reads_as_zero() {
        let whole = Window::clipped([0.0, 0.0, 64.0, 48.0], SIZE).unwrap();
        let features = describe(&Channels::new(&noise(SIZE, 0)), whole);
        let blank = |cells: &[u8]| cells.iter().all(|&value| value == 0);
        let rows: Vec<_> = features[..HOG].chunks(HOG_SIDE * DIRECTIONS).map(blank).collect();
        let outside = HOG_LINES.windows(2).map(|lines| lines[1] <= 0.0 || lines[0] >= 1.0);
        assert_eq!(rows, outside.collect::<Vec<_>>());
        assert!(blank(&features[HOG..][..PATTERNS]) && blank(&features[HOG + LBP..][..STATISTICS]));
    }
}
