//! Cropping and resizing in one pass, with an antialiasing filter.

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};

use crate::Size;

/// A part of a picture, in pixels that need not be whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Window {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Window {
    pub fn whole(size: Size) -> Self {
        Self { left: 0.0, top: 0.0, width: size.width.into(), height: size.height.into() }
    }

    pub fn scaled(self, x: f64, y: f64) -> Self {
        Self {
            left: self.left * x,
            top: self.top * y,
            width: self.width * x,
            height: self.height * y,
        }
    }
}

/// Fills `out`, which has `out_size`, with `window` of `pixels`, which have `size`.
///
/// The filter reads past the window's edge, so the result is that of resizing the whole picture
/// and cropping afterwards.
pub(crate) fn resample(
    resizer: &mut Resizer,
    filter: FilterType,
    (pixels, size): (&[u8], Size),
    window: Window,
    (out, out_size): (&mut [u8], Size),
) {
    // Rounding may leave a window that ends at the picture's edge a hair past it.
    let inside = |start: f64, length: f64, extent: u32| match f64::from(extent) {
        extent if start + length > extent => (extent - start).next_down(),
        _ => length,
    };
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).crop(
        window.left,
        window.top,
        inside(window.left, window.width, size.width),
        inside(window.top, window.height, size.height),
    );
    let source = TypedImageRef::<U8x3>::from_buffer(size.width, size.height, pixels)
        .expect("the source has its stated size");
    let mut target = TypedImage::<U8x3>::from_buffer(out_size.width, out_size.height, out)
        .expect("the target has its stated size");
    resizer.resize_typed(&source, &mut target, &options).expect("the window is inside the picture");
}
