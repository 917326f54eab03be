//! Our side of `bench/features.py`: every stage on one thread, its times printed as JSON.
//!
//! `describe OUT PICTURE...` also prints where the descriptors were taken. Each kind's sample and
//! the words learnt from it go to the folder `OUT`.

use std::{fs, hint::black_box, path::PathBuf};

use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use fieldmark_descriptors::{Kind, Subject, Vocabulary};
use fieldmark_imaging::Picture;
use serde_json::json;

/// A whole number of batches, so that the peer can be given our number of steps.
const SAMPLE: usize = 60 * 4096;

/// The result, and the processor's seconds.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = ProcessTime::now();
    (work(), start.elapsed().as_secs_f64())
}

fn main() -> Result<()> {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global()?;
    let mut arguments = std::env::args().skip(1);
    let out = PathBuf::from(arguments.next().context("usage: describe OUT PICTURE...")?);
    let read = |file: String| -> Result<_> { Picture::decode(&fs::read(&file)?).context(file) };
    let pictures = arguments.map(read).collect::<Result<Vec<_>>>()?;

    let subjects: Vec<_> = pictures.iter().map(Subject::new).collect();
    let ((), segment) = timed(|| subjects.iter().for_each(|subject| _ = subject.foreground()));
    let mut report = json!({ "segment": segment });

    for kind in [Kind::Hsv, Kind::Hog, Kind::Sift] {
        let descriptors = |subject: &Subject| black_box(subject.sample(kind, usize::MAX, 0));
        // A job keeps no picture's descriptors, so neither does the timed pass.
        let ((), describe) = timed(|| subjects.iter().map(descriptors).for_each(drop));
        let each: Vec<_> = subjects.iter().map(descriptors).collect();
        let all: Vec<_> = each.iter().flat_map(|rows| rows.chunks(kind.descriptor_len())).collect();
        ensure!(all.len() >= SAMPLE, "only {} {kind} descriptors; use more pictures", all.len());
        let sample: Vec<_> = (0..SAMPLE).map(|at| all[at * all.len() / SAMPLE]).collect();
        let sample = sample.concat();

        let (vocabulary, learn) = timed(|| Vocabulary::learn(kind, &sample, kind.words(), 0));
        let vocabulary = vocabulary?;
        let (_, assign) = timed(|| black_box(vocabulary.bag(&sample)));
        fs::write(out.join(format!("{kind}.sample")), sample)?;
        fs::write(out.join(format!("{kind}.words")), vocabulary.centres())?;
        report[kind.to_string()] = json!({
            "length": kind.descriptor_len(),
            "descriptors": all.len(),
            "sample": SAMPLE,
            "levels": subjects.iter().map(|subject| subject.levels(kind)).collect::<Vec<_>>(),
            "describe": describe,
            "learn": learn,
            "assign": assign,
        });
    }
    println!("{report}");
    Ok(())
}
