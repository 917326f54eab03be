use image::{ImageBuffer, Luma, Rgba, RgbaImage};

use super::*;
use crate::testing::{distance, painted, waves};

type Setup = fn(&mut Encoder<&mut Vec<u8>>);

const KINDS: [Setup; 4] = [
    |encoder| encoder.set_sampling_factor(SamplingFactor::F_2_2),
    |encoder| encoder.set_sampling_factor(SamplingFactor::F_2_1),
    |encoder| encoder.set_restart_interval(3),
    |encoder| encoder.set_progressive(true),
];

fn jpeg_of(
    pixels: &[u8],
    size: Size,
    colours: ColorType,
    setup: impl Fn(&mut Encoder<&mut Vec<u8>>),
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 95);
    encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    setup(&mut encoder);
    encoder.encode(pixels, size.width as u16, size.height as u16, colours).unwrap();
    bytes
}

fn jpeg(picture: &Picture, setup: impl Fn(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    jpeg_of(picture.pixels(), picture.size(), ColorType::Rgb, setup)
}

fn saved(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

#[track_caller]
fn assert_shows(bytes: &[u8], expected: &Picture) {
    let picture = Picture::decode(bytes).unwrap();
    assert_eq!(picture.size(), expected.size());
    assert!(distance(picture.pixels(), expected.pixels()) < 2.5);
}

#[test]
fn every_kind_of_jpeg_becomes_rgb_and_only_the_common_kinds_are_plain() {
    let (picture, plain) = (waves(61, 45), |bytes: &[u8]| Header::read(bytes).unwrap().plain_jpeg);
    for (setup, is_plain) in KINDS.into_iter().zip([true, true, true, false]) {
        assert_shows(&jpeg(&picture, setup), &picture);
        assert_eq!(plain(&jpeg(&picture, setup)), is_plain);
    }
    let inks = picture.pixels().chunks(3).flat_map(|p| [255 - p[0], 255 - p[1], 255 - p[2], 0]);
    let inks: Vec<u8> = inks.collect();
    for colours in [ColorType::Cmyk, ColorType::CmykAsYcck] {
        let bytes = jpeg_of(&inks, picture.size(), colours, |_| ());
        assert_shows(&bytes, &picture);
        assert!(!plain(&bytes));
    }
    let grey = jpeg_of(&[90; 35], Size::new(7, 5), ColorType::Luma, |_| ());
    assert_shows(&grey, &painted(7, 5, |_, _| [90; 3]));
    assert!(plain(&grey));
}

#[test]
fn transparency_is_laid_over_white_and_sixteen_bits_become_eight() {
    let fading = RgbaImage::from_fn(3, 1, |x, _| Rgba([255, 0, 55, [255, 51, 0][x as usize]]));
    for format in [ImageFormat::Png, ImageFormat::WebP] {
        let picture = Picture::decode(&saved(fading.clone(), format)).unwrap();
        assert_eq!(picture.pixels(), [255, 0, 55, 255, 204, 215, 255, 255, 255]);
    }
    let deep = saved(ImageBuffer::from_pixel(1, 1, Luma([0x8080_u16])), ImageFormat::Png);
    assert_eq!(Picture::decode(&deep).unwrap().pixels(), [0x80; 3]);
}

#[test]
fn each_exif_orientation_comes_out_upright() {
    let upright = waves(48, 32);
    for tag in 1..=8_u8 {
        // As the standard has it: whether a coded row is a column, then which axes run backwards.
        let (swapped, mirror) = (tag > 4, (tag - 1) % 4);
        let (width, height) = if swapped { (32, 48) } else { (48, 32) };
        let coded = painted(width, height, |x, y| {
            let (x, y) = if swapped { (y, x) } else { (x, y) };
            let x = if mirror == 1 || mirror == 2 { 47 - x } else { x };
            upright.0[(x, if mirror >= 2 { 31 - y } else { y })].0
        });
        let exif = [b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0", &[tag][..], &[0; 7]].concat();
        let bytes = jpeg(&coded, |encoder| encoder.add_exif_metadata(&exif).unwrap());
        assert_shows(&bytes, &upright);
        assert_eq!(Header::read(&bytes).unwrap().plain_jpeg, tag == 1);
        let small = Size::new(12, 8);
        assert_eq!(Picture::decode_resized(&bytes, small).unwrap().size(), small);
    }
}

#[test]
fn reduced_decoding_agrees_with_resizing_the_full_picture() {
    let picture = waves(403, 297);
    for bytes in KINDS.map(|setup| jpeg(&picture, setup)) {
        // At an eighth, colour that was coded at half width is repeated, not interpolated.
        for (factor, tolerance) in [(0.7, 2.0), (0.45, 3.0), (0.24, 5.0), (0.12, 12.0)] {
            let size = picture.size().scaled(factor);
            let expected = picture.clone().resampled(Window::whole(picture.size()), size).unwrap();
            let reduced = Picture::decode_resized(&bytes, size).unwrap();
            let distance = distance(reduced.pixels(), expected.pixels());
            assert!(distance < tolerance, "{size}: {distance}");
        }
    }
}

#[test]
fn a_file_cut_anywhere_in_its_pixels_is_refused() {
    let picture = waves(40, 40);
    let jpegs = KINDS.map(|setup| jpeg(&picture, setup));
    let others = [ImageFormat::Png, ImageFormat::WebP].map(|f| saved(picture.0.clone(), f));
    for (kind, bytes) in jpegs.iter().chain(&others).enumerate() {
        for size in [picture.size(), Size::new(10, 10)] {
            let whole = Picture::decode_resized(bytes, size).unwrap();
            for length in 0..bytes.len() {
                // Losing only the end marker or a checksum may pass, if it costs no pixel.
                if let Ok(cut) = Picture::decode_resized(&bytes[..length], size) {
                    assert!(cut == whole, "kind {kind}: {length} of {} bytes", bytes.len());
                }
            }
        }
    }
}

#[test]
fn a_jpeg_that_ends_properly_but_lacks_pixels_is_refused() {
    for (kind, bytes) in KINDS.map(|setup| jpeg(&waves(200, 200), setup)).iter().enumerate() {
        let half = &bytes[..bytes.len() / 2];
        let zeroed = [half, &vec![0; half.len()]].concat();
        for size in [Size::new(200, 200), Size::new(50, 50)] {
            let closed = Picture::decode_resized(&[half, &[0xff, 0xd9]].concat(), size);
            assert!(closed.is_err(), "kind {kind}, closed early");
            assert!(Picture::decode_resized(&zeroed, size).is_err(), "kind {kind}, zero-filled");
        }
    }
}

#[test]
fn trailing_bytes_and_padding_in_the_header_are_harmless() {
    let picture = waves(40, 40);
    for bytes in KINDS.map(|setup| jpeg(&picture, setup)) {
        assert_shows(&[&bytes[..], b"trailer\xff\xd8\xff\xda"].concat(), &picture);
        let (jfif, rest) = bytes.split_at(20);
        assert_shows(&[jfif, &[0; 9], rest].concat(), &picture);
    }
}

#[test]
fn a_huge_picture_is_refused_from_its_header() {
    let mut bytes = waves(8, 8).to_jpeg(90).unwrap();
    let frame = bytes.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    bytes[frame + 5..frame + 9].fill(0xf0);
    assert!(matches!(Header::read(&bytes), Err(Error::TooLarge(_))));
}

#[test]
fn other_files_are_told_apart_from_damaged_pictures() {
    assert!(matches!(Picture::decode(b""), Err(Error::Empty)));
    assert!(matches!(Picture::decode(b"<html>404</html>"), Err(Error::UnknownFormat)));
}

#[test]
fn a_box_on_the_stored_pixels_follows_them_in_every_orientation() {
    for orientation in 1..=8 {
        let mut image = DynamicImage::from(ImageBuffer::from_fn(7, 5, |x, y| {
            Luma([u8::from((x, y) == (2, 1))])
        }));
        image.apply_orientation(Orientation::from_exif(orientation).unwrap());
        let header = Header {
            size: Size::new(image.width(), image.height()),
            plain_jpeg: false,
            orientation,
        };
        let image = image.into_luma8();
        let (x, y, _) = image.enumerate_pixels().find(|(.., pixel)| pixel.0 == [1]).unwrap();
        assert_eq!(header.upright([2.0, 1.0, 3.0, 2.0]), [x, y, x + 1, y + 1].map(f64::from));
        assert_eq!(header.coded_size(), Size::new(7, 5));
    }
}
