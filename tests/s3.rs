//! Real processes on real S3 servers. Every job must end with the calm run's weights.

use std::{fs, process::Command, thread::sleep, time::Duration};

use object_store::{ObjectStoreExt, aws::AmazonS3Builder};

use crate::{
    harness::{Process, Site, TRAIN, calm_weights, drawings, wait_until},
    proxy::{Mood, Proxy},
    servers::{KEY_ID, SECRET, free_address, garage, minio, s3_variables},
};

/// A site with the small set on MinIO, which is reached through a proxy.
fn on_minio(mut site: Site) -> (Site, Proxy, Process) {
    let address = free_address("127.0.0.1");
    let (server, proxy) = (minio(&site, &address), Proxy::before(&address));
    site.variables = s3_variables(&proxy.address);
    (site.with_small_set(), proxy, server)
}

fn ends_calmly(site: &Site, client: Process) {
    assert_eq!(client.finish().expect(0)["weights_sha256"], calm_weights());
    let count = |folder| {
        fs::read_dir(site.path("minio/bucket/some/prefix").join(folder)).map_or(0, Iterator::count)
    };
    wait_until("only the model is left", || (count("jobs/job") == 3).then_some(()));
}

#[test]
#[ignore = "needs `minio` on the PATH"]
fn killing_a_worker_then_the_coordinator_then_everything() {
    let (site, _, _minio) = on_minio(Site::new());
    // A bucket is never given an embedded cluster unasked.
    let train = format!("{TRAIN} --min-workers 3 --checkpoint-every 1");
    let client = site.start(&train);
    client.wait_to_say("Waiting for the coordinator");
    let mut cluster = site.cluster(&[1, 1, 1]);
    cluster.push(site.standby());
    site.status_at_step(3);
    cluster.remove(1);
    site.status_at_step(7);
    cluster.remove(0);
    site.status_at_step(13);
    drop((client, cluster));
    ends_calmly(&site, site.start(&format!("{train} --local 2")));
}

#[test]
#[ignore = "needs `minio` on the PATH"]
fn a_worker_and_a_coordinator_paused_past_their_leases_and_resumed() {
    let (site, _, _minio) = on_minio(Site::new());
    let (mut cluster, standby) = (site.cluster(&[1, 1]), site.standby());
    let client = site.start(&format!("{TRAIN} --min-workers 2 --checkpoint-every 1"));
    site.status_at_step(3);
    cluster[2].signal("STOP");
    site.status_when("its lease has expired", |status| status["workers"] == 1);
    let old = cluster.remove(0);
    old.signal("STOP");
    cluster[1].signal("CONT");
    standby.wait_to_say("coordinating");
    old.signal("CONT");
    old.finish().expect_failure(1, "another coordinator has taken over");
    ends_calmly(&site, client);
}

#[test]
#[ignore = "needs `minio` on the PATH"]
fn a_store_that_gives_503s_then_stalls_then_is_down_for_a_minute() {
    // It mostly waits, so it need not take its turn.
    let (site, proxy, _minio) = on_minio(Site::unqueued());
    proxy.set(Mood::Flaky);
    let _cluster = (site.cluster(&[1, 1]), site.standby());
    let client = site.start(&format!("{TRAIN} --min-workers 2 --checkpoint-every 0"));
    for (step, mood, seconds) in [(6, Mood::Stalled, 12), (12, Mood::Down, 60)] {
        assert_eq!(site.status_at_step(step)["state"], "running");
        let faults = proxy.faults();
        proxy.set(mood);
        sleep(Duration::from_secs(seconds));
        assert!(faults > 10 && proxy.faults() > faults);
        proxy.set(Mood::Calm);
    }
    ends_calmly(&site, client);
}

