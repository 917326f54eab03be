//! Real photos, from the folder that `FIELDMARK_DATA` names, and pretrained weights from the hub.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::Site;

pub fn data() -> PathBuf {
    std::env::var_os("FIELDMARK_DATA").expect("FIELDMARK_DATA is not set").into()
}

fn pack(site: &Site, set: &str) -> Value {
    let mut pack = site.command(&format!("pack --name {set} --json"));
    pack.arg(data().join(set));
    site.spawn(pack).finish().expect(0)
}

#[test]
#[ignore = "needs FIELDMARK_DATA"]
fn each_layout_packs_whole() {
    let site = Site::new();
    for (set, images, classes, boxed) in [
        ("birds", 1402, 25, 1402),
        ("cars", 6980, 196, 6980),
        ("chevrolets", 905, 22, 0),
        ("flowers", 680, 17, 0),
    ] {
        let packed = pack(&site, set);
        let counts = ["images", "classes", "boxed", "skipped"].map(|key| packed[key].clone());
        assert_eq!(json!(counts), json!([images, classes, boxed, []]), "{set}");
    }
}

/// The shortest of the runs in docs/results.md, since CI may have no bf16. Its figure varies by a
/// few points with the instruction set, so this guards only against breakage.
#[test]
#[ignore = "needs FIELDMARK_DATA and Hugging Face"]
fn birds_are_learnt_from_pretrained_weights() {
    let site = Site::new();
    let packed = pack(&site, "birds");
    let job = site.json("train birds --name job --size 160 --epochs 6 --batch 32 --lr 0.003");
    assert_eq!(job["images"], packed["splits"]["test"]);
    assert!(job["top1"].as_f64().unwrap() >= 0.76, "{job}");
}

#[test]
#[ignore = "needs FIELDMARK_DATA and Hugging Face"]
fn twenty_photos_a_flower_are_enough_for_the_default_backbone() {
    let site = Site::new();
    pack(&site, "flowers");
    let job = site.json("train-svm flowers --name job");
    assert!(job["mean_class_accuracy"].as_f64() >= Some(0.97), "{job}");
}

#[test]
#[ignore = "needs FIELDMARK_DATA"]
fn regionlets_reach_the_papers_precision_on_cars_and_score_larger_objects_higher() {
    let site = Site::new();
    pack(&site, "cars");
    let job = site.json("train-detector cars --name job");
    assert!(
        job["ap80"].as_f64() >= Some(0.858) && job["score_area_correlation"].as_f64() > Some(0.2),
        "{job}"
    );
}
