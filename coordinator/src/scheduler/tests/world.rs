//! A scheduler among make-believe workers and a make-believe store.
//!
//! A replica is one number, and each round mixes into it what its lanes made of it. So the final
//! number is right only if every lane of every round was computed once, on the right weights.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    time::Duration,
};

use fieldmark_common::{
    Blob, Digest, Name,
    batches::Batches,
    dataset::{Pictures, Selection, Split},
    job::{Labelled, Scores, Spent},
    layout,
    ledger::{Ledger, Record, Term},
    settings::Precision,
    spec::{JobSpec, TrainSpec},
    store::Key,
    task::{
        Action, Computed, Failure, FailureKind, MapWork, Operation, Order, Origin, Output,
        ReduceWork, Report, Survivor, Task, TrainWork, Upload, Work,
    },
};
use fieldmark_proto as pb;

use crate::scheduler::{Effect, Event, OptionChanges, Scheduler, WorkerId};

pub const ROUNDS: u32 = 3;
const PIECES: u64 = 2;

fn mix(values: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    values.hash(&mut hasher);
    hasher.finish()
}

pub fn job() -> Name {
    "job".parse().unwrap()
}

pub fn pictures(selection: Selection, count: u64) -> Pictures {
    Pictures { dataset: Digest::of(b""), selection, count }
}

pub fn submit(spec: TrainSpec, options: OptionChanges) -> Event {
    Event::Submit { jobs: vec![(job(), JobSpec::Train(spec))], options }
}

/// 21 steps of 4 lanes, each seventh a short one, then a test of 3 parts.
pub fn spec() -> TrainSpec {
    let settings = pb::TrainSettings { epochs: Some(3), ..Default::default() };
    TrainSpec {
        pictures: pictures(Selection::Labelled(Split::Train), 201),
        test: Some(pictures(Selection::Labelled(Split::Test), 300)),
        validation: None,
        boxes: None,
        is_run: false,
        settings: settings.try_into().unwrap(),
    }
}

/// The same, with three parts of validation pictures.
pub fn validated() -> TrainSpec {
    TrainSpec { validation: Some(pictures(Selection::Labelled(Split::Validation), 300)), ..spec() }
}

/// That in 11 rounds of 6 lanes, which enough workers reduce piece by piece.
pub fn wide() -> Vec<(Name, JobSpec)> {
    let mut spec = validated();
    (spec.settings.lanes, spec.settings.sync_every) = (6, 2);
    vec![(job(), JobSpec::Train(spec))]
}

#[derive(Clone, Copy, Default)]
pub struct Replica {
    pub round: u64,
    pub weights: u64,
}

impl Replica {
    fn gradient(&self, lanes: Range<u64>) -> Vec<u64> {
        let piece = |piece| {
            lanes.clone().map(|lane| mix((self.weights, lane, piece))).fold(0, u64::wrapping_add)
        };
        (0..PIECES).map(piece).collect()
    }

    /// Of some validation pictures. The middle of the job does best.
    fn right(&self, part: Range<u64>) -> u64 {
        let odds = if (8..16).contains(&self.round) && self.round != 11 { 9 } else { 4 };
        part.filter(|picture| mix((self.weights, picture)) % 10 < odds).count() as u64
    }

    fn apply(&mut self, gradient: Vec<u64>) {
        *self = Self { round: self.round + 1, weights: mix((self.weights, gradient)) };
    }
}

fn digest(weights: u64) -> Digest {
    Digest::of(&weights.to_le_bytes())
}

/// What one machine gets with no scheduler at all.
fn expected(spec: &TrainSpec) -> (String, Vec<pb::Validation>) {
    let (batches, mut replica) = (spec.batches(), Replica::default());
    let (mut validations, mut best) = (Vec::new(), (0, 0));
    for round in 0..batches.rounds() {
        replica.apply(replica.gradient(0..batches.lanes_of(round)));
        let steps = batches.steps_of(round);
        match spec.validation {
            None => best.1 = replica.weights,
            Some(Pictures { count, .. })
                if batches.epoch(steps.end) > batches.epoch(steps.start) =>
            {
                let (epoch, right) = (batches.epoch(steps.end) as u32, replica.right(0..count));
                validations.push(pb::Validation { epoch, top1: right as f64 / count as f64 });
                best = if right >= best.0 { (right, replica.weights) } else { best };
            }
            Some(_) => {}
        }
    }
    (digest(best.1).to_string(), validations)
}

