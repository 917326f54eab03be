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
    cluster::{Cluster, Turn, Unwanted},
    mapping::Mapping,
    plan::{self, Next},
    shares::{Claim, SLICE},
    stage::{Piece, Setback, Stage},
    training::Training,
};

/// Attempts at the same piece of work before the job fails, so that a bad task cannot go on killing workers.
const MAX_ATTEMPTS: u32 = 4;
/// Workers lost within this pause count as one attempt: a whole fleet may be pre-empted at once.
const PAUSE: Duration = Duration::from_millis(500);

pub struct Active {
    pub name: Name,
    stage: Option<Box<dyn Stage>>,
    most_workers: u32,
    /// For how long it has had workers, from when it first asked for some.
    served: Option<Duration>,
    /// Since it last had any.
    waited: Duration,
    /// Since when it is owed a turn, and what it will have been served after that.
    owed: Option<(Timestamp, Duration)>,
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
            served: None,
            waited: Duration::ZERO,
            owed: None,
            lost_attempts: BTreeMap::new(),
            paused_until: Timestamp::ZERO,
            trouble: None,
        }
    }

    /// Closes a stage that is over, ends the job if that is due, and says whether it is still active.
    pub fn settle(&mut self, cluster: &mut Cluster) -> bool {
        let name = self.name.clone();
        let turn = &mut cluster.turn(&name);
        if turn.job().ending.is_none()
            && let Some(pieces) = self.stage.as_mut().and_then(|stage| stage.give_up(turn))
        {
            turn.note_incident("a worker hung".into());
            self.count(turn, Setback { pieces, cause: "its worker hung".into() });
        }
        if let Some(mut stage) =
            self.stage.take_if(|stage| turn.job().ending.is_some() || stage.is_over(turn.job()))
        {
            stage.close(turn);
            turn.release_all();
            self.lost_attempts.clear();
        }
        if let Some(ending) = self.due_ending(turn) {
            turn.end(ending);
        }
        turn.job().ending.is_none()
    }

    fn due_ending(&self, turn: &Turn) -> Option<Ending> {
        let job = Some(turn.job()).filter(|job| job.ending.is_none() && self.stage.is_none())?;
        let needed = turn.cluster.ledger.needed_by(job).next();
        match needed.and_then(|(name, needed)| Some((name, needed.ending.as_ref()?))) {
            Some((name, Ending::Failed(error))) => {
                Some(Ending::Failed(format!("it needs the job {name}, which failed: {error}")))
            }
            Some((name, Ending::Cancelled)) => {
                Some(Ending::Failed(format!("it needs the job {name}, which was cancelled")))
            }
            _ => matches!(plan::next(job), Next::Done).then(|| {
                let trained = job.model.as_ref().map(|model| model.progress.workers);
                Ending::Done {
                    workers: trained.filter(|&workers| workers > 0).unwrap_or(self.most_workers),
                }
            }),
        }
    }

    /// What it asks for, unless it waits for another job. One that starts to ask has had `turns`.
    pub fn claim(&mut self, cluster: &Cluster, elapsed: Duration, turns: u32) -> Option<Claim> {
        let ledger = &cluster.ledger;
        let job = &ledger.jobs[&self.name];
        if ledger.needed_by(job).any(|(_, needed)| !needed.is_done()) {
            return None;
        }
        let served = self.served.get_or_insert(turns * SLICE);
        // Time spent waiting for its minimum of workers earns it one turn at most.
        *served = (*served).max(turns.saturating_sub(1) * SLICE);
        if self.stage.as_ref().is_some_and(|stage| stage.workers() > 0) {
            *served += elapsed;
            self.waited = Duration::ZERO;
        } else {
            self.waited += elapsed;
        }
        self.owed.take_if(|(_, until)| served >= until);
        if self.waited >= 2 * SLICE {
            self.owed.get_or_insert((cluster.now, *served + SLICE));
        }
        let most = match plan::next(job) {
            Next::Train(spec) => spec.batches().lanes_in(0),
            Next::Map(stage) => stage.parts - stage.parts_done(job),
            Next::Done => 0,
        } as usize;
        let most = most
            .min(self.stage.as_ref().and_then(|stage| stage.most_workers(cluster)).unwrap_or(most));
        let min_workers = job.options.min_workers as usize;
        let (least, asked) =
            if job.has_started() { (1, min_workers.min(most)) } else { (min_workers, min_workers) };
        Some(Claim {
            order: job.order,
            owed_since: self.owed.map(|(since, _)| since),
            turns: self.turns()?,
            least,
            asked,
            most,
        })
    }

    pub fn turns(&self) -> Option<u32> {
        self.served.map(|served| served.div_duration_f64(SLICE) as u32)
    }

    /// Deals all that its share of the workers can do now.
    pub fn advance(&mut self, cluster: &mut Cluster) {
        let turn = &mut cluster.turn(&self.name);
        if self.stage.is_none() && turn.share() == 0 {
            return;
        }
        if !turn.job().has_started() {
            if turn.available(&Unwanted::new()) < turn.job().options.min_workers as usize {
                return;
            }
            let asked = turn.job().spec.precision();
            turn.record(Change::Started(asked.unwrap_or(turn.cluster.fastest_precision())));
        }
        let stage = match (&mut self.stage, plan::next(turn.job())) {
            (Some(stage), _) => stage,
            (none, Next::Train(spec)) => none.insert(Box::new(Training::new(turn, spec))),
            (none, Next::Map(stage)) => none.insert(Box::new(Mapping::new(turn.job(), stage))),
            (_, Next::Done) => return,
        };
        if turn.cluster.now >= self.paused_until {
            stage.advance(turn);
        }
        self.most_workers = self.most_workers.max(stage.workers());
    }

    pub fn reported(&mut self, cluster: &mut Cluster, worker: WorkerId, report: Report) {
        let turn = &mut cluster.turn(&report.job);
        let Some(stage) = self.stage.as_mut().filter(|stage| stage.is_leased(worker, report.id))
        else {
            return;
        };
        let position = stage.position();
        let Failure { kind, message } = match report.outcome {
            Err(failure) => failure,
            Ok(output) => {
                match stage.finished(turn, report.id, output) {
                    Ok(()) if stage.position() > position || stage.is_over(turn.job()) => {
                        self.trouble = None;
                        turn.cluster.incidents.moved(turn.cluster.now, &self.name);
                    }
                    Ok(()) => self.trouble = None,
                    Err(setback) => {
                        turn.note_incident(setback.cause.clone());
                        self.count(turn, setback);
                    }
                }
                return;
            }
        };
        if matches!(kind, FailureKind::Store | FailureKind::Worker) {
            turn.cluster.rest(worker);
        }
        turn.note_incident(format!("a task failed on worker {}: {message}", worker.0));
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
        let remedy = match turn.job().spec {
            JobSpec::Svm(_) => "lower --words or take fewer --features",
            _ => "raise --lanes or lower --batch or --size",
        };
        let cause = format!("its worker died or fell silent; if it ran out of memory, {remedy}");
        turn.note_incident(format!("worker {} died or fell silent", worker.0));
        let pieces = stage.lose(turn, worker);
        self.count(turn, Setback { pieces, cause });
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

    pub fn workers(&self) -> u32 {
        self.stage.as_ref().map_or(0, |stage| stage.workers())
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
        let lanes = status
            .training
            .as_ref()
            .filter(|training| training.weights_sha256.is_none())
            .map_or(0, |training| training.lanes as usize);
        let workers = cluster.usable().count();
        if (1..workers).contains(&lanes)
            && cluster.ledger.jobs[&self.name].spec.network().is_some()
            && (status.workers == 0 || cluster.free_workers() > 0)
        {
            status.advice.get_or_insert(format!("its lanes can use only {lanes} of the cluster's {workers} workers; a job with --nodes {workers} would use them all"));
        }
        let trouble = self.trouble.as_ref().map(|cause| format!("the store: {cause}"));
        if status.workers > 0 || trouble.is_some() {
            status.set_state(pb::JobState::Running);
            status.waiting_for = trouble;
        } else if status.min_workers > 1 && !cluster.ledger.jobs[&self.name].has_started() {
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
            format!(
                "The last good checkpoint, of step {}, is kept",
                spec.batches().steps_of(checkpoint.round).start
            )
        }
        None => "No checkpoint had been written yet".into(),
    };
    format!(
        "the loss or its gradient became NaN or infinite {when}. {kept}. Train again under a new \
         name with a lower --lr, a tenth of {} or less",
        spec.settings.lr
    )
}
