//! `export`, which writes a folder that needs no store.

mod description;
mod files;

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Result, anyhow, bail};
use fieldmark_common::{
    Name, Store,
    job::{Job, Outcome, Scores},
    ledger::Ledger,
    log::Log,
    settings::Boxes,
    spec::JobSpec,
};
use serde_json::json;

use self::files::Files;
pub use self::files::open;
use crate::{
    args::ExportArgs,
    models::Model,
    output::{Answer, quoted},
};

pub fn is_export(folder: &Path) -> bool {
    folder.join(files::DESCRIPTION).is_file()
}

pub async fn export(store: &Store, args: ExportArgs) -> Result<Answer> {
    let (log, ExportArgs { model: name, format, out }) = (Log::open(store).await?, args);
    let model = Model::of_job(store, log.ledger(), &name)?;
    let files = files::of(&name, &model, format).await?;
    write(&out, &files)?;

    let job = &log.ledger().jobs[&name];
    let tested = scores(job);
    let boxes = match model.classifier().await?.map(|card| card.view_boxes()) {
        Some(Boxes::Detected) => Boxes::Detected,
        _ if tested.map_or(model.needs_given_boxes, |test| test.true_boxes > 0) => {
            Boxes::Annotations
        }
        _ => Boxes::None,
    };
    let alone = if boxes == Boxes::None { tested } else { without_boxes(log.ledger(), &name) };
    let paths = files.iter().map(|(file, _)| out.join(file).to_string_lossy().into_owned());
    let paths = Vec::from_iter(paths);

    let mut text = format!("Exported {name}");
    let mut line = |label: &str, value: &str| text += &format!("\n  {label:<12}{value}");
    paths.iter().for_each(|path| line("file", path));
    let top1 = |scores: Scores| format!("top-1 {:.1}%", 100.0 * scores.top1);
    let shown = match boxes {
        Boxes::Detected => "with its detector, as `predict` runs it",
        Boxes::Annotations => "around annotated boxes; it has no detector",
        Boxes::None => "with no boxes",
    };
    if let Some(tested) = tested {
        line("accuracy", &format!("{} {shown}", top1(tested)));
    }
    match alone {
        _ if boxes == Boxes::None => {}
        Some(alone) => line("alone", &format!("{} for the classifier with no boxes", top1(alone))),
        None => line(
            "alone",
            &format!("`fieldmark evaluate {name} --no-boxes` tests the classifier with no boxes"),
        ),
    }
    let folder = if out == Path::new(name.as_str()) { Path::new(".").join(out) } else { out };
    let json =
        json!({ "job": name, "files": paths, "scores": tested, "scores_without_boxes": alone });
    Ok(Answer::new(json, text).then(format!("predict {} PHOTO", quoted(&folder))))
}

fn scores(job: &Job) -> Option<Scores> {
    match job.outcome {
        Some(Outcome::Scores(scores)) => Some(scores),
        _ => None,
    }
}

/// What `evaluate --no-boxes` found on the model's own test pictures.
fn without_boxes(ledger: &Ledger, model: &Name) -> Option<Scores> {
    let test = ledger.jobs[model].spec.tests_on()?;
    let wanted = JobSpec::Evaluate { model: model.clone(), test, without_boxes: true };
    ledger.jobs.values().filter(|job| job.spec == wanted).find_map(scores)
}

/// Writes nothing unless each file is either absent or already what it should be.
fn write(folder: &Path, files: &Files) -> Result<()> {
    let mut absent = Vec::new();
    for (file, bytes) in files {
        let path = folder.join(file);
        let is_ours = || {
            path.metadata().is_ok_and(|found| found.len() == bytes.len() as u64)
                && fs::read(&path).is_ok_and(|found| found == *bytes)
        };
        if path.symlink_metadata().is_err() {
            absent.push((path, bytes));
        } else if !is_ours() {
            bail!(
                "{} exists, and export replaces no file; choose another --out, or delete it",
                path.display()
            );
        }
    }
    absent.iter().try_for_each(|(path, bytes)| {
        create(folder, path, bytes)
            .map_err(|cause| anyhow!("cannot write {}: {cause}", path.display()))
    })
}

/// The file appears whole or not at all.
fn create(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(())
}
