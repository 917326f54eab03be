//! Whole pictures, reduced or mirrored. Windows are never resampled.

use std::borrow::Cow;

use fast_image_resize::{
    FilterType, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::U8x3,
};
use fieldmark_imaging::{Picture, Size};

/// No picture is searched or described at a greater size.
pub(crate) const MAX_SIDE: u32 = 500;

/// `size`, reduced if need be to a longer side of `side`.
pub(crate) fn fitted(size: Size, side: u32) -> Size {
    size.scaled((f64::from(side) / f64::from(size.longer())).min(1.0))
}

/// Uses the filter of [`Picture::decode_resized`], which reduces the pictures in training.
pub(crate) fn reduced(picture: &Picture, side: u32) -> Cow<'_, Picture> {
    let (from, to) = (picture.size(), fitted(picture.size(), side));
    if from == to {
        return Cow::Borrowed(picture);
    }
    let mut pixels = vec![0; 3 * to.area() as usize];
    let source = TypedImageRef::<U8x3>::from_buffer(from.width, from.height, picture.pixels())
        .expect("a picture has its stated size");
    let mut target = TypedImage::<U8x3>::from_buffer(to.width, to.height, &mut pixels)
        .expect("the target has its stated size");
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom));
    Resizer::new().resize_typed(&source, &mut target, &options).expect("nothing is cropped");
    Cow::Owned(Picture::from_rgb(to, pixels).expect("the target has its stated size"))
}

pub(crate) fn mirrored(picture: &Picture) -> Picture {
    let mut pixels = picture.pixels().to_vec();
    let width = picture.size().width as usize;
    pixels.as_chunks_mut::<3>().0.chunks_mut(width).for_each(<[_]>::reverse);
    Picture::from_rgb(picture.size(), pixels).expect("the size is unchanged")
}
