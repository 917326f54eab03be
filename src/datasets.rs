//! `pack` and `inspect`.

use std::time::Instant;

use anyhow::Result;
use fieldmark_common::Store;
use fieldmark_pack::{Request, Summary};
use serde_json::json;

use crate::{
    args::{InspectArgs, PackArgs},
    output::Answer,
    progress::Progress,
};

pub async fn pack(store: &Store, args: PackArgs) -> Result<Answer> {
    let PackArgs { source, name, annotations } = args;
    let next = format!("Next: fieldmark train {name} --name NAME");
    let summary = pack_with_progress(store, Request { source, annotations, name }).await?;
    Ok(Answer::new(json!(summary), format!("{summary}\n{next}")))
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
    let summary = fieldmark_pack::inspect(store, &args.dataset, args.out.as_deref()).await?;
    Ok(Answer::new(json!(summary), summary.to_string()))
}
