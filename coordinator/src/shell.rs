//! The loop that feeds the [`Scheduler`] and performs its effects.

use std::{collections::BTreeMap, time::Duration};

use fieldmark_common::{
    Name, Store,
    job::Job,
    ledger::Record,
    log::{self, Log},
    spec::JobSpec,
    task::Work,
};
use fieldmark_proto as pb;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::scheduler::{
    Answer, Effect, ErrandId, Event, OptionChanges, Refusal, Scheduler, WorkerId,
};

const TICK: Duration = Duration::from_millis(100);
/// How often to look for a successor, which an idle coordinator would otherwise never notice.
const FENCE_CHECK: Duration = Duration::from_secs(1);
/// How long a log entry is tried before the coordinator gives up.
const APPEND_PATIENCE: Duration = Duration::from_secs(120);
const ERRAND_PATIENCE: Duration = Duration::from_secs(120);
/// How often an errand is tried. Few, since a picture may be what killed the worker.
pub const ERRAND_ATTEMPTS: u32 = 2;
pub const MISFIT: &str = "a worker's output did not fit its task";

pub type Outbox = mpsc::UnboundedSender<Result<pb::WorkResponse, Status>>;

enum Message {
    Event(Instant, Event, Option<oneshot::Sender<Result<(), Refusal>>>),
    Connect(WorkerId, Outbox),
    Errand(Name, Box<Work>, oneshot::Sender<Answer>),
    Read(Box<dyn FnOnce(&Scheduler) + Send>),
    CheckFence,
}

/// The services' way into the loop.
#[derive(Clone)]
pub struct Handle {
    inbox: mpsc::UnboundedSender<Message>,
    /// Changes with every log entry.
    pub recorded: watch::Receiver<()>,
}

pub fn stopping() -> Status {
    Status::unavailable("the coordinator is stopping")
}

impl Handle {
    /// Events carry the time of their arrival, so a slow log write expires nobody's lease.
    pub fn tell(&self, event: Event) {
        let _ = self.inbox.send(Message::Event(Instant::now(), event, None));
    }

    pub fn connect(&self, worker: WorkerId, outbox: Outbox) {
        let _ = self.inbox.send(Message::Connect(worker, outbox));
    }

    /// Returns once the event's records are durable.
    pub async fn ask(&self, event: Event) -> Result<(), Status> {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(Message::Event(Instant::now(), event, Some(reply)));
        Ok(answer.await.map_err(|_| stopping())??)
    }

    /// Has some worker apply the model that the job `model` made.
    pub async fn errand(&self, model: Name, work: Work) -> Result<Answer, Status> {
        let (reply, answer) = oneshot::channel();
        let _ = self.inbox.send(Message::Errand(model, Box::new(work), reply));
        match tokio::time::timeout(ERRAND_PATIENCE, answer).await {
            Ok(answer) => answer.map_err(|_| stopping()),
            Err(_) => Ok(Err("no worker answered in time".into())),
        }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Scheduler) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let read = move |scheduler: &Scheduler| drop(reply.send(read(scheduler)));
        let _ = self.inbox.send(Message::Read(Box::new(read)));
        Ok(answer.await.map_err(|_| stopping())??)
    }

    pub async fn job(&self, name: &Name) -> Result<Job, Status> {
        let name = name.clone();
        self.read(move |scheduler| scheduler.job(&name).cloned()).await
    }

    pub async fn status(&self, job: Name) -> Result<pb::JobStatus, Status> {
        self.read(move |scheduler| scheduler.status(&job)).await
    }

    /// Returns the status of the last of `jobs`, once all are durable.
    pub async fn submit(
        &self,
        jobs: Vec<(Name, JobSpec)>,
        options: OptionChanges,
    ) -> Result<pb::JobStatus, Status> {
        let (last, _) = jobs.last().cloned().expect("a submission has a job");
        self.ask(Event::Submit { jobs, options }).await?;
        self.status(last).await
    }

    async fn keep_time(self) {
        let (mut tick, mut fence) =
            (tokio::time::interval(TICK), tokio::time::interval(FENCE_CHECK));
        while !self.inbox.is_closed() {
            tokio::select! {
                _ = tick.tick() => self.tell(Event::Tick),
                _ = fence.tick() => drop(self.inbox.send(Message::CheckFence)),
            }
        }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownJob(_) => Self::not_found(refusal.to_string()),
            Refusal::Unfinished(_) | Refusal::Needed { .. } => {
                Self::failed_precondition(refusal.to_string())
            }
            Refusal::TooManyJobs => Self::resource_exhausted(refusal.to_string()),
            Refusal::Differs { .. } => Self::already_exists(refusal.to_string()),
        }
    }
}

pub struct Shell {
    scheduler: Scheduler,
    log: Log,
    store: Store,
    inbox: mpsc::UnboundedReceiver<Message>,
    outboxes: BTreeMap<WorkerId, Outbox>,
    errands: BTreeMap<ErrandId, oneshot::Sender<Answer>>,
    errands_seen: u64,
    recorded: watch::Sender<()>,
    background: TaskTracker,
    started: Instant,
}

