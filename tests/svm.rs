//! `train-svm`, on drawn discs whose colour is their class.

use std::fs;

use fieldmark_imaging::{Picture, Size};
use serde_json::{Value, json};

use crate::harness::{QUICK, Site};

const SIZE: Size = Size::new(64, 48);
const HAND_MADE: &str = "train-svm discs --words 200 --features";

fn write(site: &Site, file: &str, size: Size, pixels: Vec<u8>) {
    let path = site.path(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, Picture::from_rgb(size, pixels).unwrap().to_png().unwrap()).unwrap();
}

/// The grey blocks around a disc keep it from being taken for a copy of another.
fn draw_disc(site: &Site, file: &str, class: u32, seed: u32) {
    let random = |salt: u32| (seed * 1000 + salt).wrapping_mul(0x9e37_79b9).wrapping_pow(3) >> 16;
    let (across, down) = (26 + random(0) % 12, 21 + random(1) % 6);
    let colour = [class % 5, class / 5 % 5, class / 25].map(|level| 15 + 55 * level as u8);
    let pixel = |at: u32| match (at % SIZE.width, at / SIZE.width) {
        (x, y) if x.abs_diff(across).pow(2) + y.abs_diff(down).pow(2) < 16 * 16 => colour,
        (x, y) => [200 + (random(2 + x / 8 + y / 8 * 8) % 56) as u8; 3],
    };
    write(site, file, SIZE, (0..SIZE.area() as u32).flat_map(pixel).collect());
}

/// Packs `discs`: of each class, one picture to train on, one to validate and one to test.
pub fn with_discs(site: Site, classes: u32) -> Site {
    for class in 0..classes {
        for (split, nth) in ["train", "validation", "test"].into_iter().zip(0..) {
            draw_disc(&site, &format!("discs/{split}/{class:02}/0.png"), class, 3 * class + nth);
        }
    }
    let splits = json!({ "train": classes, "validation": classes, "test": classes });
    assert_eq!(site.json("pack discs --name discs")["splits"], splits);
    site
}

fn scores(job: &Value) -> [f64; 3] {
    ["top1", "top5", "mean_class_accuracy"].map(|key| job[key].as_f64().unwrap())
}

#[test]
fn the_model_is_the_same_on_any_workers_through_deaths_and_beside_a_rival_job() {
    // Two parts of pictures, and two of classes.
    let site = with_discs(Site::new(), 65);
    let train = format!("{HAND_MADE} hsv,hog --name");
    let calm = site.json(&format!("{train} calm"));
    assert_eq!(
        json!([calm["kind"], calm["state"], calm["images"]]),
        json!(["train-svm", "done", 65])
    );
    assert!(scores(&calm)[0] > 0.8, "{calm}");
    assert!(site.json("remove features discs")["bytes"].as_u64() > Some(0));
    assert!(site.stored("/features/").is_empty());

    let mut cluster = site.cluster(&[1]);
    let client = site.start(&format!("{train} job --min-workers 2"));
    site.status_when("it waits", |status| status["state"] == "queued");
    site.run("remove features discs").expect_failure(1, "the job job is unfinished");
    cluster.push(site.start("worker --device cpu --threads 1"));
    site.status_at_step(1);
    let rival = site.start(&format!("{train} rival"));
    cluster.remove(1);
    site.status_at_step(4);
    drop(cluster);
    let _cluster = site.cluster(&[1, 2]);
    for job in [client, rival].map(|client| client.finish().expect(0)) {
        assert_eq!(
            (&job["weights_sha256"], scores(&job)),
            (&calm["weights_sha256"], scores(&calm))
        );
    }
    assert!(site.stored("/scratch/").is_empty());
}

