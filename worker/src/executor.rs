//! Does a worker's tasks one after another, on a thread of its own, so that heartbeats never wait
//! for arithmetic.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
};

use fieldmark_common::{
    Store,
    task::{Output, Report, Survivor, Task, TrainWork, Work},
};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::{
    runtime::Handle,
    sync::{mpsc::UnboundedSender, oneshot},
};

use crate::{
    Error, Options,
    fault::Fault,
    machine::{Lease, Machine, Remainder},
    mapper::Mapper,
    trainer::Trainer,
};

enum Command {
    Run(Box<Task>, UnboundedSender<Report>),
    Release,
    Describe(oneshot::Sender<Option<Survivor>>),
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

    /// The replica that is left once the task under way has ended.
    pub async fn survivor(&self) -> Option<Survivor> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Describe(reply));
        answer.await.ok().flatten()
    }

    fn send(&self, command: Command) {
        self.0.send(command).expect("the executor outlives its tasks' panics");
    }
}

/// What is kept from one task to the next.
#[derive(Default)]
struct Loaded {
    trainer: Option<Trainer>,
    mapper: Mapper,
}

/// Tasks run in `pool`, so that all their arithmetic and decoding keeps to the worker's threads.
fn obey(machine: &Machine, pool: &ThreadPool, commands: mpsc::Receiver<Command>) {
    let mut loaded = Loaded::default();
    for command in commands {
        let (task, reporter) = match command {
            Command::Run(task, reporter) if !reporter.is_closed() => (task, reporter),
            Command::Run(..) => continue,
            Command::Release => {
                loaded.release();
                continue;
            }
            Command::Describe(reply) => {
                let _ = reply.send(loaded.trainer.as_ref().map(Trainer::survivor));
                continue;
            }
        };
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
            Err(fault) => report(Err(fault)),
        }
    }
}

impl Loaded {
    fn release(&mut self) {
        self.trainer = None;
        self.mapper.release();
    }

    /// What a task uses is taken out for it, so a failure leaves nothing half changed behind.
    fn start(&mut self, machine: &Machine, lease: &Lease, work: Work) -> Result<Remainder, Fault> {
        match work {
            Work::Train(TrainWork { origin, updates, round, action }) => {
                let mut trainer = match origin {
                    Some(origin) => {
                        self.release();
                        Trainer::load(machine, lease.job.clone(), origin)?
                    }
                    None => self.trainer.take().ok_or(Fault::OutOfStep)?,
                };
                trainer.catch_up(machine, &updates, round)?;
                let remainder = trainer.act(machine, lease, action)?;
                self.trainer = Some(trainer);
                Ok(remainder)
            }
            Work::Map(work) => {
                let mut mapper = std::mem::take(&mut self.mapper);
                let remainder = mapper.start(machine, lease, &work)?;
                self.mapper = mapper;
                Ok(remainder)
            }
        }
    }
}
