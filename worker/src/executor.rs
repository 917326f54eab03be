//! Does a worker's tasks one after another, on a thread of its own, so that heartbeats never wait
//! for arithmetic.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
};

use fieldmark_cnn::Device;
use fieldmark_common::{
    Name, Store,
    task::{Output, Report, Task, TaskId, TrainWork, Work},
};
use futures::future::BoxFuture;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::{runtime::Handle, sync::mpsc::UnboundedSender};

use crate::{Error, Options, fault::Fault, predict::Predictor, score, trainer::Trainer};

/// What every task runs on.
pub struct Machine {
    pub store: Store,
    pub device: Device,
    pub runtime: Handle,
}

/// Names the objects that a task writes.
#[derive(Clone)]
pub struct Lease {
    pub job: Name,
    pub task: TaskId,
}

/// What is left of a task once the executor is free for the next: its last writes.
pub type Remainder = BoxFuture<'static, Result<Output, Fault>>;

enum Command {
    Run(Box<Task>, UnboundedSender<Report>),
    Release,
}

pub struct Executor(mpsc::Sender<Command>);

impl Executor {
    pub fn start(store: Store, options: Options) -> Result<Self, Error> {
        let pool = ThreadPoolBuilder::new().num_threads(options.threads).build();
        let pool = pool.map_err(|cause| Error::Threads(cause.into()))?;
        let machine = Machine { store, device: options.device, runtime: Handle::current() };
        let (sender, commands) = mpsc::channel();
        let thread = std::thread::Builder::new().name("executor".into());
        thread
            .spawn(move || obey(&machine, &pool, commands))
            .map_err(|cause| Error::Threads(cause.into()))?;
        Ok(Self(sender))
    }

    pub fn enqueue(&self, task: Task, reporter: UnboundedSender<Report>) {
        self.send(Command::Run(Box::new(task), reporter));
    }

    /// Frees what the tasks so far have loaded.
    pub fn release(&self) {
        self.send(Command::Release);
    }

    fn send(&self, command: Command) {
        self.0.send(command).expect("the executor outlives its tasks' panics");
    }
}

/// What is kept from one task to the next.
#[derive(Default)]
struct Loaded {
    trainer: Option<Trainer>,
    predictor: Option<Predictor>,
}

/// Tasks run in `pool`, so that all their arithmetic and decoding keeps to the worker's threads.
fn obey(machine: &Machine, pool: &ThreadPool, commands: mpsc::Receiver<Command>) {
    let mut loaded = Loaded::default();
    for command in commands {
        let Command::Run(task, reporter) = command else {
            loaded = Loaded::default();
            continue;
        };
        if reporter.is_closed() {
            continue;
        }
        let Task { id, job, work } = *task;
        let lease = Lease { job, task: id };
        let started =
            catch_unwind(AssertUnwindSafe(|| pool.install(|| loaded.start(machine, &lease, work))));
        let started = started.unwrap_or_else(|panic| Err(Fault::from_panic(panic)));
        let report = move |outcome: Result<Output, Fault>| {
            let outcome = outcome.inspect_err(|fault| tracing::info!(job = %lease.job, "{fault}"));
            let _ =
                reporter.send(Report { id, job: lease.job, outcome: outcome.map_err(Into::into) });
        };
        match started {
            Ok(remainder) => drop(machine.runtime.spawn(async move { report(remainder.await) })),
            Err(fault) => {
                loaded = Loaded::default();
                report(Err(fault));
            }
        }
    }
}

impl Loaded {
    fn start(&mut self, machine: &Machine, lease: &Lease, work: Work) -> Result<Remainder, Fault> {
        match work {
            Work::Train(TrainWork { origin, updates, round, action }) => {
                if let Some(origin) = origin {
                    *self = Self::default();
                    self.trainer = Some(Trainer::load(machine, origin)?);
                }
                let trainer = self.trainer.as_mut().ok_or(Fault::OutOfStep)?;
                trainer.catch_up(machine, &updates, round)?;
                trainer.act(machine, lease, action)
            }
            Work::Predict { test, images } => {
                let predictor = match self.predictor.take().filter(|loaded| loaded.is_for(&test)) {
                    Some(loaded) => loaded,
                    None => Predictor::load(machine, test)?,
                };
                self.predictor.insert(predictor).predict(machine, lease, images)
            }
            Work::Score { test, predictions } => {
                Ok(Box::pin(score::score(machine.store.clone(), test, predictions)))
            }
        }
    }
}
