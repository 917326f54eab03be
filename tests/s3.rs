//! A cluster on a real S3 server.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::harness::{Site, TRAIN, calm_weights, wait_until};

#[test]
#[ignore = "needs `minio` on the PATH"]
fn a_cluster_on_minio_survives_a_total_loss_with_the_calm_weights() {
    let mut site = Site::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    fs::create_dir_all(site.path("minio/bucket")).unwrap();
    let mut minio = Command::new("minio");
    minio.args(["server", "--address", &address]).arg(site.path("minio"));
    minio
        .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
    minio.envs([("MINIO_ROOT_USER", "tester"), ("MINIO_ROOT_PASSWORD", "not-a-secret")]);
    let _minio = site.spawn(minio);
    wait_until("MinIO listens", || TcpStream::connect(&address).ok());
    site.variables = vec![
        ("FIELDMARK_STORE", "s3://bucket/some/prefix".into()),
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ALLOW_HTTP", "true".into()),
        ("AWS_ACCESS_KEY_ID", "tester".into()),
        ("AWS_SECRET_ACCESS_KEY", "not-a-secret".into()),
    ];
    let site = site.with_small_set();

    // A bucket is never given an embedded cluster unasked.
    let train = format!("{TRAIN} --min-workers 2 --checkpoint-every 1");
    let client = site.start(&train);
    client.wait_to_say("Waiting for the coordinator");
    let cluster = site.cluster(&[1, 1]);
    site.status_at_step(10);
    drop((client, cluster));

    assert_eq!(site.json(&format!("{train} --local 2"))["weights_sha256"], calm_weights());
    let count = |folder| {
        fs::read_dir(site.path("minio/bucket/some/prefix").join(folder)).map_or(0, Iterator::count)
    };
    assert_eq!((count("jobs/job"), count("exchange")), (2, 0));
}
