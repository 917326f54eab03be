//! The gRPC service for workers: one stream each, which is also its lease.

use std::sync::atomic::{AtomicU64, Ordering};

use fieldmark_common::{
    settings::Precision,
    task::{Report, Survivor},
    wire::required,
};
use fieldmark_proto as pb;
use pb::work_request::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    gate::Pass,
    scheduler::{Event, WorkerId},
    shell::Handle,
};

pub struct WorkerService {
    pub shell: Handle,
    pub workers_seen: AtomicU64,
}

#[tonic::async_trait]
impl pb::worker_service_server::WorkerService for WorkerService {
    type WorkStream = UnboundedReceiverStream<Result<pb::WorkResponse, Status>>;

    async fn work(
        &self,
        request: Request<Streaming<pb::WorkRequest>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        let (pass, mut messages) = (Pass::of(&request), request.into_inner());
        let Some(Message::Hello(hello)) = messages.message().await?.and_then(|first| first.message)
        else {
            return Err(Status::invalid_argument("a worker's first message must be its hello"));
        };
        if hello.protocol != pb::PROTOCOL {
            return Err(Status::failed_precondition(format!(
                "this worker speaks protocol {} and the coordinator {}; run one version of \
                 fieldmark on all machines",
                hello.protocol,
                pb::PROTOCOL
            )));
        }
        let fastest = required("precision", Precision::from_wire(hello.precision)?)?;
        let survivor = hello.replica.map(Survivor::try_from).transpose()?.map(Box::new);
        let worker = WorkerId(self.workers_seen.fetch_add(1, Ordering::Relaxed) + 1);
        tracing::info!(worker = worker.0, device = hello.device, "a worker joined");

        let (outbox, orders) = mpsc::unbounded_channel();
        self.shell.connect(worker, outbox);
        self.shell.tell(Event::Joined { worker, device: hello.device, fastest, survivor });
        let shell = self.shell.clone();
        tokio::spawn(async move {
            let cause = tokio::select! {
                ended = listen(&shell, worker, messages) => ended.err(),
                refusal = pass.revoked() => Some(refusal),
            };
            tracing::info!(
                worker = worker.0,
                cause = cause.as_ref().map(Status::message),
                "a worker left"
            );
            shell.tell(Event::Left(worker));
        });
        Ok(Response::new(orders.into()))
    }
}

async fn listen(
    shell: &Handle,
    worker: WorkerId,
    mut messages: Streaming<pb::WorkRequest>,
) -> Result<(), Status> {
    while let Some(request) = messages.message().await? {
        let event = match request.message {
            Some(Message::Report(report)) => Event::Reported(worker, Report::try_from(report)?),
            Some(Message::Drain(_)) => Event::Draining(worker),
            _ => Event::Heard(worker),
        };
        if let Event::Reported(_, Report { job, outcome: Err(failure), .. }) = &event {
            tracing::info!(worker = worker.0, %job, "a task failed: {}", failure.message);
        }
        shell.tell(event);
    }
    Ok(())
}
