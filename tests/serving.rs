//! `PredictService`, which must answer as `predict` does.

use std::{fs, time::Duration};

use fieldmark_common::{
    access::{Scope, Token},
    client,
};
use fieldmark_proto as pb;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use pb::predict_service_client::PredictServiceClient;
use serde_json::{Value, json};
use tonic::{Code, Status, service::interceptor::InterceptedService, transport::Channel};

use crate::{
    harness::{QUICK, Site, drawings},
    svm::with_discs,
};

type Client = PredictServiceClient<InterceptedService<Channel, Token>>;

async fn connect(site: &Site) -> Client {
    let (store, term) = site.store_and_term().await;
    let token = Token::register(&store, Scope::Label).await.unwrap();
    PredictServiceClient::with_interceptor(client::connect(&term).await.unwrap(), token)
}

/// The answer as [`essence`] gives `predict`'s.
async fn ask(client: &Client, model: &str, photo: Vec<u8>) -> Result<Value, Status> {
    let request = pb::PredictRequest { model: model.into(), photo: photo.into() };
    let pb::PredictResponse { top5, detection } =
        client.clone().predict(request).await?.into_inner();
    let guess =
        |guess: &pb::Guess| json!({ "label": guess.label, "probability": guess.probability });
    let edges = detection.and_then(|found| found.r#box).map(|at| [at.x1, at.y1, at.x2, at.y2]);
    Ok(json!([Vec::from_iter(top5.iter().map(guess)), edges, detection.map(|found| found.score)]))
}

fn essence(site: &Site, model: &str, files: &[String]) -> Vec<Value> {
    let answer = site.json(&format!("predict {model} {}", files.join(" ")));
    let essence = |each: &Value| json!([each["top5"], each["box"], each["box_score"]]);
    answer["predictions"].as_array().unwrap().iter().map(essence).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_calls_get_predicts_answers_and_a_bad_photo_fails_alone() {
    let site = with_discs(Site::new(), 3).with_small_set();
    site.json(&format!("train-detector small --name finder --method cnn {QUICK}"));
    site.json("label small --detector finder --name boxes");
    site.json(&format!("train small --name job --boxes boxes {QUICK}"));
    site.json("train-svm discs --name svm --features hsv --words 20");
    let files =
        Vec::from_iter((0..8).map(|nth| format!("{}/images/000{nth}.jpg", drawings().display())));
    let photo = |nth: usize| fs::read(&files[nth]).unwrap();

    let mut cluster = site.cluster(&[]);
    let client = &connect(&site).await;
    for (model, photo, code) in [
        ("nobody", photo(0), Code::NotFound),
        ("boxes", photo(0), Code::FailedPrecondition),
        ("job", photo(0), Code::Unavailable),
        ("job", vec![0; 33 << 20], Code::OutOfRange),
    ] {
        assert_eq!(ask(client, model, photo).await.unwrap_err().code(), code, "{model}");
    }
    cluster.push(site.start("worker --device cpu"));
    cluster[0].wait_to_say("a worker joined");

    let (models, photo) = (["job", "finder", "svm"], &photo);
    let expected = models.map(|model| essence(&site, model, &files));
    let calls = (0..8).flat_map(|nth| (0..3).map(move |model| (nth, model)));
    let checks = calls.map(async |(nth, model)| {
        let cut = photo(nth)[..nth * 100].to_vec();
        let (bad, good) =
            tokio::join!(ask(client, models[model], cut), ask(client, models[model], photo(nth)));
        assert_eq!(bad.unwrap_err().code(), Code::InvalidArgument);
        assert_eq!(good.unwrap(), expected[model][nth]);
    });
    join_all(checks).await;

    // The worker needs nothing from the store for a model that it has run.
    site.stored("/jobs/").iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(ask(client, "job", photo(0)).await.unwrap(), expected[0][0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_refuses_at_once_and_a_dead_workers_photos_go_to_another() {
    let site = with_discs(Site::new(), 3);
    site.json("train-svm discs --name svm --features hsv --words 20");
    let file = "discs/test/01/0.png";
    let (photo, expected) =
        (fs::read(site.path(file)).unwrap(), essence(&site, "svm", &[file.into()]));
    let mut cluster = site.cluster(&[1, 1]);
    cluster[0].wait_to_say("worker=2");
    let clients = join_all((0..3).map(|_| connect(&site))).await;

    cluster[1..].iter().for_each(|worker| worker.signal("STOP"));
    let calls = (0..300).map(|nth| ask(&clients[nth % 3], "svm", photo.clone()));
    let mut calls = FuturesUnordered::from_iter(calls);
    let refused = tokio::time::timeout(Duration::from_secs(60), calls.by_ref().take(44).collect());
    let refused: Vec<_> = refused.await.unwrap();
    assert!(refused.into_iter().all(|call| call.unwrap_err().code() == Code::ResourceExhausted));

    drop(cluster.pop());
    cluster[1].signal("CONT");
    let answers: Vec<_> = calls.map(Result::unwrap).collect().await;
    assert_eq!(answers, vec![expected[0].clone(); 256]);
}