#[test]
#[ignore = "needs `minio` on the PATH"]
fn a_worker_needs_no_room_on_any_disk() {
    let (site, _, _minio) = on_minio(Site::new());
    let _cluster = site.cluster(&[]);
    // Any byte written to a file would kill it.
    let _worker =
        site.start_within(&["sh", "-c", "ulimit -f 0; exec \"$@\" >/dev/null 2>&1", "-"], "worker");
    ends_calmly(&site, site.start(TRAIN));
}

/// A network namespace at the far end of a link.
struct Island(String);

impl Island {
    const SHORE: &str = "10.213.77.1";

    fn new() -> Self {
        let island = Self(format!("fm{}", std::process::id()));
        island.ip("netns add NAME");
        island.ip("link add NAME type veth peer name far netns NAME");
        island.ip(&format!("address add {}/30 dev NAME", Self::SHORE));
        island.ip("-n NAME address add 10.213.77.2/30 dev far");
        island.ip("-n NAME link set far up");
        island.ip("link set NAME up");
        island
    }

    fn ip(&self, words: &str) {
        let done =
            Command::new("ip").args(words.replace("NAME", &self.0).split(' ')).output().unwrap();
        assert!(done.status.success() || std::thread::panicking(), "ip {words}: {done:?}");
    }
}

impl Drop for Island {
    fn drop(&mut self) {
        self.ip("link delete NAME");
        self.ip("netns delete NAME");
    }
}

#[test]
#[ignore = "needs `minio` and `ip` on the PATH, and root"]
fn a_worker_cut_off_by_a_partition_is_left_behind_and_rejoins_when_it_heals() {
    let (mut site, island) = (Site::new(), Island::new());
    let address = free_address(Island::SHORE);
    let _minio = minio(&site, &address);
    site.variables = s3_variables(&address);
    let site = site.with_small_set();
    let _coordinator = site.start(&format!("coordinator --listen {}:0", Island::SHORE));
    let _far = site.start_within(&["ip", "netns", "exec", &island.0], "worker --threads 1");
    let near = site.start("worker --threads 1");
    let client = site.start(&format!("{TRAIN} --min-workers 2"));
    let before = site.status_at_step(3)["step"].as_u64().unwrap();
    island.ip("-n NAME link set far down");
    site.status_when("the near worker goes on alone", |status| {
        status["workers"] == 1 && status["step"].as_u64() > Some(before + 1)
    });
    drop(near);
    island.ip("-n NAME link set far up");
    ends_calmly(&site, client);
}

#[test]
#[ignore = "needs `garage` on the PATH"]
fn garage_is_refused_with_its_cause() {
    let (mut site, address) = (Site::new(), free_address("127.0.0.1"));
    let _garage = garage(&site, &address);
    site.variables = s3_variables(&address);
    let refused = site.run("coordinator --listen 127.0.0.1:0");
    refused.expect_failure(1, "ignores conditional writes");
    assert!(!refused.stderr.contains(SECRET));
}

#[test]
#[ignore = "needs `minio` on the PATH"]
fn a_source_in_a_bucket_packs_to_the_same_dataset_as_in_a_folder() {
    let (site, _, _minio) = on_minio(Site::new());
    let endpoint = &site.variables.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap().1;
    let mut bucket = AmazonS3Builder::new()
        .with_bucket_name("bucket")
        .with_endpoint(endpoint)
        .with_allow_http(true);
    bucket = bucket.with_access_key_id(KEY_ID).with_secret_access_key(SECRET);
    let (bucket, table) =
        (bucket.build().unwrap(), fs::read_to_string(drawings().join("small.csv")).unwrap());
    let files =
        table.lines().skip(1).map(|row| row.split(',').next().unwrap()).chain(["small.csv"]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        for file in files {
            bucket
                .put(
                    &format!("my photos/{file}").into(),
                    fs::read(drawings().join(file)).unwrap().into(),
                )
                .await
                .unwrap();
        }
    });
    let packed = site.json("pack s3://bucket/my%20photos --name again");
    assert_eq!(packed["digest"], site.json("inspect small")["digest"]);
}
