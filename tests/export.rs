//! `export`, whose folders must answer as their models do, here and in other programs.

use std::{fs, path::Path, process::Command};

use fieldmark_cnn::{Architecture, Classifier, Device, NetworkSpec, Precision};
use fieldmark_imaging::{Picture, Size};
use serde_json::{Value, json};

use crate::{
    harness::{QUICK, Site, TEST_IMAGES, drawings},
    svm::with_discs,
};

fn photos() -> String {
    Vec::from_iter((0..6).map(|nth| format!("{}/images/000{nth}.jpg", drawings().display())))
        .join(" ")
}

#[test]
fn an_export_answers_as_its_model_does_with_no_store_and_replaces_no_file() {
    let site = Site::new().with_small_set();
    site.json(&format!("train-detector small --name finder --method cnn {QUICK}"));
    site.json("label small --detector finder --name boxes");
    let trained = site.json(&format!("train small --name job --boxes boxes {QUICK}"));
    let predict = |model: &str| site.run(&format!("predict {model} {}", photos()));
    let expected = predict("job").expect(0);

    let exported = site.json("export job --format onnx --out onnx");
    let files = ["onnx/model.onnx", "onnx/detector.safetensors", "onnx/fieldmark.json"];
    assert_eq!(exported["files"], json!(files));
    assert_eq!(exported["scores"]["top1"], trained["top1"]);
    assert!(exported["scores_without_boxes"].is_null());
    let alone = site.json("evaluate job --no-boxes");
    assert_eq!([&alone["detected_boxes"], &trained["detected_boxes"]], [0, TEST_IMAGES]);
    let exported = site.json("export job --format safetensors --out timm");
    assert_eq!(exported["scores_without_boxes"]["top1"], alone["top1"]);
    site.json("export finder --out found");
    site.run("export finder --format onnx --out no").expect_failure(1, "is a detector");
    for (folder, expected) in
        [("onnx", &expected), ("timm", &expected), ("found", &predict("finder").expect(0))]
    {
        assert_eq!(predict(&format!("--store nowhere {folder}")).expect(0), *expected);
    }
    assert!(!site.path("nowhere").exists() && !site.path("no").exists());

    // Each way to name the weights gives the same job, so the later ones attach to the first.
    let more = ["job", "onnx", "timm/"].map(|weights| {
        site.json(&format!("train small --name more {}", QUICK.replace("none", weights)))
    });
    assert!(more.iter().all(|job| job["weights_sha256"] == more[0]["weights_sha256"]));
    site.run("train small --name no --weights finder").expect_failure(1, "not a classifier");

    site.json("export job --format onnx --out timm");
    site.run("export more --out onnx").expect_failure(1, "replaces no file");
    assert!(!site.path("onnx/model.safetensors").exists());
    let mut damaged = fs::read(site.path(files[0])).unwrap();
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    fs::write(site.path(files[0]), damaged).unwrap();
    predict("onnx").expect_failure(1, "model.onnx is damaged");
    let newer = site.read(files[2]).replace("\"format\": 1", "\"format\": 2");
    fs::write(site.path(files[2]), newer).unwrap();
    predict("onnx").expect_failure(1, "upgrade fieldmark");
}

#[test]
fn an_exported_svm_carries_its_vocabularies_and_its_backbone() {
    let site = with_discs(Site::new(), 3);
    site.json(&format!("train discs --name net {QUICK}"));
    site.json("train-svm discs --name job --features hsv,cnn --backbone net --words 20");
    site.run("export job --format onnx --out out").expect_failure(1, "is an SVM");
    assert_eq!(site.json("export job --out out")["files"].as_array().unwrap().len(), 4);
    assert_eq!(site.json("predict ./out discs/test"), site.json("predict job discs/test"));
}

pub fn python(site: &Site, script: &str, words: &str) -> Value {
    let mut command = Command::new("python");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script));
    command.args(words.split(' ')).current_dir(&site.folder);
    site.spawn(command).finish().expect(0)
}

#[test]
#[ignore = "needs Hugging Face, and `python` with timm and onnxruntime on the PATH"]
fn timm_onnx_runtime_and_the_example_agree_with_us() {
    const SIDE: u32 = 96;
    let site = with_discs(Site::new(), 3);
    let photo = drawings().join("images/0001.jpg");
    let picture = Picture::decode(&fs::read(&photo).unwrap()).unwrap();
    let mut pixels = picture.resized(Size::new(SIDE, SIDE)).unwrap().pixels().to_vec();
    pixels.extend(Vec::from_iter(pixels.iter().map(|byte| !byte)));
    fs::write(site.path("pixels"), &pixels).unwrap();

    for (architecture, sampling, peers) in [
        (Architecture::ResNet18, "zoom", 2),
        (Architecture::ResNet50, "uniform", 2),
        (Architecture::AlexNet, "ocs", 1),
    ] {
        site.json(&format!(
            "train discs --name {architecture} --model {architecture} --sampling {sampling} \
             --size {SIDE} --epochs 1 --lanes 1 --precision f32"
        ));
        for format in ["safetensors", "onnx"] {
            site.json(&format!("export {architecture} --format {format} --out {architecture}"));
        }
        let weights = fs::read(site.path(&format!("{architecture}/model.safetensors"))).unwrap();
        let spec = NetworkSpec { architecture, classes: 3, side: SIDE, precision: Precision::F32 };
        let mut classifier = Classifier::load(&spec, &[Device::Cpu], &weights).unwrap();
        let ours = classifier.logits(&pixels).unwrap();
        let theirs = python(&site, "tests/export_logits.py", &format!("{architecture} pixels"));
        let theirs: Vec<Vec<f32>> = serde_json::from_value(theirs).unwrap();
        assert_eq!(theirs.len(), peers);
        for logits in theirs {
            assert_eq!(logits.len(), ours.len());
            let gap = ours.iter().zip(&logits).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
            println!("{architecture}: {gap:e} apart on {ours:?}");
            assert!(gap < 1e-3, "{architecture}: {ours:?} {logits:?}");
        }

        let photo = photo.display();
        let ours = &site.json(&format!("predict {architecture} {photo}"))["predictions"][0];
        let words = format!("{architecture}/model.onnx {photo}");
        let example = python(&site, "examples/classify.py", &words);
        for guess in ours["top5"].as_array().unwrap() {
            let theirs = example[guess["label"].as_str().unwrap()].as_f64().unwrap();
            assert!((guess["probability"].as_f64().unwrap() - theirs).abs() < 0.01, "{example}");
        }
    }
}
