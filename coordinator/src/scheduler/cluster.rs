//! What all jobs share: the ledger, the workers and their leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fieldmark_common::{
    Name,
    job::{Ending, Job},
    layout,
    ledger::{Change, Ledger, Record},
    settings::Precision,
    task::{Order, Survivor, Task, TaskId, Work},
};
use fieldmark_proto as pb;

use super::{Effect, Timestamp, WorkerId, incidents::Incidents};

/// A worker whose task failed is given no job for this long, and twice as long each further time,
/// so that one sick machine does not keep interrupting the others.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

/// Workers that a job leaves out, each with until when.
pub type Unwanted = BTreeMap<WorkerId, Timestamp>;

struct Worker {
    device: String,
    fastest: Precision,
    heard: Timestamp,
    /// The order of the job that has it.
    job: Option<u64>,
    /// The jobs' tasks that it has not reported on. Until it has, it gets no other job: it may hang.
    unreported: BTreeSet<TaskId>,
    survivor: Option<Survivor>,
    is_draining: bool,
    next_rest: Duration,
    rests_until: Timestamp,
}

impl Worker {
    /// Whether it works for a job, or could.
    fn is_usable(&self, now: Timestamp) -> bool {
        !self.is_draining
            && (self.job.is_some() || self.unreported.is_empty() && self.rests_until <= now)
    }
}

pub struct Cluster {
    pub ledger: Ledger,
    pub now: Timestamp,
    pub stopping: bool,
    pub effects: Vec<Effect>,
    pub incidents: Incidents,
    /// How many workers each job may have, by its order.
    pub shares: BTreeMap<u64, usize>,
    workers: BTreeMap<WorkerId, Worker>,
    last_task: TaskId,
}

impl Cluster {
    pub fn new(term: u64, ledger: Ledger, incidents: Incidents) -> Self {
        Self {
            ledger,
            now: Timestamp::ZERO,
            stopping: false,
            effects: Vec::new(),
            incidents,
            shares: BTreeMap::new(),
            workers: BTreeMap::new(),
            last_task: TaskId { term, number: 0 },
        }
    }

    pub fn join(
        &mut self,
        id: WorkerId,
        device: String,
        fastest: Precision,
        survivor: Option<Survivor>,
    ) {
        let worker = Worker {
            device,
            fastest,
            heard: self.now,
            job: None,
            unreported: BTreeSet::new(),
            survivor,
            is_draining: false,
            next_rest: FIRST_REST,
            rests_until: self.now,
        };
        self.workers.insert(id, worker);
    }

    fn change(&mut self, worker: WorkerId, change: impl FnOnce(&mut Worker, Timestamp)) {
        if let Some(worker) = self.workers.get_mut(&worker) {
            change(worker, self.now);
        }
    }

    pub fn has(&self, worker: WorkerId) -> bool {
        self.workers.contains_key(&worker)
    }

    pub fn job_of(&self, worker: WorkerId) -> Option<u64> {
        self.workers.get(&worker)?.job
    }

    pub fn renew(&mut self, worker: WorkerId) {
        self.change(worker, |worker, now| worker.heard = now);
    }

    pub fn note_report(&mut self, worker: WorkerId, task: TaskId) {
        self.renew(worker);
        self.change(worker, |worker, _| _ = worker.unreported.remove(&task));
    }

    pub fn drain(&mut self, worker: WorkerId) {
        self.change(worker, |worker, _| worker.is_draining = true);
    }

    pub fn rest(&mut self, worker: WorkerId) {
        self.change(worker, |worker, now| {
            worker.rests_until = now + worker.next_rest;
            worker.next_rest = LONGEST_REST.min(2 * worker.next_rest);
        });
    }

    /// Forgets a worker, and returns the order of the job that had it.
    pub fn leave(&mut self, worker: WorkerId) -> Option<u64> {
        self.workers.remove(&worker)?.job
    }

    fn such_that(
        &self,
        test: impl Fn(&Worker) -> bool,
    ) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.workers
            .iter()
            .filter(move |(_, worker)| test(worker))
            .map(|(&id, worker)| (id, worker))
    }

    /// `name` gives that of the job with an order.
    pub fn describe_workers(&self, name: impl Fn(u64) -> Option<String>) -> Vec<pb::WorkerStatus> {
        Vec::from_iter(self.workers.iter().map(|(id, worker)| pb::WorkerStatus {
            id: id.0,
            device: worker.device.clone(),
            job: worker.job.and_then(&name),
            draining: worker.is_draining,
        }))
    }

    pub fn silent_for(&self, lease: Duration) -> Vec<WorkerId> {
        self.such_that(|worker| worker.heard + lease < self.now).map(|(id, _)| id).collect()
    }

    /// The draining workers that no job has any more.
    pub fn drained(&self) -> Vec<WorkerId> {
        self.such_that(|worker| worker.is_draining && worker.job.is_none())
            .map(|(id, _)| id)
            .collect()
    }

    /// The workers that can be shared out, each with whether a job has it.
    pub fn usable(&self) -> impl Iterator<Item = (WorkerId, bool)> {
        self.such_that(|worker| worker.is_usable(self.now))
            .map(|(id, worker)| (id, worker.job.is_some()))
    }

    fn free(&self) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.such_that(|worker| worker.job.is_none() && worker.is_usable(self.now))
    }

    /// The free workers whose devices have the same description as this one's.
    pub fn free_like(&self, worker: WorkerId) -> impl Iterator<Item = WorkerId> {
        self.free()
            .filter(move |(_, other)| other.device == self.workers[&worker].device)
            .map(|(id, _)| id)
    }

    pub fn free_except(&self, unwanted: &Unwanted) -> usize {
        self.free().filter(|(id, _)| !unwanted.contains_key(id)).count()
    }

    pub fn free_workers(&self) -> usize {
        self.free().count()
    }

    /// Mixed precision, if it is the fastest on every free worker.
    pub fn fastest_precision(&self) -> Precision {
        let all_bf16 = self.free().all(|(_, worker)| worker.fastest == Precision::Bf16);
        if all_bf16 { Precision::Bf16 } else { Precision::F32 }
    }

    pub fn record(&mut self, record: Record) {
        let retired = self.ledger.apply(record.clone());
        self.effects.push(Effect::Record(record));
        self.effects.extend(retired.iter().map(|blob| Effect::Delete(blob.key())));
    }

    /// Sends a task that does not keep its worker from any job.
    pub fn send(&mut self, worker: WorkerId, job: &Name, work: Work) -> TaskId {
        self.last_task.number += 1;
        let task = Box::new(Task { id: self.last_task, job: job.clone(), work });
        self.effects.push(Effect::Send(worker, Order::Task(task)));
        self.last_task
    }

    pub fn turn<'a>(&'a mut self, name: &'a Name) -> Turn<'a> {
        Turn { cluster: self, name }
    }
}

