//! The gRPC service that answers one photo a call.

use fieldmark_common::wire::parse;
use fieldmark_proto as pb;
use tonic::{Code, Request, Response, Status};

use crate::{
    Reply,
    batcher::{Batcher, Model},
    shell::Handle,
};

pub struct PredictService {
    shell: Handle,
    batcher: Batcher,
}

impl PredictService {
    pub fn new(shell: Handle) -> Self {
        Self { batcher: Batcher::start(shell.clone()), shell }
    }

    async fn model(&self, name: &str) -> Result<Model, Status> {
        let name = parse("model", name)?;
        let job = self.shell.job(&name).await.map_err(|status| match status.code() {
            Code::NotFound => Status::not_found(format!("no model is named {name}")),
            _ => status,
        })?;
        match job.model {
            Some(model) => {
                Ok(Model { name, card: model.card, is_detector: job.spec.makes_detector() })
            }
            None if job.spec.trains_on().is_some() => Err(Status::failed_precondition(format!(
                "the job {name} has not finished training"
            ))),
            None => Err(Status::failed_precondition(format!(
                "the job {name} makes no model: it is a `{}`",
                job.spec.kind()
            ))),
        }
    }
}

#[tonic::async_trait]
impl pb::predict_service_server::PredictService for PredictService {
    async fn predict(&self, request: Request<pb::PredictRequest>) -> Reply<pb::PredictResponse> {
        let pb::PredictRequest { model, photo } = request.into_inner();
        self.batcher.predict(self.model(&model).await?, photo).await.map(Response::new)
    }
}
