//! Our side of `bench/detect.py`: proposals and detections on one thread, printed as JSON.
//!
//! `measure FOLDER [DETECTOR]` measures on the test rows of the folder's `annotations.csv`, each
//! reduced to a longer side of 500. Without a detector file, it trains one on the train rows.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use cpu_time::ThreadTime;
use fieldmark_imaging::{Header, Picture, PixelBox};
use fieldmark_vision::{
    Detector,
    metrics::{Outcome, average_precision},
    selective_search,
    training::{Example, ROUNDS, Recipe, fit, gather},
};
use serde::Deserialize;

#[derive(Deserialize)]
struct Annotation {
    image: String,
    split: String,
    x1: u32,
    y1: u32,
    x2: u32,
    y2: u32,
}

fn read(folder: &Path, split: &str) -> Result<Vec<(Vec<u8>, PixelBox)>> {
    let table = folder.join("annotations.csv");
    let mut reader = csv::Reader::from_path(&table).context(table.display().to_string())?;
    let mut photos = Vec::new();
    for row in reader.deserialize() {
        let row: Annotation = row?;
        if row.split == split {
            let jpeg = fs::read(folder.join(&row.image)).context(row.image)?;
            photos.push((jpeg, PixelBox::new(row.x1, row.y1, row.x2, row.y2)?));
        }
    }
    ensure!(!photos.is_empty(), "{} has no {split} rows", table.display());
    Ok(photos)
}

fn train(photos: &[(Vec<u8>, PixelBox)]) -> Result<Vec<u8>> {
    let examples: Vec<_> = (0..)
        .zip(photos)
        .map(|(id, (jpeg, object))| Example { id, jpeg, object: *object })
        .collect();
    let recipe = Recipe { seed: 0, images: examples.len() as u64 };
    let (mut state, mut carry) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let gathered = gather(&recipe, round, &state, &carry, &examples)?;
        state = fit(&recipe, round, &state, &[&gathered.samples])?;
        carry = gathered.carry;
    }
    Ok(state)
}

/// The result, and the processor's milliseconds.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = ThreadTime::now();
    (work(), start.elapsed().as_secs_f64() * 1000.0)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().context("usage: measure FOLDER [DETECTOR]")?;
    let detector = Detector::from_bytes(&match arguments.next() {
        Some(file) => fs::read(&file).context(file)?,
        None => train(&read(folder.as_ref(), "train")?)?,
    })?;

    // Only this thread is timed, so from here on it must do all the work.
    let _alone = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build()?;
    let (mut images, mut outcomes) = (Vec::new(), Vec::new());
    for (jpeg, object) in read(folder.as_ref(), "test")? {
        let full = Header::read(&jpeg)?.size;
        let size = full.scaled((500.0 / f64::from(full.longer())).min(1.0));
        let (picture, object) = (Picture::decode_resized(&jpeg, size)?, object.scaled(full, size));
        let (boxes, search_ms) = timed(|| selective_search(&picture));
        let (found, detect_ms) = timed(|| detector.detect(&picture));
        images.push(serde_json::json!({
            "boxes": boxes.len(),
            "best_iou": boxes.iter().map(|proposal| proposal.iou(object)).fold(0.0, f64::max),
            "search_ms": search_ms,
            "detect_ms": detect_ms,
        }));
        let relative_area = object.area() as f64 / size.area() as f64;
        outcomes.push(Outcome { score: found.score, iou: found.object.iou(object), relative_area });
    }
    let precision = average_precision(&outcomes, 0.8);
    println!("{}", serde_json::json!({ "images": images, "average_precision": precision }));
    Ok(())
}
