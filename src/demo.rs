//! `demo`: the whole path from pictures to a tested model, with no data and no download.

use anyhow::Result;
use fieldmark_common::{Name, Store};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;

use crate::{args::RunArgs, datasets, follow, output::Answer};

/// 8% of the training pictures, as in the car paper.
const BOXED: usize = 96;
const DRAWN: &str = "The demo's pictures are drawn by fieldmark; they are not photographs.";

pub async fn demo(store: &Store, run: RunArgs) -> Result<Answer> {
    eprintln!("{DRAWN}");
    let (dataset, job): (Name, Name) = ("demo-drawings".parse()?, "demo".parse()?);
    let folder = tempfile::tempdir()?;
    fieldmark_pack::draw_demo(folder.path(), BOXED)?;
    let request = fieldmark_pack::Request::new(folder.path(), dataset.clone());
    let packed = datasets::pack_with_progress(store, request).await?;
    eprintln!(
        "Packed {} pictures of {} look-alike classes. A Regionlet detector learns from {BOXED} boxes and boxes the rest; then a ResNet-18 trains from scratch.",
        packed.images, packed.classes
    );
    let settings = pb::TrainSettings { size: Some(64), epochs: Some(6), ..Default::default() };
    let pipeline =
        pb::RunJob { dataset: dataset.to_string(), settings: Some(settings), ..Default::default() };
    let run = RunArgs { min_workers: run.min_workers.or(run.local.local).or(Some(2)), ..run };
    let mut answer = follow::submit(store, Some(job), Kind::Run(pipeline), run).await?;
    answer.json["drawn"] = true.into();
    if answer.failure.is_none() {
        answer.text += &format!("\n{DRAWN}");
    }
    Ok(answer)
}
