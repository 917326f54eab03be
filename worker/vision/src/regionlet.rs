//! Regionlet features (Wang, Yang, Zhu and Lin, 2013).
//!
//! A region R is a fraction of the window, and holds one to five regionlets rⱼ of equal size. With
//! mₖ the mean of channel k, the feature is
//!
//! f = maxⱼ mₖ(rⱼ) / (Σₖ′ mₖ′(R) + ε),
//!
//! where the denominator is 1 for LBP and covariance. The maximum lets a part move within R.
//! Features are kept as bytes, histograms by their square roots.
//!
//! Candidates are drawn at random, not enumerated, and each region brings all of its channels,
//! which share their reads. Regions may reach a little past the window, to see where an object
//! ends. A window's size and place are features too, since a salient object is large and central.

use fieldmark_imaging::Size;
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use crate::{
    features::{Channels, Rect, Span, byte, covariance, hog, lbp, vectorised},
    window::Window,
};

/// Regions are measured in this many steps across and down the window.
const STEPS: i8 = 40;
/// How many steps a region may reach past the window.
const REACH: i8 = 6;
const MAX_REGIONLETS: usize = 5;
/// ε, in the units of [`hog::Hog::energy`].
const QUIET: f32 = hog::UNIT / 2.0;
pub(crate) const PLACEMENT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Family {
    Hog,
    Lbp,
    Covariance,
    /// Of the window itself, whatever the region.
    Placement,
}

impl Family {
    pub const fn channels(self) -> usize {
        match self {
            Self::Hog => hog::DIRECTIONS,
            Self::Lbp => lbp::PATTERNS,
            Self::Covariance => covariance::STATISTICS,
            Self::Placement => PLACEMENT,
        }
    }
}

/// Corners and sides are `[across, down]`, in [`STEPS`] from the window's top-left corner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Region {
    pub family: Family,
    corner: [i8; 2],
    sides: [i8; 2],
    regionlet_corners: Vec<[i8; 2]>,
    regionlet_sides: [i8; 2],
}

impl Region {
    pub fn draw(family: Family, rng: &mut impl Rng) -> Self {
        let sides = [(); 2].map(|()| rng.random_range(STEPS / 10..=STEPS));
        let corner = sides.map(|side| rng.random_range(-REACH..=STEPS + REACH - side));
        let regionlet_sides = sides.map(|side| rng.random_range((side / 3).max(2)..=side));
        let count = rng.random_range(1..=MAX_REGIONLETS as u32);
        let mut place =
            |axis: usize| corner[axis] + rng.random_range(0..=sides[axis] - regionlet_sides[axis]);
        let regionlet_corners = (0..count).map(|_| [place(0), place(1)]).collect();
        Self { family, corner, sides, regionlet_corners, regionlet_sides }
    }

    /// The feature of one channel.
    #[inline(always)]
    pub fn feature(&self, channel: usize, channels: &Channels, window: Window) -> u8 {
        let mut best = 0.0f32;
        for &corner in &self.regionlet_corners {
            let rect = place(corner, self.regionlet_sides, window, channels.size);
            best = best.max(match self.family {
                Family::Hog => channels.hog.mean(rect, channel),
                Family::Lbp => channels.lbp.share(rect, channel),
                Family::Covariance => channels.covariance.statistics(rect)[channel],
                Family::Placement => return placement(window, channels.size)[channel],
            });
        }
        byte(match self.family {
            Family::Hog => (best * self.hog_gain(channels, window)).sqrt(),
            Family::Lbp => best.sqrt(),
            Family::Covariance | Family::Placement => best,
        })
    }

