//! Real photos, from the folder that `FIELDMARK_DATA` names, and pretrained weights from the hub.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::Site;

/// How far top-1 may fall below that of PyTorch with the same settings.
const MARGIN: f64 = 0.025;

fn pack(site: &Site, set: &str) -> Value {
    let data =
        PathBuf::from(std::env::var_os("FIELDMARK_DATA").expect("FIELDMARK_DATA is not set"));
    let mut pack = site.command(&format!("pack --name {set} --json"));
    pack.arg(data.join(set));
    site.spawn(pack).finish().expect(0)
}

fn reaches(set: &str, settings: &str, peer: f64) {
    let site = Site::new();
    let packed = pack(&site, set);
    let train =
        site.command(&format!("train {set} --name job --json {settings}")).output().unwrap();
    assert!(train.status.success(), "{train:?}");
    let job: Value = serde_json::from_slice(&train.stdout).unwrap();
    assert_eq!(job["images"], packed["splits"]["test"]);
    assert!(job["top1"].as_f64().unwrap() >= peer - MARGIN, "{job}");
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

#[test]
#[ignore = "needs FIELDMARK_DATA and Hugging Face"]
fn birds_reach_pytorchs_accuracy() {
    reaches("birds", "--size 224 --epochs 10 --batch 32 --lr 0.001 --sampling ocs", 0.859);
}

#[test]
#[ignore = "needs FIELDMARK_DATA and Hugging Face"]
fn cars_reach_pytorchs_accuracy() {
    reaches("cars", "--size 96 --epochs 10 --batch 64 --lr 0.002 --sampling zoom", 0.570);
}

#[test]
#[ignore = "needs FIELDMARK_DATA and Hugging Face"]
fn chevrolets_reach_pytorchs_accuracy() {
    reaches("chevrolets", "--size 224 --epochs 15 --batch 32 --lr 0.001 --sampling zoom", 0.759);
}
