//! From a packed JPEG to a network's input: choose windows, decode what they need, resize.

use fast_image_resize::{FilterType, Resizer};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::{
    Error, MAX_CROP_SIDE, ObjectCentric, Picture, PixelBox, Sampling, Size, colour, frame,
    jpeg::{Decoded, Jpeg},
    ocs::picture_corners,
    resample::{Window, resample},
    zoom,
};

/// `uniform` and `ocs` crop from a picture whose shorter side is this many times the crop's.
const MARGIN: f64 = 256.0 / 224.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CropSpec {
    pub sampling: Sampling,
    pub side: u32,
    /// AlexNet's PCA colour noise, on training crops only.
    pub colour_noise: bool,
}

impl CropSpec {
    /// The length of one crop, `[side, side, 3]`.
    pub fn bytes(self) -> usize {
        self.size().rgb_bytes()
    }

    /// That of the resized picture on which `uniform` and `ocs` place their crops.
    pub fn shorter_side(self) -> u32 {
        (f64::from(self.side) * MARGIN).round() as u32
    }

    /// What [`Cropper::training_crop`] cuts out with this seed, from a picture that has pixels:
    /// `[left, top, right, bottom]` in its pixels.
    pub fn training_window(self, picture: Size, object: Option<PixelBox>, seed: u64) -> [f64; 4] {
        let Window { left, top, width, height } =
            self.draw(picture, object, &mut ChaCha8Rng::seed_from_u64(seed));
        [left, top, left + width, top + height]
    }

    fn draw(self, picture: Size, object: Option<PixelBox>, rng: &mut ChaCha8Rng) -> Window {
        match self.sampling {
            Sampling::Zoom => zoom::training_window(picture, or_whole(object, picture), rng),
            Sampling::Uniform | Sampling::Ocs => {
                let grid = Grid::new(self, picture, object);
                grid.window(grid.draw(rng))
            }
        }
    }

    fn size(self) -> Size {
        Size::new(self.side, self.side)
    }

    fn check_buffer(self, out: &[u8]) -> Result<(), Error> {
        self.check()?;
        (out.len() == self.bytes())
            .then_some(())
            .ok_or(Error::BufferSize { size: self.size(), bytes: out.len() })
    }

    fn check(self) -> Result<(), Error> {
        (1..=MAX_CROP_SIDE).contains(&self.side).then_some(()).ok_or(Error::CropSide(self.side))
    }
}

/// Buffers that are reused from picture to picture. Keep one for each thread.
///
/// In its methods `jpeg` is a packed picture and `object` is in its pixels. A box is clipped to
/// the picture, and one wholly outside counts as none.
#[derive(Default)]
pub struct Cropper {
    pixels: Vec<u8>,
    resizer: Resizer,
}

impl Cropper {
    /// Fills `out`, `[side, side, 3]`, with one random crop. The window, the flip and the noise
    /// come from `seed`, and the result depends on nothing but the arguments.
    pub fn training_crop(
        &mut self,
        spec: CropSpec,
        jpeg: &[u8],
        object: Option<PixelBox>,
        seed: u64,
        out: &mut [u8],
    ) -> Result<(), Error> {
        spec.check_buffer(out)?;
        let jpeg = Jpeg::open(jpeg)?;
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let window = spec.draw(jpeg.size(), object, &mut rng);
        let decoded = self.decode(jpeg, &[window], spec.side)?;
        self.cut(&decoded, window, spec, out);
        if rng.random() {
            mirror(out, spec.side);
        }
        if spec.colour_noise {
            colour::add_noise(out, &mut rng);
        }
        Ok(())
    }

    /// Like [`Self::training_crop`], for a network that regresses the box: the crop has most of the
    /// picture, whatever the sampler. Returns the object's edges as fractions of the crop.
    pub fn framed_crop(
        &mut self,
        spec: CropSpec,
        jpeg: &[u8],
        object: Option<PixelBox>,
        seed: u64,
        out: &mut [u8],
    ) -> Result<[f32; 4], Error> {
        spec.check_buffer(out)?;
        let jpeg = Jpeg::open(jpeg)?;
        let (mut rng, object) = (ChaCha8Rng::seed_from_u64(seed), or_whole(object, jpeg.size()));
        let window = frame::training_window(jpeg.size(), object, &mut rng);
        let decoded = self.decode(jpeg, &[window], spec.side)?;
        self.cut(&decoded, window, spec, out);
        let edges = frame::edges(object, window);
        if rng.random() {
            mirror(out, spec.side);
            return Ok(frame::mirrored(edges));
        }
        Ok(edges)
    }

