//! `demo`: the whole path from pictures to a tested model, with no data and no download.

use anyhow::Result;
use fieldmark_common::{Name, Store};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;

use crate::{
    args::{PackArgs, RunArgs},
    datasets, follow,
    output::Answer,
};

const DRAWN: &str = "The demo's pictures are drawn by fieldmark; they are not photographs.";

pub async fn demo(store: &Store, run: RunArgs) -> Result<Answer> {
    eprintln!("{DRAWN}");
    let (dataset, job): (Name, Name) = ("demo-drawings".parse()?, "demo".parse()?);
    let folder = tempfile::tempdir()?;
    fieldmark_pack::draw_demo(folder.path())?;
    let source =
        PackArgs { source: folder.path().into(), name: dataset.clone(), annotations: None };
    let packed = datasets::pack(store, source).await?.json;
    eprintln!(
        "Packed {} pictures of {} look-alike classes. Training a ResNet-18 from scratch.",
        packed["images"], packed["classes"]
    );
    let settings = pb::TrainSettings { size: Some(64), epochs: Some(6), ..Default::default() };
    let train = pb::TrainJob { dataset: dataset.to_string(), settings: Some(settings) };
    let run = RunArgs { min_workers: run.min_workers.or(run.local.local).or(Some(2)), ..run };
    let mut answer = follow::submit(store, Some(job), Kind::Train(train), run).await?;
    answer.json["drawn"] = true.into();
    if answer.failure.is_none() {
        answer.text +=
            &format!("\n{DRAWN}\nNext, with your own: fieldmark pack FOLDER --name NAME");
    }
    Ok(answer)
}
