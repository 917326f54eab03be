//! Boxes whose edges need not fall on whole pixels, so that small corrections add up.

use fieldmark_imaging::{PixelBox, Size};

/// In pixels of the reduced picture. Always inside it, and at least a pixel each way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

impl Window {
    /// Clips `[left, top, right, bottom]` to the picture. `None` if less than a pixel is left.
    pub fn clipped([left, top, right, bottom]: [f32; 4], size: Size) -> Option<Self> {
        let x = |x: f32| x.clamp(0.0, size.width as f32);
        let y = |y: f32| y.clamp(0.0, size.height as f32);
        let window = Self { left: x(left), top: y(top), right: x(right), bottom: y(bottom) };
        (window.width() >= 1.0 && window.height() >= 1.0).then_some(window)
    }

    /// `object` once its picture is resized, widened to a pixel if it would be less.
    pub fn scaled(object: PixelBox, from: Size, to: Size) -> Self {
        let [left, top, right, bottom] = Self::from(object).edges();
        let (x, y) = (to.width as f32 / from.width as f32, to.height as f32 / from.height as f32);
        Self::clipped([left * x, top * y, right * x, bottom * y], to)
            .unwrap_or_else(|| object.scaled(from, to).into())
    }

    /// The nearest whole pixels once the picture is resized.
    pub fn to_pixels(self, from: Size, to: Size) -> PixelBox {
        let axis = |start: f32, end: f32, from: u32, to: u32| {
            let place = |at: f32| (f64::from(at) * f64::from(to) / f64::from(from)).round() as u32;
            let start = place(start).min(to - 1);
            (start, place(end).clamp(start + 1, to))
        };
        let (left, right) = axis(self.left, self.right, from.width, to.width);
        let (top, bottom) = axis(self.top, self.bottom, from.height, to.height);
        PixelBox::new(left, top, right, bottom).expect("each side is at least a pixel")
    }

    pub fn edges(self) -> [f32; 4] {
        [self.left, self.top, self.right, self.bottom]
    }

    pub fn width(self) -> f32 {
        self.right - self.left
    }

    pub fn height(self) -> f32 {
        self.bottom - self.top
    }

    pub fn area(self) -> f32 {
        self.width() * self.height()
    }

    pub fn iou(self, other: Self) -> f32 {
        let across = (self.right.min(other.right) - self.left.max(other.left)).max(0.0);
        let down = (self.bottom.min(other.bottom) - self.top.max(other.top)).max(0.0);
        across * down / (self.area() + other.area() - across * down)
    }

    /// The same place in the mirror image.
    pub fn mirrored(self, size: Size) -> Self {
        let width = size.width as f32;
        Self { left: width - self.right, right: width - self.left, ..self }
    }

    /// How far each edge is from `target`'s, in this window's widths and heights.
    pub fn offsets_to(self, target: Self) -> [f32; 4] {
        let (from, to, units) = (self.edges(), target.edges(), self.units());
        std::array::from_fn(|edge| (to[edge] - from[edge]) / units[edge])
    }

    /// Undoes [`Window::offsets_to`]. A move that leaves no window is not made.
    pub fn moved(self, offsets: [f32; 4], size: Size) -> Self {
        let (from, units) = (self.edges(), self.units());
        let edges = std::array::from_fn(|edge| from[edge] + offsets[edge] * units[edge]);
        Self::clipped(edges, size).unwrap_or(self)
    }

    fn units(self) -> [f32; 4] {
        [self.width(), self.height(), self.width(), self.height()]
    }
}

impl From<PixelBox> for Window {
    fn from(object: PixelBox) -> Self {
        let [left, top, right, bottom] = <[u32; 4]>::from(object).map(|edge| edge as f32);
        Self { left, top, right, bottom }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = Size::new(100, 50);

    #[test]
    fn moving_by_the_offsets_reaches_the_target() {
        let from = Window::clipped([8.0, 8.0, 40.0, 24.0], SIZE).unwrap();
        let to = Window::clipped([4.0, 10.0, 64.0, 20.0], SIZE).unwrap();
        assert_eq!(from.moved(from.offsets_to(to), SIZE), to);
    }

    #[test]
    fn a_move_that_leaves_no_window_is_not_made() {
        let window = Window::clipped([8.0, 8.0, 40.0, 24.0], SIZE).unwrap();
        for offsets in [[1.0, 0.0, -1.0, 0.0], [9.0; 4], [f32::NAN; 4]] {
            assert_eq!(window.moved(offsets, SIZE), window);
        }
    }
}
