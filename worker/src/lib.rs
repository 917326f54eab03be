//! fieldmark's worker: it finds the store's coordinator, and does the tasks that it is given.

mod backend;
mod detector;
mod devices;
mod exchange;
mod executor;
mod fault;
mod features;
mod feed;
mod inference;
mod label;
mod learner;
mod loader;
mod machine;
mod mapper;
mod network;
mod order;
mod predict;
mod rate;
mod regionlets;
mod score;
mod serve;
mod session;
mod shards;
mod svm;
mod trainer;
mod tree;

use std::time::Duration;

pub use fieldmark_cnn::{Device, PIXEL_DEVIATION, PIXEL_MEAN, Piece, from_onnx};
use fieldmark_common::{
    Store,
    access::Token,
    log::{self, Log},
};
use fieldmark_proto as pb;
use rayon::{ThreadPoolBuilder, prelude::*};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::Code;

pub use crate::{
    backend::{Backend, Learner},
    fault::Fault,
    inference::{Guess, Inference, Verdict},
    machine::{Lease, Remainder},
    network::{check_backbone, check_network, tensors_sha256, to_onnx},
    predict::{Prediction, Predictions},
    score::detection_outcome,
};
use crate::{devices::Devices, executor::Executor, machine::Machine};

/// How often to look for a coordinator while there is none.
const RETRY: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Device(#[from] fieldmark_cnn::Error),
    #[error("cannot start the worker's threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    #[error(transparent)]
    Log(#[from] log::Error),
    #[error(transparent)]
    Model(#[from] Fault),
    #[error("the coordinator refused this worker: {0}")]
    Refused(String),
}

#[derive(Clone, Debug)]
pub struct Options {
    /// At least one. Their lanes are summed before they are uploaded.
    pub devices: Vec<Device>,
    pub threads: usize,
}

impl Options {
    fn machine(self, store: Store) -> Result<Machine, Error> {
        let Self { devices, threads } = self;
        let threads = ThreadPoolBuilder::new().num_threads(threads.max(devices.len())).build()?;
        let machine = Machine { store, devices, runtime: Handle::current(), threads };
        machine.compute(|| machine.devices.par_iter().try_for_each(|device| device.check()))?;
        Ok(machine)
    }
}

/// Works for whichever coordinator the store has, now and later. Once `drain` is cancelled, it
/// returns as soon as its coordinator lets it go or is lost.
pub async fn run(
    store: Store,
    token: Token,
    options: Options,
    drain: CancellationToken,
) -> Result<(), Error> {
    let machine = options.machine(store.clone())?;
    run_on(store, token, Devices::new(machine), drain).await
}

/// [`run`], with other arithmetic.
pub async fn run_on(
    store: Store,
    token: Token,
    backend: impl Backend,
    drain: CancellationToken,
) -> Result<(), Error> {
    let hello = pb::Hello {
        protocol: pb::PROTOCOL,
        device: backend.describe(),
        precision: backend.fastest_precision().into(),
        replica: None,
    };
    let mut executor = Executor::start(&store, backend);
    let mut log = Log::open(&store).await?;
    let mut said = String::new();
    while !drain.is_cancelled() {
        // The log only moves forward, so a coordinator of an earlier term is never obeyed again.
        let news = match (log.refresh().await, &log.ledger().term) {
            (Err(log::Error::Store(error)), _) => error.to_string(),
            (Err(error), _) => return Err(error.into()),
            (Ok(()), None) => format!("waiting for a coordinator on the store {store}"),
            (Ok(()), Some(term)) => {
                let cause = match session::work(term, &token, &hello, &mut executor, &drain).await {
                    Ok(()) if drain.is_cancelled() => break,
                    Ok(()) => "it has stopped".into(),
                    Err(end) if end.code() == Code::FailedPrecondition => {
                        return Err(Error::Refused(end.message().into()));
                    }
                    Err(end) => end.message().to_owned(),
                };
                format!("waiting for a coordinator; the last, at {}: {cause}", term.address)
            }
        };
        if news != said {
            tracing::info!("{news}");
            said = news;
        }
        tokio::time::sleep(RETRY).await;
    }
    Ok(())
}
