//! Real object stores, each on a port and a folder of its own.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::harness::{Process, Site, wait_until};

pub const SECRET: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const KEY_ID: &str = "GK0123456789abcdef01234567";

pub fn free_address(host: &str) -> String {
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

pub fn s3_variables(address: &str) -> Vec<(&'static str, String)> {
    vec![
        ("FIELDMARK_STORE", "s3://bucket/some/prefix".into()),
        ("AWS_ENDPOINT_URL", format!("http://{address}")),
        ("AWS_ALLOW_HTTP", "true".into()),
        ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
    ]
}

fn serve(site: &Site, server: Command, address: &str) -> Process {
    let server = site.spawn(server);
    wait_until("the server listens", || TcpStream::connect(address).ok());
    server
}

/// Its objects are under `minio/bucket` in the site's folder.
pub fn minio(site: &Site, address: &str) -> Process {
    fs::create_dir_all(site.path("minio/bucket")).unwrap();
    let mut minio = Command::new("minio");
    minio.args(["server", "--address", address]).arg(site.path("minio"));
    minio
        .envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
    minio.envs([("MINIO_ROOT_USER", KEY_ID), ("MINIO_ROOT_PASSWORD", SECRET)]);
    serve(site, minio, address)
}

pub fn garage(site: &Site, address: &str) -> Process {
    let (folder, peers) = (site.path("garage"), free_address("127.0.0.1"));
    let settings = format!(
        "metadata_dir = {folder:?}\ndata_dir = {data:?}\nreplication_factor = 1\nrpc_bind_addr = {peers:?}\n\
         rpc_public_addr = {peers:?}\nrpc_secret = {SECRET:?}\n[s3_api]\ns3_region = \"us-east-1\"\napi_bind_addr = {address:?}\n",
        data = folder.join("data")
    );
    fs::write(site.path("garage.toml"), settings).unwrap();
    let garage = |words: &str| {
        let mut garage = Command::new("garage");
        garage.arg("--config").arg(site.path("garage.toml")).args(words.split(' '));
        garage
    };
    let server = serve(site, garage("server"), address);
    let run = |words: &str| {
        let finished = site.spawn(garage(words)).finish();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };
    run(&format!("layout assign -z here -c 1G {}", &run("node id -q")[..16]));
    run("layout apply --version 1");
    run("bucket create bucket");
    run(&format!("key import --yes {KEY_ID} {SECRET}"));
    run(&format!("bucket allow --read --write bucket --key {KEY_ID}"));
    server
}
