//! Who may talk to a coordinator.

use std::{fs, os::unix::fs::PermissionsExt};

use fieldmark_common::{
    Name,
    access::{Scope, Token},
    client,
    ledger::Term,
};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;
use tonic::{
    Code, Request,
    client::Grpc,
    transport::{Channel, Endpoint},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{
    harness::{Site, TRAIN},
    servers::free_address,
};

/// The path of every call in the protos, and reflection's.
fn paths() -> Vec<String> {
    let mut paths = Vec::from(["v1", "v1alpha"].map(|version| {
        format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    }));
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/proto/fieldmark/v1")).unwrap() {
        let (text, mut service) = (fs::read_to_string(file.unwrap().path()).unwrap(), "");
        for words in text.lines().map(|line| Vec::from_iter(line.trim().split([' ', '(']))) {
            match words[..] {
                ["service", name, ..] => service = name,
                ["rpc", name, ..] => paths.push(format!("/fieldmark.v1.{service}/{name}")),
                _ => {}
            }
        }
    }
    paths
}

/// How a call with one empty message ends.
async fn knock(channel: &Channel, path: &str, token: Option<&str>) -> Code {
    let (mut grpc, mut request) = (Grpc::new(channel.clone()), Request::new(()));
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    if grpc.ready().await.is_err() {
        return Code::Unavailable;
    }
    let answer = grpc
        .server_streaming(
            request,
            path.parse().unwrap(),
            tonic_prost::ProstCodec::<(), ()>::default(),
        )
        .await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// What a client makes of the files that `credentials` wrote.
async fn dial(site: &Site, folder: &str) -> (Channel, String) {
    let [address, certificate, token] =
        ["address", "ca.pem", "token"].map(|file| site.read(&format!("{folder}/{file}")));
    (
        client::connect(&Term { number: 0, address, certificate, embedded: false, nonce: 0 })
            .await
            .unwrap(),
        token,
    )
}

const LIST: &str = "/fieldmark.v1.JobService/ListJobs";

fn hello(protocol: u32) -> impl tonic::IntoStreamingRequest<Message = pb::WorkRequest> {
    let hello = pb::Hello {
        protocol,
        device: "cpu".into(),
        precision: pb::Precision::F32.into(),
        replica: None,
    };
    tokio_stream::once(pb::WorkRequest { message: Some(pb::work_request::Message::Hello(hello)) })
}

#[tokio::test]
async fn every_call_but_health_needs_tls_and_a_token_whose_scope_covers_it() {
    let site = Site::new();
    let _cluster = site.cluster(&[]);
    site.json("credentials --out full");
    site.json("credentials --out label --scope label");
    let ((channel, full), label) = (dial(&site, "full").await, site.read("label/token"));
    let plain = Endpoint::from_shared(format!("http://{}", site.read("full/address")))
        .unwrap()
        .connect_lazy();
    assert_eq!(paths().len(), 15);
    for path in paths() {
        assert_eq!(knock(&channel, &path, None).await, Code::Unauthenticated, "{path}");
        assert_eq!(knock(&channel, &path, Some("wrong")).await, Code::Unauthenticated, "{path}");
        assert!(
            matches!(
                knock(&plain, &path, Some(&full)).await,
                Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Internal
            ),
            "{path}"
        );
        let is_for_labelling =
            ["LabelService", "PredictService", "GetJob", "WatchJob", "reflection"]
                .iter()
                .any(|word| path.contains(word));
        for (token, is_allowed) in
            [(&label, is_for_labelling), (&full, !path.contains("WorkerService"))]
        {
            let code = knock(&channel, &path, Some(token)).await;
            assert!(
                code != Code::Unauthenticated && (code != Code::PermissionDenied) == is_allowed,
                "{path}: {code}"
            );
        }
    }
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn credentials_outlast_a_takeover_are_nowhere_in_the_store_and_can_be_revoked() {
    let site = Site::new().with_small_set();
    let coordinator = format!("coordinator --listen {}", free_address("127.0.0.1"));
    let first = site.start(&coordinator);
    first.wait_to_say("coordinating");
    let made = site.json("credentials --out team");
    let standby = site.start(&coordinator);
    standby.wait_to_say("standing by");
    drop(first);
    standby.wait_to_say("coordinating");
    let (channel, token) = dial(&site, "team").await;
    assert_eq!(knock(&channel, LIST, Some(&token)).await, Code::Ok);

    for file in site.stored("/cluster/") {
        let text = format!("{} {}", file.display(), fs::read_to_string(&file).unwrap());
        assert!(!text.contains(&token) && !text.contains("PRIVATE KEY"), "{text}");
    }
    for file in ["team/token", "state/fieldmark/authority.pem"] {
        assert_eq!(fs::metadata(site.path(file)).unwrap().permissions().mode() & 0o077, 0);
    }

    // Revoking it ends even a stream that is open.
    site.json(&format!("{TRAIN} --detach"));
    let mut watch = Request::new(pb::WatchJobRequest { name: "job".into() });
    watch.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let mut news = pb::job_service_client::JobServiceClient::new(channel.clone())
        .watch_job(watch)
        .await
        .unwrap()
        .into_inner();
    news.message().await.unwrap();
    assert_eq!(
        site.json("credentials --list")["credentials"],
        serde_json::json!([{ "id": made["id"], "scope": "full" }])
    );
    site.json(&format!("credentials --revoke {}", made["id"].as_str().unwrap()));
    assert_eq!(news.message().await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(knock(&channel, LIST, Some(&token)).await, Code::Unauthenticated);
}

#[tokio::test]
async fn a_users_own_certificate_serves_and_its_key_stays_out_of_the_store() {
    let site = Site::new();
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(site.path("both.pem"), own.cert.pem() + &own.signing_key.serialize_pem()).unwrap();
    let coordinator = site.start("coordinator --listen 127.0.0.1:0 --advertise localhost --tls-cert both.pem --tls-key both.pem --tls-ca both.pem");
    coordinator.wait_to_say("coordinating");
    site.start("worker").wait_to_say("working on");
    site.json("credentials --out team");
    assert_eq!(site.read("team/ca.pem").replace('\r', ""), own.cert.pem());
    let (channel, token) = dial(&site, "team").await;
    assert_eq!(knock(&channel, LIST, Some(&token)).await, Code::Ok);
}

#[tokio::test]
async fn no_name_in_a_request_can_leave_the_store_and_no_message_pass_its_limit() {
    let site = Site::new().with_small_set();
    let _cluster = site.cluster(&[]);
    let (store, term) = site.store_and_term().await;
    let mut jobs = Token::register(&store, Scope::Full)
        .await
        .unwrap()
        .jobs(client::connect(&term).await.unwrap());
    for bad in ["../x", "..", "/x", "a/../../x", "a\\..\\x", "%2e%2e/x"] {
        assert!(bad.parse::<Name>().is_err());
        let train = |dataset: &str, settings| {
            Kind::Train(pb::TrainJob { dataset: dataset.into(), settings: Some(settings) })
        };
        let none = pb::TrainSettings::default;
        for (name, kind) in [
            (bad, train("small", none())),
            ("a", train(bad, none())),
            ("a", train("small", pb::TrainSettings { weights: Some(bad.into()), ..none() })),
            ("a", Kind::Evaluate(pb::EvaluateJob { model: bad.into(), ..Default::default() })),
            ("a", Kind::Label(pb::LabelJob { dataset: "small".into(), detector: bad.into() })),
        ] {
            let refusal = jobs
                .submit_job(pb::SubmitJobRequest {
                    name: name.into(),
                    kind: Some(kind),
                    options: None,
                })
                .await;
            assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument, "{bad}");
        }
        assert_eq!(
            jobs.remove_job(pb::RemoveJobRequest { name: bad.into() }).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }
    let huge = jobs.get_job(pb::GetJobRequest { name: "x".repeat(5 << 20) }).await;
    assert_eq!(huge.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test]
async fn a_worker_of_another_protocol_is_refused_with_the_remedy() {
    let site = Site::new();
    let _cluster = site.cluster(&[]);
    let (store, term) = site.store_and_term().await;
    let mut worker = Token::register(&store, Scope::Member)
        .await
        .unwrap()
        .work(client::connect(&term).await.unwrap());
    let refusal = worker.work(hello(pb::PROTOCOL + 1)).await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition);
    assert!(refusal.message().contains("one version"));
}
