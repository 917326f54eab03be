//! Detectors, label jobs and the pipeline, through the command line.

use std::{collections::BTreeSet, fs};

use fieldmark_imaging::{Picture, Size};
use serde_json::json;

use crate::harness::{DETECTOR, FEW_BOXES, FEW_IMAGES, QUICK, Site};

const LABEL: &str = "label few --detector finder --name job";

#[test]
fn regionlets_and_their_labels_are_the_same_on_any_workers_and_through_a_death() {
    let site = Site::new().with_small_set().with_few_boxes();
    // Two parts a round, so that both workers gather.
    let train = "train-detector small --name finder";
    let calm = site.json(train);
    assert!(calm["ap50"].as_f64() > Some(0.8) && calm["ap80"].is_f64(), "{calm}");
    assert_eq!(site.json("evaluate finder")["ap80"], calm["ap80"]);
    site.json("label few --detector finder --name calm --out calm.csv");

    let mut cluster = site.cluster(&[1, 1, 1]);
    let shared = site.json(&train.replace("finder", "shared --min-workers 3"));
    assert_eq!(
        (&shared["weights_sha256"], &shared["workers"]),
        (&calm["weights_sha256"], &2.into())
    );

    let client = site.start(&format!("{LABEL} --min-workers 3 --out job.csv"));
    assert_eq!(site.status_when("it runs", |status| status["workers"] == 3)["state"], "running");
    cluster.pop();
    let job = client.finish().expect(0);
    assert!(job["images"] == FEW_IMAGES && job["images_per_second"].is_f64(), "{job}");
    let table = site.read("job.csv");
    assert_eq!(table, site.read("calm.csv"));
    let rows = Vec::from_iter(table.lines().skip(1).map(|row| Vec::from_iter(row.split(','))));
    assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| row[0])).len(), rows.len());
    assert_eq!(rows.len() as u64, FEW_IMAGES);
    assert!(rows.is_sorted_by_key(|row| row[5].parse::<f64>().unwrap()));
    assert!(site.stored("/scratch/").is_empty());
}

#[test]
fn tiny_grey_blank_and_very_wide_pictures_get_a_box_by_either_method() {
    let site = Site::new().with_few_boxes();
    fs::create_dir(site.path("odd")).unwrap();
    let sizes = [(1, 1), (2, 3), (300, 200), (6000, 3), (3, 6000), (4000, 300)];
    for ((width, height), is_blank) in
        sizes.into_iter().flat_map(|size| [(size, true), (size, false)])
    {
        let grey =
            (0..width * height).flat_map(|at| [if is_blank { 255 } else { (at * 37) as u8 }; 3]);
        let jpeg = Picture::from_rgb(Size::new(width, height), grey.collect()).unwrap().to_jpeg(90);
        fs::write(site.path(&format!("odd/{width}_{height}_{is_blank}.jpg")), jpeg.unwrap())
            .unwrap();
    }
    site.json("pack odd --name odd");
    for (method, settings) in [("regionlet", ""), ("cnn", QUICK)] {
        let detector =
            site.json(&format!("train-detector few --name {method} --method {method} {settings}"));
        assert_eq!(
            (&detector["held_out"], &detector["images"]),
            (&true.into(), &(FEW_BOXES / 5).into())
        );
        site.json(&format!("label odd --detector {method} --name by-{method} --out odd.csv"));
        let table = site.read("odd.csv");
        assert_eq!(table.lines().count(), 1 + 2 * sizes.len());
        for row in table.lines().skip(1) {
            let numbers =
                Vec::from_iter(row.split(['_', ',']).filter_map(|cell| cell.parse::<f64>().ok()));
            let [width, height, x1, y1, x2, y2, score] = numbers[..] else { panic!("{row}") };
            assert!(
                x1 < x2 && x2 <= width && y1 < y2 && y2 <= height && (0.0..=1.0).contains(&score),
                "{row}"
            );
        }
    }
}

#[test]
fn a_cnn_detector_learns_and_is_the_same_on_one_worker_and_on_two() {
    let site = Site::new().with_small_set();
    let train = "train-detector small --method cnn --weights none --size 32 --epochs 4 --batch 16";
    let [one, two] = [1, 2].map(|n| site.json(&format!("{train} --name on{n} --local {n}")));
    assert_eq!((&one["weights_sha256"], &one["ap50"]), (&two["weights_sha256"], &two["ap50"]));
    assert!(one["epoch_losses"][3].as_f64() < one["epoch_losses"][0].as_f64(), "{one}");
}

