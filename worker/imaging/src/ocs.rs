//! Object-centric sampling of a square crop's position.
//!
//! A crop of side `s` whose top-left corner is at `(x, y)` overlaps the box by `o_x(x) · o_y(y)`
//! pixels, where `o_x(x) = max(0, min(x + s, x2) − max(x, x1))`. The corner is drawn with
//!
//! ```text
//! P(x, y) ∝ o_x · o_y · 1[o_x · o_y ≥ τ]
//! ```
//!
//! The paper draws from a two-dimensional cumulative map. We draw from the same distribution, in
//! integers, one axis at a time: each `x` admits an interval of `y`, and sums of overlaps over an
//! interval have a closed form, so no table is built however wide the picture is.

use std::ops::Range;

use rand::{Rng, RngExt};

use crate::{PixelBox, Size};

/// The distribution of a crop's top-left corner around one box.
#[derive(Clone, Copy, Debug)]
pub struct ObjectCentric {
    x: Axis,
    y: Axis,
    /// At least 1, and at most the largest overlap there is.
    tau: u64,
}

impl ObjectCentric {
    /// Crops that overlap `object` by fewer than `tau` pixels are never drawn; if that is all of
    /// them, the ones that overlap most are. The paper's `tau` is 0.
    ///
    /// `None` if the box is outside the picture or the crop does not fit in it.
    pub fn new(picture: Size, side: u32, object: PixelBox, tau: u64) -> Option<Self> {
        let object = object.clipped(picture)?;
        let x = Axis::new(picture.width, side, object.left(), object.right())?;
        let y = Axis::new(picture.height, side, object.top(), object.bottom())?;
        Some(Self { x, y, tau: tau.clamp(1, x.max_overlap() * y.max_overlap()) })
    }

    /// A corner `(x, y)`.
    pub fn draw(&self, rng: &mut impl Rng) -> (u32, u32) {
        let x = if self.tau == 1 {
            // Every column admits the same rows, so the axes are independent.
            self.x.draw(self.x.reaching(1), rng)
        } else {
            self.draw_column(rng)
        };
        (x as u32, self.y.draw(self.rows(x), rng) as u32)
    }

    fn draw_column(&self, rng: &mut impl Rng) -> u64 {
        let mut columns = self.x.reaching(1);
        let mut ticket = rng.random_range(0..columns.clone().map(|x| self.column_weight(x)).sum());
        let holds_ticket = |&x: &u64| match ticket.checked_sub(self.column_weight(x)) {
            Some(rest) => {
                ticket = rest;
                false
            }
            None => true,
        };
        columns.find(holds_ticket).expect("the ticket is below the total")
    }

    fn column_weight(&self, x: u64) -> u128 {
        u128::from(self.x.overlap(x)) * u128::from(self.y.sum(self.rows(x)))
    }

    /// The values of `y` that reach `tau` together with `x`.
    fn rows(&self, x: u64) -> Range<u64> {
        match self.x.overlap(x) {
            0 => 0..0,
            overlap => self.y.reaching(self.tau.div_ceil(overlap)),
        }
    }

    /// The corners of the test crops around the box: its four corners, then its centre.
    pub(crate) fn test_corners(&self) -> [(u32, u32); 5] {
        corners_and_centre(self.x.test_positions(), self.y.test_positions())
    }
}

/// The corners of the test crops of a whole picture: its four corners, then its centre.
pub(crate) fn picture_corners(picture: Size, side: u32) -> [(u32, u32); 5] {
    let positions = |extent: u32| [0, extent - side, (extent - side) / 2];
    corners_and_centre(positions(picture.width), positions(picture.height))
}

fn corners_and_centre([left, right, x]: [u32; 3], [top, bottom, y]: [u32; 3]) -> [(u32, u32); 5] {
    [(left, top), (right, top), (left, bottom), (right, bottom), (x, y)]
}

/// A crop of length `side` at `0..=last`, against a box that spans `start..end`.
#[derive(Clone, Copy, Debug)]
struct Axis {
    side: u64,
    last: u64,
    start: u64,
    end: u64,
}

impl Axis {
    fn new(extent: u32, side: u32, start: u32, end: u32) -> Option<Self> {
        let last = extent.checked_sub(side).filter(|_| side > 0)?;
        Some(Self { side: side.into(), last: last.into(), start: start.into(), end: end.into() })
    }

    fn overlap(&self, position: u64) -> u64 {
        self.covered(position + self.side) - self.covered(position)
    }

    fn max_overlap(&self) -> u64 {
        self.side.min(self.end - self.start)
    }

    /// How much of the box lies before `position`.
    fn covered(&self, position: u64) -> u64 {
        position.clamp(self.start, self.end) - self.start
    }

    /// `covered` summed over `0..end`: a triangle, then a rectangle.
    fn covered_sum(&self, end: u64) -> u64 {
        let rising = self.covered(end);
        rising * rising.saturating_sub(1) / 2 + end.saturating_sub(self.end) * rising
    }

    /// `overlap` summed over `positions`.
    fn sum(&self, positions: Range<u64>) -> u64 {
        let up_to = |end| self.covered_sum(end + self.side) - self.covered_sum(end);
        up_to(positions.end) - up_to(positions.start)
    }

    /// The positions whose overlap is at least `least`, which is positive.
    fn reaching(&self, least: u64) -> Range<u64> {
        if least > self.max_overlap() {
            return 0..0;
        }
        (self.start + least).saturating_sub(self.side)..(self.end - least).min(self.last) + 1
    }

    /// One of `positions`, in proportion to its overlap.
    fn draw(&self, positions: Range<u64>, rng: &mut impl Rng) -> u64 {
        let ticket = rng.random_range(0..self.sum(positions.clone()));
        self.holder(positions, ticket)
    }

    /// Who holds `ticket` when each of `positions` in turn takes as many as its overlap.
    fn holder(&self, positions: Range<u64>, ticket: u64) -> u64 {
        let (mut low, mut high) = (positions.start, positions.end);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.sum(positions.start..middle) <= ticket {
                low = middle;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Flush with the box's start, flush with its end, and centred on it, all inside the picture.
    fn test_positions(&self) -> [u32; 3] {
        let centred = (self.start + self.end).saturating_sub(self.side) / 2;
        [self.start, self.end.saturating_sub(self.side), centred].map(|at| at.min(self.last) as u32)
    }
}

#[cfg(test)]
mod proof;
