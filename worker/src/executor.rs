//! Does a worker's tasks one after another, apart from its session, so that heartbeats never wait
//! for arithmetic. Reductions and the fetching of updates do not wait for their turn.

use std::panic::AssertUnwindSafe;

use fieldmark_common::{
    Store,
    settings::Precision,
    task::{Action, MapWork, Origin, Output, Report, ServeWork, Survivor, Task, TrainWork, Work},
};
use futures::FutureExt;
use tokio::sync::{
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    oneshot,
};

use crate::{
    backend::Backend,
    exchange::{Exchange, Totals},
    fault::Fault,
    machine::{Lease, Remainder, finished},
    trainer::Trainer,
};

enum Command {
    Run(Reporter, Box<Queued>),
    Release,
    Describe(oneshot::Sender<Option<Survivor>>),
}

enum Queued {
    Train { origin: Option<Origin>, totals: Totals, round: u64, action: Action },
    Map(MapWork),
    Serve(ServeWork),
}

/// A task's lease, and the way back to the session that gave it.
struct Reporter(Lease, UnboundedSender<Report>);

impl Reporter {
    /// Reports in the background, once the task has ended.
    fn follow(self, rest: impl Future<Output = Result<Output, Fault>> + Send + 'static) {
        let Self(Lease { job, task: id }, session) = self;
        tokio::spawn(async move {
            let outcome = rest.await.inspect_err(|fault| tracing::info!(%job, "{fault}"));
            let _ = session.send(Report { id, job, outcome: outcome.map_err(Into::into) });
        });
    }
}

pub struct Executor {
    commands: UnboundedSender<Command>,
    exchange: Exchange,
    /// That of the replica which the tasks so far leave.
    precision: Precision,
}

impl Executor {
    pub fn start(store: &Store, backend: impl Backend) -> Self {
        let ((commands, queue), exchange) = (mpsc::unbounded_channel(), Exchange::new(store));
        tokio::spawn(Loaded { backend, trainer: None, exchange: exchange.clone() }.obey(queue));
        Self { commands, exchange, precision: Precision::F32 }
    }

    pub fn enqueue(&mut self, Task { id, job, work }: Task, session: UnboundedSender<Report>) {
        let (lease, exchange) = (Lease { job, task: id }, self.exchange.clone());
        let reporter = Reporter(lease.clone(), session);
        let queued = match work {
            Work::Reduce(work) => return reporter.follow(exchange.reduce(lease, work)),
            Work::Map(work) => Queued::Map(work),
            Work::Serve(work) => Queued::Serve(work),
            Work::Train(TrainWork { origin, updates, round, action }) => {
                let precision = origin.as_ref().and_then(|origin| origin.settings.precision);
                self.precision = precision.unwrap_or(self.precision);
                Queued::Train {
                    origin,
                    totals: exchange.fetch(updates, self.precision),
                    round,
                    action,
                }
            }
        };
        self.send(Command::Run(reporter, queued.into()));
    }

    /// Frees what the tasks so far have loaded.
    pub fn release(&self) {
        self.send(Command::Release);
    }

    /// The replica that is left once the task under way has ended.
    pub async fn survivor(&mut self) -> Option<Survivor> {
        let (reply, answer) = oneshot::channel();
        self.send(Command::Describe(reply));
        let survivor = answer.await.ok().flatten()?;
        self.precision = survivor.origin.settings.precision?;
        Some(survivor)
    }

    fn send(&self, command: Command) {
        self.commands.send(command).expect("the executor outlives its tasks' panics");
    }
}

/// What is kept from one task to the next.
struct Loaded<B: Backend> {
    backend: B,
    trainer: Option<Trainer<B::Learner>>,
    exchange: Exchange,
}

impl<B: Backend> Loaded<B> {
    async fn obey(mut self, mut commands: UnboundedReceiver<Command>) {
        while let Some(command) = commands.recv().await {
            match command {
                Command::Run(Reporter(_, session), _) if session.is_closed() => {}
                Command::Run(reporter, queued) => {
                    let started =
                        AssertUnwindSafe(self.start(&reporter.0, *queued)).catch_unwind().await;
                    let started = started.unwrap_or_else(|panic| Err(Fault::from_panic(panic)));
                    reporter.follow(async { started?.await });
                    if let Some(trainer) = self.trainer.as_mut().filter(|_| commands.is_empty())
                        && AssertUnwindSafe(trainer.head_start()).catch_unwind().await.is_err()
                    {
                        self.trainer = None;
                    }
                }
                Command::Release => self.release(),
                Command::Describe(reply) => {
                    drop(reply.send(self.trainer.as_ref().map(Trainer::survivor)))
                }
            }
        }
    }

    fn release(&mut self) {
        self.trainer = None;
        self.backend.release();
        self.exchange.forget();
    }

    /// The trainer is taken out for its task, so a failure leaves nothing half changed behind.
    async fn start(&mut self, lease: &Lease, queued: Queued) -> Result<Remainder, Fault> {
        match queued {
            Queued::Map(work) => self.backend.map(lease, &work),
            Queued::Serve(work) => self.backend.serve(&work).map(finished),
            Queued::Train { origin, totals, round, action } => {
                let mut trainer = match origin {
                    Some(origin) => {
                        self.release();
                        let learner = self.backend.load(&origin).await?;
                        Trainer::new(lease.job.clone(), origin, learner)
                    }
                    None => self.trainer.take().ok_or(Fault::OutOfStep)?,
                };
                trainer.catch_up(totals, round).await?;
                let remainder = trainer.act(&self.exchange, lease, action).await?;
                self.trainer = Some(trainer);
                Ok(remainder)
            }
        }
    }
}
