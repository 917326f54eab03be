//! A job that is being run: it moves from stage to stage, and decides what a failure means.

use std::{collections::BTreeMap, time::Duration};

use fieldmark_common::{
    Name,
    job::{Ending, Job},
    ledger::Change,
    spec::JobSpec,
    task::{Failure, FailureKind, Report},
};
use fieldmark_proto as pb;

use super::{
    Timestamp, WorkerId,
    cluster::{Cluster, Turn},
    mapping::Mapping,
    plan::{self, Next},
    stage::{Piece, Setback, Stage},
    training::Training,
};

/// Attempts at the same piece of work before the job fails, so that a bad task cannot go on killing workers.
const MAX_ATTEMPTS: u32 = 4;
/// Workers lost within this pause count as one attempt: a whole fleet may be pre-empted at once.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Active {
    name: Name,
    stage: Option<Box<dyn Stage>>,
    most_workers: u32,
    lost_attempts: BTreeMap<Piece, u32>,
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
            lost_attempts: BTreeMap::new(),
            paused_until: Timestamp::ZERO,
            trouble: None,
        }
    }

    /// Does all that can be done now, and says whether the job is still active.
    pub fn advance(&mut self, cluster: &mut Cluster) -> bool {
        let turn = &mut cluster.turn(&self.name);
        if let Some(mut stage) =
            self.stage.take_if(|stage| turn.job().ending.is_some() || stage.is_over(turn.job()))
        {
            stage.close(turn);
            turn.release_all();
            self.lost_attempts.clear();
        }
        if turn.job().ending.is_some() {
            return false;
        }
        let needed = turn.cluster.ledger.needed_by(turn.job()).next();
        if let Some((name, needed)) = needed.filter(|(_, needed)| !needed.is_done()) {
            let cause = match &needed.ending {
                None => return true,
                Some(Ending::Failed(error)) => {
                    format!("it needs the job {name}, which failed: {error}")
                }
                Some(_) => format!("it needs the job {name}, which was cancelled"),
            };
            turn.end(Ending::Failed(cause));
            return false;
        }
        if !turn.job().has_started() {
            if turn.cluster.free_workers() < turn.job().options.min_workers as usize {
                return true;
            }
            let asked = turn.job().spec.network().and_then(|settings| settings.precision);
            turn.record(Change::Started(asked.unwrap_or(turn.cluster.fastest_precision())));
        }

        let stage = match (&mut self.stage, plan::next(turn.job())) {
            (Some(stage), _) => stage,
            (none, Next::Train(spec)) => none.insert(Box::new(Training::new(turn, spec))),
            (none, Next::Map(stage)) => none.insert(Box::new(Mapping::new(turn.job(), stage))),
            (_, Next::Done) => {
                let trained = turn.job().model.as_ref().map(|model| model.progress.workers);
                let workers = trained.filter(|&workers| workers > 0).unwrap_or(self.most_workers);
                turn.end(Ending::Done { workers });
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
        let turn = &mut cluster.turn(&report.job);
        let Some(stage) = self.stage.as_mut().filter(|stage| stage.is_leased(worker, report.id))
        else {
            return;
        };
        let Failure { kind, message } = match report.outcome {
            Err(failure) => failure,
            Ok(output) => {
                return match stage.finished(turn, report.id, output) {
                    Ok(()) => self.trouble = None,
                    Err(setback) => self.count(turn, setback),
                };
            }
        };
        if matches!(kind, FailureKind::Store | FailureKind::Worker) {
            turn.cluster.rest(worker);
        }
        let position = stage.position();
        let pieces = stage.failed(turn, report.id, kind);
        match kind {
            FailureKind::Checkpoint => {}
            // Where others carry on, it is this worker's trouble and not the job's.
            FailureKind::Store if stage.workers() > 1 => {}
            FailureKind::Store => {
                self.trouble = Some(message);
                self.paused_until = turn.cluster.now + PAUSE;
            }
            FailureKind::Worker => self.count(turn, Setback { pieces, cause: message }),
            FailureKind::Diverged => turn.end(Ending::Failed(divergence(turn.job(), position))),
            FailureKind::Input => turn.end(Ending::Failed(message)),
        }
    }

    pub fn lose(&mut self, cluster: &mut Cluster, worker: WorkerId) {
        let Some(stage) = &mut self.stage else { return };
        let name = self.name.clone();
        let turn = &mut cluster.turn(&name);
        let cause = "its worker died or fell silent; if it ran out of memory, raise --lanes or \
                     lower --batch or --size";
        let pieces = stage.lose(turn, worker);
        self.count(turn, Setback { pieces, cause: cause.into() });
    }

    fn count(&mut self, turn: &mut Turn, Setback { pieces, cause }: Setback) {
        if turn.cluster.now < self.paused_until {
            return;
        }
        let count =
            |piece| *self.lost_attempts.entry(piece).and_modify(|lost| *lost += 1).or_insert(1);
        match pieces.into_iter().map(count).max() {
            Some(attempts @ MAX_ATTEMPTS..) => turn.end(Ending::Failed(format!(
                "the same work failed {attempts} times, last because {cause}. \
                 `fieldmark resume {}` tries again",
                self.name
            ))),
            Some(2..) => self.paused_until = turn.cluster.now + PAUSE,
            _ => {}
        }
    }

    pub fn has_unsaved_work(&self) -> bool {
        self.stage.as_ref().is_some_and(|stage| stage.has_unsaved_work())
    }

    /// Adds what the log does not know to the job's recorded status.
    pub fn describe(&self, cluster: &Cluster, status: &mut pb::JobStatus) {
        if let Some(stage) = &self.stage {
            status.workers = stage.workers();
            stage.describe(status);
        }
        let trouble = self.trouble.as_ref().map(|cause| format!("the store: {cause}"));
        if status.workers > 0 || trouble.is_some() {
            status.set_state(pb::JobState::Running);
            status.waiting_for = trouble;
        } else if status.min_workers > 1 && self.stage.is_none() {
            let (needed, free) = (status.min_workers, cluster.free_workers());
            status.waiting_for = Some(format!("{needed} free workers, of which it has {free}"));
        } else {
            status.waiting_for = Some("a free worker".into());
        }
    }
}

fn divergence(job: &Job, position: u64) -> String {
    let JobSpec::Train(spec) = &job.spec else {
        return "the model's outputs are NaN or infinite; train another with a lower --lr".into();
    };
    let steps = spec.batches().steps();
    let when = match position {
        step if step < steps && job.model.is_none() => format!("at step {}", step + 1),
        _ => format!("with the last step, {steps}"),
    };
    let kept = match job.checkpoints.last() {
        Some(checkpoint) => {
            format!("The last good checkpoint, of step {}, is kept", checkpoint.round)
        }
        None => "No checkpoint had been written yet".into(),
    };
    format!(
        "the loss or its gradient became NaN or infinite {when}. {kept}. Train again under a new \
         name with a lower --lr, a tenth of {} or less",
        spec.settings.lr
    )
}
