//! One connection to one coordinator.

use fieldmark_common::{
    access::Token,
    client::{self, HEARTBEAT},
    ledger::Term,
    task::Order,
};
use fieldmark_proto as pb;
use pb::work_request::Message;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::executor::Executor;

/// Takes orders until the connection ends. The replica is kept, for the next coordinator to adopt.
pub async fn work(
    term: &Term,
    token: &Token,
    hello: &pb::Hello,
    executor: &mut Executor,
    drain: &CancellationToken,
) -> Result<(), Status> {
    // This waits for the executor, so a worker that hangs does not come back for more.
    let replica = executor.survivor().await.map(Into::into);
    let channel =
        client::connect(term).await.map_err(|_| Status::unavailable("it does not answer"))?;
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let send = |message| drop(outbox.send(message));
    send(Message::Hello(pb::Hello { replica, ..hello.clone() }));
    let outgoing = UnboundedReceiverStream::new(outgoing)
        .map(|message| pb::WorkRequest { message: Some(message) });
    let mut orders = token.work(channel).work(outgoing).await?.into_inner();
    tracing::info!("working on {} for the coordinator at {}", hello.device, term.address);

    // Dropping `reports` is what tells the executor that this session's tasks are void.
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    let mut is_draining = false;
    loop {
        tokio::select! {
            () = drain.cancelled(), if !is_draining => {
                is_draining = true;
                send(Message::Drain(pb::Drain {}));
            }
            order = orders.message() => match order?.map(Order::try_from).transpose()? {
                Some(Order::Task(task)) => executor.enqueue(*task, reporter.clone()),
                Some(Order::Release) => executor.release(),
                None => return Ok(()),
            },
            Some(report) = reports.recv() => send(Message::Report(report.into())),
            _ = heartbeat.tick() => send(Message::Heartbeat(pb::Heartbeat {})),
        }
    }
}
