//! The public API, as a client with no access to the store sees it.

use std::{fs, path::Path, process::Command};

use fieldmark_common::{
    access::{Scope, Token},
    client,
};
use fieldmark_proto as pb;
use pb::{label::Result as Found, label_service_client::LabelServiceClient};
use serde_json::Value;
use tokio_stream::StreamExt;
use tonic::Code;

use crate::harness::{DETECTOR, Site, drawings};

/// Every tenth is no picture.
fn pictures(count: usize) -> Vec<pb::Picture> {
    let picture = |number| {
        let name = format!("images/{number:04}.jpg");
        let mut data = fs::read(drawings().join(&name)).unwrap();
        data.truncate(if number % 10 == 9 { data.len() / 2 } else { data.len() });
        pb::Picture { name, data }
    };
    (0..count).map(picture).collect()
}

fn upload(
    name: &str,
    count: u32,
    pictures: Vec<pb::Picture>,
) -> impl tonic::IntoStreamingRequest<Message = pb::UploadPicturesRequest> {
    let first = pb::UploadPicturesRequest {
        name: name.into(),
        detector: "finder".into(),
        count,
        picture: None,
    };
    let rest = pictures
        .into_iter()
        .map(|picture| pb::UploadPicturesRequest { picture: Some(picture), ..Default::default() });
    tokio_stream::iter([first].into_iter().chain(rest))
}

#[tokio::test(flavor = "multi_thread")]
async fn streamed_and_uploaded_pictures_get_the_same_labels_and_each_bad_one_an_error() {
    let site = Site::new().with_few_boxes();
    site.json(DETECTOR);
    let mut cluster = site.cluster(&[]);
    let (store, term) = site.store_and_term().await;
    let token = Token::register(&store, Scope::Label).await.unwrap();
    let mut labels =
        LabelServiceClient::with_interceptor(client::connect(&term).await.unwrap(), token);
    let stream = |detector: &'static str| {
        let message = move |picture| pb::LabelPicturesRequest {
            detector: detector.into(),
            picture: Some(picture),
        };
        tokio_stream::iter(pictures(300).into_iter().map(message))
    };
    assert_eq!(labels.label_pictures(stream("nobody")).await.unwrap_err().code(), Code::NotFound);
    let mut unanswered = labels.label_pictures(stream("finder")).await.unwrap().into_inner();
    assert_eq!(unanswered.message().await.unwrap_err().code(), Code::Unavailable);

    // A call that brings fewer pictures than it promised records nothing.
    let cut = labels.upload_pictures(upload("job", 300, pictures(128))).await;
    assert_eq!(cut.unwrap_err().code(), Code::InvalidArgument);
    for _ in 0..2 {
        let job = labels
            .upload_pictures(upload("job", 300, pictures(300)))
            .await
            .unwrap()
            .into_inner()
            .job;
        assert_eq!(job.unwrap().state(), pb::JobState::Queued);
    }
    let other = labels.upload_pictures(upload("job", 299, pictures(299))).await;
    assert_eq!(other.unwrap_err().code(), Code::AlreadyExists);
    let page = |page_token| pb::ListLabelsRequest { name: "job".into(), page_size: 70, page_token };
    assert_eq!(
        labels.list_labels(page(String::new())).await.unwrap_err().code(),
        Code::FailedPrecondition
    );

    cluster.push(site.start("worker --threads 2"));
    assert_eq!(site.json("wait job")["failed"], 30);
    let (mut paged, mut token) = (Vec::new(), Some(String::new()));
    while let Some(next) = token {
        let page = labels.list_labels(page(next)).await.unwrap().into_inner();
        paged.extend(page.labels);
        token = Some(page.next_page_token).filter(|token| !token.is_empty());
    }
    let is_error = |label: &pb::Label| matches!(&label.result, Some(Found::Error(cause)) if cause.contains("truncated"));
    assert!(paged[..30].iter().all(|label| is_error(label) && label.image.ends_with("9.jpg")));

    let answers = labels.label_pictures(stream("finder")).await.unwrap().into_inner();
    let streamed: Vec<_> = answers.map(|answer| answer.unwrap().label.unwrap()).collect().await;
    paged.sort_by(|a, b| a.image.cmp(&b.image));
    assert_eq!((streamed.len(), streamed), (300, paged));
    crate::harness::wait_until("the streamed pictures are gone", || {
        site.stored("/exchange/").is_empty().then_some(())
    });
}

#[test]
#[ignore = "needs `grpcurl`, and `python` with grpcio-tools, on the PATH"]
fn the_examples_label_pictures_with_grpcurl_and_with_python() {
    let site = Site::new().with_few_boxes();
    site.json(DETECTOR);
    let _cluster = site.cluster(&[2]);
    site.json("credentials --out team --scope label");
    fs::write(site.path("junk.jpg"), "junk").unwrap();
    let example = |program: &str, script: &str, words: &str| {
        let mut command = Command::new(program);
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(script));
        command.args(words.split(' ')).current_dir(&site.folder);
        let finished = site.spawn(command).finish();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };

    let printed = example("sh", "label.sh", "team finder drawings/images/0001.jpg");
    let answer: Value = serde_json::from_str(&printed).unwrap();
    let predicted = example("sh", "predict.sh", "team finder drawings/images/0001.jpg");
    let predicted: Value = serde_json::from_str(&predicted).unwrap();
    assert_eq!(predicted["detection"], answer["label"]["detection"]);
    let corners =
        ["x1", "y1", "x2", "y2"].map(|edge| answer["label"]["detection"]["box"][edge].to_string());
    let streamed = example("python", "label.py", "team finder junk.jpg drawings/images/0001.jpg");
    let [bad, good] = Vec::from_iter(streamed.lines())[..] else { panic!("{streamed}") };
    assert!(
        bad.contains("not a JPEG") && good.contains(&corners.join(",")),
        "{streamed} {printed}"
    );
    assert_eq!(
        example("python", "label.py", "team finder junk.jpg drawings/images/0001.jpg --job kept"),
        streamed
    );
}
