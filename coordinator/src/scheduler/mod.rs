//! The coordinator's decisions, as a pure state machine.
//!
//! It never reads a clock, opens a socket or awaits: it takes an [`Event`] and the time, and returns
//! [`Effect`]s, which the shell performs in order. So no worker hears of a decision that the log
//! has not recorded.
//!
//! A job is a sequence of stages, which [`plan`] lays out. Recovery lives in the two kinds of stage,
//! [`training`] and [`mapping`], and in [`active`], so a new kind of job needs none of its own.

mod active;
mod cluster;
mod errands;
mod incidents;
mod mapping;
mod overview;
mod plan;
mod refusal;
mod shares;
mod stage;
mod status;
#[cfg(test)]
mod tests;
mod training;

use std::{collections::BTreeMap, time::Duration};

use fieldmark_common::{
    Name,
    client::LEASE,
    job::{Ending, Job, RunOptions},
    ledger::{Change, Ledger, Record},
    settings::Precision,
    spec::JobSpec,
    store::Key,
    task::{Order, Report, Survivor, Work},
};
use fieldmark_proto as pb;

use self::{
    active::Active, cluster::Cluster, errands::Errands, incidents::Incidents,
    refusal::MAX_UNFINISHED,
};
pub use self::{
    errands::{Answer, ErrandId},
    overview::{SHOWN_JOBS, recorded_overview},
    refusal::Refusal,
    status::recorded_status,
};

/// Time since the coordinator started.
pub type Timestamp = Duration;

/// One connection of a worker. A worker that reconnects is a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub u64);

#[derive(Clone, Debug)]
pub enum Event {
    Joined {
        worker: WorkerId,
        device: String,
        fastest: Precision,
        survivor: Option<Box<Survivor>>,
    },
    Heard(WorkerId),
    Reported(WorkerId, Report),
    /// The worker wants to stop.
    Draining(WorkerId),
    Left(WorkerId),
    /// Each job may need the one before it. All are accepted, or none.
    Submit {
        jobs: Vec<(Name, JobSpec)>,
        options: OptionChanges,
    },
    Resume {
        job: Name,
        options: OptionChanges,
    },
    /// Somebody follows the job, which is what makes an embedded cluster run it.
    Watch(Name),
    Cancel(Name),
    Remove(Name),
    Errand {
        errand: ErrandId,
        model: Name,
        work: Box<Work>,
    },
    /// Checkpoint every job and deal no more work.
    Stop,
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Record(Record),
    Send(WorkerId, Order),
    /// Close the stream of a worker whose lease has expired.
    Dismiss(WorkerId),
    /// Close the stream of a worker that has drained.
    Farewell(WorkerId),
    Answer(ErrandId, Answer),
    Delete(Key),
    DeleteUnder(Key),
}

/// The [`RunOptions`] that a request sets.
#[derive(Clone, Copy, Debug, Default)]
pub struct OptionChanges {
    pub min_workers: Option<u32>,
    pub checkpoint_seconds: Option<u32>,
}

impl OptionChanges {
    fn over(self, old: RunOptions) -> RunOptions {
        RunOptions {
            min_workers: self.min_workers.unwrap_or(old.min_workers),
            checkpoint_seconds: self.checkpoint_seconds.unwrap_or(old.checkpoint_seconds),
        }
    }
}

pub struct Scheduler {
    cluster: Cluster,
    /// The jobs being run, by their order of acceptance.
    active: BTreeMap<u64, Active>,
    errands: Errands,
    /// When the workers were last shared out.
    shared_at: Timestamp,
    /// The fewest turns that a job with workers has had.
    turns: u32,
}

impl Scheduler {
    /// Starts from a ledger whose last term is ours.
    ///
    /// A standalone coordinator takes up every unfinished job. An embedded one runs only those that
    /// it is asked about, so that one command does not first finish what another left.
    pub fn new(ledger: Ledger) -> Self {
        let term = ledger.term.as_ref().expect("a coordinator records its term first");
        let unfinished = ledger.jobs.iter().filter(|(_, job)| job.ending.is_none());
        let adopted = unfinished.filter(|_| !term.embedded);
        let mut incidents = Incidents::default();
        for (name, _) in adopted.clone().filter(|(_, job)| job.has_started()) {
            incidents.add(Timestamp::ZERO, name, "its coordinator was replaced".into());
        }
        let active = adopted.map(|(name, job)| (job.order, Active::new(name.clone()))).collect();
        Self {
            cluster: Cluster::new(term.number, ledger, incidents),
            active,
            errands: Errands::default(),
            shared_at: Timestamp::ZERO,
            turns: 0,
        }
    }

