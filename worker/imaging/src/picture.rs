//! Pictures as users have them, read into upright 8-bit RGB.
//!
//! The format is told by content. A file that ends early or breaks its format's rules is an error,
//! never a partly grey picture. Transparency is laid over white, and colour profiles are ignored.

use std::{
    io::Cursor,
    sync::{Mutex, PoisonError},
};

use fast_image_resize::{FilterType, Resizer};
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage, metadata::Orientation,
};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};

use crate::{
    Error, MAX_DEEP_PIXELS, MAX_PIXELS, Size,
    jpeg::Jpeg,
    resample::{Window, resample},
};

/// Pictures of more pixels that may have to be held whole are decoded one at a time.
const LARGE_PICTURE: u64 = 25_000_000;
static LARGE_PICTURE_TURN: Mutex<()> = Mutex::new(());

/// What a picture's file says of it, before any pixel is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The size once upright.
    pub size: Size,
    /// Whether it is an upright, baseline, colour or grey JPEG, as [`crate::Cropper`] expects.
    pub plain_jpeg: bool,
    /// EXIF's, from 1 to 8. The pixels of 1 are stored upright.
    pub orientation: u8,
}

impl Header {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        let (source, size, orientation) = contained(|| Source::open(bytes))?;
        let plain_jpeg = orientation == Orientation::NoTransforms
            && matches!(source, Source::Jpeg(jpeg) if jpeg.is_baseline());
        Ok(Self { size: turned(size, orientation), plain_jpeg, orientation: orientation.to_exif() })
    }

    /// The size as the pixels are stored.
    pub fn coded_size(&self) -> Size {
        if self.orientation < 5 { self.size } else { Size::new(self.size.height, self.size.width) }
    }

    /// Where a box that was drawn on the stored pixels lies in the upright picture.
    pub fn upright(&self, [x1, y1, x2, y2]: [f64; 4]) -> [f64; 4] {
        let (across, down) =
            if self.orientation < 5 { ((x1, x2), (y1, y2)) } else { ((y1, y2), (x1, x2)) };
        let flip = |(start, end): (f64, f64), extent: u32, flips| {
            if flips { (f64::from(extent) - end, f64::from(extent) - start) } else { (start, end) }
        };
        let (x1, x2) = flip(across, self.size.width, matches!(self.orientation, 2 | 3 | 6 | 7));
        let (y1, y2) = flip(down, self.size.height, matches!(self.orientation, 3 | 4 | 7 | 8));
        [x1, y1, x2, y2]
    }
}

/// An upright picture of at least one pixel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture(RgbImage);

impl Picture {
    /// `pixels` is `[height, width, 3]`.
    pub fn from_rgb(size: Size, pixels: Vec<u8>) -> Result<Self, Error> {
        let bytes = pixels.len();
        (check_size(size)?.rgb_bytes() == bytes)
            .then(|| RgbImage::from_raw(size.width, size.height, pixels).map(Self))
            .flatten()
            .ok_or(Error::BufferSize { size, bytes })
    }