#[test]
fn another_mix_needs_no_picture_and_damaged_or_stale_features_are_never_used() {
    let site = with_discs(Site::new(), 6);
    let first = site.json(&format!("{HAND_MADE} hsv,hog,sift --name first"));
    let (shards, aside) = (site.path("fieldmark-store/datasets/shards"), site.path("aside"));
    fs::rename(&shards, &aside).unwrap();
    site.json(&format!("{HAND_MADE} sift,hsv --name mix --uniform-weights --c 3"));
    site.run(&format!("{HAND_MADE} hsv --name seed --seed 1")).expect_failure(1, "is missing");
    fs::rename(&aside, &shards).unwrap();
    site.run(&format!("{HAND_MADE} hsv --name first"))
        .expect_failure(1, "--features was hsv,hog,sift, now hsv");

    for file in site.stored("/features/") {
        let mut bytes = fs::read(&file).unwrap();
        bytes[15] ^= 0x40;
        fs::write(file, bytes).unwrap();
    }
    let again = site.json(&format!("{HAND_MADE} hsv,hog,sift --name again"));
    assert_eq!(
        (&again["weights_sha256"], scores(&again)),
        (&first["weights_sha256"], scores(&first))
    );

    // The same files and counts, but each test picture has the next class's colour.
    assert_eq!(scores(&site.json(&format!("{HAND_MADE} hsv --name before")))[0], 1.0);
    (0..6).for_each(|class| {
        draw_disc(&site, &format!("discs/test/{class:02}/0.png"), (class + 1) % 6, 99 + class)
    });
    site.json("pack discs --name discs");
    assert_eq!(scores(&site.json(&format!("{HAND_MADE} hsv --name after")))[0], 0.0);

    // A model needs none of the store's features.
    site.json("remove features discs");
    assert_eq!(scores(&site.json("evaluate before --dataset discs"))[0], 0.0);
    assert_eq!(scores(&site.json("evaluate before --split train"))[0], 1.0);
    site.json("remove job seed");
    site.json("remove dataset discs");
    assert!(site.stored("/features/").is_empty());
}

#[test]
fn one_picture_a_class_blank_pictures_and_fewer_descriptors_than_words_all_work() {
    let site = Site::new();
    draw_disc(&site, "odd/train/disc/0.png", 3, 0);
    draw_disc(&site, "odd/test/disc/0.png", 3, 1);
    draw_disc(&site, "odd/test/never-trained/0.png", 20, 2);
    for (file, size, grey) in [
        ("train/blank/white", SIZE, 255),
        ("train/blank/dot", Size::new(1, 1), 250),
        ("train/blank/line", Size::new(900, 1), 245),
        ("test/blank/tall", Size::new(30, 90), 215),
    ] {
        write(&site, &format!("odd/{file}.png"), size, vec![grey; 3 * size.area() as usize]);
    }
    assert_eq!(site.json("pack odd --name odd")["splits"], json!({ "train": 4, "test": 3 }));
    for (name, features) in [("fused", "hsv,hog,sift"), ("llc", "llc")] {
        let job = site.json(&format!("train-svm odd --name {name} --features {features}"));
        assert_eq!(scores(&job)[0], 2.0 / 3.0, "{job}");
    }
    site.run("train-svm odd --name job --features hsv --validate")
        .expect_failure(1, "odd has none");
    site.json("pack odd/test/blank --name unlabelled");
    site.run("train-svm unlabelled --name job --features hsv").expect_failure(1, "two classes");
}

#[test]
fn a_backbone_is_a_job_or_a_file_and_anything_else_is_refused() {
    let site = with_discs(Site::new(), 3);
    site.json(&format!("train discs --name network {QUICK}"));
    let own = "train-svm discs --backbone network --name";
    let plain = site.json(&format!("{own} plain"));
    for (name, flag) in [("cut", "--segment-cnn"), ("more", "--augment"), ("half", "--validate")] {
        let other = site.json(&format!("{own} {name} {flag}"));
        assert_ne!(other["weights_sha256"], plain["weights_sha256"], "{flag}");
    }
    assert_eq!(scores(&site.json("evaluate plain")), scores(&plain));
    site.run("evaluate plain --split validation").expect_failure(1, "validation split too");
    site.run("remove job network").expect_failure(1, "needs network");

    fs::copy(&site.stored("model.safetensors")[0], site.path("mine.safetensors")).unwrap();
    let file = format!("{HAND_MADE} hsv,cnn --name file --weights mine.safetensors --backbone");
    assert_eq!(scores(&site.json(&format!("{file} resnet18")))[0], 1.0);
    for (words, code, message) in [
        (format!("{file} resnet50"), 1, "does not fit --backbone resnet50"),
        (format!("{file} dinov2-small"), 1, "does not fit --backbone dinov2-small"),
        (format!("{file} network"), 2, "has its own"),
        (
            format!("{HAND_MADE} cnn --name x --backbone resnet19"),
            1,
            "resnet18, resnet50, dinov2-small",
        ),
        (format!("{HAND_MADE} cnn --name x --backbone plain"), 1, "makes no backbone"),
        (format!("{HAND_MADE} surf --name x"), 2, "hsv, hog, sift, cnn, llc"),
        (format!("{HAND_MADE} llc,hsv --name x"), 2, "llc alone"),
        (format!("{HAND_MADE} hsv --name x --c -1"), 2, "c must be from"),
    ] {
        site.run(&words).expect_failure(code, message);
    }
}
