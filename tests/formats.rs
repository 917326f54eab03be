//! Annotations as real tools save them, and unusual pictures, from `formats` in `FIELDMARK_DATA`.

use std::{fs, path::Path};

use fieldmark_imaging::{Picture, Size};
use serde_json::json;

use crate::{harness::Site, photos::data};

fn pack(site: &Site, source: &Path, flags: &str) -> crate::harness::Finished {
    let mut pack = site.command(&format!("pack --name set --json {flags}"));
    pack.arg(source);
    site.spawn(pack).finish()
}

fn row(site: &Site, image: &str) -> String {
    site.json("inspect set --out set.csv");
    site.read("set.csv").lines().find(|row| row.contains(image)).unwrap().into()
}

#[test]
#[ignore = "needs FIELDMARK_DATA"]
fn each_tools_sample_packs_whole() {
    let site = Site::new();
    for (sample, layout, images, boxed) in [
        ("voc", "Pascal VOC", 20, 20),
        ("coco", "COCO", 6, 6),
        ("csv", "CSV", 37, 37),
        ("yolo", "YOLO", 19, 19),
        ("exif", "class folders", 9, 0),
        ("images", "class folders", 13, 0),
    ] {
        let packed = pack(&site, &data().join("formats").join(sample), "").expect(0);
        assert_eq!(
            json!(["layout", "images", "boxed", "skipped"].map(|key| &packed[key])),
            json!([layout, images, boxed, []])
        );
    }
}

#[test]
#[ignore = "needs FIELDMARK_DATA"]
fn the_real_mat_files_give_their_labels_splits_and_boxes() {
    for (annotations, picture, expected) in [
        ("oxford-flowers", "jpg/image_06765.jpg", ",1,train,,,,"),
        (
            "stanford-devkit",
            "car_ims/000001.jpg",
            ",AM General Hummer SUV 2000,train,111,6,853,717",
        ),
        (
            "stanford-devkit",
            "cars_train/cars_train/00001.jpg",
            ",Audi TTS Coupe 2012,train,38,115,569,375",
        ),
        ("stanford-devkit", "cars_test/00001.jpg", ",Suzuki Aerio Sedan 2007,test,29,51,246,147"),
    ] {
        let site = Site::new();
        let (source, size) = (site.path("source"), Size::new(900, 800));
        fs::create_dir_all(source.join(picture).parent().unwrap()).unwrap();
        fs::write(
            source.join(picture),
            Picture::from_rgb(size, vec![9; 3 * 900 * 800]).unwrap().to_jpeg(50).unwrap(),
        )
        .unwrap();
        std::os::unix::fs::symlink(data().join("formats").join(annotations), source.join("devkit"))
            .unwrap();
        pack(&site, &source, "").expect_failure(1, "--keep-going");
        pack(&site, &source, "--keep-going").expect(0);
        assert_eq!(row(&site, picture), format!("{picture}{expected}"));
    }
}

#[test]
#[ignore = "needs FIELDMARK_DATA"]
fn every_orientation_comes_out_upright_and_cmyk_matches_its_twin() {
    let distance = |one: &str, other: &str| {
        let [one, other] = [one, other].map(|file| {
            Picture::decode(&fs::read(data().join("formats").join(file)).unwrap()).unwrap()
        });
        assert_eq!(one.size(), other.size());
        one.pixels().iter().zip(other.pixels()).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>()
            / one.pixels().len() as f64
    };
    for turn in 0..=8 {
        assert!(
            distance("exif/Landscape_1.jpg", &format!("exif/Landscape_{turn}.jpg")) < 6.0,
            "{turn}"
        );
    }
    let distance = distance("images/pil_sample_rgb.jpg", "images/pil_sample_cmyk.jpg");
    // Pillow, too, finds the twins this far apart.
    assert!(distance < 5.0, "{distance}");
}