    /// Appends the features of all channels.
    pub fn features(&self, channels: &Channels, window: Window, out: &mut Vec<u8>) {
        vectorised(
            #[inline(always)]
            || {
                let mut best = [0.0; 64];
                for &corner in &self.regionlet_corners {
                    let rect = place(corner, self.regionlet_sides, window, channels.size);
                    match self.family {
                        Family::Hog => raise(&mut best, channels.hog.means(rect)),
                        Family::Lbp => raise(&mut best, channels.lbp.shares(rect)),
                        Family::Covariance => {
                            raise(&mut best, channels.covariance.statistics(rect))
                        }
                        Family::Placement => return out.extend(placement(window, channels.size)),
                    }
                }
                let mut bytes = [0; 64];
                match self.family {
                    Family::Hog => {
                        roots(&best[..hog::DIRECTIONS], self.hog_gain(channels, window), &mut bytes)
                    }
                    Family::Lbp => roots(&best, 1.0, &mut bytes),
                    Family::Covariance | Family::Placement => {
                        for lane in 0..16 {
                            bytes[lane] = byte(best[lane]);
                        }
                    }
                }
                out.extend_from_slice(&bytes[..self.family.channels()]);
            },
        );
    }

    #[inline(always)]
    fn hog_gain(&self, channels: &Channels, window: Window) -> f32 {
        1.0 / (channels.hog.energy(place(self.corner, self.sides, window, channels.size)) + QUIET)
    }
}

#[inline(always)]
fn place(corner: [i8; 2], sides: [i8; 2], window: Window, size: Size) -> Rect {
    let span = |axis: usize, origin: f32, length: f32, extent: u32| {
        let step = length * (1.0 / f32::from(STEPS));
        let start = origin + f32::from(corner[axis]) * step;
        Span::new(start, start + f32::from(sides[axis]) * step, extent)
    };
    Rect {
        across: span(0, window.left, window.width(), size.width),
        down: span(1, window.top, window.height(), size.height),
    }
}

#[inline(always)]
fn raise<const N: usize>(best: &mut [f32; 64], values: [f32; N]) {
    for lane in 0..N {
        best[lane] = if values[lane] > best[lane] { values[lane] } else { best[lane] };
    }
}

/// Writes √(gain × value) for each value.
#[inline(always)]
pub(crate) fn roots(values: &[f32], gain: f32, out: &mut [u8]) {
    for (out, value) in out.iter_mut().zip(values) {
        *out = byte((value * gain).sqrt());
    }
}

/// A window's edges, sides, size, shape and distance from the middle, as shares of the picture.
pub(crate) fn placement(window: Window, size: Size) -> [u8; PLACEMENT] {
    let (width, height) = (size.width as f32, size.height as f32);
    let (left, right) = (window.left / width, window.right / width);
    let (top, bottom) = (window.top / height, window.bottom / height);
    let (across, down) = (right - left, bottom - top);
    let shape = window.width() / (window.width() + window.height());
    let (aside, above) = ((left + right - 1.0).abs(), (top + bottom - 1.0).abs());
    [left, top, right, bottom, across, down, (across * down).sqrt(), shape, aside, above].map(byte)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{noise, paint, rng};

    #[test]
    fn detection_reads_the_features_that_training_saw() {
        let (size, mut rng) = (Size::new(61, 47), rng(0));
        let channels = Channels::new(&noise(size, 0));
        let families = [Family::Hog, Family::Lbp, Family::Covariance, Family::Placement];
        for family in families.repeat(50) {
            let region = Region::draw(family, &mut rng);
            let edges =
                [0.0..30.0, 0.0..20.0, 31.0..70.0, 21.0..50.0].map(|at| rng.random_range(at));
            let window = Window::clipped(edges, size).unwrap();
            let mut together = Vec::new();
            region.features(&channels, window, &mut together);
            let alone = (0..family.channels()).map(|k| region.feature(k, &channels, window));
            assert_eq!(together, alone.collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_part_counts_the_same_in_any_regionlet_and_not_between_them() {
        let region = Region {
            family: Family::Hog,
            corner: [0, 0],
            sides: [40, 40],
            regionlet_corners: vec![[0, 10], [28, 10]],
            regionlet_sides: [12, 20],
        };
        let size = Size::new(80, 80);
        let with_bar_at = |left: u32| {
            let picture =
                paint(size, |x, _| [if (left..left + 6).contains(&x) { 200 } else { 0 }; 3]);
            let window = Window::clipped([0.0, 0.0, 80.0, 80.0], size).unwrap();
            region.feature(0, &Channels::new(&picture), window)
        };
        assert!(with_bar_at(8) > 100);
        assert_eq!(with_bar_at(64), with_bar_at(8));
        assert_eq!(with_bar_at(36), 0);
    }
}
