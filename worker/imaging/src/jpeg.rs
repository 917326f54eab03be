//! Strict JPEG decoding, of no more pixels than the caller needs.

use image::metadata::Orientation;
use zune_jpeg::{
    JpegDecoder, JpegScale, ScanlineReadStatus,
    errors::DecodeErrors,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

use crate::{Error, Size, picture::check_size};

/// A JPEG whose header has been read. Sizes are as coded, before any EXIF orientation.
pub(crate) struct Jpeg<'a> {
    bytes: &'a [u8],
    decoder: JpegDecoder<ZCursor<&'a [u8]>>,
    size: Size,
}

/// What a decode left in its buffer.
pub(crate) struct Decoded {
    pub size: Size,
    /// Decoded pixels for each coded pixel, along either axis.
    pub scale: f64,
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let options = DecoderOptions::default()
            .jpeg_set_out_colorspace(ColorSpace::RGB)
            .set_max_width(usize::MAX)
            .set_max_height(usize::MAX);
        // Padding between header segments is common and harms no pixel, so only scans are strict.
        let mut decoder =
            JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
        decoder.decode_headers()?;
        decoder.set_options(options.set_strict_mode(true));
        let (width, height) = decoder.dimensions().ok_or(Error::NoPixels)?;
        Ok(Self { bytes, decoder, size: check_size(Size::new(width as u32, height as u32))? })
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn orientation(&self) -> Orientation {
        let stated = self.decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        stated.unwrap_or(Orientation::NoTransforms)
    }

    /// Whether this is the 8-bit, sequential, colour or grey kind that every reader decodes fast.
    pub fn is_baseline(&self) -> bool {
        let colours = self.decoder.input_colorspace();
        matches!(colours, Some(ColorSpace::YCbCr | ColorSpace::Luma))
            && self
                .decoder
                .info()
                .is_some_and(|i| i.sof.is_sequential_dct() && i.pixel_density == 8)
    }

    /// Decodes to the start of `buffer`, which grows if need be, at `least_scale` of the coded
    /// size or more. Rows from `rows` down, counted in coded pixels, may be left out.
    pub fn decode(
        mut self,
        least_scale: f64,
        rows: u32,
        buffer: &mut Vec<u8>,
    ) -> Result<Decoded, Error> {
        // A progressive file may end after any scan, and the decoder does not mind a short one.
        if let Some(info) = self.decoder.info().filter(|info| info.sof.is_progressive())
            && finished_coefficients(self.bytes) < 64 * usize::from(info.components)
        {
            return Err(DecodeErrors::FormatStatic("its last scans are missing").into());
        }
        if let Some((reduction, decoded)) = self.reduction(least_scale) {
            self.decoder.decode_scaled_into(reduction, room(buffer, decoded.size))?;
            return Ok(decoded);
        }
        let size = Size::new(self.size.width, rows.min(self.size.height));
        if size == self.size {
            self.decoder.decode_into(room(buffer, size))?;
        } else {
            self.decode_top(room(buffer, size))?;
        }
        Ok(Decoded { size, scale: 1.0 })
    }

    /// The smallest inverse DCT that keeps `least_scale`. The other eighths have no fast transform.
    fn reduction(&self, least_scale: f64) -> Option<(JpegScale, Decoded)> {
        [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half].into_iter().find_map(|reduction| {
            let scale = reduction.numerator() as f64 / reduction.denominator() as f64;
            let (width, height) = self.decoder.scaled_dimensions(reduction)?;
            let size = Size::new(width as u32, height as u32);
            (scale >= least_scale).then_some((reduction, Decoded { size, scale }))
        })
    }

    fn decode_top(&mut self, mut out: &mut [u8]) -> Result<(), DecodeErrors> {
        let stride = self.size.width as usize * 3;
        let mut scanlines = self.decoder.scanline_output();
        while !out.is_empty() {
            match scanlines.read_scanlines(out, stride)? {
                ScanlineReadStatus::RowsProcessed { rows } => out = &mut out[rows * stride..],
                _ => return Err(DecodeErrors::ExhaustedData),
            }
        }
        Ok(())
    }
}

/// How many of a block's coefficients, over all components, the scans bring to full precision
/// (ITU-T T.81, B.2.3).
fn finished_coefficients(mut bytes: &[u8]) -> usize {
    const START_OF_SCAN: u8 = 0xda;
    let mut finished = 0;
    loop {
        bytes = match *bytes {
            [] | [0xff, 0xd9, ..] => return finished,
            [0xff, marker @ (0xc0..=0xcf | 0xda..=0xfe), high, low, ref rest @ ..] => {
                let length = usize::from(u16::from_be_bytes([high, low])).saturating_sub(2);
                let (segment, rest) = rest.split_at(length.min(rest.len()));
                if let (START_OF_SCAN, &[components, .., first, last, bits]) = (marker, segment)
                    && bits & 0x0f == 0
                {
                    finished += usize::from(components) * (first..=last).count();
                }
                rest
            }
            [_, ref rest @ ..] => rest,
        };
    }
}

fn room(buffer: &mut Vec<u8>, size: Size) -> &mut [u8] {
    if buffer.len() < size.rgb_bytes() {
        *buffer = vec![0; size.rgb_bytes()];
    }
    &mut buffer[..size.rgb_bytes()]
}
