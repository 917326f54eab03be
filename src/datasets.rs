//! `pack`, `inspect`, `remove dataset` and `remove features`.

use std::time::Instant;

use anyhow::Result;
use fieldmark_common::{Name, Store, dataset, log::Log};
use fieldmark_pack::{Request, Summary};
use serde_json::json;

use crate::{
    args::{InspectArgs, PackArgs},
    output::{Answer, plural},
    progress::Progress,
};

pub async fn pack(store: &Store, args: PackArgs) -> Result<Answer> {
    let PackArgs { source, name } = args;
    let next =
        format!("inspect {name} --sheet {name}.jpg  # or: fieldmark train {name} --name NAME");
    let summary = pack_with_progress(store, source.request(name)).await?;
    Ok(Answer::new(json!(summary), summary.to_string()).then(next))
}

pub async fn pack_with_progress(store: &Store, request: Request) -> Result<Summary> {
    let (progress, started) = (Progress::new(), Instant::now());
    let show = move |done, total| {
        let rate = done as f64 / started.elapsed().as_secs_f64();
        progress.show("pack", done, total, &format!("{rate:.0} images/s"));
    };
    Ok(fieldmark_pack::pack(store, request, show).await?)
}

pub async fn inspect(store: &Store, args: InspectArgs) -> Result<Answer> {
    let InspectArgs { dataset, out, sheet } = args;
    let found = fieldmark_pack::inspect(store, &dataset, out.as_deref(), sheet.as_deref()).await?;
    let next = match sheet {
        Some(sheet) => format!("train {dataset} --name NAME  # once {sheet:?} looks right"),
        None => {
            format!("inspect {dataset} --sheet {dataset}.jpg  # draws pictures with their boxes")
        }
    };
    Ok(Answer::new(json!(found), found.to_string()).then(next))
}

pub async fn remove(store: &Store, name: Name) -> Result<Answer> {
    let objects = dataset::remove(store, &name, Log::open(store).await?.ledger()).await?;
    let text = format!(
        "Removed the dataset {name}, and {} that nothing else needs.",
        plural(objects as u64, "object")
    );
    Ok(Answer::new(json!({ "removed": [name] }), text).then("pack FOLDER --name NAME"))
}

pub async fn remove_features(store: &Store, name: Name) -> Result<Answer> {
    let bytes = dataset::remove_features(store, &name, Log::open(store).await?.ledger()).await?;
    let text = format!("Removed the features of {name}: {}.", indicatif::HumanBytes(bytes));
    Ok(Answer::new(json!({ "removed": [name], "bytes": bytes }), text)
        .then(format!("train-svm {name} --name NAME  # computes them again")))
}
