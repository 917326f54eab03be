//! What grouping knows of a segment: its size, its box, and histograms of colour and texture.
//!
//! Colour has 25 bins a plane. Texture has 20 signed bins for the derivative along each of four
//! directions of each plane, which stand for the authors' 10 bins in each of eight orientations.
//! Diagonal derivatives are (gx ± gy)/√2. Each histogram sums to 1.

use fieldmark_imaging::PixelBox;

use super::{colour::Planes, segment::Segments};
use crate::features::{floor, slopes};

const COLOUR_BINS: usize = 25;
const SLOPE_BINS: usize = 20;
/// In levels across two pixels.
const SLOPE_BIN_WIDTH: f32 = 4.0;
/// Colour's share of a histogram, padded to whole vectors. Texture follows.
pub(super) const COLOUR: usize = 80;
const LENGTH: usize = COLOUR + 12 * SLOPE_BINS;

/// Each pixel's bins: `[3, height, width]` for colour and `[12, height, width]` for texture.
pub(super) struct Bins {
    width: usize,
    colour: [Vec<u8>; 3],
    texture: [Vec<u8>; 12],
}

impl Bins {
    pub fn new(planes: &Planes) -> Self {
        let width = planes.width;
        let colour = std::array::from_fn(|plane| {
            let bin = |level: f32| {
                floor(level * (COLOUR_BINS as f32 / 256.0)).clamp(0, COLOUR_BINS as i32 - 1)
            };
            planes.values[plane]
                .iter()
                .map(|&level| (plane * COLOUR_BINS) as u8 + bin(level) as u8)
                .collect()
        });
        let slopes = planes.values.each_ref().map(|plane| slopes(plane, width));
        let texture = std::array::from_fn(|nth| {
            const HALF: f32 = std::f32::consts::FRAC_1_SQRT_2;
            let (across, down) = [(1.0, 0.0), (0.0, 1.0), (HALF, HALF), (HALF, -HALF)][nth % 4];
            let [gx, gy] = &slopes[nth / 4];
            let bin = |(gx, gy): (&f32, &f32)| {
                let bin =
                    floor((across * gx + down * gy) / SLOPE_BIN_WIDTH) + SLOPE_BINS as i32 / 2;
                (nth * SLOPE_BINS) as u8 + bin.clamp(0, SLOPE_BINS as i32 - 1) as u8
            };
            gx.iter().zip(gy).map(bin).collect()
        });
        Self { width, colour, texture }
    }
}

#[derive(Clone)]
pub(super) struct Region {
    pub pixels: u32,
    pub bounds: PixelBox,
    pub histogram: [f32; LENGTH],
}

impl Region {
    pub fn absorb(&mut self, other: &Self) {
        let share = other.pixels as f32 / (self.pixels + other.pixels) as f32;
        for (own, other) in self.histogram.iter_mut().zip(&other.histogram) {
            *own += share * (other - *own);
        }
        self.pixels += other.pixels;
        self.bounds = self.bounds_with(other);
    }

    pub fn bounds_with(&self, other: &Self) -> PixelBox {
        let (a, b) = (self.bounds, other.bounds);
        let (left, top) = (a.left().min(b.left()), a.top().min(b.top()));
        PixelBox::new(left, top, a.right().max(b.right()), a.bottom().max(b.bottom()))
            .expect("it holds both boxes")
    }
}

pub(super) struct Regions {
    pub all: Vec<Region>,
    pub touching: Vec<(u32, u32)>,
    /// Of the whole picture.
    pub pixels: usize,
}

impl Regions {
    pub fn new(segments: &Segments, bins: &Bins) -> Self {
        let width = bins.width;
        // Room for any byte as an index, so the inner loop checks no bounds.
        let mut counts = vec![[0u32; COLOUR + 256]; segments.count];
        let mut shapes = vec![(0, [u32::MAX, u32::MAX, 0, 0]); segments.count];
        for (y, labels) in segments.labels.chunks(width).enumerate() {
            let colour = bins.colour.each_ref().map(|plane| &plane[y * width..][..width]);
            let texture = bins.texture.each_ref().map(|plane| &plane[y * width..][..width]);
            let mut start = 0;
            for run in labels.chunk_by(|a, b| a == b) {
                let (label, end) = (run[0] as usize, start + run.len());
                let (pixels, [left, top, right, bottom]) = &mut shapes[label];
                *pixels += run.len() as u32;
                (*left, *right) = ((*left).min(start as u32), (*right).max(end as u32));
                (*top, *bottom) = ((*top).min(y as u32), y as u32 + 1);
                let counts = &mut counts[label];
                for x in start..end.min(width) {
                    colour.iter().for_each(|bins| counts[usize::from(bins[x])] += 1);
                    texture.iter().for_each(|bins| counts[COLOUR + usize::from(bins[x])] += 1);
                }
                start = end;
            }
        }
        let region = |((pixels, bounds), counts): ((u32, [u32; 4]), &[u32; COLOUR + 256])| {
            let [colour, texture] = [3.0, 12.0].map(|planes| 1.0 / (planes * pixels as f32));
            Region {
                pixels,
                bounds: bounds.try_into().expect("a segment has a pixel"),
                histogram: std::array::from_fn(|bin| {
                    counts[bin] as f32 * if bin < COLOUR { colour } else { texture }
                }),
            }
        };
        Self {
            all: shapes.into_iter().zip(&counts).map(region).collect(),
            touching: segments.touching.clone(),
            pixels: segments.labels.len(),
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }
}
