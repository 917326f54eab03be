//! The stages of each kind of job. What comes next follows from the log alone.

use fieldmark_common::{
    batches::deal,
    dataset::Split,
    job::{Job, JobSpec, MapStage, PartOutput, Scores, Test, TrainSpec},
    task::Work,
};

/// Images in one part of a test: few enough to share out, enough to be worth a log entry.
const PART_IMAGES: u64 = 128;
const MAX_PARTS: u64 = 1024;

pub enum Next<'a> {
    Train(&'a TrainSpec),
    Map { stage: MapStage, parts: u64 },
    Done(Option<Scores>),
}

pub fn next(job: &Job) -> Next<'_> {
    if let (JobSpec::Train(spec), None) = (&job.spec, &job.model) {
        return Next::Train(spec);
    }
    let Some(test) = test(job) else {
        return Next::Done(None);
    };
    let parts = predict_parts(test.images);
    if parts_done(job, MapStage::Predict) < parts {
        return Next::Map { stage: MapStage::Predict, parts };
    }
    match outputs(job, MapStage::Score).next() {
        Some(PartOutput::Scores(scores)) => Next::Done(Some(*scores)),
        _ => Next::Map { stage: MapStage::Score, parts: 1 },
    }
}

/// The work of one part of the stage that [`next`] named.
pub fn work(job: &Job, stage: MapStage, part: u64) -> Work {
    let test = test(job).expect("only tests have parts");
    match stage {
        MapStage::Predict => {
            let images = deal(0..test.images, predict_parts(test.images)).nth(part as usize);
            Work::Predict { test, images: images.expect("the part is one of the stage's") }
        }
        MapStage::Score => {
            let blobs = outputs(job, MapStage::Predict).filter_map(|output| match output {
                PartOutput::Blob(blob) => Some(blob.clone()),
                PartOutput::Scores(_) => None,
            });
            Work::Score { test, predictions: blobs.collect() }
        }
    }
}

pub fn predict_parts(images: u64) -> u64 {
    images.div_ceil(PART_IMAGES).min(MAX_PARTS)
}

pub fn parts_done(job: &Job, stage: MapStage) -> u64 {
    job.parts.get(&stage).map_or(0, |parts| parts.len() as u64)
}

fn outputs(job: &Job, stage: MapStage) -> impl Iterator<Item = &PartOutput> {
    job.parts.get(&stage).into_iter().flat_map(|parts| parts.values())
}

fn test(job: &Job) -> Option<Test> {
    match &job.spec {
        JobSpec::Evaluate(spec) => Some(spec.test.clone()),
        JobSpec::Train(spec) if spec.test_images > 0 => Some(Test {
            model: job.model.as_ref()?.card.clone(),
            dataset: spec.dataset,
            split: Split::Test,
            images: spec.test_images,
        }),
        JobSpec::Train(_) => None,
    }
}
