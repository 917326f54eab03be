//! Who may talk to a coordinator.

use fieldmark_common::{
    Store,
    access::{Scope, Token},
    client,
};
use fieldmark_proto as pb;
use pb::{job_service_client::JobServiceClient, worker_service_client::WorkerServiceClient};
use tonic::{Code, transport::Endpoint};

use crate::harness::Site;

fn hello(protocol: u32) -> impl tonic::IntoStreamingRequest<Message = pb::WorkRequest> {
    let hello = pb::Hello { protocol, device: "cpu".into(), precision: pb::Precision::F32.into() };
    tokio_stream::once(pb::WorkRequest { message: Some(pb::work_request::Message::Hello(hello)) })
}

#[tokio::test]
async fn every_call_needs_tls_and_a_token_that_the_store_knows() {
    let site = Site::new();
    let _cluster = site.cluster(&[]);
    let (store, term) = site.store_and_term().await;
    let channel = client::connect(&term).await.unwrap();

    let mut stranger =
        Token::register(&Store::in_memory(), Scope::Member).await.unwrap().jobs(channel.clone());
    let refusals = [
        stranger.submit_job(pb::SubmitJobRequest::default()).await.err(),
        stranger.get_job(pb::GetJobRequest::default()).await.err(),
        stranger.list_jobs(pb::ListJobsRequest::default()).await.err(),
        stranger.watch_job(pb::WatchJobRequest::default()).await.err(),
        stranger.cancel_job(pb::CancelJobRequest::default()).await.err(),
        stranger.resume_job(pb::ResumeJobRequest::default()).await.err(),
        JobServiceClient::new(channel.clone())
            .list_jobs(pb::ListJobsRequest::default())
            .await
            .err(),
        WorkerServiceClient::new(channel.clone()).work(hello(pb::PROTOCOL)).await.err(),
    ];
    assert_eq!(refusals.map(|refusal| refusal.unwrap().code()), [Code::Unauthenticated; 8]);

    let token = Token::register(&store, Scope::Member).await.unwrap();
    token.jobs(channel).list_jobs(pb::ListJobsRequest::default()).await.unwrap();
    let plain = Endpoint::from_shared(format!("http://{}", term.address)).unwrap().connect_lazy();
    assert!(token.jobs(plain).list_jobs(pb::ListJobsRequest::default()).await.is_err());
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
