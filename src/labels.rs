//! `label`, `export-labels` and `correct`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use fieldmark_common::{
    Name, Store,
    job::Job,
    labels::{Label, LabelIndex},
    log::Log,
    off_runtime,
    spec::{JobSpec, LabelSource},
};
use fieldmark_coordinator::Refusal;
use fieldmark_pack::{Format, Labelling};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;
use serde_json::json;

use crate::{
    args::{CorrectArgs, ExportLabelsArgs, LabelArgs},
    follow,
    output::{Answer, plural, quoted},
};

pub async fn label(store: &Store, args: LabelArgs) -> Result<Answer> {
    let job =
        pb::LabelJob { dataset: args.dataset.to_string(), detector: args.detector.to_string() };
    let mut answer =
        follow::submit(store, Some(args.name.clone()), Kind::Label(job), args.run).await?;
    if let Some(out) = args.out.filter(|_| answer.failure.is_none()) {
        let written =
            export(store, ExportLabelsArgs { job: args.name, out, format: args.format }).await?;
        answer.json["out"] = written.json["out"].clone();
        answer.text += &format!("\n{}", written.text);
        answer.next = written.next;
    }
    Ok(answer)
}

pub async fn export(
    store: &Store,
    ExportLabelsArgs { job, out, format }: ExportLabelsArgs,
) -> Result<Answer> {
    let (_, labels) = finished(store, &job).await?;
    let is_json = out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let format = format.unwrap_or(if is_json { Format::Coco } else { Format::Csv });
    for label in &labels {
        if let Err(cause) = &label.found {
            eprintln!("No box for {:?}: {cause}", label.image);
        }
    }
    let (images, path) = (labels.len() as u64, PathBuf::from(&out));
    off_runtime(move || fieldmark_pack::write_labels(&labels, format, &path)).await?;
    let text = format!("Wrote the labels of {} to {}", plural(images, "image"), out.display());
    let next = match format {
        Format::Csv => format!("correct {job} {}  # once you have corrected it", quoted(&out)),
        _ => format!("train DATASET --boxes {job} --name NAME"),
    };
    let json = json!({ "job": job, "images": images, "out": out.to_string_lossy() });
    Ok(Answer::new(json, text).then(next))
}

pub async fn correct(
    store: &Store,
    CorrectArgs { job, file, name }: CorrectArgs,
) -> Result<Answer> {
    let (Job { spec, .. }, labels) = finished(store, &job).await?;
    let JobSpec::Label { source: LabelSource::Dataset { name: labelled, pictures }, .. } = spec
    else {
        bail!("the job {job} labelled uploaded pictures, which are in no dataset to correct");
    };
    // Under a name of its own, so that packing the source again does not undo it.
    let name = name.map_or_else(
        || format!("{}.corrected", labelled.as_str().trim_end_matches(".corrected")).parse(),
        Ok,
    )?;
    let (summary, corrected) = fieldmark_pack::correct(
        store,
        Labelling { dataset: pictures.dataset, labels },
        &file,
        &name,
    )
    .await?;
    let text = format!("{summary}\n  corrected {corrected}");
    let mut answer = Answer::new(json!(summary), text);
    answer.json["corrected"] = corrected.into();
    Ok(answer.then(format!("train {name} --boxes {job} --name NAME")))
}

async fn finished(store: &Store, name: &Name) -> Result<(Job, Vec<Label>)> {
    let log = Log::open(store).await?;
    let job = log.ledger().jobs.get(name).ok_or_else(|| Refusal::UnknownJob(name.clone()))?;
    let Some(labelled) = job.labelled() else {
        bail!("{name} is not a finished label job; see `fieldmark status {name}`");
    };
    Ok((job.clone(), LabelIndex::labels(store, &labelled.index).await?))
}
