//! One connection to one coordinator.

use fieldmark_cnn::Device;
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
use tonic::Status;

use crate::{executor::Executor, network};

/// Takes orders until the connection ends, and returns why it did.
pub async fn work(term: &Term, token: &Token, device: Device, executor: &Executor) -> Status {
    let end = take_orders(term, token, device, executor).await;
    executor.release();
    end.err().unwrap_or_else(|| Status::unavailable("it has stopped"))
}

async fn take_orders(
    term: &Term,
    token: &Token,
    device: Device,
    executor: &Executor,
) -> Result<(), Status> {
    let channel =
        client::connect(term).await.map_err(|_| Status::unavailable("it does not answer"))?;
    let (outbox, outgoing) = mpsc::unbounded_channel();
    let send = |message| drop(outbox.send(message));
    send(Message::Hello(pb::Hello {
        protocol: pb::PROTOCOL,
        device: device.describe(),
        precision: network::fastest_precision(device).into(),
    }));
    let outgoing = UnboundedReceiverStream::new(outgoing)
        .map(|message| pb::WorkRequest { message: Some(message) });
    let mut orders = token.work(channel).work(outgoing).await?.into_inner();
    tracing::info!("working on {} for the coordinator at {}", device.describe(), term.address);

    // Dropping `reports` is what tells the executor that this session's tasks are void.
    let (reporter, mut reports) = mpsc::unbounded_channel();
    let mut heartbeat = tokio::time::interval(HEARTBEAT);
    loop {
        tokio::select! {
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
