use super::*;
use crate::{
    Picture,
    testing::{boxed, distance, painted, waves},
};

fn spec(sampling: Sampling, side: u32) -> CropSpec {
    CropSpec { sampling, side, colour_noise: false }
}

fn crop(spec: CropSpec, jpeg: &[u8], object: Option<PixelBox>, seed: u64) -> Vec<u8> {
    let mut out = vec![0; spec.bytes()];
    Cropper::default().training_crop(spec, jpeg, object, seed, &mut out).unwrap();
    out
}

fn views(spec: CropSpec, jpeg: &[u8], object: Option<PixelBox>) -> Vec<Vec<u8>> {
    let mut out = vec![7];
    let count = Cropper::default().test_views(spec, jpeg, object, &mut out).unwrap();
    assert_eq!((out[0], out.len()), (7, 1 + count * spec.bytes()));
    out[1..].chunks(spec.bytes()).map(Vec::from).collect()
}

/// `window` of the fully decoded picture.
fn slow_resample(jpeg: &[u8], window: Window, size: Size) -> Vec<u8> {
    let picture = Picture::decode(jpeg).unwrap();
    let (source, mut out) = ((picture.pixels(), picture.size()), vec![0; size.rgb_bytes()]);
    resample(&mut Resizer::new(), FilterType::Bilinear, source, window, (&mut out, size));
    out
}

#[test]
fn a_crop_depends_on_its_arguments_and_not_on_what_came_before() {
    let (jpeg, other) = (waves(120, 90).to_jpeg(90).unwrap(), waves(300, 400).to_jpeg(90).unwrap());
    let object = Some(boxed([10, 5, 60, 40]));
    let mut cropper = Cropper::default();
    for sampling in Sampling::ALL {
        let spec = CropSpec { colour_noise: true, ..spec(sampling, 32) };
        let mut out = vec![0; spec.bytes()];
        for seed in 0..10 {
            cropper.training_crop(spec, &other, None, seed, &mut out).unwrap();
            cropper.training_crop(spec, &jpeg, object, seed, &mut out).unwrap();
            assert_eq!(out, crop(spec, &jpeg, object, seed));
            assert_ne!(out, crop(spec, &jpeg, object, seed + 100));
        }
    }
}

#[test]
fn uniform_views_are_those_of_resizing_the_whole_picture_first() {
    let jpeg = waves(150, 100).to_jpeg(95).unwrap();
    let resized = slow_resample(&jpeg, Window::whole(Size::new(150, 100)), Size::new(96, 64));
    let views = views(spec(Sampling::Uniform, 56), &jpeg, None);
    for (pair, (x, y)) in views.chunks(2).zip([(0, 0), (40, 0), (0, 8), (40, 8), (20, 4)]) {
        let cut = |column: fn(u32) -> u32| {
            let pixels = resized.as_chunks().0;
            painted(56, 56, |u, v| pixels[((y + v) * 96 + x + column(u)) as usize])
        };
        assert!(distance(&pair[0], cut(|u| u).pixels()) < 0.05);
        assert!(distance(&pair[1], cut(|u| 55 - u).pixels()) < 0.05);
    }
}

#[test]
fn decoding_fewer_rows_changes_nothing_and_decoding_smaller_changes_little() {
    let picture = waves(333, 251);
    let (jpeg, object) = (picture.to_jpeg(95).unwrap(), boxed([30, 20, 170, 130]));
    let window = zoom::test_window(picture.size(), object);
    for (side, tolerance) in [(200, 0.0), (100, 0.0), (67, 0.0), (50, 0.0), (24, 4.0), (12, 8.0)] {
        let view = &views(spec(Sampling::Zoom, side), &jpeg, Some(object))[0];
        let distance = distance(view, &slow_resample(&jpeg, window, Size::new(side, side)));
        assert!(distance <= tolerance, "side {side}: {distance}");
    }
}

#[test]
fn ocs_and_zoom_always_show_the_object_and_uniform_does_not() {
    let white = |x, y| (340..380).contains(&x) && (30..70).contains(&y);
    let jpeg = painted(400, 100, |x, y| [255 * u8::from(white(x, y)); 3]).to_jpeg(90).unwrap();
    let showing = |sampling| {
        let crop = |seed| crop(spec(sampling, 56), &jpeg, Some(boxed([342, 30, 380, 70])), seed);
        (0..100).filter(|&seed| crop(seed).iter().any(|&level| level > 128)).count()
    };
    assert_eq!([showing(Sampling::Ocs), showing(Sampling::Zoom)], [100, 100]);
    assert!(showing(Sampling::Uniform) < 35);
}

