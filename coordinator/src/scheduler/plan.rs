//! The stages of each kind of job. What comes next follows from the log alone.
//!
//! A mapping stage reads the outputs of the two before it at most.

use std::fmt;

use fieldmark_common::{
    Blob,
    batches::deal,
    dataset::Pictures,
    job::Job,
    ledger::Ledger,
    spec::{JobSpec, LabelSource, TrainSpec},
    task::{Detections, MapWork, Operation},
};

/// Images in one part: few enough to share out, enough to be worth a log entry.
const PART_IMAGES: u64 = 128;
const MAX_PARTS: u64 = 1024;

#[derive(Clone, Copy)]
pub struct MapStage {
    /// Its place among the job's mapping stages.
    pub number: usize,
    pub operation: Operation,
    pub parts: u64,
    pictures: Option<Pictures>,
    round: u32,
}

pub enum Next<'a> {
    Train(&'a TrainSpec),
    Map(MapStage),
    Done,
}

pub fn stages(spec: &JobSpec) -> Vec<MapStage> {
    let mut stages = Vec::new();
    // Work that is spread over the pictures, and then the one task that takes all its outputs.
    let mut push = |[spread, join]: [Operation; 2], pictures: Option<Pictures>, parts, round| {
        for (operation, parts) in [(spread, parts), (join, 1)] {
            stages.push(MapStage { number: stages.len(), operation, parts, pictures, round });
        }
    };
    let parts = |pictures: Pictures| pictures.count.div_ceil(PART_IMAGES).min(MAX_PARTS);
    let labelling = [Operation::Detect, Operation::Collect];
    match spec {
        JobSpec::Regionlets(spec) => (0..spec.rounds).for_each(|round| {
            push(
                [Operation::Gather, Operation::Fit],
                Some(spec.pictures),
                parts(spec.pictures),
                round,
            );
        }),
        JobSpec::Label { source: LabelSource::Dataset { pictures, .. }, .. } => {
            push(labelling, Some(*pictures), parts(*pictures), 0)
        }
        JobSpec::Label { source: LabelSource::Uploads(batches), .. } => {
            push(labelling, None, batches.len() as u64, 0)
        }
        JobSpec::Train(_) | JobSpec::Evaluate { .. } => {}
    }
    match spec.tests_on() {
        Some(test) if test.are_boxed() => {
            push([Operation::Detect, Operation::Grade], Some(test), parts(test), 0)
        }
        Some(test) => push([Operation::Predict, Operation::Score], Some(test), parts(test), 0),
        None => {}
    }
    stages
}

pub fn next(job: &Job) -> Next<'_> {
    if let (JobSpec::Train(spec), None) = (&job.spec, &job.model) {
        return Next::Train(spec);
    }
    let reached = job.parts.keys().last().copied().unwrap_or(0);
    let is_training =
        |stage: &MapStage| matches!(stage.operation, Operation::Gather | Operation::Fit);
    let is_left = |stage: &MapStage| {
        stage.parts_done(job) < stage.parts && !(job.model.is_some() && is_training(stage))
    };
    stages(&job.spec).into_iter().skip(reached).find(is_left).map_or(Next::Done, Next::Map)
}

/// The job whose model `job` makes or applies.
pub fn trainer<'a>(ledger: &'a Ledger, job: &'a Job) -> &'a Job {
    match job.spec.needs().filter(|_| job.spec.trains_on().is_none()) {
        Some(needed) => &ledger.jobs[needed],
        None => job,
    }
}

/// The boxes that a classifier takes from a label job, once that is done.
pub fn detections(ledger: &Ledger, job: &Job) -> Option<Detections> {
    let (_, labeller) = ledger.needed_by(job).next()?;
    let detector = trainer(ledger, labeller).model.as_ref()?.card.clone();
    Some(Detections { labels: labeller.labelled()?.index.clone(), detector })
}

impl MapStage {
    pub fn parts_done(&self, job: &Job) -> u64 {
        job.parts.get(&self.number).map_or(0, |parts| parts.len() as u64)
    }

    pub fn work(&self, ledger: &Ledger, job: &Job, part: u64) -> MapWork {
        let outputs = |back: usize| {
            let stage = self.number.checked_sub(back).and_then(|earlier| job.parts.get(&earlier));
            stage.into_iter().flat_map(|parts| parts.values())
        };
        let firsts = |back| outputs(back).filter_map(|blobs| blobs.first().cloned());
        let trained = trainer(ledger, job).model.as_ref().map(|model| model.card.clone());
        let (model, inputs): (_, Vec<Blob>) = match (self.operation, &job.spec) {
            (Operation::Gather, _) => {
                let carry = outputs(2).nth(part as usize).and_then(|blobs| blobs.get(1));
                (firsts(1).next(), Vec::from_iter(carry.cloned()))
            }
            (Operation::Fit, _) => (firsts(2).next(), firsts(1).collect()),
            (Operation::Detect, JobSpec::Label { source: LabelSource::Uploads(batches), .. }) => {
                (trained, vec![batches[part as usize].clone()])
            }
            (Operation::Predict | Operation::Detect | Operation::Answer, _) => {
                (trained, Vec::new())
            }
            (Operation::Score | Operation::Grade | Operation::Collect, _) => {
                (trained, firsts(1).collect())
            }
        };
        let images = self.pictures.map_or(0, |pictures| pictures.count);
        MapWork {
            operation: self.operation,
            pictures: self.pictures,
            part: deal(0..images, self.parts)
                .nth(part as usize)
                .expect("the part is one of the stage's"),
            model,
            inputs,
            round: self.round,
            seed: if let JobSpec::Regionlets(spec) = &job.spec { spec.seed } else { 0 },
        }
    }
}

impl fmt::Display for MapStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operation {
            Operation::Gather | Operation::Fit => {
                write!(f, "{} (round {})", self.operation, self.round + 1)
            }
            operation => operation.fmt(f),
        }
    }
}