    /// What such a network is given in use: the whole picture and its mirror, `[2, side, side, 3]`.
    pub fn whole_views(&mut self, spec: CropSpec, picture: &Picture) -> Vec<u8> {
        let (mut out, source) = (vec![0; spec.bytes()], (picture.pixels(), picture.size()));
        resample(
            &mut self.resizer,
            FilterType::Bilinear,
            source,
            Window::whole(picture.size()),
            (&mut out, spec.size()),
        );
        out.extend_from_within(..);
        mirror(&mut out[spec.bytes()..], spec.side);
        out
    }

    /// Appends the test views to `out`, each followed by its mirror, and returns their number:
    /// 10 for `uniform`, 20 for `ocs` (10 without a box), and 2 for `zoom`.
    pub fn test_views(
        &mut self,
        spec: CropSpec,
        jpeg: &[u8],
        object: Option<PixelBox>,
        out: &mut Vec<u8>,
    ) -> Result<usize, Error> {
        spec.check()?;
        let jpeg = Jpeg::open(jpeg)?;
        let windows = match spec.sampling {
            Sampling::Zoom => vec![zoom::test_window(jpeg.size(), or_whole(object, jpeg.size()))],
            Sampling::Uniform | Sampling::Ocs => {
                Grid::new(spec, jpeg.size(), object).test_windows()
            }
        };
        let decoded = self.decode(jpeg, &windows, spec.side)?;
        for &window in &windows {
            let start = out.len();
            out.resize(start + spec.bytes(), 0);
            self.cut(&decoded, window, spec, &mut out[start..]);
            out.extend_from_within(start..);
            mirror(&mut out[start + spec.bytes()..], spec.side);
        }
        Ok(2 * windows.len())
    }

    fn decode(&mut self, jpeg: Jpeg, windows: &[Window], side: u32) -> Result<Decoded, Error> {
        let side = f64::from(side);
        let most = |of: &dyn Fn(&Window) -> f64| windows.iter().map(of).fold(0.0, f64::max);
        let scale = most(&|window| side / window.width.min(window.height));
        // The filter reaches one output pixel, or one source pixel, past the window.
        let rows = most(&|window| window.top + window.height + (window.height / side).max(1.0));
        // Decoding at half size is slower than a full decode that stops at the last row needed.
        let scale = if scale > 0.25 { 1.0 } else { scale };
        jpeg.decode(scale, rows.ceil() as u32, &mut self.pixels)
    }

    fn cut(&mut self, decoded: &Decoded, window: Window, spec: CropSpec, out: &mut [u8]) {
        let source = (&self.pixels[..decoded.size.rgb_bytes()], decoded.size);
        let window = window.scaled(decoded.scale, decoded.scale);
        resample(&mut self.resizer, FilterType::Bilinear, source, window, (out, spec.size()));
    }
}

/// The resized picture on whose pixels `uniform` and `ocs` place their crops. It is never made.
struct Grid {
    picture: Size,
    resized: Size,
    side: u32,
    around_object: Option<ObjectCentric>,
}

impl Grid {
    fn new(spec: CropSpec, picture: Size, object: Option<PixelBox>) -> Self {
        let shorter = f64::from(spec.shorter_side());
        let resized = picture.scaled(shorter / f64::from(picture.shorter()));
        let around_object = object
            .filter(|_| spec.sampling == Sampling::Ocs)
            .and_then(|object| object.clipped(picture))
            .and_then(|b| ObjectCentric::new(resized, spec.side, b.scaled(picture, resized), 0));
        Self { picture, resized, side: spec.side, around_object }
    }

    fn draw(&self, rng: &mut ChaCha8Rng) -> (u32, u32) {
        match self.around_object {
            Some(sampler) => sampler.draw(rng),
            None => (
                rng.random_range(0..=self.resized.width - self.side),
                rng.random_range(0..=self.resized.height - self.side),
            ),
        }
    }

    fn test_windows(&self) -> Vec<Window> {
        let around_object = self.around_object.iter().flat_map(ObjectCentric::test_corners);
        let corners = picture_corners(self.resized, self.side).into_iter().chain(around_object);
        corners.map(|corner| self.window(corner)).collect()
    }

    fn window(&self, (x, y): (u32, u32)) -> Window {
        let side = f64::from(self.side);
        Window { left: x.into(), top: y.into(), width: side, height: side }.scaled(
            f64::from(self.picture.width) / f64::from(self.resized.width),
            f64::from(self.picture.height) / f64::from(self.resized.height),
        )
    }
}

fn or_whole(object: Option<PixelBox>, picture: Size) -> PixelBox {
    let whole = PixelBox::whole(picture).expect("an opened JPEG has pixels");
    object.and_then(|object| object.intersection(whole)).unwrap_or(whole)
}

fn mirror(crop: &mut [u8], side: u32) {
    crop.as_chunks_mut::<3>().0.chunks_exact_mut(side as usize).for_each(<[_]>::reverse);
}

#[cfg(test)]
mod tests;
