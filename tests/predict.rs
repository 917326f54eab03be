//! `predict`, which must answer as the jobs do.

use std::fs;

use fieldmark_imaging::{Picture, Size};
use serde_json::{Value, json};

use crate::{
    harness::{QUICK, Site, drawings},
    svm::with_discs,
};

fn predictions(answer: &Value) -> &[Value] {
    answer["predictions"].as_array().unwrap()
}

#[test]
fn an_svm_classifies_files_and_folders_and_a_bad_file_loses_no_other() {
    let site = with_discs(Site::new(), 6);
    site.json("train-svm discs --name job --features hsv --words 50");
    site.json("remove dataset discs");
    fs::write(site.path("discs/test/notes.txt"), "not a picture, and not named as one").unwrap();
    let answer = site.json("predict job discs/test discs/train/03/0.png");
    assert_eq!(predictions(&answer).len(), 7);
    for prediction in predictions(&answer) {
        let class = prediction["image"].as_str().unwrap().split('/').nth(2).unwrap();
        let top5 = prediction["top5"].as_array().unwrap();
        assert_eq!(top5[0], json!({ "label": class, "probability": prediction["probability"] }));
        assert!(prediction["label"] == class && prediction["box"].is_null(), "{prediction}");
        assert!(
            top5.len() == 5
                && top5.is_sorted_by_key(|guess| -guess["probability"].as_f64().unwrap())
        );
    }

    fs::create_dir(site.path("empty")).unwrap();
    let partly = site.run("predict job discs/test/notes.txt discs/test/00/0.png gone.jpg empty");
    let partly = partly.expect_failure(1, "notes.txt: not a JPEG, PNG or WebP");
    assert_eq!(predictions(&partly), &predictions(&answer)[..1]);
    let skipped = partly["skipped"].as_array().unwrap().iter().map(|skipped| &skipped["file"]);
    assert_eq!(Vec::from_iter(skipped), ["discs/test/notes.txt", "gone.jpg", "empty/"]);
    site.run("predict other discs").expect_failure(1, "no model is named other");
}

#[test]
fn a_network_and_its_detector_answer_as_evaluate_and_label_do_on_pictures_that_packing_shrinks() {
    let site = Site::new().with_small_set();
    site.json(&format!("train-detector small --name finder --method cnn {QUICK}"));
    site.json("label small --detector finder --name boxes");
    site.json(&format!("train small --name job --boxes boxes {QUICK}"));
    site.run("predict boxes .").expect_failure(1, "makes no model");

    let table = fs::read_to_string(drawings().join("small.csv")).unwrap();
    for (nth, row) in table.lines().skip(1).take(24).enumerate() {
        let [image, class, ..] = Vec::from_iter(row.split(','))[..] else { panic!("{row}") };
        let picture = Picture::decode(&fs::read(drawings().join(image)).unwrap()).unwrap();
        let large = picture.resized(Size::new(800, 600)).unwrap().to_jpeg(90).unwrap();
        fs::create_dir_all(site.path(&format!("large/test/{class}"))).unwrap();
        fs::write(site.path(&format!("large/test/{class}/{nth}.jpg")), large).unwrap();
    }
    site.json("pack large --name large");
    site.json("label large --detector finder --name found --out found.csv");
    let (tested, found) = (site.json("evaluate job --dataset large"), site.read("found.csv"));

    let [boxed, classified] =
        ["finder", "job"].map(|model| site.json(&format!("predict {model} large")));
    let mut right = [0.0; 2];
    for (boxed, classified) in predictions(&boxed).iter().zip(predictions(&classified)) {
        let image = boxed["image"].as_str().unwrap().strip_prefix("large/").unwrap();
        let edges = boxed["box"].to_string();
        assert!(found.contains(&format!("{image},{},", edges.trim_matches(['[', ']']))), "{boxed}");
        assert!(boxed["label"].is_null() && boxed["box_score"].is_f64(), "{boxed}");
        // The classifier's box was rounded in the packed picture, whose pixels are 1.6 of these.
        let edge = |prediction: &Value, at: usize| prediction["box"][at].as_u64().unwrap();
        assert!(
            (0..4).all(|at| edge(boxed, at).abs_diff(edge(classified, at)) <= 2),
            "{classified}"
        );
        let is_right = |guess: &Value| guess["label"] == image.split('/').nth(1).unwrap();
        right[0] += f64::from(is_right(classified));
        right[1] += f64::from(classified["top5"].as_array().unwrap().iter().any(is_right));
    }
    assert_eq!(json!(right.map(|right| right / 24.0)), json!([tested["top1"], tested["top5"]]));
}