#[derive(Default)]
pub struct Worker {
    pub orders: VecDeque<Order>,
    pub replica: Option<Replica>,
    /// The replica's job and origin.
    training: Option<(Name, Origin)>,
    /// It sends heartbeats, and does nothing else.
    pub hangs: bool,
    /// What it reports, if not a second.
    pub lane_seconds: Option<f64>,
}

impl Worker {
    fn survivor(&self) -> Option<Survivor> {
        let (job, origin) = self.training.clone()?;
        Some(Survivor { job, origin, round: self.replica?.round })
    }
}

pub struct World {
    pub scheduler: Scheduler,
    /// What the recorded effects add up to.
    pub ledger: Ledger,
    /// Each object's value is its blob's checksum; here is the round of those that have one.
    pub objects: BTreeMap<String, u64>,
    pub workers: BTreeMap<WorkerId, Worker>,
    /// Workers that have lost their connection, and may come back.
    pub cut_off: Vec<Worker>,
    pub uploads: usize,
    pub now: Duration,
    written: BTreeSet<String>,
    workers_seen: u64,
}

impl World {
    pub fn new(workers: usize, min_workers: u32) -> Self {
        Self::with(vec![(job(), JobSpec::Train(spec()))], workers, min_workers)
    }

    pub fn with(jobs: Vec<(Name, JobSpec)>, workers: usize, min_workers: u32) -> Self {
        let mut ledger = Ledger::default();
        let scheduler = Self::take_over(&mut ledger, false);
        let mut world = Self {
            scheduler,
            ledger,
            objects: BTreeMap::new(),
            workers: BTreeMap::new(),
            cut_off: Vec::new(),
            uploads: 0,
            now: Duration::ZERO,
            written: BTreeSet::new(),
            workers_seen: 0,
        };
        (0..workers).for_each(|_| world.add_worker());
        let options = OptionChanges { min_workers: Some(min_workers), checkpoint_seconds: Some(2) };
        world.tell(Event::Submit { jobs, options });
        world
    }

    fn take_over(ledger: &mut Ledger, embedded: bool) -> Scheduler {
        let number = ledger.term.as_ref().map_or(1, |term| term.number + 1);
        ledger.apply(Record::Term(Term {
            number,
            address: String::new(),
            certificate: String::new(),
            embedded,
            nonce: 0,
        }));
        Scheduler::new(ledger.clone())
    }

    /// Kills the coordinator, which cuts every worker off, and starts another.
    pub fn restart(&mut self, embedded: bool) {
        self.now = Duration::ZERO;
        self.scheduler = Self::take_over(&mut self.ledger, embedded);
        self.cut_off.extend(std::mem::take(&mut self.workers).into_values());
        self.objects.retain(|key, _| {
            !key.starts_with(layout::EXCHANGE) && !self.ledger.has_outlived(&key.as_str().into())
        });
    }

    pub fn status(&self) -> pb::JobStatus {
        self.scheduler.status(&job()).unwrap()
    }

    pub fn tell(&mut self, event: Event) {
        let effects = self.scheduler.step(self.now, event).unwrap();
        effects.into_iter().for_each(|effect| self.perform(effect));
        assert_eq!(&self.ledger, self.scheduler.ledger(), "a decision went unrecorded");
    }

