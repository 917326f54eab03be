//! Real processes, stopped and killed. Every job must still end with the calm run's weights.

use std::fs;

use crate::harness::{Site, TRAIN, calm_weights};

#[test]
fn killing_everything_mid_epoch_then_running_the_same_command_resumes() {
    let site = Site::new().with_small_set();
    let train = format!("{TRAIN} --min-workers 2 --checkpoint-every 0");
    let (cluster, client) = (site.cluster(&[1, 1]), site.start(&train));
    site.status_at_step(15);
    drop((client, cluster));

    assert_eq!(site.json("status job")["state"], "queued");
    let client = site.start(&train);
    client.wait_to_say("Waiting for the coordinator");
    let _cluster = site.cluster(&[2]);
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
    assert!(site.stored("/exchange/").is_empty());
}

#[test]
fn half_a_checkpoint_is_never_restored_and_the_one_before_is() {
    let site = Site::new().with_small_set();
    let older = site.checkpoint_after(TRAIN, 2);
    let newer = site.checkpoint_after(TRAIN, older + 3);
    let file = &site.stored(&format!("checkpoint-{newer}.safetensors"))[0];
    let whole = fs::read(file).unwrap();
    fs::write(file, &whole[..whole.len() / 2]).unwrap();
    assert_eq!(site.json(TRAIN)["weights_sha256"], calm_weights());
}

#[test]
fn the_others_carry_on_when_a_worker_dies_and_a_new_one_joins() {
    let site = Site::new().with_small_set();
    // Long enough for the newcomer's checkpoint to reach a slow disk.
    let train = TRAIN.replace("--epochs 2", "--epochs 10");
    let calm = site.json(&train.replace("--name job", "--name calm"));
    let mut cluster = site.cluster(&[1, 1]);
    let client = site.start(&format!("{train} --min-workers 2"));
    let before = site.status_at_step(3)["step"].as_u64();
    cluster.pop();
    let after = site.status_when("one worker is left", |status| status["workers"] == 1);
    assert!(after["step"].as_u64() >= before, "no step is repeated");
    cluster.push(site.start("worker --threads 1"));
    let joined = site.status_when("the newcomer has joined", |status| {
        status["workers"] == 2 && status["state"] == "running"
    });
    // Once it has been dealt lanes, the newcomer can carry the job alone.
    site.status_at_step(joined["step"].as_u64().unwrap() + 10);
    cluster.remove(1);
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm["weights_sha256"]);
}

#[test]
fn a_paused_worker_loses_its_lease_and_rejoins_when_it_wakes() {
    let site = Site::new().with_small_set();
    let cluster = site.cluster(&[1, 1]);
    let client = site.start(&format!("{TRAIN} --min-workers 2"));
    site.status_at_step(3);
    cluster[2].signal("STOP");
    site.status_when("its lease has expired", |status| status["workers"] == 1);
    cluster[2].signal("CONT");
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
}

#[test]
fn workers_drain_on_sigterm_and_the_last_one_leaves_a_checkpoint() {
    let site = Site::new().with_small_set();
    let mut cluster = site.cluster(&[1, 1]);
    let client = site.start(&format!("{TRAIN} --min-workers 2"));
    let step = site.status_at_step(3)["step"].as_u64();
    cluster[1..].iter().for_each(|worker| worker.signal("TERM"));
    cluster.drain(1..).for_each(|worker| drop(worker.finish().expect(0)));
    let waiting = site.json("status job");
    assert!(
        waiting["checkpoint_step"].as_u64() >= step && waiting["waiting_for"] == "a free worker",
        "{waiting}"
    );
    cluster.push(site.start("worker"));
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
}

#[test]
fn a_standby_takes_over_from_a_killed_coordinator() {
    let site = Site::new().with_small_set();
    let mut cluster = site.cluster(&[1, 1]);
    let _standby = site.standby();
    let client = site.start(&format!("{TRAIN} --min-workers 2"));
    site.status_at_step(10);
    cluster.remove(0);
    let resumed = site.status_when("it runs again", |status| status["workers"] != 0);
    assert!(resumed["step"].as_u64() >= Some(9), "a replica is adopted: {resumed}");
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
}

#[test]
fn a_standalone_coordinator_takes_over_from_an_embedded_one() {
    let site = Site::new().with_small_set();
    let client = site.start(&format!("{TRAIN} --threads 1"));
    site.status_at_step(1);
    let _cluster = site.cluster(&[2]);
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
}

#[test]
fn ctrl_c_checkpoints_an_embedded_job_which_then_waits_to_be_resumed() {
    let site = Site::new().with_small_set();
    let client = site.start(&format!("{TRAIN} --local 2 --threads 1"));
    let seen = site.status_at_step(3)["step"].as_u64();
    client.signal("INT");
    let stopped = client.finish().expect_failure(1, "fieldmark resume job");
    assert!(stopped["checkpoint_step"].as_u64() >= seen, "{stopped}");

    site.json("train small --name other --weights none --size 32 --epochs 1 --batch 100");
    assert_eq!(site.json("status job")["step"], stopped["step"]);
    assert_eq!(site.json("resume job")["weights_sha256"], calm_weights());
}

#[test]
fn ctrl_c_detaches_from_a_clusters_job_which_can_be_cancelled_and_resumed() {
    let site = Site::new().with_small_set();
    let mut cluster = site.cluster(&[]);
    let client = site.start(TRAIN);
    client.wait_to_say("waiting for a free worker");
    client.signal("INT");
    client.finish().expect_failure(1, "fieldmark wait job");

    cluster.push(site.start("worker --threads 1"));
    site.status_at_step(2);
    assert_eq!(site.json("cancel job")["state"], "cancelled");
    site.run("wait job").expect_failure(1, "cancelled");
    assert_ne!(site.json("resume job --detach")["state"], "cancelled");
    assert_eq!(site.json("wait job")["weights_sha256"], calm_weights());
}

#[test]
fn two_commands_share_one_embedded_cluster() {
    let site = Site::new().with_small_set();
    let first = site.start(&format!("{TRAIN} --threads 1"));
    site.status_at_step(1);
    let second = site.start(&TRAIN.replace("--name job", "--name twin"));
    for client in [first, second] {
        assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
    }
}

#[test]
fn a_damaged_shard_fails_the_job_until_the_dataset_is_packed_again() {
    let site = Site::new().with_small_set();
    site.stored("/shards/").iter().for_each(|shard| fs::write(shard, "damaged").unwrap());
    site.run(TRAIN).expect_failure(1, "packing the dataset again");
    assert_eq!(site.with_small_set().json(TRAIN)["weights_sha256"], calm_weights());
}
