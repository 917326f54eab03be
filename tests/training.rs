//! What training promises when nothing fails.

use crate::harness::{STEPS, Site, TEST_IMAGES, TRAIN, calm_weights};

#[test]
fn the_demo_learns_its_drawings_on_two_workers_and_says_that_they_are_drawn() {
    let site = Site::new();
    let demo = site.run("demo");
    let job = demo.expect(0);
    assert!(demo.stderr.contains("drawn"));
    assert_eq!((&job["state"], &job["workers"]), (&"done".into(), &2.into()));
    assert_eq!(job["boxes"], serde_json::json!({ "given": 96, "detected": 1104, "missing": 0 }));
    assert_eq!((&job["true_boxes"], &job["detected_boxes"]), (&0.into(), &job["images"]));
    assert!(job["top1"].as_f64().unwrap() > 0.8, "{job}");
    let page = std::fs::read_to_string(job["report"].as_str().unwrap()).unwrap();
    let headings = ["Training loss", "Accuracy per class", "What the zoom", "Precision and recall"];
    assert!(crate::report::has(&page, &headings));
}

#[test]
fn weights_are_the_same_for_any_number_of_processes_and_threads() {
    for threads in [&[3][..], &[1, 2], &[1, 1, 4]] {
        let site = Site::new().with_small_set();
        let _cluster = site.cluster(threads);
        let job = site.json(&format!("{TRAIN} --min-workers {}", threads.len()));
        assert_eq!(job["weights_sha256"], calm_weights(), "{threads:?}");
        assert_eq!((&job["workers"], &job["steps"]), (&threads.len().into(), &STEPS.into()));
        assert_eq!(job["images"], TEST_IMAGES);
    }
}

#[test]
fn more_workers_than_lanes_give_the_same_weights_and_leave_only_the_model() {
    let site = Site::new().with_small_set();
    let train = site.run(&format!("{TRAIN} --local 5"));
    let job = train.expect(0);
    assert_eq!((&job["weights_sha256"], &job["workers"]), (&calm_weights().into(), &4.into()));
    assert!(train.stderr.contains("--lanes 5"), "{train:?}");
    assert_eq!(site.stored("/jobs/").len(), 3, "the model's weights, card and answers");
    assert!(site.stored("/exchange/").is_empty() && site.stored("/tokens/").is_empty());
}

#[test]
fn another_seed_gives_other_weights() {
    let job = Site::new().with_small_set().json(&format!("{TRAIN} --seed 1"));
    assert_ne!(job["weights_sha256"], calm_weights());
}

#[test]
fn sgd_in_f32_with_object_centric_crops_is_the_same_on_one_worker_and_on_three() {
    let site = Site::new().with_small_set();
    let train = "train small --weights none --size 32 --epochs 1 --batch 33 --lanes 5 \
                 --optimizer sgd --lr 0.01 --precision f32 --sampling ocs";
    let [one, three] = [1, 3].map(|n| site.json(&format!("{train} --name on{n} --local {n}")));
    for key in ["weights_sha256", "top1", "top5", "mean_class_accuracy"] {
        assert_eq!(one[key], three[key], "{key}");
    }
    assert_eq!((&one["precision"], &one["images"]), (&"f32".into(), &TEST_IMAGES.into()));
}

#[test]
fn alexnet_with_its_dropout_and_colour_noise_is_the_same_on_one_worker_and_on_two() {
    let site = Site::new().with_small_set();
    let train = "train small --model alexnet --size 67 --epochs 1 --batch 32 --sampling uniform";
    let [one, two] = [1, 2].map(|n| site.json(&format!("{train} --name on{n} --local {n}")));
    assert_eq!(one["weights_sha256"], two["weights_sha256"]);
    assert_eq!(two["workers"], 2);
}

#[test]
fn a_loss_that_turns_nan_stops_the_job_keeps_its_checkpoint_and_suggests_a_remedy() {
    let site = Site::new().with_small_set();
    // Once the warm-up takes lr times the decay past 2, each step makes the weights larger.
    let train = TRAIN.replace("--epochs 2", "--epochs 10 --lr 1 --weight-decay 10");
    let good = site.checkpoint_after(&train, 2);
    let job = site.run(&format!("{train} --checkpoint-every 3600")).expect_failure(1, "lower --lr");
    assert_eq!((&job["state"], &job["checkpoint_step"]), (&"failed".into(), &good.into()));
    assert_eq!(site.stored(&format!("checkpoint-{good}.safetensors")).len(), 1);
}

#[test]
fn evaluation_counts_each_image_once_on_any_number_of_workers() {
    let site = Site::new().with_small_set();
    let trained = site.json(TRAIN);
    let tested = site.json("evaluate job --local 3");
    for key in ["images", "top1", "top5", "mean_class_accuracy", "weights_sha256"] {
        assert_eq!(trained[key], tested[key], "{key}");
    }
    assert_eq!(site.json("evaluate job --split train")["images"], 199);
    site.run("evaluate job --split validation").expect_failure(1, "validation split");
}

#[test]
fn local_steps_give_the_same_weights_alone_on_two_devices_reduced_and_after_a_stop() {
    let site = Site::new().with_small_set();
    let train =
        "train small --weights none --size 32 --epochs 3 --batch 24 --lanes 6 --sync-every 4";
    site.checkpoint_after(&format!("{train} --name job"), 8);
    let runs = ["job --local 2", "one", "devices --device cpu,cpu", "five --local 5"];
    let jobs = runs.map(|how| site.json(&format!("{train} --name {how}")));
    for job in &jobs {
        assert_eq!(
            (&job["weights_sha256"], &job["top1"], &job["steps"]),
            (&jobs[0]["weights_sha256"], &jobs[0]["top1"], &27.into())
        );
        assert!(job["step_seconds"]["computing"].as_f64() > Some(0.0));
    }
    assert!(jobs[0]["epoch_losses"][2].as_f64() < jobs[0]["epoch_losses"][0].as_f64());
    assert!(site.stored("/exchange/").is_empty());
}

#[test]
fn nodes_picks_and_records_settings_and_a_job_that_would_leave_workers_idle_says_so() {
    let site = Site::new().with_small_set();
    let _cluster = site.cluster(&[1, 1]);
    let train = "train small --weights none --size 32 --epochs 400 --detach --min-workers 3";
    let job = site.json(&format!("{train} --name wide --nodes 8"));
    assert_eq!(["lanes", "batch", "sync_every"].map(|key| job[key].as_u64().unwrap()), [8, 64, 8]);
    site.json(&format!("{train} --name job --lanes 1"));
    site.status_when("it advises", |job| {
        job["advice"].as_str().is_some_and(|advice| advice.contains("--nodes 2"))
    });
}
