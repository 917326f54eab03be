//! Local binary patterns (Ojala, Pietikäinen and Mäenpää, 2002).
//!
//! Each of a pixel's 8 neighbours, taken round the circle, gives a bit: whether it is brighter.
//! The 58 codes with at most two changes round the circle have a bin each, and the rest share one.
//! A neighbour must be brighter by a margin, so that a flat area has one code in spite of noise.

use fieldmark_imaging::Size;

use super::{
    Rect,
    integral::{CELL, Integral},
};

pub(crate) const PATTERNS: usize = 59;
/// [`PATTERNS`], padded to whole vectors.
const LANES: usize = 64;
const MARGIN: f32 = 2.0;
/// Rows and columns of the 3x3 neighbourhood.
const CIRCLE: [(usize, usize); 8] =
    [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)];

const BINS: [u8; 256] = {
    let mut bins = [PATTERNS as u8 - 1; 256];
    let (mut code, mut next) = (0, 0);
    while code < 256 {
        if (code as u8 ^ (code as u8).rotate_left(1)).count_ones() <= 2 {
            bins[code] = next;
            next += 1;
        }
        code += 1;
    }
    bins
};

pub(crate) struct Lbp(Integral<i32, LANES>);

impl Lbp {
    #[inline(always)]
    pub(super) fn new(grey: &[f32], size: Size) -> Self {
        let (width, height) = (size.width as usize, size.height as usize);
        let mut padded = Vec::with_capacity((width + 2) * (height + 2));
        for y in 0..height + 2 {
            let row = &grey[y.saturating_sub(1).min(height - 1) * width..][..width];
            padded.push(row[0]);
            padded.extend_from_slice(row);
            padded.push(row[width - 1]);
        }
        let mut codes = vec![0u32; width];
        Self(Integral::new(
            size,
            #[inline(always)]
            |y, cells: &mut [[i32; LANES]]| {
                codes.fill(0);
                for (bit, (row, column)) in CIRCLE.into_iter().enumerate() {
                    let neighbours = &padded[(y + row) * (width + 2) + column..];
                    let pairs = grey[y * width..].iter().zip(neighbours);
                    for (code, (centre, neighbour)) in codes.iter_mut().zip(pairs) {
                        *code |= u32::from(*neighbour > centre + MARGIN) << bit;
                    }
                }
                for (cell, codes) in cells.iter_mut().zip(codes.chunks(CELL)) {
                    for &code in codes {
                        cell[usize::from(BINS[code as usize % 256]) % LANES] += 1;
                    }
                }
            },
        ))
    }

    /// The share of the pixels that show each pattern, then zeros.
    #[inline(always)]
    pub fn shares(&self, rect: Rect) -> [f32; LANES] {
        let (counts, each) = (self.0.sums(rect), 1.0 / rect.pixels());
        let mut shares = [0.0; LANES];
        for pattern in 0..LANES {
            shares[pattern] = counts[pattern] as f32 * each;
        }
        shares
    }

    #[inline(always)]
    pub fn share(&self, rect: Rect, pattern: usize) -> f32 {
        self.0.sum(rect, pattern) as f32 * (1.0 / rect.pixels())
    }
}
