//! `train`, `train-detector`, `train-svm`, `run` and `evaluate`.

use anyhow::Result;
use fieldmark_common::{
    Store,
    dataset::Manifest,
    settings::{Architecture, Backbone, Method, SvmSettings, TrainSettings},
    wire::{Invalid, sampling_to_wire},
};
use fieldmark_imaging::Sampling;
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;

use crate::{
    args::{
        ClassifierArgs, EvaluateArgs, NetworkArgs, PipelineArgs, Recipe, RunArgs, TrainArgs,
        TrainDetectorArgs, TrainSvmArgs,
    },
    datasets, follow,
    output::{Answer, plural},
    weights::{self, Start},
};

/// What was given. The coordinator fills in the rest.
fn network(args: &NetworkArgs) -> pb::TrainSettings {
    pb::TrainSettings {
        model: args.model.map_or(0, Into::into),
        size: args.size,
        epochs: args.epochs,
        batch: args.batch,
        lanes: args.lanes,
        sync_every: args.sync_every,
        nodes: args.nodes,
        optimizer: args.optimizer.map_or(0, Into::into),
        lr: args.lr,
        schedule: args.schedule.map_or(0, Into::into),
        weight_decay: args.weight_decay,
        seed: args.seed,
        precision: args.precision.0.map_or(0, Into::into),
        ..Default::default()
    }
}

fn classifier(args: &ClassifierArgs) -> pb::TrainSettings {
    // The rest of the paper's set-up is AlexNet's defaults.
    let (model, sampling) =
        args.recipe.map(|Recipe::Paper| (Architecture::Alexnet, Sampling::Ocs)).unzip();
    let (boxes, label_job) = args.boxes.clone().unzip();
    pb::TrainSettings {
        model: args.network.model.or(model).map_or(0, Into::into),
        sampling: args.sampling.or(sampling).map_or(0, sampling_to_wire),
        boxes: boxes.map_or(0, Into::into),
        label_job: label_job.flatten().map(|job| job.to_string()),
        label_smoothing: args.label_smoothing,
        ..network(&args.network)
    }
}

/// Refuses wrong settings before anything slow is done, and warns of workers that would idle.
fn checked(given: &pb::TrainSettings, run: &RunArgs) -> Result<TrainSettings, Invalid> {
    // What the dataset's size decides is valid for any size.
    let settings = TrainSettings::resolve(given.clone(), 0)?;
    fieldmark_worker::check_network(&settings, None).map_err(|cause| Invalid(cause.to_string()))?;
    let workers = run.min_workers.max(run.local.local).unwrap_or(1);
    if workers > settings.lanes {
        eprintln!(
            "The job has {}, so {} will idle until it tests; --lanes {workers} would use them all.",
            plural(settings.lanes, "lane"),
            plural(workers - settings.lanes, "worker"),
        );
    }
    Ok(settings)
}

async fn provide_weights(
    store: &Store,
    settings: &TrainSettings,
    start: Start,
) -> Result<Option<String>> {
    Ok(start.provide(store, settings).await?.map(|digest| digest.to_string()))
}

pub async fn train(store: &Store, mut args: TrainArgs) -> Result<Answer> {
    let start = Start::find(store, &mut args.classifier.network).await?;
    let mut given = classifier(&args.classifier);
    let settings = checked(&given, &args.run)?;
    // A mistyped name should not cost a download.
    Manifest::named(store, &args.dataset).await?;
    given.weights = provide_weights(store, &settings, start).await?;
    let job = pb::TrainJob { dataset: args.dataset.to_string(), settings: Some(given) };
    follow::submit(store, Some(args.name), Kind::Train(job), args.run).await
}

pub async fn train_detector(store: &Store, mut args: TrainDetectorArgs) -> Result<Answer> {
    let start = Start::find(store, &mut args.network).await?;
    let mut given =
        pb::TrainSettings { weights: args.network.weights.clone(), ..network(&args.network) };
    if args.method == Method::Cnn {
        let settings = checked(&network(&args.network), &args.run)?;
        Manifest::named(store, &args.dataset).await?;
        given.weights = provide_weights(store, &settings, start).await?;
    }
    let job = pb::TrainDetectorJob {
        dataset: args.dataset.to_string(),
        method: args.method.into(),
        settings: Some(given),
    };
    follow::submit(store, Some(args.name), Kind::TrainDetector(job), args.run).await
}

pub async fn train_svm(store: &Store, args: TrainSvmArgs) -> Result<Answer> {
    let mut given = pb::SvmSettings {
        features: args.features.into_iter().map(Into::into).collect(),
        backbone: args.backbone.map(|backbone| backbone.to_string()),
        weights: None,
        segment_cnn: args.segment_cnn,
        augment: args.augment,
        uniform_weights: args.uniform_weights,
        c: args.c,
        words: args.words,
        validate: args.validate,
        seed: args.seed,
        precision: args.precision.0.map_or(0, Into::into),
    };
    match SvmSettings::try_from(given.clone())?.backbone {
        Some(Backbone::Pretrained(network)) => {
            Manifest::named(store, &args.dataset).await?;
            let weights = weights::of_backbone(store, network, args.weights.as_deref()).await?;
            given.weights = Some(weights.to_string());
        }
        Some(Backbone::Trained(job)) if args.weights.is_some() => {
            return Err(Invalid(format!(
                "--weights is for a published backbone; the job {job} has its own"
            ))
            .into());
        }
        _ => {}
    }
    let job = pb::TrainSvmJob { dataset: args.dataset.to_string(), settings: Some(given) };
    follow::submit(store, Some(args.name), Kind::TrainSvm(job), args.run).await
}

pub async fn run(store: &Store, mut args: PipelineArgs) -> Result<Answer> {
    let start = Start::find(store, &mut args.classifier.network).await?;
    let mut given = classifier(&args.classifier);
    let settings = checked(&given, &args.run)?;
    let request = args.source.request(args.name.clone());
    eprintln!("{}", datasets::pack_with_progress(store, request).await?);
    given.weights = provide_weights(store, &settings, start).await?;

    let pb::TrainSettings { model, weights, seed, precision, nodes, .. } = given.clone();
    let detector = match args.method {
        Some(Method::Cnn) => {
            pb::TrainSettings { model, weights, seed, precision, nodes, ..Default::default() }
        }
        _ => pb::TrainSettings { seed, ..Default::default() },
    };
    let (dataset, settings, method) =
        (args.name.to_string(), Some(given), args.method.map_or(0, Into::into));
    let kind = match args.classifier.boxes {
        Some(_) => Kind::Train(pb::TrainJob { dataset, settings }),
        None => {
            Kind::Run(pb::RunJob { dataset, settings, method, detector_settings: Some(detector) })
        }
    };
    follow::submit(store, Some(args.name), kind, args.run).await
}

pub async fn evaluate(store: &Store, args: EvaluateArgs) -> Result<Answer> {
    let job = pb::EvaluateJob {
        model: args.model.to_string(),
        dataset: args.dataset.map(|dataset| dataset.to_string()),
        split: args.split.into(),
        without_boxes: args.no_boxes,
    };
    follow::submit(store, args.name, Kind::Evaluate(job), args.run).await
}