    pub fn step(&mut self, now: Timestamp, event: Event) -> Result<Vec<Effect>, Refusal> {
        self.cluster.now = now;
        match event {
            Event::Joined { worker, device, fastest, survivor } => {
                self.cluster.join(worker, device, fastest, survivor.map(|held| *held))
            }
            Event::Draining(worker) => self.cluster.drain(worker),
            Event::Heard(worker) => {
                self.cluster.renew(worker);
                return Ok(Vec::new());
            }
            Event::Reported(worker, report) => {
                self.reported(worker, report);
                // Most reports concern one job alone, and there may be thousands of others.
                let concerns_others =
                    self.cluster.effects.iter().any(|effect| !matches!(effect, Effect::Delete(_)));
                if let Some(active) = self
                    .cluster
                    .job_of(worker)
                    .filter(|_| !concerns_others)
                    .and_then(|order| self.active.get_mut(&order))
                {
                    active.advance(&mut self.cluster);
                    if !self
                        .cluster
                        .effects
                        .iter()
                        .any(|effect| matches!(effect, Effect::Send(_, Order::Release)))
                    {
                        return Ok(std::mem::take(&mut self.cluster.effects));
                    }
                }
            }
            Event::Left(worker) => self.lose(worker),
            Event::Submit { jobs, options } => self.submit(jobs, options)?,
            Event::Resume { job, options } => self.resume(&job, options)?,
            Event::Watch(job) => self.activate(&job)?,
            Event::Cancel(job) => self.cancel(&job)?,
            Event::Errand { errand, model, work } => {
                self.errands.start(&mut self.cluster, errand, &model, *work)
            }
            Event::Remove(job) => self.cluster.record(Record::Removed(self.removable(&job)?)),
            Event::Stop => self.cluster.stopping = true,
            Event::Tick => {
                for worker in self.cluster.silent_for(LEASE) {
                    self.cluster.effects.push(Effect::Dismiss(worker));
                    self.lose(worker);
                }
            }
        }
        self.active.retain(|_, active| active.settle(&mut self.cluster));
        self.share_out();
        self.active.values_mut().for_each(|active| active.advance(&mut self.cluster));
        for worker in
            self.cluster.drained().into_iter().filter(|&worker| !self.errands.occupy(worker))
        {
            self.cluster.leave(worker);
            self.cluster.effects.push(Effect::Farewell(worker));
        }
        Ok(std::mem::take(&mut self.cluster.effects))
    }

