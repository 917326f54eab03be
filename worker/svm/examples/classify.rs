//! Our side of `bench/svm.py`: trains and predicts on one thread, and prints JSON.
//!
//! `classify FOLDER` reads `problem.json`, `train.f32` and `test.f32` there, and writes the test
//! rows' `decisions.f32`. Times are the processor's, in seconds.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use fieldmark_svm::{Channel, Example, Problem, Settings};
use serde::Deserialize;

const PAGE: usize = 128;

#[derive(Deserialize)]
struct Description {
    channels: Vec<Channel>,
    classes: usize,
    labels: Vec<u32>,
    settings: Settings,
}

fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let start = ProcessTime::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args().nth(1).context("usage: classify FOLDER")?);
    let file = |name: &'static str| fs::read(folder.join(name)).context(name);
    let Description { channels, classes, labels, settings } =
        serde_json::from_slice(&file("problem.json")?)?;
    let train: Vec<f32> = bytemuck::pod_collect_to_vec(&file("train.f32")?);
    let test: Vec<f32> = bytemuck::pod_collect_to_vec(&file("test.f32")?);
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global()?;

    let examples: Vec<_> =
        (0..).zip(labels).map(|(picture, class)| Example { class, picture }).collect();
    let pages: Vec<_> = examples.chunks(PAGE).map(<[_]>::to_vec).collect();
    let length: usize = channels.iter().map(|channel| channel.length).sum();
    let problem = Problem::new(channels, classes, &pages, settings)?;
    let mut read = |page| Ok(train.chunks(PAGE * length).nth(page).unwrap_or_default().to_vec());

    let ((), prepare) = timed(|| problem.prepare(&mut read))?;
    let (part, fit) = timed(|| problem.fit(0..classes, &mut read))?;
    let (model, merge) = timed(|| problem.merge(vec![part], &mut read))?;
    let (decisions, predict) = timed(|| model.decisions(&test))?;
    fs::write(folder.join("decisions.f32"), bytemuck::cast_slice(&decisions))?;
    let weights: Vec<_> = (0..classes).map(|class| model.weights(class)).collect();
    let seconds = serde_json::json!({ "prepare": prepare, "fit": fit + merge, "predict": predict });
    println!("{}", serde_json::json!({ "seconds": seconds, "weights": weights }));
    Ok(())
}
