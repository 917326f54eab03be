use fieldmark_imaging::Size;
use rand::RngExt;

use super::*;
use crate::{
    metrics::{Outcome, hit_rate, score_area_correlation},
    testing::{TRAINED, odd_pictures, paint, rng, scene},
};

fn outcomes(count: u64, zoom: u32) -> Vec<Outcome> {
    let detector = Detector::from_bytes(&TRAINED).unwrap();
    let outcome = |seed| {
        let (picture, object) = scene(seed, zoom);
        let found = detector.detect(&picture);
        let relative_area = object.area() as f64 / picture.size().area() as f64;
        Outcome { score: found.score, iou: found.object.iou(object), relative_area }
    };
    (1000..1000 + count).map(outcome).collect()
}

#[test]
fn new_objects_are_found_and_large_ones_score_higher() {
    let outcomes = outcomes(60, 1);
    assert!(hit_rate(&outcomes, 0.8) >= 0.9, "{outcomes:?}");
    assert!(score_area_correlation(&outcomes) > 0.0, "{outcomes:?}");
}

#[test]
fn a_larger_picture_is_answered_in_its_own_pixels() {
    let outcomes = outcomes(10, 7);
    assert!(hit_rate(&outcomes, 0.8) >= 0.8, "{outcomes:?}");
}

#[test]
fn an_empty_picture_scores_below_any_object() {
    let blank = paint(Size::new(96, 72), |_, _| [200, 215, 205]);
    let score = Detector::from_bytes(&TRAINED).unwrap().detect(&blank).score;
    assert!(outcomes(10, 1).iter().all(|outcome| outcome.score > score), "{score}");
}

#[test]
fn every_picture_gets_a_box_inside_it_and_the_same_one_each_time() {
    let detector = Detector::from_bytes(&TRAINED).unwrap();
    for picture in odd_pictures() {
        let found = detector.detect(&picture);
        assert_eq!(found.object.clipped(picture.size()), Some(found.object));
        assert!((0.0..=1.0).contains(&found.score), "{found:?} in {}", picture.size());
        let again = std::thread::scope(|scope| scope.spawn(|| detector.detect(&picture)).join());
        assert_eq!(again.unwrap(), found);
    }
}

#[test]
fn truncated_or_altered_bytes_are_refused() {
    let mut rng = rng(0);
    for at in (0..20).chain((0..50).map(|_| rng.random_range(0..TRAINED.len()))) {
        assert!(Detector::from_bytes(&TRAINED[..at]).is_err());
        let mut altered = TRAINED.clone();
        altered[at] ^= 4;
        assert!(Detector::from_bytes(&altered).is_err());
    }
    let error = Detector::from_bytes(b"a text file").err().unwrap();
    assert_eq!(error.to_string(), "not a fieldmark detector");
}

#[test]
fn another_version_is_named() {
    let mut bytes = TRAINED.clone();
    bytes[4] = 99;
    assert!(Detector::from_bytes(&bytes).err().unwrap().to_string().contains("version 99"));
}

#[test]
fn an_unfinished_detector_is_refused() {
    let mut model = Model::from_bytes(&TRAINED).unwrap();
    model.relocator.judge = None;
    assert!(matches!(Detector::from_bytes(&model.to_bytes()), Err(Error::Unfinished)));
}

#[test]
fn nonsense_under_a_good_checksum_never_panics() {
    let (body, picture) = (&TRAINED[16..], scene(0, 1).0);
    let mut rng = rng(1);
    for attempt in 0..200 {
        // The cascade, where the indices are, comes first.
        let reach = if attempt % 2 == 0 { 2000 } else { body.len() };
        let mut body = body.to_vec();
        body[rng.random_range(0..reach)] = [0, 127, 128, 255, rng.random()][attempt % 5];
        let hash = xxhash_rust::xxh3::xxh3_64(&body).to_le_bytes();
        if let Ok(detector) = Detector::from_bytes(&[&TRAINED[..8], &hash, &body].concat()) {
            assert!((0.0..=1.0).contains(&detector.detect(&picture).score));
        }
    }
}