/// The cluster, as one job acts on it.
pub struct Turn<'a> {
    pub cluster: &'a mut Cluster,
    pub name: &'a Name,
}

impl Turn<'_> {
    pub fn job(&self) -> &Job {
        &self.cluster.ledger.jobs[self.name]
    }

    pub fn record(&mut self, change: Change) {
        self.cluster.record(Record::Changed { job: self.name.clone(), change });
    }

    pub fn note_incident(&mut self, cause: String) {
        self.cluster.incidents.add(self.cluster.now, self.name, cause);
    }

    pub fn share(&self) -> usize {
        self.cluster.shares.get(&self.job().order).copied().unwrap_or(0)
    }

    /// The job's workers that are not draining.
    fn held(&self) -> usize {
        let order = Some(self.job().order);
        self.cluster.such_that(|worker| worker.job == order && !worker.is_draining).count()
    }

    /// How many more workers the job could take now.
    pub fn available(&self, unwanted: &Unwanted) -> usize {
        self.share().saturating_sub(self.held()).min(self.cluster.free_except(unwanted))
    }

    /// Those of `workers` that the job must give up when it can: the draining, and the last of the
    /// others if it has more than its share.
    pub fn leaving(&self, workers: impl Iterator<Item = WorkerId>) -> Vec<WorkerId> {
        let (mut leaving, staying): (Vec<_>, Vec<_>) =
            workers.partition(|id| self.cluster.workers[id].is_draining);
        leaving.extend(staying.into_iter().rev().take(self.held().saturating_sub(self.share())));
        leaving
    }

    /// Takes a worker that holds a replica last, since its own job may want it.
    pub fn take_worker(&mut self, unwanted: &Unwanted) -> Option<WorkerId> {
        let (id, _) = self
            .cluster
            .free()
            .filter(|(id, _)| !unwanted.contains_key(id))
            .min_by_key(|(_, worker)| worker.survivor.is_some())
            .filter(|_| self.available(unwanted) > 0)?;
        self.take(id);
        Some(id)
    }

    /// The free worker with the furthest of this job's replicas that `fits`.
    pub fn survivor(&self, fits: impl Fn(&Survivor) -> bool) -> Option<(WorkerId, Survivor)> {
        let survivors =
            self.cluster.free().filter_map(|(id, worker)| Some((id, worker.survivor.as_ref()?)));
        let ours = survivors.filter(|(_, survivor)| survivor.job == *self.name && fits(survivor));
        ours.max_by_key(|(_, survivor)| survivor.round).map(|(id, survivor)| (id, survivor.clone()))
    }

    pub fn take(&mut self, id: WorkerId) {
        let order = self.job().order;
        self.cluster.change(id, |worker, _| (worker.job, worker.survivor) = (Some(order), None));
    }

    /// Frees a worker for any job, if it is still there.
    pub fn release(&mut self, id: WorkerId) {
        if let Some(worker) = self.cluster.workers.get_mut(&id) {
            worker.job = None;
            self.cluster.effects.push(Effect::Send(id, Order::Release));
        }
    }

    pub fn release_all(&mut self) {
        let order = Some(self.job().order);
        for id in
            Vec::from_iter(self.cluster.such_that(|worker| worker.job == order).map(|(id, _)| id))
        {
            self.release(id);
        }
    }

    pub fn assign(&mut self, worker: WorkerId, work: Work) -> TaskId {
        let task = self.cluster.send(worker, self.name, work);
        self.cluster.change(worker, |worker, _| _ = worker.unreported.insert(task));
        task
    }

    pub fn end(&mut self, ending: Ending) {
        self.record(Change::Ended(ending));
        self.sweep();
    }

    /// Deletes what a job no longer needs once it is done. Until then its keys may yet be written.
    pub fn sweep(&mut self) {
        if self.job().is_done() {
            let exchange = layout::job_exchange(self.cluster.last_task.term, self.name);
            self.cluster
                .effects
                .extend([exchange, layout::scratch(self.name)].map(Effect::DeleteUnder));
        }
    }
}