#[test]
fn half_of_the_training_crops_are_mirrored() {
    let jpeg = painted(64, 64, |x, _| [4 * x as u8; 3]).to_jpeg(90).unwrap();
    let crops = (0..400).map(|seed| crop(spec(Sampling::Ocs, 8), &jpeg, None, seed));
    assert!((160..240).contains(&crops.filter(|crop| crop[0] > crop[21]).count()));
}

#[test]
fn the_number_of_views_follows_the_sampler_and_a_box_outside_counts_as_none() {
    let jpeg = waves(60, 40).to_jpeg(90).unwrap();
    let all = |object| Sampling::ALL.map(|sampling| views(spec(sampling, 16), &jpeg, object));
    assert_eq!(all(Some(boxed([5, 5, 20, 20]))).map(|views| views.len()), [10, 20, 2]);
    assert_eq!(all(None).map(|views| views.len()), [10, 10, 2]);
    assert_eq!(all(Some(boxed([60, 5, 90, 20]))), all(None));
}

#[test]
fn tiny_and_very_wide_pictures_give_crops_of_their_colour() {
    for (width, height) in [(1, 1), (2, 3), (17, 9), (60_000, 1), (1, 20_000), (3001, 33)] {
        let jpeg = painted(width, height, |_, _| [200, 100, 50]).to_jpeg(95).unwrap();
        let corner = boxed([width - 1, height - 1, width, height]);
        for spec in [1, 7, 64].into_iter().flat_map(|side| Sampling::ALL.map(|s| spec(s, side))) {
            for object in [None, Some(corner)] {
                let mut crops = views(spec, &jpeg, object);
                crops.push(crop(spec, &jpeg, object, 1));
                let expected = [200, 100, 50].repeat(spec.bytes() / 3);
                let worst = crops.iter().map(|crop| distance(crop, &expected)).fold(0.0, f64::max);
                assert!(worst < 2.0, "{width}x{height}, {spec:?}: {worst}");
            }
        }
    }
}

#[test]
fn wrong_arguments_are_errors() {
    let jpeg = waves(60, 40).to_jpeg(90).unwrap();
    let attempt = |side, jpeg, out: &mut [u8]| {
        Cropper::default().training_crop(spec(Sampling::Ocs, side), jpeg, None, 1, out)
    };
    assert!(matches!(attempt(0, &jpeg, &mut []), Err(Error::CropSide(0))));
    assert!(matches!(attempt(2, &jpeg, &mut [0; 11]), Err(Error::BufferSize { .. })));
    assert!(matches!(attempt(2, &jpeg[..700], &mut [0; 12]), Err(Error::Jpeg(_))));
}

#[test]
fn a_framed_crops_edges_are_where_its_object_is() {
    let (size, object) = (Size::new(200, 120), PixelBox::new(20, 50, 90, 110).unwrap());
    let inside = |at: u32| (20..90).contains(&(at % 200)) && (50..110).contains(&(at / 200));
    let pixels = (0..200 * 120).flat_map(|at| [if inside(at) { 255 } else { 0 }; 3]);
    let jpeg = Picture::from_rgb(size, pixels.collect()).unwrap().to_jpeg(95).unwrap();
    let spec = CropSpec { sampling: Sampling::Zoom, side: 100, colour_noise: false };
    let (mut cropper, mut out, mut mirrors) = (Cropper::default(), vec![0; spec.bytes()], 0);
    for seed in 0..40 {
        let edges = cropper.framed_crop(spec, &jpeg, Some(object), seed, &mut out).unwrap();
        let lit = Vec::from_iter((0..100 * 100).filter(|at| out[3 * at] > 128));
        let (first, last) = (lit[0], lit[lit.len() - 1]);
        let seen = [first % 100, first / 100, last % 100 + 1, last / 100 + 1];
        assert!(
            seen.iter().zip(edges).all(|(&seen, edge)| (seen as f32 - 100.0 * edge).abs() < 2.0),
            "{seen:?} {edges:?}"
        );
        mirrors += usize::from(edges[0] > 1.0 - edges[2]);
    }
    assert!((10..30).contains(&mirrors));
}
