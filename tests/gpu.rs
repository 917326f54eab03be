//! Jobs on a GPU: `cargo test --release --workspace -- --ignored --test-threads 1 gpu:: cuda::`

use serde_json::Value;

use crate::harness::{Site, TRAIN};

/// Long enough to be interrupted, and to learn the drawings.
fn train(epochs: u32) -> String {
    TRAIN.replace("--epochs 2", &format!("--epochs {epochs}"))
}

fn assert_learnt(job: &Value) {
    println!(
        "first loss {}, top-1 {}, weights {}",
        job["epoch_losses"][0], job["top1"], job["weights_sha256"]
    );
    assert!(job["top1"].as_f64() > Some(0.5), "{job}");
}

/// Short enough for the emulator. Each epoch's last batch has one lane.
#[test]
#[ignore = "needs a GPU"]
fn short_jobs_follow_the_cpu() {
    let site = Site::new().with_small_set();
    let train = "train small --weights none --size 32 --epochs 1 --batch 48 --lanes 4 \
                 --precision f32 --optimizer sgd --lr 0.01";
    for (steps, devices) in [(1, "cuda:0"), (2, "cpu,cuda:0")] {
        let [gpu, cpu] = [("gpu", devices), ("cpu", "cpu")].map(|(name, devices)| {
            site.json(&format!(
                "{train} --name {name}{steps} --sync-every {steps} --device {devices}"
            ))
        });
        for (figure, tolerance) in [("/epoch_losses/0", 1e-3), ("/top5", 0.02)] {
            let [found, expected] = [&gpu, &cpu].map(|job| job.pointer(figure).unwrap().as_f64());
            assert!((found.unwrap() - expected.unwrap()).abs() < tolerance, "{gpu} {cpu}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_job_gives_the_same_weights_when_it_is_run_again_and_when_it_is_interrupted() {
    let site = Site::new().with_small_set();
    let train = format!("{} --device cuda:0", train(100));
    let calm = site.json(&train.replace("--name job", "--name calm"));
    assert_learnt(&calm);
    site.checkpoint_after(&train, 20);
    assert_eq!(site.json(&train)["weights_sha256"], calm["weights_sha256"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_checkpoint_moves_from_the_cpu_to_the_gpu_and_back() {
    let site = Site::new().with_small_set();
    let on = |device| format!("{} --device {device}", train(60));
    let first = site.checkpoint_after(&on("cpu"), 3);
    let second = site.checkpoint_after(&on("cuda:0"), first + 400);
    assert!(second < 60 * 13, "the CPU has steps left");
    assert_learnt(&site.json(&on("cpu")));
}

/// Before a job ends, and at each checkpoint, its replicas' digests are compared.
#[test]
#[ignore = "needs a GPU"]
fn workers_that_share_the_gpu_stay_equal_and_survive_a_death() {
    let site = Site::new().with_small_set();
    let mut cluster = site.cluster(&[]);
    cluster.extend([(); 3].map(|()| site.start("worker --device cuda:0 --threads 2")));
    let train = format!("{} --sync-every 4 --min-workers 3 --checkpoint-every 1", train(40));
    let client = site.start(&train);
    let before = site.status_at_step(40);
    assert_eq!(before["workers"], 3);
    cluster.pop();
    let survived = client.finish().expect(0);
    assert_learnt(&survived);
    cluster[0].signal("TERM");
    let log = cluster.swap_remove(0).finish().stderr;
    assert!(!log.contains("differ"), "{log}");
    drop(cluster);

    // With local steps each lane is a pass of its own, so who computes it changes nothing.
    let alone = Site::unqueued().with_small_set();
    let train = train.replace("--min-workers 3", "--device cuda:0,cuda:0");
    assert_eq!(alone.json(&train)["weights_sha256"], survived["weights_sha256"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_cnn_detector_learns_and_a_diverging_job_is_stopped() {
    let site = Site::new().with_small_set();
    let detector = site.json(
        "train-detector small --name finder --method cnn --weights none --size 64 --epochs 40 \
         --batch 16 --device cuda:0",
    );
    println!("{detector}");
    assert!(detector["ap50"].as_f64() > Some(0.8), "{detector}");
    site.run(&format!("{TRAIN} --optimizer sgd --lr 1e9 --device cuda:0"))
        .expect_failure(1, "not finite");
}
