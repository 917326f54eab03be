//! A job that is being run: it moves from stage to stage, and decides what a failure means.

use std::time::Duration;

use fieldmark_common::{
    Name,
    job::{Ending, Job, JobSpec},
    ledger::Change,
    task::{Failure, FailureKind, Output, Report, TaskId},
};
use fieldmark_proto as pb;

use super::{
    Timestamp, WorkerId,
    cluster::{Cluster, Turn},
    mapping::Mapping,
    plan::{self, Next},
    training::Training,
};

/// Attempts at the same step before the job fails, so that a bad task cannot go on killing workers.
const MAX_ATTEMPTS: u32 = 4;
/// Workers lost within this pause count as one attempt: a whole fleet may be pre-empted at once.
const PAUSE: Duration = Duration::from_millis(500);

/// A part of a job that leases tasks to workers. It ends when [`plan::next`] names another.
pub trait Stage: Send {
    /// Takes and releases workers, and deals whatever can be dealt now.
    fn advance(&mut self, turn: &mut Turn);
    /// Whether `worker` holds `task`. Reports on other tasks are late or doubled.
    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool;
    /// Takes the output of a leased task, and says whether it is of the kind that was asked for.
    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> bool;
    /// Takes back a leased task that failed.
    fn failed(&mut self, turn: &mut Turn, task: TaskId, kind: FailureKind);
    /// Takes back all that a lost worker held, and says whether that included a task.
    fn lose(&mut self, turn: &mut Turn, worker: WorkerId) -> bool;
    fn is_over(&self, job: &Job) -> bool;
    /// Steps or parts done.
    fn position(&self) -> u64;
    fn workers(&self) -> u32;
    fn has_unsaved_work(&self) -> bool;
    fn describe(&self, status: &mut pb::JobStatus);
}

pub struct Active {
    name: Name,
    stage: Option<Box<dyn Stage>>,
    most_workers: u32,
    /// The position at which attempts were last lost, and how many.
    attempts: (u64, u32),
    paused_until: Timestamp,
    /// The store's last failure, until a task succeeds.
    trouble: Option<String>,
}