    /// Reads a JPEG, PNG or WebP, and applies its EXIF orientation.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        Self::decode_resized(bytes, Header::read(bytes)?.size)
    }

    /// [`Picture::decode`], resized to `size`. A large JPEG is never held at its full size.
    pub fn decode_resized(bytes: &[u8], size: Size) -> Result<Self, Error> {
        contained(|| Self::decode_at(bytes, size))
    }

    fn decode_at(bytes: &[u8], size: Size) -> Result<Self, Error> {
        let (source, coded, orientation) = Source::open(bytes)?;
        let is_held_whole = !matches!(&source, Source::Jpeg(jpeg) if jpeg.is_baseline());
        let _turn = (is_held_whole && coded.area() > LARGE_PICTURE)
            .then(|| LARGE_PICTURE_TURN.lock().unwrap_or_else(PoisonError::into_inner));
        let size = turned(check_size(size)?, orientation);
        let (picture, scale) = match source {
            Source::Jpeg(jpeg) => {
                let across = f64::from(size.width) / f64::from(coded.width);
                let down = f64::from(size.height) / f64::from(coded.height);
                let mut pixels = Vec::new();
                let decoded = jpeg.decode(across.max(down), coded.height, &mut pixels)?;
                (Self::from_rgb(decoded.size, pixels)?, decoded.scale)
            }
            Source::Other(decoder) => (Self(over_white(DynamicImage::from_decoder(decoder)?)), 1.0),
        };
        // A reduced JPEG's size is rounded up, so its last row and column count only in part.
        let picture = picture.resampled(Window::whole(coded).scaled(scale, scale), size)?;
        let mut image = DynamicImage::from(picture.0);
        image.apply_orientation(orientation);
        Ok(Self(image.into_rgb8()))
    }

    fn resampled(self, window: Window, size: Size) -> Result<Self, Error> {
        if size == self.size() && window == Window::whole(size) {
            return Ok(self);
        }
        self.resample(window, size)
    }

    fn resample(&self, window: Window, size: Size) -> Result<Self, Error> {
        let mut pixels = vec![0; size.rgb_bytes()];
        let source = (self.pixels(), self.size());
        // Bicubic, because the crop's bilinear filter will soften these pixels a second time.
        resample(&mut Resizer::new(), FilterType::CatmullRom, source, window, (&mut pixels, size));
        Self::from_rgb(size, pixels)
    }

    pub fn resized(&self, size: Size) -> Result<Self, Error> {
        self.resample(Window::whole(self.size()), check_size(size)?)
    }

    pub fn size(&self) -> Size {
        Size::new(self.0.width(), self.0.height())
    }

    /// `[height, width, 3]`.
    pub fn pixels(&self) -> &[u8] {
        self.0.as_raw()
    }

    pub fn to_png(&self) -> Result<Vec<u8>, Error> {
        let mut png = Cursor::new(Vec::new());
        self.0.write_to(&mut png, ImageFormat::Png)?;
        Ok(png.into_inner())
    }

    /// A baseline JPEG with colour at half resolution. `quality` is from 1 to 100.
    pub fn to_jpeg(&self, quality: u8) -> Result<Vec<u8>, Error> {
        let side = |side| u16::try_from(side).map_err(|_| Error::TooLargeForJpeg(self.size()));
        let (width, height) = (side(self.0.width())?, side(self.0.height())?);
        let mut jpeg = Vec::with_capacity(self.pixels().len() / 8);
        let mut encoder = Encoder::new(&mut jpeg, quality);
        encoder.set_sampling_factor(SamplingFactor::F_2_2);
        encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
        encoder.encode(self.pixels(), width, height, ColorType::Rgb)?;
        Ok(jpeg)
    }
}

/// A decoder's panic is the fault of one file.
fn contained<T>(
    read: impl FnOnce() -> Result<T, Error> + std::panic::UnwindSafe,
) -> Result<T, Error> {
    std::panic::catch_unwind(read).unwrap_or(Err(Error::DecoderPanicked))
}

enum Source<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Other(Box<dyn ImageDecoder + 'a>),
}

impl<'a> Source<'a> {
    /// Also gives the coded size, and the orientation that makes it upright.
    fn open(bytes: &'a [u8]) -> Result<(Self, Size, Orientation), Error> {
        match image::guess_format(bytes) {
            Ok(ImageFormat::Jpeg) => {
                let jpeg = Box::new(Jpeg::open(bytes)?);
                let (size, orientation) = (jpeg.size(), jpeg.orientation());
                Ok((Self::Jpeg(jpeg), size, orientation))
            }
            Ok(format @ (ImageFormat::Png | ImageFormat::WebP)) => {
                let mut decoder =
                    ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
                let (width, height) = decoder.dimensions();
                let size = check_size(Size::new(width, height))?;
                if decoder.color_type().bytes_per_pixel() > decoder.color_type().channel_count()
                    && size.area() > MAX_DEEP_PIXELS
                {
                    return Err(Error::TooDeep(size));
                }
                let orientation = decoder.orientation()?;
                Ok((Self::Other(Box::new(decoder)), size, orientation))
            }
            _ if bytes.is_empty() => Err(Error::Empty),
            _ => Err(Error::UnknownFormat),
        }
    }
}

/// Whether a file's first 16 bytes are those of a JPEG, PNG or WebP.
pub fn starts_like_a_picture(start: &[u8]) -> bool {
    matches!(
        image::guess_format(start),
        Ok(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP)
    )
}

pub(crate) fn check_size(size: Size) -> Result<Size, Error> {
    match size.area() {
        0 => Err(Error::NoPixels),
        1..=MAX_PIXELS => Ok(size),
        _ => Err(Error::TooLarge(size)),
    }
}

fn turned(size: Size, orientation: Orientation) -> Size {
    use Orientation::*;
    match orientation {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => Size::new(size.height, size.width),
        NoTransforms | Rotate180 | FlipHorizontal | FlipVertical => size,
    }
}

fn over_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let (width, height) = (image.width(), image.height());
    // In place, since a second copy of a picture near the limit is most of a gigabyte.
    let mut pixels = image.into_rgba8().into_raw();
    let count = pixels.len() / 4;
    for at in 0..count {
        let alpha = u32::from(pixels[4 * at + 3]);
        for channel in 0..3 {
            let ink = u32::from(255 - pixels[4 * at + channel]);
            pixels[3 * at + channel] = 255 - ((ink * alpha + 127) / 255) as u8;
        }
    }
    pixels.truncate(3 * count);
    RgbImage::from_raw(width, height, pixels).expect("three bytes are left for each pixel")
}

#[cfg(test)]
mod tests;