    pub fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Record(record) => {
                self.ledger.apply(record);
                // The log names only what is in the store.
                for job in self.ledger.jobs.values() {
                    let newest = job.checkpoints.last().map(|checkpoint| &checkpoint.blob);
                    for blob in
                        newest.into_iter().chain(job.model.as_ref().map(|model| &model.card))
                    {
                        assert!(
                            self.written.contains(&blob.key),
                            "{} was published before it was written",
                            blob.key
                        );
                    }
                }
            }
            Effect::Send(worker, order) => {
                self.workers.get_mut(&worker).unwrap().orders.push_back(order)
            }
            Effect::Dismiss(worker) => self.cut_off.extend(self.workers.remove(&worker)),
            Effect::Farewell(worker) => drop(self.workers.remove(&worker)),
            Effect::Answer(..) => {}
            Effect::Delete(key) => self.delete(|other| other == key.as_ref()),
            Effect::DeleteUnder(key) => self.delete(|other| other.starts_with(&format!("{key}/"))),
        }
    }

    fn delete(&mut self, is_deleted: impl Fn(&str) -> bool) {
        self.objects.retain(|key, _| !is_deleted(key));
        for job in self.ledger.jobs.values() {
            let checkpoints = job.checkpoints.iter().chain(&job.best_checkpoint);
            let checkpoints = checkpoints.map(|checkpoint| &checkpoint.blob);
            for blob in
                checkpoints.chain(job.parts.values().flat_map(|parts| parts.values().flatten()))
            {
                assert!(!is_deleted(&blob.key), "{} was deleted while the log names it", blob.key);
            }
        }
    }

    pub fn add_worker(&mut self) {
        self.connect(Worker::default());
    }

    /// A worker joins, with what it holds from its last connection.
    pub fn connect(&mut self, mut state: Worker) {
        state.orders.clear();
        let survivor = state.survivor().map(Box::new);
        self.workers_seen += 1;
        let worker = WorkerId(self.workers_seen);
        self.workers.insert(worker, state);
        self.tell(Event::Joined {
            worker,
            device: String::new(),
            fastest: Precision::Bf16,
            survivor,
        });
    }

    pub fn kill(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
        self.tell(Event::Left(worker));
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        Vec::from_iter(self.workers.keys().copied())
            .into_iter()
            .for_each(|worker| self.tell(Event::Heard(worker)));
        self.tell(Event::Tick);
    }

    /// Lets every worker do one task at a time until `reached` holds or the job ends.
    pub fn run_until(&mut self, reached: impl Fn(&Self) -> bool) {
        for _ in 0..1000 {
            self.pass(Duration::from_millis(300));
            for worker in Vec::from_iter(self.workers.keys().copied()) {
                if reached(self) || self.status().has_ended() {
                    return;
                }
                if let Some(report) = self.work(worker) {
                    self.tell(Event::Reported(worker, report));
                }
            }
            if reached(self) {
                return;
            }
        }
        panic!("the job is stuck: {:?}", self.status());
    }

    /// Runs the job to its end, which must be the calm one and leave only the model behind.
    pub fn finish(&mut self) -> pb::JobStatus {
        self.run_until(|_| false);
        let status = self.status();
        assert_eq!(status.state(), pb::JobState::Done, "{status:?}");
        let training = status.training.as_ref().unwrap();
        let JobSpec::Train(spec) = &self.ledger.jobs[&job()].spec else { panic!("it trains") };
        let (weights, validations) = expected(spec);
        assert_eq!(
            (training.weights_sha256(), &training.validations),
            (&weights[..], &validations)
        );
        assert_eq!((training.images, status.scores.unwrap().images), (603, 300));
        assert!(self.objects.keys().all(|key| key.ends_with(".json")), "{:?}", self.objects);
        status
    }

    /// Does a worker's next task.
    pub fn work(&mut self, worker: WorkerId) -> Option<Report> {
        let task = loop {
            let holder = self.workers.get_mut(&worker).filter(|holder| !holder.hangs)?;
            match holder.orders.pop_front()? {
                Order::Task(task) => break *task,
                Order::Release => holder.replica = None,
            }
        };
        let outcome = match task.work.clone() {
            Work::Train(work) => self.train(worker, &task, work),
            Work::Map(work) => self.map(&task, work),
            Work::Reduce(work) => self.reduce(&task, work),
            Work::Serve(_) => unreachable!("no client of the simulation predicts"),
        };
        Some(Report { id: task.id, job: task.job, outcome })
    }

    /// The sum of one piece over all uploads, which must be of `round`.
    fn total(&self, uploads: &[Upload], piece: usize, round: u64) -> Result<u64, Failure> {
        uploads.iter().try_fold(0, |sum: u64, upload| {
            assert_eq!(self.read(&upload.pieces[piece], FailureKind::Worker)?, round);
            Ok(sum.wrapping_add(upload.pieces[piece].checksum))
        })
    }

    fn reduce(&mut self, task: &Task, work: ReduceWork) -> Result<Output, Failure> {
        let sums = (0..work.uploads[0].pieces.len()).map(|at| {
            let key =
                layout::piece(&task.job, task.id, work.round, 0, work.first_piece + at as u64);
            Ok(self.write(key, self.total(&work.uploads, at, work.round)?, work.round))
        });
        sums.collect::<Result<_, _>>().map(Output::Written)
    }

    /// Every output is a number made from all that its task was given.
    fn map(&mut self, task: &Task, work: MapWork) -> Result<Output, Failure> {
        let mut values = Vec::new();
        for blob in work.model.iter().chain(&work.inputs) {
            self.read(blob, FailureKind::Checkpoint)?;
            values.push(blob.checksum);
        }
        let (value, images) =
            (mix((&values, &work.part, work.round)), work.inputs.iter().map(|blob| blob.checksum));
        let images = images.fold(0, u64::wrapping_add);
        let mut part = |file, value| self.write(layout::part(&task.job, task.id, file), value, 0);
        Ok(match work.operation {
            Operation::Predict | Operation::Detect | Operation::Answer => {
                Output::Written(vec![part("rows", work.part.count() as u64)])
            }
            Operation::Gather => {
                Output::Written(vec![part("samples", value), part("carry", !value)])
            }
            Operation::Fit if work.round + 1 < ROUNDS => {
                Output::Written(vec![part("state", value)])
            }
            Operation::Sample | Operation::Solve => Output::Written(vec![part("some", value)]),
            Operation::Cluster | Operation::Encode => Output::Written(Vec::new()),
            Operation::Fit | Operation::Merge => {
                let card = self.write(layout::product(&task.job, task.id, "model.json"), value, 0);
                Output::Model { card, weights_sha256: digest(value) }
            }
            Operation::Score => {
                Output::Scores(Scores::from(pb::Scores { images, ..Default::default() }))
            }
            Operation::Grade => {
                Output::DetectorScores(pb::DetectorScores { images, ..Default::default() }.into())
            }
            Operation::Collect => {
                let index =
                    self.write(layout::product(&task.job, task.id, "labels.json"), value, 0);
                Output::Labelled(Labelled { index, images, failed: 0 })
            }
        })
    }

    fn write(&mut self, key: Key, value: u64, round: u64) -> Blob {
        assert!(self.written.insert(key.to_string()), "{key} was written twice");
        self.objects.insert(key.to_string(), round);
        Blob { key: key.into(), checksum: value }
    }

    fn read(&self, blob: &Blob, kind: FailureKind) -> Result<u64, Failure> {
        self.objects
            .get(&blob.key)
            .copied()
            .ok_or(Failure { kind, message: format!("{} is gone", blob.key) })
    }

    fn train(&mut self, worker: WorkerId, task: &Task, work: TrainWork) -> Result<Output, Failure> {
        let holder = self.workers.get_mut(&worker).unwrap();
        let held = holder.replica.take();
        let training =
            work.origin.clone().map(|origin| (task.job.clone(), origin)).or(holder.training.take());
        let mut replica = match work.origin.map(|origin| origin.checkpoint) {
            Some(Some(blob)) => Replica {
                round: self.read(&blob, FailureKind::Checkpoint)?,
                weights: blob.checksum,
            },
            Some(None) => Replica::default(),
            None => {
                held.ok_or(Failure { kind: FailureKind::Worker, message: "no replica".into() })?
            }
        };
        let (name, mut origin) = training.unwrap();
        assert_eq!(name, task.job, "a replica of another job was used");
        let first = replica.round;
        for update in work.updates {
            let pieces =
                (0..PIECES as usize).map(|piece| self.total(&update, piece, replica.round));
            replica.apply(pieces.collect::<Result<_, _>>()?);
        }
        assert_eq!(replica.round, work.round);
        let Replica { round, weights } = replica;
        let output = match work.action {
            Action::CatchUp => Output::CaughtUp,
            Action::Validate(part) => Output::Validated(replica.right(part)),
            Action::SaveCheckpoint => Output::Written(vec![self.write(
                layout::checkpoint(&task.job, task.id, round),
                weights,
                round,
            )]),
            Action::SaveModel => {
                let card =
                    self.write(layout::product(&task.job, task.id, "model.json"), weights, round);
                Output::Model { card, weights_sha256: digest(weights) }
            }
            Action::Compute(compute) => {
                let (gradient, mut uploads) = (replica.gradient(compute.lanes.clone()), Vec::new());
                if compute.alone {
                    replica.apply(gradient);
                } else {
                    self.uploads += 1;
                    let key = |piece| {
                        layout::piece(&task.job, task.id, round, compute.lanes.start, piece)
                    };
                    let pieces = (0..)
                        .zip(gradient)
                        .map(|(piece, value)| self.write(key(piece), value, round))
                        .collect();
                    uploads.push(Upload { lanes: compute.lanes.clone(), pieces });
                }
                Output::Computed(Computed {
                    uploads,
                    loss: 1.0,
                    digest: compute.digest.then(|| digest(weights)),
                    spent: Spent {
                        computing: self.workers[&worker].lane_seconds.unwrap_or(1.0)
                            * compute.lanes.count() as f64,
                        ..Spent::default()
                    },
                    width: 1,
                })
            }
        };
        let batches = Batches::new(origin.pictures.count, &origin.settings);
        (first..replica.round)
            .for_each(|round| origin.progress.add_round(&batches, round, 1.0, Spent::default()));
        let holder = self.workers.get_mut(&worker).unwrap();
        (holder.replica, holder.training) = (Some(replica), Some((name, origin)));
        Ok(output)
    }
}
