//! The command line's contract: names, refusals and exit statuses.

use std::fs;

use crate::harness::{STEPS, Site, TRAIN, calm_weights, drawings};

#[test]
fn bad_pictures_are_skipped_and_named() {
    let site = Site::new();
    let table = fs::read_to_string(drawings().join("small.csv")).unwrap();
    let pictures = table.lines().skip(1).map(|row| drawings().join(row.split(',').next().unwrap()));
    for (index, picture) in pictures.take(8).enumerate() {
        let class = site.path(["photos/train/a", "photos/train/b", "photos/test/a"][index % 3]);
        fs::create_dir_all(&class).unwrap();
        fs::copy(picture, class.join(format!("{index}.jpg"))).unwrap();
    }
    let whole = fs::read(site.path("photos/train/a/0.jpg")).unwrap();
    fs::write(site.path("photos/train/a/cut.jpg"), &whole[..whole.len() / 2]).unwrap();
    fs::write(site.path("photos/train/b/page.jpg"), "<html>").unwrap();

    fs::write(site.path("photos/prices.csv"), b"caf\xe9,3\n").unwrap();

    let packed = site.json("pack photos --name mine");
    let skipped = packed["skipped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|skipped| skipped["file"].as_str().unwrap());
    assert_eq!(Vec::from_iter(skipped), ["train/a/cut.jpg", "train/b/page.jpg"]);
    assert_eq!((&packed["images"], &packed["classes"]), (&8.into(), &2.into()));
    let inspected = site.json("inspect mine --out mine.csv");
    assert!(packed.as_object().unwrap().iter().all(|(key, value)| inspected[key] == *value));
    assert!(
        fs::read_to_string(site.path("mine.csv"))
            .unwrap()
            .starts_with("image,label,split,x1,y1,x2,y2\n")
    );
    assert!(site.spawn(site.command("inspect mine")).finish().stdout.contains("train/a/cut.jpg"));
    // Six pictures are less than one batch.
    assert_eq!(site.json("train mine --name job --weights none --size 32 --epochs 1")["images"], 2);
}

#[test]
fn a_name_is_one_job_with_one_set_of_settings_and_inputs() {
    let site = Site::new().with_small_set();
    let queued = site.json(&format!("{TRAIN} --detach"));
    assert_eq!((&queued["state"], &queued["steps"]), (&"queued".into(), &STEPS.into()));
    let done = site.json("wait job");
    assert_eq!(done["weights_sha256"], calm_weights());
    for again in [TRAIN, "status job", "wait job", "resume job", "cancel job"] {
        assert_eq!(site.json(again), done, "{again}");
    }
    assert_eq!(site.json("jobs")["jobs"], serde_json::json!([done]));

    site.run(&format!("{TRAIN} --lr 0.5")).expect_failure(1, "--lr was 0.001, now 0.5");
    let mut repack = site.command("pack --name small --json --annotations");
    repack.arg(drawings().join("annotations.csv")).arg(drawings());
    site.spawn(repack).finish().expect(0);
    site.run(TRAIN).expect_failure(1, "pictures, labels, splits or boxes");
}

#[test]
fn mistakes_get_a_message_that_names_the_cause() {
    let site = Site::new().with_small_set();
    fs::write(site.path("junk.safetensors"), "junk").unwrap();
    for (words, code, message) in [
        ("train small --name ../x", 2, "not a valid name"),
        ("train small --name a --model vgg", 2, "resnet18"),
        ("train small --name a --batch 4 --lanes 5", 2, "lanes"),
        ("train small --name a --lr -1", 2, "lr must be"),
        ("train large --name a", 1, "it has small"),
        ("train small --name a --weights junk.safetensors", 1, "junk.safetensors does not fit"),
        ("train small --name a --weights lost.safetensors", 1, "cannot read the weights lost"),
        ("train small --name a --model alexnet --size 32", 2, "32"),
        ("worker --device cuda:99", 1, "cuda:99"),
        ("pack nowhere --name a", 1, "nowhere"),
        ("evaluate nobody", 1, "no job is named nobody"),
        ("status nobody", 1, "no job is named nobody"),
        ("jobs --store ftp://host/x", 1, "use a folder, s3://"),
    ] {
        assert!(site.run(words).expect_failure(code, message)["error"].is_string(), "{words}");
    }
    assert_eq!(site.json("jobs")["jobs"], serde_json::json!([]));
}

#[test]
fn what_is_in_use_is_not_removed_and_the_rest_leaves_nothing_behind() {
    let site = Site::new().with_small_set();
    let train = "train small --name job --weights none --size 32 --epochs 1 --batch 100";
    site.json(&format!("{train} --detach"));
    site.run("remove dataset small").expect_failure(1, "the job job is not done");
    site.run("remove job job").expect_failure(1, "unfinished");
    site.json("wait job");

    let mut copy = site.command("pack --name copy --json");
    copy.arg(drawings()).arg("--annotations").arg(drawings().join("small.csv"));
    site.spawn(copy).finish().expect(0);
    site.json("remove dataset small");
    site.run("inspect small").expect_failure(1, "it has copy");
    site.json("evaluate job --dataset copy --name tested");
    site.json("remove dataset copy");
    site.run("evaluate job").expect_failure(1, "has been removed");
    assert_eq!(site.json("remove model job")["removed"], serde_json::json!(["job", "tested"]));
    assert!(
        ["/jobs/", "/shards/", "/indexes/", "/names/"]
            .iter()
            .all(|word| site.stored(word).is_empty())
    );
    site.run("remove job job").expect_failure(1, "no job is named job");
    assert_eq!(site.with_small_set().json(&format!("{train} --seed 1"))["state"], "done");
}