impl Shell {
    /// `log` must end with our term.
    pub fn new(store: Store, log: Log) -> (Self, Handle) {
        let (sender, inbox) = mpsc::unbounded_channel();
        let (recorded, watcher) = watch::channel(());
        let shell = Self {
            scheduler: Scheduler::new(log.ledger().clone()),
            log,
            store,
            inbox,
            outboxes: BTreeMap::new(),
            errands: BTreeMap::new(),
            errands_seen: 0,
            recorded,
            background: TaskTracker::new(),
            started: Instant::now(),
        };
        let handle = Handle { inbox: sender, recorded: watcher };
        tokio::spawn(handle.clone().keep_time());
        (shell, handle)
    }

    /// Runs until the scheduler has stopped, or the log is lost.
    pub async fn run(mut self) -> Result<(), log::Error> {
        let (fenced, mut successor) = mpsc::channel(1);
        while !self.scheduler.has_stopped() {
            let message = tokio::select! {
                Some(message) = self.inbox.recv() => message,
                Some(next) = successor.recv() => {
                    // Unless we wrote that entry ourselves in the meantime.
                    if next == self.log.next_key() { return Err(log::Error::Fenced) }
                    continue;
                }
            };
            match message {
                Message::Connect(worker, outbox) => drop(self.outboxes.insert(worker, outbox)),
                Message::Errand(model, work, reply) => {
                    self.errands_seen += 1;
                    let errand = ErrandId(self.errands_seen);
                    self.errands.insert(errand, reply);
                    let _ =
                        self.step(Instant::now(), Event::Errand { errand, model, work }).await?;
                }
                Message::Read(read) => read(&self.scheduler),
                Message::Event(time, event, reply) => {
                    let outcome = self.step(time, event).await?;
                    reply.map(|reply| reply.send(outcome));
                }
                // Off the loop, since a bucket's latency would hold up a round.
                Message::CheckFence => {
                    let (store, next, fenced) =
                        (self.store.clone(), self.log.next_key(), fenced.clone());
                    tokio::spawn(async move {
                        if let Ok(true) = store.exists(&next).await {
                            let _ = fenced.send(next).await;
                        }
                    });
                }
            }
        }
        self.background.close();
        self.background.wait().await;
        Ok(())
    }

    async fn step(
        &mut self,
        time: Instant,
        event: Event,
    ) -> Result<Result<(), Refusal>, log::Error> {
        if let Event::Left(worker) = event {
            self.outboxes.remove(&worker);
        }
        match self.scheduler.step(time.duration_since(self.started), event) {
            Ok(effects) => {
                for effect in effects {
                    self.perform(effect).await?;
                }
                Ok(Ok(()))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    async fn perform(&mut self, effect: Effect) -> Result<(), log::Error> {
        let store = self.store.unsynced();
        match effect {
            Effect::Record(record) => self.append(&record).await?,
            Effect::Send(worker, order) => {
                // A closed stream is followed by its own `Left`.
                if let Some(outbox) = self.outboxes.get(&worker) {
                    let _ = outbox.send(Ok(order.into()));
                }
            }
            Effect::Dismiss(worker) => {
                tracing::warn!(worker = worker.0, "a worker's lease expired");
                let expired = Status::aborted("the worker's lease expired");
                if let Some(outbox) = self.outboxes.remove(&worker) {
                    let _ = outbox.send(Err(expired));
                }
            }
            Effect::Farewell(worker) => drop(self.outboxes.remove(&worker)),
            Effect::Answer(errand, answer) => {
                drop(self.errands.remove(&errand).map(|reply| reply.send(answer)))
            }
            Effect::Delete(key) => self.tidy(async move { store.delete(&key).await }),
            Effect::DeleteUnder(key) => self.tidy(async move { store.delete_under(&key).await }),
        }
        Ok(())
    }

    /// Deletes in the background. A failure wastes space, and nothing else.
    pub fn tidy(
        &self,
        delete: impl Future<Output = Result<(), fieldmark_common::store::Error>> + Send + 'static,
    ) {
        self.background.spawn(async move {
            if let Err(error) = delete.await {
                tracing::warn!("{error}");
            }
        });
    }

    async fn append(&mut self, record: &Record) -> Result<(), log::Error> {
        let deadline = Instant::now() + APPEND_PATIENCE;
        loop {
            match self.log.append(record).await {
                Err(log::Error::Store(error)) if Instant::now() < deadline => {
                    tracing::warn!("{error}; trying again");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                other => break other?,
            }
        }
        match record {
            Record::Accepted { job, .. } => tracing::info!(%job, "accepted"),
            Record::Changed { job, change } => tracing::info!(%job, "{change}"),
            Record::Removed(jobs) => jobs.iter().for_each(|job| tracing::info!(%job, "removed")),
            Record::Term(_) => {}
        }
        self.recorded.send_replace(());
        Ok(())
    }
}
