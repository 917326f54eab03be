//! Boxes, strict decoding, crop samplers and test views.
//!
//! [`Picture`] reads what users have. [`Cropper`] turns the JPEGs of a packed dataset into a
//! network's input. Pixels are 8-bit RGB, `[height, width, 3]`, everywhere.

mod colour;
mod crop;
mod frame;
mod geometry;
mod jpeg;
mod ocs;
pub mod packed;
mod picture;
mod resample;
mod sampling;
#[cfg(test)]
mod testing;
mod zoom;

pub use crop::{CropSpec, Cropper};
pub use frame::mirrored;
pub use geometry::{InvalidBox, PixelBox, Size};
pub use ocs::ObjectCentric;
pub use picture::{Header, Picture, starts_like_a_picture};
pub use sampling::{Sampling, UnknownSampling};
pub use zoom::TEST_SCALE as ZOOM_TEST_SCALE;

/// Larger pictures are refused from their header, before any memory is set aside for them.
pub const MAX_PIXELS: u64 = 250_000_000;

/// The same for 16 bits a channel, which take up to three times the memory.
pub const MAX_DEEP_PIXELS: u64 = 100_000_000;

/// The largest side of a crop.
pub const MAX_CROP_SIDE: u32 = 8192;

/// Why a picture could not be read, written or cropped. The caller knows which file it was.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file is empty")]
    Empty,
    #[error("not a JPEG, PNG or WebP picture")]
    UnknownFormat,
    #[error("{0} pixels is past the limit of {limit} megapixels", limit = MAX_PIXELS / 1_000_000)]
    TooLarge(Size),
    #[error("{0} pixels of 16 bits is past the limit of {limit} megapixels; save it with 8", limit = MAX_DEEP_PIXELS / 1_000_000)]
    TooDeep(Size),
    #[error("the picture has no pixels")]
    NoPixels,
    #[error("the JPEG is truncated or damaged ({})", .0.to_string().trim().trim_matches('"'))]
    Jpeg(#[from] zune_jpeg::errors::DecodeErrors),
    #[error("the picture is truncated or damaged ({0})")]
    Damaged(#[from] image::ImageError),
    #[error("the picture is damaged in a way that stopped its decoder")]
    DecoderPanicked,
    #[error("cannot write the picture as a JPEG: {0}")]
    Encode(#[from] jpeg_encoder::EncodingError),
    #[error("{0} pixels is too large for a JPEG")]
    TooLargeForJpeg(Size),
    #[error("{bytes} bytes are not {size} RGB pixels")]
    BufferSize { size: Size, bytes: usize },
    #[error("a crop's side must be from 1 to {MAX_CROP_SIDE}, not {0}")]
    CropSide(u32),
}