    fn share_out(&mut self) {
        let Cluster { now, stopping, .. } = &self.cluster;
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.shared_at, *now));
        // A job that gets no worker, as for want of its minimum, must not hold the count back.
        let running =
            self.cluster.shares.keys().filter_map(|order| self.active.get(order)?.turns());
        let turns = running.min().unwrap_or(self.turns);
        self.turns = turns;
        let workers = if *stopping { 0 } else { self.usable_workers() };
        let claims = self
            .active
            .values_mut()
            .filter_map(|active| active.claim(&self.cluster, elapsed, turns));
        self.cluster.shares = shares::share_out(claims.collect(), workers);
    }

    /// What would be removed with a job: the two that a `run` owns, and the evaluations of all.
    pub fn removable(&self, name: &Name) -> Result<Vec<Name>, Refusal> {
        let mut gone = self.with_its_own(name)?;
        for (other, job) in self.ledger().jobs_in_order() {
            match job.spec.needs().filter(|needed| gone.contains(needed) && !gone.contains(other)) {
                Some(_) if matches!(job.spec, JobSpec::Evaluate { .. }) => gone.push(other.clone()),
                Some(needed) => {
                    return Err(Refusal::Needed { job: needed.clone(), by: other.clone() });
                }
                None => {}
            }
        }
        match gone.iter().rfind(|name| self.ledger().jobs[name].ending.is_none()) {
            Some(unfinished) => Err(Refusal::Unfinished(unfinished.clone())),
            None => Ok(gone),
        }
    }

    /// Whether, after [`Event::Stop`], all that can be saved has been.
    pub fn has_stopped(&self) -> bool {
        self.cluster.stopping && !self.active.values().any(Active::has_unsaved_work)
    }

    /// How many could take an errand.
    pub fn usable_workers(&self) -> usize {
        self.cluster.usable().count()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.cluster.ledger
    }

    pub fn status(&self, name: &Name) -> Result<pb::JobStatus, Refusal> {
        let job = self.job(name)?;
        let mut status = recorded_status(self.ledger(), name, job);
        if let Some(active) = self.active.get(&job.order) {
            active.describe(&self.cluster, &mut status);
            let unfinished = self.ledger().needed_by(job).filter(|(_, needed)| !needed.is_done());
            if let Some((needed, _)) = unfinished.last() {
                let theirs = self.status(needed)?;
                status.stage = theirs.stage.map(|stage| pb::StageProgress {
                    name: format!("{needed}: {}", stage.name),
                    ..stage
                });
                if job.spec.is_run() {
                    (status.state, status.workers, status.waiting_for) =
                        (theirs.state, theirs.workers, theirs.waiting_for);
                } else {
                    status.waiting_for = Some(format!("the job {needed}"));
                }
            }
        }
        Ok(status)
    }

    pub fn job(&self, name: &Name) -> Result<&Job, Refusal> {
        self.ledger().jobs.get(name).ok_or_else(|| Refusal::UnknownJob(name.clone()))
    }

    /// The job, after the two that it owns if it is a `run`.
    fn with_its_own(&self, name: &Name) -> Result<Vec<Name>, Refusal> {
        let job = self.job(name)?;
        let owned =
            self.ledger().needed_by(job).filter(|_| job.spec.is_run()).map(|(name, _)| name);
        Ok(Vec::from_iter([name].into_iter().chain(owned).cloned()).into_iter().rev().collect())
    }

    fn submit(
        &mut self,
        jobs: Vec<(Name, JobSpec)>,
        options: OptionChanges,
    ) -> Result<(), Refusal> {
        let known = &self.ledger().jobs;
        for (name, spec) in jobs.iter().rev() {
            match known.get(name) {
                Some(known) => Refusal::unless_same(name, known, spec)?,
                None if self.active.len() >= MAX_UNFINISHED => return Err(Refusal::TooManyJobs),
                None => {}
            }
            // What the request was checked against may have been removed since.
            if let Some(needed) = spec.needs() {
                let submitted = jobs.iter().find(|(name, _)| name == needed).map(|(_, spec)| spec);
                if !submitted
                    .or(known.get(needed).map(|job| &job.spec))
                    .is_some_and(|other| spec.can_build_on(other))
                {
                    return Err(Refusal::UnknownJob(needed.clone()));
                }
            }
        }
        for (job, spec) in jobs {
            if !self.ledger().jobs.contains_key(&job) {
                let (spec, options) = (Box::new(spec), options.over(RunOptions::default()));
                self.cluster.record(Record::Accepted { job: job.clone(), spec, options });
            }
            self.resume(&job, options)?;
        }
        Ok(())
    }

    fn resume(&mut self, name: &Name, options: OptionChanges) -> Result<(), Refusal> {
        for name in self.with_its_own(name)? {
            let job = self.job(&name)?;
            let options = options.over(job.options);
            if !job.is_done() && (job.ending.is_some() || options != job.options) {
                self.cluster.turn(&name).record(Change::Resumed(options));
            }
        }
        self.activate(name)
    }

    fn activate(&mut self, name: &Name) -> Result<(), Refusal> {
        let job = self.job(name)?;
        if job.ending.is_none() {
            let (order, needed) = (job.order, job.spec.needs().cloned());
            self.active.entry(order).or_insert_with(|| Active::new(name.clone()));
            needed.map_or(Ok(()), |needed| self.activate(&needed))?;
        }
        Ok(())
    }

    fn cancel(&mut self, name: &Name) -> Result<(), Refusal> {
        for name in self.with_its_own(name)? {
            if self.job(&name)?.ending.is_none() {
                self.cluster.turn(&name).end(Ending::Cancelled);
            }
        }
        Ok(())
    }

    fn reported(&mut self, worker: WorkerId, report: Report) {
        self.cluster.note_report(worker, report.id);
        let Some(report) = self.errands.reported(&mut self.cluster, report) else { return };
        let Some(job) = self.cluster.ledger.jobs.get(&report.job) else {
            return;
        };
        match self.active.get_mut(&job.order) {
            Some(active) => active.reported(&mut self.cluster, worker, report),
            // The task outlived its job, and may have written after the job's sweep.
            None => self.cluster.turn(&report.job).sweep(),
        }
    }

    fn lose(&mut self, worker: WorkerId) {
        self.errands.lose(&mut self.cluster, worker);
        if let Some(order) = self.cluster.leave(worker)
            && let Some(active) = self.active.get_mut(&order)
        {
            active.lose(&mut self.cluster, worker);
        }
    }
}