#[test]
fn what_cannot_work_is_refused_at_submission() {
    let site = Site::new().with_few_boxes();
    let bare = site.read("few.csv").replace("x1,y1,x2,y2", "a,b,c,d");
    fs::write(site.path("bare.csv"), bare).unwrap();
    fs::write(site.path("bare.report.html"), "mine").unwrap();
    let run = site.run(&format!("run drawings --annotations bare.csv --name bare {QUICK}"));
    assert!(run.expect(0)["top1"].is_f64() && run.stderr.contains("without boxes"), "{run:?}");
    assert!(run.json()["report"].is_null() && run.stderr.contains("has no report"), "{run:?}");
    assert_eq!(site.read("bare.report.html"), "mine");
    for (words, code, message) in [
        ("train-detector bare --name a", 1, "no training picture of bare has one"),
        ("train-detector few --name a --epochs 3", 2, "for --method cnn"),
        ("label few --detector nobody --name a", 1, "no detector is named nobody"),
        ("label few --detector bare --name a", 1, "makes no detector"),
        ("train few --name a --weights none --boxes nobody", 1, "no job is named nobody"),
        ("train few --name a --weights none --boxes bare", 1, "labels no dataset"),
        ("export-labels bare --out a.csv", 1, "not a finished label job"),
        ("credentials --out a", 1, "no standalone coordinator"),
    ] {
        site.run(words).expect_failure(code, message);
    }
    assert_eq!(site.json("jobs")["jobs"].as_array().unwrap().len(), 1);
}

#[test]
fn a_run_resumes_and_is_its_three_commands_and_corrections_become_given_boxes() {
    let site = Site::new().with_few_boxes();
    let run = format!("run drawings --annotations few.csv --name job {QUICK}");
    let client = site.start(&format!("{run} --threads 1"));
    site.status_when("it runs", |status| status["state"] == "running");
    drop(client);
    let job = site.json(&run);
    assert_eq!(
        job["boxes"],
        json!({ "given": FEW_BOXES, "detected": 1200 - FEW_BOXES, "missing": 0 })
    );
    assert!(job["detected_boxes"] == 240 && job["detector"]["held_out"] == true, "{job}");
    let page = fs::read_to_string(job["report"].as_str().unwrap()).unwrap();
    assert!(crate::report::has(&page, &["Worst mistakes", "Score against size"]));
    site.run(&format!("{run} --method cnn")).expect_failure(1, "--method was regionlet, now cnn");

    site.json(DETECTOR);
    site.json("label few --detector finder --name boxes --out boxes.csv");
    let train = format!("--boxes boxes {QUICK}");
    let by_hand = site.json(&format!("train few --name by-hand {train}"));
    assert_eq!(
        (&by_hand["weights_sha256"], &by_hand["top1"]),
        (&job["weights_sha256"], &job["top1"])
    );

    // Two rounds, the second as a spreadsheet would save a part of the table.
    let shards = site.stored("/shards/");
    let table = site.read("boxes.csv");
    let row = table.lines().find(|row| row.starts_with("images/0100.jpg")).unwrap();
    fs::write(site.path("first.csv"), table.replace(row, "images/0100.jpg,1,2,30,40,0.1")).unwrap();
    fs::write(site.path("second.csv"), "Image;X1;Y1;X2;Y2\r\n\r\n0101.JPG;5;6;70;80\r\n").unwrap();
    fs::write(site.path("wrong.csv"), "image,x1,y1,x2,y2\nlost.jpg,1,2,3,4\n").unwrap();
    site.run("correct boxes wrong.csv")
        .expect_failure(1, "wrong.csv:2: the dataset has no picture lost.jpg");
    assert_eq!(site.json("correct boxes first.csv")["corrected"], 1);
    assert_eq!(site.json("correct boxes second.csv")["boxed"], FEW_BOXES + 2);
    assert_eq!(site.stored("/shards/"), shards);
    let corrected = site.run(&format!("train few.corrected --name corrected {train}"));
    assert!(corrected.stderr.contains("42 given, 1158 detected, 0 missing"), "{corrected:?}");
    assert_ne!(corrected.expect(0)["weights_sha256"], job["weights_sha256"]);
}
