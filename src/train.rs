//! `train` and `evaluate`.

use anyhow::Result;
use fieldmark_common::{
    Store,
    dataset::Manifest,
    settings::TrainSettings,
    wire::{Invalid, sampling_to_wire},
};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;

use crate::{
    args::{EvaluateArgs, TrainArgs},
    follow,
    output::{Answer, plural},
    weights,
};

pub async fn train(store: &Store, args: TrainArgs) -> Result<Answer> {
    let mut settings = TrainSettings::try_from(pb::TrainSettings {
        model: args.model.into(),
        weights: None,
        sampling: args.sampling.map_or(0, sampling_to_wire),
        boxes: args.boxes.map_or(0, Into::into),
        size: args.size,
        epochs: args.epochs,
        batch: args.batch,
        lanes: args.lanes,
        sync_every: args.sync_every,
        optimizer: args.optimizer.map_or(0, Into::into),
        lr: args.lr,
        schedule: args.schedule.map_or(0, Into::into),
        weight_decay: args.weight_decay,
        label_smoothing: args.label_smoothing,
        seed: args.seed,
        precision: args.precision.0.map_or(0, Into::into),
    })?;
    fieldmark_worker::check_network(&settings, None).map_err(|cause| Invalid(cause.to_string()))?;
    // A mistyped name should not cost a download.
    Manifest::named(store, &args.dataset).await?;
    settings.weights = weights::provide(store, &settings, args.weights.as_deref()).await?;

    let workers = args.run.min_workers.max(args.run.local.local).unwrap_or(1);
    if workers > settings.lanes {
        eprintln!(
            "The job has {}, so {} will idle until it tests; --lanes {workers} would use them all.",
            plural(settings.lanes, "lane"),
            plural(workers - settings.lanes, "worker"),
        );
    }
    let job = pb::TrainJob { dataset: args.dataset.to_string(), settings: Some(settings.into()) };
    follow::submit(store, Some(args.name), Kind::Train(job), args.run).await
}

pub async fn evaluate(store: &Store, args: EvaluateArgs) -> Result<Answer> {
    let job = pb::EvaluateJob {
        model: args.model.to_string(),
        dataset: args.dataset.map(|dataset| dataset.to_string()),
        split: args.split.into(),
    };
    follow::submit(store, args.name, Kind::Evaluate(job), args.run).await
}
