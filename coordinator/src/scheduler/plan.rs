//! The stages of each kind of job. What comes next follows from the log alone.
//!
//! A mapping stage reads the outputs of the two before it at most.

use std::{fmt, ops::Range};

use fieldmark_common::{
    Blob,
    batches::deal,
    dataset::Pictures,
    job::Job,
    ledger::Ledger,
    settings::SvmSettings,
    spec::{JobSpec, LabelSource, TrainSpec},
    task::{Detections, MapWork, Operation},
};

/// The classes whose SVMs one task fits: enough to repay reading all the features.
const PART_CLASSES: u64 = 64;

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
    // Work that is spread over parts, and then any one task that takes all its outputs.
    let mut push = |operations: &[Operation], pictures: Option<Pictures>, parts, round| {
        for (&operation, parts) in operations.iter().zip([parts, 1]) {
            stages.push(MapStage { number: stages.len(), operation, parts, pictures, round });
        }
    };
    let parts = Pictures::part_count;
    let labelling = &[Operation::Detect, Operation::Collect];
    match spec {
        JobSpec::Regionlets(spec) => (0..spec.rounds).for_each(|round| {
            push(
                &[Operation::Gather, Operation::Fit],
                Some(spec.pictures),
                parts(spec.pictures),
                round,
            );
        }),
        JobSpec::Svm(spec) => {
            let (pictures, parts) = (Some(spec.pictures), parts(spec.pictures));
            if spec.settings.hand_made().next().is_some() {
                let sampled = spec.pictures.sampled_parts().len() as u64;
                push(&[Operation::Sample, Operation::Cluster], pictures, sampled, 0);
            }
            push(&[Operation::Encode], pictures, parts, 0);
            push(
                &[Operation::Solve, Operation::Merge],
                pictures,
                spec.classes.div_ceil(PART_CLASSES),
                0,
            );
        }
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
            push(&[Operation::Detect, Operation::Grade], Some(test), parts(test), 0)
        }
        Some(test) => push(&[Operation::Predict, Operation::Score], Some(test), parts(test), 0),
        None => {}
    }
    stages
}

pub fn next(job: &Job) -> Next<'_> {
    if let (JobSpec::Train(spec), None) = (&job.spec, &job.model) {
        return Next::Train(spec);
    }
    let reached = job.parts.keys().last().copied().unwrap_or(0);
    let is_left = |stage: &MapStage| {
        stage.parts_done(job) < stage.parts && !(job.model.is_some() && stage.trains())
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

    /// Whether it leads up to the model.
    fn trains(&self) -> bool {
        use Operation::*;
        matches!(self.operation, Gather | Fit | Sample | Cluster | Encode | Solve | Merge)
    }

    /// The pictures, or the classes, that a part has.
    fn share(&self, spec: &JobSpec, part: u64) -> Range<u64> {
        let share = match (self.operation, spec, self.pictures) {
            (Operation::Solve, JobSpec::Svm(spec), _) => {
                deal(0..spec.classes, self.parts).nth(part as usize)
            }
            (Operation::Sample, _, Some(pictures)) => {
                pictures.sampled_parts().into_iter().nth(part as usize)
            }
            (.., pictures) => deal(0..pictures.map_or(0, |pictures| pictures.count), self.parts)
                .nth(part as usize),
        };
        share.expect("the part is one of the stage's")
    }

    pub fn work(&self, ledger: &Ledger, job: &Job, part: u64) -> MapWork {
        let outputs = |back: usize| {
            let stage = self.number.checked_sub(back).and_then(|earlier| job.parts.get(&earlier));
            stage.into_iter().flat_map(|parts| parts.values())
        };
        let firsts = |back| outputs(back).filter_map(|blobs| blobs.first().cloned());
        let trained = trainer(ledger, job).model.as_ref().map(|model| model.card.clone());
        let backbone = || Some(ledger.needed_by(job).next()?.1.model.as_ref()?.card.clone());
        let (model, inputs): (_, Vec<Blob>) = match (self.operation, &job.spec) {
            (Operation::Gather, _) => {
                let carry = outputs(2).nth(part as usize).and_then(|blobs| blobs.get(1));
                (firsts(1).next(), Vec::from_iter(carry.cloned()))
            }
            (Operation::Fit, _) => (firsts(2).next(), firsts(1).collect()),
            // Vocabularies and features are found in the store by what they are made from.
            (Operation::Sample | Operation::Encode | Operation::Solve, _) => {
                (backbone(), Vec::new())
            }
            (Operation::Cluster | Operation::Merge, _) => {
                (backbone(), outputs(1).flatten().cloned().collect())
            }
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
        let svm = match &job.spec {
            JobSpec::Svm(spec) if self.trains() => {
                Some(SvmSettings { precision: job.precision, ..spec.settings.clone() })
            }
            _ => None,
        };
        MapWork {
            operation: self.operation,
            pictures: self.pictures,
            part: self.share(&job.spec, part),
            model,
            inputs,
            round: self.round,
            seed: if let JobSpec::Regionlets(spec) = &job.spec { spec.seed } else { 0 },
            svm,
            without_boxes: matches!(job.spec, JobSpec::Evaluate { without_boxes: true, .. }),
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
