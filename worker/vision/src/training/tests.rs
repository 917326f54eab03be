use super::*;
use crate::{
    Detector,
    testing::{examples, odd_pictures, photos, scene, train},
};

const RECIPE: Recipe = Recipe { seed: 0, images: 2 };

fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work)
}

/// The state and the carry after round 1.
fn two_rounds(examples: &[Example]) -> (Vec<u8>, Vec<u8>) {
    (0..2).fold(Default::default(), |(state, carry), round| {
        let gathered = gather(&RECIPE, round, &state, &carry, examples).unwrap();
        (fit(&RECIPE, round, &state, &[&gathered.samples]).unwrap(), gathered.carry)
    })
}

#[test]
fn only_the_seed_changes_the_detector_not_threads_or_parts() {
    let photos = photos(12);
    let all = examples(&photos);
    let whole = on_threads(1, || train(7, &[&all]));
    assert!(whole == on_threads(3, || train(7, &[&all[5..], &[], &all[..1], &all[1..5]])));
    assert!(whole != train(8, &[&all]));
}

#[test]
fn one_image_is_enough_to_find_its_object_again() {
    let detector = Detector::from_bytes(&train(0, &[&examples(&photos(1))])).unwrap();
    let (picture, object) = scene(0, 1);
    assert!(detector.detect(&picture).object.iou(object) > 0.7);
}

#[test]
fn odd_pictures_and_boxes_still_give_a_detector() {
    let boxes = [[0, 0, 1, 1], [0, 0, 9000, 9000], [0, 0, 2, 1]];
    let photos: Vec<_> = (odd_pictures().iter().zip(boxes.iter().cycle()))
        .map(|(picture, &edges)| (picture.to_jpeg(90).unwrap(), edges.try_into().unwrap()))
        .collect();
    let all = examples(&photos);
    for part in [&all[..], &all[..1], &all[31..32]] {
        let found = Detector::from_bytes(&train(0, &[part])).unwrap().detect(&scene(0, 1).0);
        assert!((0.0..=1.0).contains(&found.score));
    }
}

#[test]
fn a_huge_set_is_thinned_to_a_bounded_one() {
    let recipe = Recipe { seed: 0, images: 100_000 };
    let used = (0..recipe.images).filter(|&id| recipe.uses(id)).count() as u64;
    assert!(used.abs_diff(MAX_IMAGES) < MAX_IMAGES / 20, "{used}");
}

#[test]
fn no_images_is_an_error() {
    let samples = gather(&RECIPE, 0, &[], &[], &[]).unwrap().samples;
    assert!(matches!(fit(&RECIPE, 0, &[], &[&samples]), Err(Error::NoExamples)));
}

#[test]
fn a_bad_example_is_named() {
    let photos = photos(1);
    let good = Example { id: 42, ..examples(&photos)[0] };
    let run = |example| gather(&RECIPE, 0, &[], &[], &[example]);
    assert!(matches!(run(Example { jpeg: b"text", ..good }), Err(Error::Picture { id: 42, .. })));
    let object = PixelBox::new(500, 500, 600, 600).unwrap();
    assert!(matches!(run(Example { object, ..good }), Err(Error::BoxOutsidePicture { id: 42 })));
}

#[test]
fn bytes_of_another_round_or_part_are_refused() {
    let photos = photos(2);
    let all = examples(&photos);
    let (state, carry) = two_rounds(&all);
    let wrong = |result: Result<(), Error>| matches!(result, Err(Error::WrongRound { .. }));
    assert!(wrong(gather(&RECIPE, 3, &state, &carry, &all).map(drop)));
    assert!(wrong(gather(&RECIPE, 2, &state, &carry, &all[1..]).map(drop)));
    let stale = gather(&RECIPE, 0, &[], &[], &all).unwrap().samples;
    assert!(wrong(fit(&RECIPE, 2, &state, &[&stale]).map(drop)));
    assert!(matches!(fit(&RECIPE, ROUNDS, &state, &[]), Err(Error::NoSuchRound(_))));
}

#[test]
fn damaged_carry_and_samples_are_refused() {
    let photos = photos(2);
    let all = examples(&photos);
    let (state, carry) = two_rounds(&all);
    let damaged = |result: Result<(), Error>| matches!(result, Err(Error::Damaged(_)));
    assert!(damaged(gather(&RECIPE, 2, &state, &[], &all).map(drop)));
    assert!(damaged(gather(&RECIPE, 2, &state, &carry[..carry.len() - 1], &all).map(drop)));
    let mut samples = gather(&RECIPE, 2, &state, &carry, &all).unwrap().samples;
    samples[100] ^= 1;
    assert!(damaged(fit(&RECIPE, 2, &state, &[&samples]).map(drop)));
}
