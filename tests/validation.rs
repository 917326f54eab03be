//! Validation at each epoch, and the curves that come of it.

use std::fs;

use serde_json::{Value, json};

use crate::{
    export::python,
    harness::{Site, drawings},
    report::has,
};

const TRAIN: &str = "train small --weights none --size 32 --batch 32 --lanes 2";

fn with_validation() -> Site {
    let site = Site::new();
    let mut pack = site.command("pack --name small --json --validation 0.3");
    pack.arg(drawings()).arg("--annotations").arg(drawings().join("small.csv"));
    let splits = &site.spawn(pack).finish().expect(0)["splits"];
    assert!(splits["validation"].as_u64() > Some(40) && splits["test"] == 150, "{splits}");
    site
}

fn top1s(job: &Value) -> Vec<f64> {
    job["validations"].as_array().unwrap().iter().map(|of| of["top1"].as_f64().unwrap()).collect()
}

#[test]
fn the_best_epoch_is_kept_on_any_workers_and_ranks_a_report() {
    let site = with_validation();
    // At such a rate the accuracy wanders, so with some seed the last epoch is not the best.
    let train = |seed| format!("{TRAIN} --epochs 3 --lr 0.03 --schedule steps --seed {seed}");
    let jobs = (0..10).map(|seed| (seed, site.json(&format!("{} --name s{seed}", train(seed)))));
    let (seed, job) = jobs.into_iter().find(|(_, job)| job["best"]["epoch"] != 3).unwrap();
    let (scores, best) = (top1s(&job), &job["best"]);
    assert_eq!((scores.len(), scores.into_iter().reduce(f64::max)), (3, best["top1"].as_f64()));
    let kept = site.json(&format!("evaluate s{seed} --split validation --name kept"));
    assert_eq!(kept["top1"], best["top1"]);
    assert!(site.stored("/scratch/").is_empty());

    fs::write(site.path("job.toml"), "local = 2\n[train]\nname = 'job'").unwrap();
    let shared = site.json(&format!("{} --config job.toml", train(seed)));
    assert_eq!(shared["workers"], 2);
    assert_eq!((&shared["weights_sha256"], top1s(&shared)), (&job["weights_sha256"], top1s(&job)));

    site.json("report job kept --out page.html");
    let page = site.read("page.html");
    assert!(has(&page, &["Validation accuracy"]) && page.contains("Ranked by top-1"));
}

#[test]
#[ignore = "needs `python` with tensorboard on the PATH"]
fn tensorboard_reads_the_metrics() {
    let site = with_validation();
    let job = site.json(&format!("{TRAIN} --name job --epochs 2"));
    site.json("metrics job --out runs");
    let single = |value: &Value| f64::from(value.as_f64().unwrap() as f32);
    let curve = |value: fn(&Value, usize) -> &Value| {
        json!([1, 2].map(|at| (at, single(value(&job, at - 1)))))
    };
    let expected = json!({
        "train/loss": curve(|job, at| &job["epoch_losses"][at]),
        "validation/top1": curve(|job, at| &job["validations"][at]["top1"]),
        "test/top1": [[job["best"]["epoch"], single(&job["top1"])]],
        "test/top5": [[job["best"]["epoch"], single(&job["top5"])]],
    });
    assert_eq!(python(&site, "tests/tensorboard_scalars.py", "runs/job"), expected);
}
