//! `predict`, which reads the model from the store or from an export, and runs it in this process.

use std::path::Path;

use anyhow::{Result, bail};
use fieldmark_common::{Store, dataset::Skipped};
use fieldmark_imaging::PixelBox;
use fieldmark_pack::Loose;
use fieldmark_worker::{Guess, Inference, Verdict};
use serde_json::{Value, json};
use tokio::task::block_in_place;

use crate::{
    args::PredictArgs,
    export::is_export,
    local,
    models::{Model, as_name},
    output::{Answer, plural, quoted},
    progress::Progress,
};

pub async fn predict(store: &str, args: PredictArgs) -> Result<Answer> {
    let Model { store, card, is_detector, .. } = &model(store, &args.model).await?;
    let options = local::options(&args.worker, 1);
    let mut inference = Inference::load(store.clone(), options, card, *is_detector)?;
    let (mut verdicts, mut skipped, progress) = (Vec::new(), Vec::new(), Progress::new());
    block_in_place(|| -> Result<()> {
        let loose = Loose::find(&args.images, store)?;
        for batch in loose.batches() {
            let pictures =
                batch.into_iter().filter_map(|read| read.map_err(|bad| skipped.push(bad)).ok());
            let pictures = Vec::from_iter(pictures);
            let inputs =
                pictures.iter().map(|each| (&each.image[..], &each.jpeg[..], each.original));
            let answers = inference.run(&Vec::from_iter(inputs))?;
            verdicts.extend(pictures.into_iter().map(|picture| picture.image).zip(answers));
            let done = verdicts.len() + skipped.len();
            progress.show("predict", done as u64, loose.count() as u64, "");
        }
        Ok(())
    })?;
    let predictions = Vec::from_iter(verdicts.iter().map(as_json));
    Ok(Answer {
        json: json!({ "predictions": predictions, "skipped": skipped }),
        text: Vec::from_iter(verdicts.iter().map(as_text)).join("\n"),
        next: Some(match as_name(&args.model) {
            Some(name) if !is_export(&args.model) => format!("export {name} --out DIR"),
            _ => format!("predict {} FOLDER --json", quoted(&args.model)),
        }),
        failure: (!skipped.is_empty()).then(|| complaint(&skipped)),
    })
}

/// Warns of a model that is about to see other views than it was tested on.
async fn model(location: &str, source: &Path) -> Result<Model> {
    let (name, shown) = (as_name(source), source.display());
    let is_there = location.contains("://") || Path::new(location).exists();
    let store = (name.is_some() && is_there).then(|| Store::open(location)).transpose()?;
    let Some(model) = Model::find(store.as_ref(), source).await? else {
        match name {
            Some(name) => bail!(
                "no model is named {name} in the store {location}, and it is no exported folder; `fieldmark jobs` lists the models"
            ),
            None => bail!("{shown} is not a folder that `fieldmark export` wrote"),
        }
    };
    if model.needs_given_boxes {
        eprintln!(
            "{shown} was trained around annotated boxes and has no detector, so it is shown whole \
             pictures and may do worse than in its test. `fieldmark run` trains a model with one."
        );
    }
    Ok(model)
}

fn edges(object: PixelBox) -> [u32; 4] {
    [object.left(), object.top(), object.right(), object.bottom()]
}

fn as_json((image, Verdict { top5, object }): &(String, Verdict)) -> Value {
    json!({
        "image": image,
        "label": top5.first().map(|guess| &guess.label),
        "probability": top5.first().map(|guess| guess.probability),
        "top5": top5,
        "box": object.map(|(object, _)| edges(object)),
        "box_score": object.map(|(_, score)| score),
    })
}

fn as_text((image, Verdict { top5, object }): &(String, Verdict)) -> String {
    let guess =
        |Guess { label, probability }: &Guess| format!("{label} {:.1}%", 100.0 * probability);
    let guesses = (!top5.is_empty()).then(|| Vec::from_iter(top5.iter().map(guess)).join(", "));
    let object = object.map(|(object, score)| {
        format!(
            "box {} with score {score:.2}",
            edges(object).map(|edge| edge.to_string()).join(",")
        )
    });
    format!("{image}: {}", Vec::from_iter(guesses.into_iter().chain(object)).join("; "))
}

fn complaint(skipped: &[Skipped]) -> String {
    let lines = skipped.iter().map(|Skipped { file, reason }| format!("\n  {file}: {reason}"));
    format!(
        "{} could not be used:{}",
        plural(skipped.len() as u64, "path"),
        String::from_iter(lines)
    )
}
