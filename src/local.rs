//! Workers inside this process.

use std::num::NonZeroUsize;

use fieldmark_common::{Store, access::Token};
use fieldmark_worker::{Device, Options};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::args::WorkerArgs;

/// All the devices, and the threads of one of `count` workers.
pub fn options(args: &WorkerArgs, count: usize) -> Options {
    let given: Option<Vec<_>> = args.device.iter().map(|device| device.0).collect();
    let devices = given.filter(|given| !given.is_empty()).unwrap_or_else(Device::every);
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    Options { devices, threads: args.threads.map_or((cores / count).max(1), NonZeroUsize::get) }
}

/// Dropping it ends the workers.
#[derive(Default)]
pub struct LocalWorkers {
    running: JoinSet<Result<(), fieldmark_worker::Error>>,
    drain: CancellationToken,
}

impl LocalWorkers {
    /// Starts workers that share the devices and the cores.
    pub fn start(store: &Store, token: &Token, args: &WorkerArgs, count: usize) -> Self {
        let Options { devices, threads } = options(args, count);
        let drain = CancellationToken::new();
        let run = |worker: usize| {
            let devices =
                devices.iter().skip(worker % devices.len()).step_by(count).copied().collect();
            fieldmark_worker::run(
                store.clone(),
                token.clone(),
                Options { devices, threads },
                drain.clone(),
            )
        };
        Self { running: (0..count).map(run).collect(), drain }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    /// Resolves once the workers have handed their work over.
    pub async fn drain(&mut self) {
        self.drain.cancel();
        while self.running.join_next().await.is_some() {}
    }

    /// Resolves only if a worker gives up.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.running.join_next().await {
            Some(Ok(Err(error))) => error.into(),
            Some(Err(panic)) => panic.into(),
            Some(Ok(Ok(()))) | None => std::future::pending().await,
        }
    }
}
