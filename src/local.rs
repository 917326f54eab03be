//! Workers inside this process.

use std::{convert::Infallible, num::NonZeroUsize};

use fieldmark_common::{Store, access::Token};
use fieldmark_worker::{Device, Options};
use tokio::task::JoinSet;

use crate::args::WorkerArgs;

/// Dropping it ends the workers.
#[derive(Default)]
pub struct LocalWorkers(JoinSet<Result<Infallible, fieldmark_worker::Error>>);

impl LocalWorkers {
    /// Starts `count(devices)` workers, which take the devices in turn and share the cores.
    pub fn start(
        store: &Store,
        token: &Token,
        args: WorkerArgs,
        count: impl FnOnce(usize) -> usize,
    ) -> Self {
        let devices = args.device.0.map_or_else(every_device, |device| vec![device]);
        let count = count(devices.len());
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = args.threads.map_or((cores / count).max(1), NonZeroUsize::get);
        let run = |&device| {
            fieldmark_worker::run(store.clone(), token.clone(), Options { device, threads })
        };
        Self(devices.iter().cycle().take(count).map(run).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Resolves only if a worker gives up.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.0.join_next().await {
            Some(Ok(Err(error))) => error.into(),
            Some(Err(panic)) => panic.into(),
            None => std::future::pending().await,
        }
    }
}

/// The GPUs, or else the CPU.
fn every_device() -> Vec<Device> {
    match Device::best() {
        Device::Cpu => vec![Device::Cpu],
        Device::Cuda(_) => (0..).map(Device::Cuda).take_while(|gpu| gpu.check().is_ok()).collect(),
    }
}