impl Active {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            stage: None,
            most_workers: 0,
            attempts: (0, 0),
            paused_until: Timestamp::ZERO,
            trouble: None,
        }
    }

    /// Does all that can be done now, and says whether the job is still active.
    pub fn advance(&mut self, cluster: &mut Cluster) -> bool {
        let turn = &mut cluster.turn(&self.name);
        if turn.job().ending.is_some() {
            return false;
        }
        if !turn.job().has_started() {
            if turn.cluster.free_workers() < turn.job().options.min_workers as usize {
                return true;
            }
            let asked = match &turn.job().spec {
                JobSpec::Train(spec) => spec.settings.precision,
                JobSpec::Evaluate(_) => None,
            };
            turn.record(Change::Started(
                asked.unwrap_or(turn.cluster.fastest_precision()),
            ));
        }
        if self
            .stage
            .take_if(|stage| stage.is_over(turn.job()))
            .is_some()
        {
            turn.release_all();
            self.attempts = (0, 0);
        }
        let stage = match (&mut self.stage, plan::next(turn.job())) {
            (Some(stage), _) => stage,
            (none, Next::Train(spec)) => none.insert(Box::new(Training::new(turn, spec))),
            (none, Next::Map { stage, parts }) => {
                none.insert(Box::new(Mapping::new(turn.job(), stage, parts)))
            }
            (_, Next::Done(scores)) => {
                let trained = turn
                    .job()
                    .model
                    .as_ref()
                    .map(|model| model.progress.workers);
                turn.end(Ending::Done {
                    scores,
                    workers: trained.unwrap_or(self.most_workers),
                });
                return false;
            }
        };
        if turn.cluster.now >= self.paused_until {
            stage.advance(turn);
        }
        self.most_workers = self.most_workers.max(stage.workers());
        true
    }

    pub fn reported(&mut self, cluster: &mut Cluster, worker: WorkerId, report: Report) {
        let turn = &mut cluster.turn(&self.name);
        let Some(stage) = self
            .stage
            .as_mut()
            .filter(|stage| stage.is_leased(worker, report.id))
        else {
            return;
        };
        let position = stage.position();
        let Failure { kind, message } = match report.outcome {
            Err(failure) => failure,
            Ok(output) => {
                if stage.finished(turn, report.id, output) {
                    self.trouble = None;
                    return;
                }
                let message = "a worker's output did not fit its task".into();
                Failure {
                    kind: FailureKind::Worker,
                    message,
                }
            }
        };
        stage.failed(turn, report.id, kind);
        match kind {
            FailureKind::Checkpoint => {}
            FailureKind::Store => {
                self.trouble = Some(message);
                self.paused_until = turn.cluster.now + PAUSE;
            }
            FailureKind::Worker => self.lose_attempt(cluster, position, &message),
            FailureKind::Diverged => turn.end(Ending::Failed(divergence(turn.job(), position))),
            FailureKind::Input => turn.end(Ending::Failed(message)),
        }
    }

    pub fn lose(&mut self, cluster: &mut Cluster, worker: WorkerId) {
        let Some(stage) = &mut self.stage else { return };
        let position = stage.position();
        if stage.lose(&mut cluster.turn(&self.name), worker) {
            let cause = "its worker died or fell silent; if it ran out of memory, raise --lanes \
                         or lower --batch or --size";
            self.lose_attempt(cluster, position, cause);
        }
    }

    fn lose_attempt(&mut self, cluster: &mut Cluster, position: u64, cause: &str) {
        if cluster.now < self.paused_until {
            return;
        }
        let attempts = if self.attempts.0 == position {
            self.attempts.1 + 1
        } else {
            1
        };
        self.attempts = (position, attempts);
        if attempts >= MAX_ATTEMPTS {
            cluster.turn(&self.name).end(Ending::Failed(format!(
                "the same task failed {attempts} times, last because {cause}. \
                 `fieldmark resume {}` tries again",
                self.name
            )));
        } else if attempts > 1 {
            self.paused_until = cluster.now + PAUSE;
        }
    }

    pub fn has_unsaved_work(&self) -> bool {
        self.stage
            .as_ref()
            .is_some_and(|stage| stage.has_unsaved_work())
    }

    /// Adds what the log does not know to the job's recorded status.
    pub fn describe(&self, cluster: &Cluster, status: &mut pb::JobStatus) {
        if let Some(stage) = &self.stage {
            status.workers = stage.workers();
            stage.describe(status);
        }
        let trouble = self
            .trouble
            .as_ref()
            .map(|cause| format!("the store: {cause}"));
        if status.workers > 0 || trouble.is_some() {
            status.set_state(pb::JobState::Running);
            status.waiting_for = trouble;
        } else if status.min_workers > 1 {
            let (needed, free) = (status.min_workers, cluster.free_workers());
            status.waiting_for = Some(format!("{needed} free workers, of which it has {free}"));
        } else {
            status.waiting_for = Some("a free worker".into());
        }
    }
}

fn divergence(job: &Job, step: u64) -> String {
    let (JobSpec::Train(spec), None) = (&job.spec, &job.model) else {
        return "the model's outputs are NaN or infinite; train it again under a new name with a \
                lower --lr"
            .into();
    };
    let kept = match job.checkpoints.last() {
        Some(checkpoint) => format!(
            "The last good checkpoint, of step {}, is kept",
            checkpoint.round
        ),
        None => "No checkpoint had been written yet".into(),
    };
    format!(
        "the loss or its gradient became NaN or infinite at step {}. {kept}. Train again under a \
         new name with a lower --lr, a tenth of {:?} or less",
        step + 1,
        spec.settings.lr
    )
}
