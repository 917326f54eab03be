//! Turns a request into a job: fills in defaults, pins the inputs, and refuses what cannot work.

use fieldmark_common::{
    Digest, Name, Store,
    dataset::{self, Manifest, Split},
    job::{EvaluateSpec, JobSpec, Test, TrainSpec},
    layout,
    settings::TrainSettings,
    wire::{parse, required, within},
};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;
use tonic::Status;

use crate::{
    scheduler::{OptionChanges, Refusal},
    shell::Handle,
};

pub async fn resolve(
    store: &Store,
    shell: &Handle,
    name: &str,
    kind: Option<Kind>,
) -> Result<(Name, JobSpec), Status> {
    let spec = match required("kind", kind)? {
        Kind::Train(job) => JobSpec::Train(train(store, job).await?),
        Kind::Evaluate(job) => JobSpec::Evaluate(evaluate(store, shell, job).await?),
    };
    let name = match &spec {
        JobSpec::Evaluate(spec) if name.is_empty() => {
            let inputs = Digest::of(&serde_json::to_vec(spec).expect("a spec is plain data"));
            parse("name", &format!("{:.80}.{}-{inputs:.8}", spec.model, spec.test.split))?
        }
        _ => parse("name", name)?,
    };
    Ok((name, spec))
}

pub fn option_changes(given: Option<pb::RunOptions>) -> Result<OptionChanges, Status> {
    let given = given.unwrap_or_default();
    let min_workers = given.min_workers.map(|count| within("min-workers", count, 1..=10_000));
    Ok(OptionChanges {
        min_workers: min_workers.transpose()?,
        checkpoint_seconds: given.checkpoint_seconds,
    })
}

async fn train(store: &Store, job: pb::TrainJob) -> Result<TrainSpec, Status> {
    let settings = TrainSettings::try_from(job.settings.unwrap_or_default())?;
    let name = parse("dataset", &job.dataset)?;
    let (dataset, manifest) = Manifest::named(store, &name).await.map_err(unreadable)?;
    let train_images = manifest.labelled(Split::Train);
    if train_images == 0 || manifest.classes.len() < 2 {
        return Err(Status::failed_precondition(format!(
            "training needs labelled pictures of two classes or more, but {name} has {} classes \
             and {train_images} labelled pictures in its training split",
            manifest.classes.len()
        )));
    }
    if let Some(weights) = settings.weights.as_ref().map(layout::pretrained)
        && !store.exists(&weights).await.map_err(|error| unreadable(error.into()))?
    {
        return Err(Status::not_found(format!("the store has no {weights}")));
    }
    Ok(TrainSpec { dataset, train_images, test_images: manifest.labelled(Split::Test), settings })
}

async fn evaluate(
    store: &Store,
    shell: &Handle,
    job: pb::EvaluateJob,
) -> Result<EvaluateSpec, Status> {
    let model: Name = parse("model", &job.model)?;
    let name = model.clone();
    let trainer = shell
        .read(move |scheduler| {
            scheduler.ledger().jobs.get(&name).cloned().ok_or(Refusal::UnknownJob(name))
        })
        .await?;
    let (JobSpec::Train(spec), Some(trained)) = (trainer.spec, trainer.model) else {
        return Err(Status::failed_precondition(format!(
            "the job {model} has made no model; see `fieldmark status {model}`"
        )));
    };
    let own = Manifest::load(store, &spec.dataset).await.map_err(unreadable)?;
    let (dataset, manifest) = match &job.dataset {
        Some(name) => Manifest::named(store, &parse("dataset", name)?).await.map_err(unreadable)?,
        None => (spec.dataset, own.clone()),
    };
    let split = Split::from_wire(job.split)?.unwrap_or(Split::Test);
    let images = manifest.labelled(split);
    if images == 0 {
        return Err(Status::failed_precondition(format!(
            "the dataset has no labelled picture in its {split} split; choose another --split"
        )));
    }
    if !manifest.classes.iter().any(|class| own.classes.binary_search(class).is_ok()) {
        return Err(Status::failed_precondition(format!(
            "the model {model} knows none of the dataset's classes, which are matched by name: it \
             has {:?}, for one, and the dataset {:?}",
            own.classes[0], manifest.classes[0]
        )));
    }
    Ok(EvaluateSpec { model, test: Test { model: trained.card, dataset, split, images } })
}

fn unreadable(error: dataset::Error) -> Status {
    match error {
        dataset::Error::Unknown { .. } => Status::not_found(error.to_string()),
        _ => Status::failed_precondition(error.to_string()),
    }
}
