//! Sizes and boxes, in whole pixels.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    pub fn area(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    pub fn shorter(self) -> u32 {
        self.width.min(self.height)
    }

    pub fn longer(self) -> u32 {
        self.width.max(self.height)
    }

    /// Both sides times `factor`, rounded, and at least one pixel.
    pub fn scaled(self, factor: f64) -> Self {
        let scale = |side: u32| ((f64::from(side) * factor).round() as u32).max(1);
        Self::new(scale(self.width), scale(self.height))
    }

    /// Shrunk, if need be, until its longer side is `longest`.
    pub fn within(self, longest: u32) -> Self {
        self.scaled((f64::from(longest) / f64::from(self.longer())).min(1.0))
    }

    pub(crate) fn rgb_bytes(self) -> usize {
        self.area() as usize * 3
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// Pixels from the picture's top-left corner; right and bottom are exclusive. Never empty.
///
/// Serialised as `[left, top, right, bottom]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "[u32; 4]", into = "[u32; 4]")]
pub struct PixelBox {
    left: u32,
    top: u32,
    right: u32,
    bottom: u32,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the box {0:?} is empty: x2 must exceed x1, and y2 must exceed y1")]
pub struct InvalidBox([u32; 4]);

impl PixelBox {
    pub fn new(left: u32, top: u32, right: u32, bottom: u32) -> Result<Self, InvalidBox> {
        if left < right && top < bottom {
            Ok(Self { left, top, right, bottom })
        } else {
            Err(InvalidBox([left, top, right, bottom]))
        }
    }

    /// The whole of a picture, unless it has no pixels.
    pub fn whole(size: Size) -> Result<Self, InvalidBox> {
        Self::new(0, 0, size.width, size.height)
    }

    /// The nearest box within a picture of `size`, which has pixels, to edges that are fractions of it.
    pub fn from_fractions([left, top, right, bottom]: [f32; 4], size: Size) -> Self {
        let axis = |a: f32, b: f32, extent: u32| {
            // The cast takes negative values to 0.
            let pixel = |edge: f32| (f64::from(edge) * f64::from(extent)).round() as u32;
            let start = pixel(a.min(b)).min(extent - 1);
            (start, pixel(a.max(b)).clamp(start + 1, extent))
        };
        let ((left, right), (top, bottom)) =
            (axis(left, right, size.width), axis(top, bottom, size.height));
        Self { left, top, right, bottom }
    }

    pub fn left(self) -> u32 {
        self.left
    }

    pub fn top(self) -> u32 {
        self.top
    }

    pub fn right(self) -> u32 {
        self.right
    }

    pub fn bottom(self) -> u32 {
        self.bottom
    }

    pub fn width(self) -> u32 {
        self.right - self.left
    }

    pub fn height(self) -> u32 {
        self.bottom - self.top
    }

    pub fn area(self) -> u64 {
        Size::new(self.width(), self.height()).area()
    }

    pub fn intersection(self, other: Self) -> Option<Self> {
        let (left, top) = (self.left.max(other.left), self.top.max(other.top));
        Self::new(left, top, self.right.min(other.right), self.bottom.min(other.bottom)).ok()
    }

    /// Intersection over union, from 0 to 1.
    pub fn iou(self, other: Self) -> f64 {
        let shared = self.intersection(other).map_or(0, Self::area);
        shared as f64 / ((self.area() - shared) as f64 + other.area() as f64)
    }

    /// The part inside a picture of `size`, if there is any.
    pub fn clipped(self, size: Size) -> Option<Self> {
        self.intersection(Self::whole(size).ok()?)
    }

    /// This box once its picture is resized, rounding outwards so that it never vanishes.
    ///
    /// # Panics
    ///
    /// If either size has no pixels.
    pub fn scaled(self, from: Size, to: Size) -> Self {
        let axis = |start: u32, end: u32, from: u32, to: u32| {
            let (from, to) = (u64::from(from), u64::from(to));
            let end = (u64::from(end) * to).div_ceil(from).min(u32::MAX.into());
            ((u64::from(start) * to / from).min(end.saturating_sub(1)) as u32, end as u32)
        };
        let (left, right) = axis(self.left, self.right, from.width, to.width);
        let (top, bottom) = axis(self.top, self.bottom, from.height, to.height);
        Self::new(left, top, right, bottom).expect("a picture has pixels")
    }
}

impl TryFrom<[u32; 4]> for PixelBox {
    type Error = InvalidBox;

    fn try_from([left, top, right, bottom]: [u32; 4]) -> Result<Self, InvalidBox> {
        Self::new(left, top, right, bottom)
    }
}

impl From<PixelBox> for [u32; 4] {
    fn from(b: PixelBox) -> Self {
        [b.left, b.top, b.right, b.bottom]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::boxed;

    #[test]
    fn an_empty_or_inverted_box_cannot_be_made() {
        assert!(PixelBox::new(3, 0, 3, 5).is_err());
        assert!(PixelBox::try_from([0, 6, 3, 5]).is_err());
    }

    #[test]
    fn boxes_that_only_touch_share_nothing() {
        let square = boxed([0, 0, 4, 4]);
        assert_eq!(square.iou(square), 1.0);
        assert_eq!(square.iou(boxed([4, 0, 8, 4])), 0.0);
        assert_eq!(square.iou(boxed([2, 0, 6, 4])), 8.0 / 24.0);
    }

    #[test]
    fn scaling_rounds_outwards() {
        let (large, small) = (Size::new(100, 100), Size::new(10, 20));
        assert_eq!(boxed([19, 10, 21, 15]).scaled(large, small), boxed([1, 2, 3, 3]));
        assert_eq!(boxed([99, 99, 100, 100]).scaled(large, small), boxed([9, 19, 10, 20]));
    }

    #[test]
    fn any_fractions_give_a_box_inside_the_picture() {
        let of = |edges| PixelBox::from_fractions(edges, Size::new(10, 20));
        assert_eq!(of([0.14, 0.5, 0.86, 1.0]), boxed([1, 10, 9, 20]));
        assert_eq!(of([0.9, -3.0, 0.1, -2.0]), boxed([1, 0, 9, 1]));
        assert_eq!(of([7.0, 0.5, 8.0, 0.5]), boxed([9, 10, 10, 11]));
    }

    #[test]
    fn clipping_keeps_what_is_inside() {
        let size = Size::new(10, 10);
        assert_eq!(boxed([5, 5, 12, 9]).clipped(size), Some(boxed([5, 5, 10, 9])));
        assert_eq!(boxed([10, 5, 12, 9]).clipped(size), None);
    }
}
