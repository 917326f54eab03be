//! Turns a request into jobs: fills in defaults, pins the inputs, and refuses what cannot work.

use std::collections::HashSet;

use fieldmark_common::{
    Digest, Name, Store,
    dataset::{self, Dataset, Manifest, Pictures, Selection, Split},
    document,
    job::{BoxCounts, Job},
    layout,
    settings::{Backbone, Boxes, Method, Pretrained, SvmSettings, TrainSettings},
    spec::{JobSpec, LabelSource, RegionletSpec, SvmSpec, TrainSpec},
    store,
    wire::{Invalid, parse, required, within},
};
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;
use strum::VariantNames;
use tokio::sync::Mutex;
use tonic::{Code, Status};

use crate::{scheduler::OptionChanges, shell::Handle};

pub fn option_changes(given: Option<pb::RunOptions>) -> Result<OptionChanges, Status> {
    let given = given.unwrap_or_default();
    let min_workers = given.min_workers.map(|count| within("min-workers", count, 1..=10_000));
    Ok(OptionChanges {
        min_workers: min_workers.transpose()?,
        checkpoint_seconds: given.checkpoint_seconds,
    })
}

/// An index takes a hundred bytes a picture, so only one is held at a time.
static INDEX: Mutex<()> = Mutex::const_new(());

/// The newest version of a dataset.
struct Packed {
    name: Name,
    digest: Digest,
    manifest: Manifest,
}

impl Packed {
    fn pictures(&self, selection: Selection) -> Pictures {
        Pictures::new(self.digest, &self.manifest, selection)
    }

    /// A classifier's.
    fn settings(&self, given: pb::TrainSettings) -> Result<TrainSettings, Invalid> {
        TrainSettings::resolve(given, self.manifest.labelled(Split::Train))
    }

    fn labelling(&self, detector: Name) -> JobSpec {
        let source = LabelSource::Dataset {
            name: self.name.clone(),
            pictures: self.pictures(Selection::All),
        };
        JobSpec::Label { detector, source }
    }
}

pub struct Submission<'a> {
    pub store: &'a Store,
    pub shell: &'a Handle,
}

impl Submission<'_> {
    /// The job that was asked for comes last.
    pub async fn resolve(
        &self,
        name: &str,
        kind: Option<Kind>,
    ) -> Result<Vec<(Name, JobSpec)>, Status> {
        let spec = match required("kind", kind)? {
            Kind::Run(job) => return self.run(parse("name", name)?, job).await,
            Kind::Train(job) => {
                let dataset = self.dataset(&job.dataset).await?;
                let settings = dataset.settings(job.settings.unwrap_or_default())?;
                let labelled = match &settings.label_job {
                    Some(job) => Some(self.labelled_by(job).await?),
                    None => None,
                };
                JobSpec::Train(self.classifier(&dataset, settings, labelled).await?)
            }
            Kind::TrainDetector(job) => {
                self.detector(&self.dataset(&job.dataset).await?, job.method, job.settings).await?
            }
            Kind::TrainSvm(job) => JobSpec::Svm(self.svm(job).await?),
            Kind::Label(job) => self
                .dataset(&job.dataset)
                .await?
                .labelling(self.known_detector(&job.detector).await?.0),
            Kind::Evaluate(job) => self.evaluation(job).await?,
        };
        let name = match &spec {
            JobSpec::Evaluate { model, .. } if name.is_empty() => {
                let inputs = Digest::of(&serde_json::to_vec(&spec).expect("a spec is plain data"));
                parse("name", &format!("{model:.80}.test-{inputs:.8}"))?
            }
            _ => parse("name", name)?,
        };
        Ok(vec![(name, spec)])
    }

    /// A job that trains a detector, and has not failed.
    pub async fn known_detector(&self, name: &str) -> Result<(Name, Job), Status> {
        let name = parse("detector", name)?;
        let job = self.needed(&name).await.map_err(|status| match status.code() {
            Code::NotFound => Status::not_found(format!("no detector is named {name}; `fieldmark train-detector` makes one, and `fieldmark jobs` lists them")),
            _ => status,
        })?;
        if !job.spec.makes_detector() {
            return Err(Status::failed_precondition(format!(
                "the job {name} makes no detector: it is a `{}`",
                job.spec.kind()
            )));
        }
        Ok((name, job))
    }

    async fn needed(&self, name: &Name) -> Result<Job, Status> {
        let job = self.shell.job(name).await?;
        if job.ending.is_some() && !job.is_done() {
            return Err(Status::failed_precondition(format!(
                "the job {name} has failed or was cancelled; see `fieldmark status {name}`"
            )));
        }
        Ok(job)
    }

    /// The dataset that a label job boxes.
    async fn labelled_by(&self, name: &Name) -> Result<Digest, Status> {
        match self.needed(name).await?.spec {
            JobSpec::Label { source: LabelSource::Dataset { pictures, .. }, .. } => {
                Ok(pictures.dataset)
            }
            _ => Err(Status::failed_precondition(format!(
                "the job {name} labels no dataset; give --boxes a job of `fieldmark label`, `annotations` or `none`"
            ))),
        }
    }

    async fn dataset(&self, name: &str) -> Result<Packed, Status> {
        let name = parse("dataset", name)?;
        let (digest, manifest) = Manifest::named(self.store, &name).await.map_err(unreadable)?;
        Ok(Packed { name, digest, manifest })
    }

    async fn run(&self, name: Name, job: pb::RunJob) -> Result<Vec<(Name, JobSpec)>, Status> {
        let (dataset, given) =
            (self.dataset(&job.dataset).await?, job.settings.unwrap_or_default());
        if given.boxes != 0 {
            return Err(Invalid("a run finds its own boxes; leave `boxes` unset".into()).into());
        }
        let mut settings = TrainSettings { boxes: Boxes::None, ..dataset.settings(given)? };
        let mut jobs = Vec::new();
        if dataset.manifest.boxed(Split::Train) > 0 {
            let [detector, boxes] =
                ["detector", "boxes"].map(|part| parse::<Name>("name", &format!("{name}.{part}")));
            let (detector, boxes) = (detector?, boxes?);
            jobs.push((
                detector.clone(),
                self.detector(&dataset, job.method, job.detector_settings).await?,
            ));
            jobs.push((boxes.clone(), dataset.labelling(detector)));
            (settings.boxes, settings.label_job) = (Boxes::Detected, Some(boxes));
        }
        let labelled = (!jobs.is_empty()).then_some(dataset.digest);
        let spec = self.classifier(&dataset, settings, labelled).await?;
        jobs.push((name, JobSpec::Train(TrainSpec { is_run: true, ..spec })));
        Ok(jobs)
    }

    async fn classifier(
        &self,
        dataset: &Packed,
        settings: TrainSettings,
        labelled: Option<Digest>,
    ) -> Result<TrainSpec, Status> {
        let pictures = dataset.pictures(Selection::Labelled(Split::Train));
        self.check_labels(dataset, pictures).await?;
        self.check_weights(settings.weights).await?;
        let boxes =
            self.count_boxes(pictures, settings.boxes, labelled).await.map_err(unreadable)?;
        if let Some(job) =
            settings.label_job.as_ref().filter(|_| boxes.detected == 0 && boxes.missing > 0)
        {
            return Err(Status::failed_precondition(format!(
                "the job {job} labelled none of the pictures of {} that need a box",
                dataset.name
            )));
        }
        let [test, validation] = [Split::Test, Split::Validation]
            .map(|split| dataset.pictures(Selection::Labelled(split)).unless_empty());
        Ok(TrainSpec { pictures, test, validation, settings, boxes: Some(boxes), is_run: false })
    }

    /// Refuses pictures that no classifier could learn from.
    async fn check_labels(&self, packed: &Packed, pictures: Pictures) -> Result<(), Status> {
        let _turn = INDEX.lock().await;
        let dataset = Dataset::load(self.store, &pictures.dataset).await.map_err(unreadable)?;
        let ids = dataset.select(pictures.selection).into_iter();
        let labels: HashSet<_> = ids.map(|id| dataset.samples[id as usize].label).collect();
        if labels.len() < 2 {
            return Err(Status::failed_precondition(format!(
                "training needs labelled pictures of two classes or more, but {} has {} classes \
                 and {} labelled pictures in its training split",
                packed.name,
                labels.len(),
                pictures.count
            )));
        }
        Ok(())
    }

    async fn count_boxes(
        &self,
        pictures: Pictures,
        source: Boxes,
        labelled: Option<Digest>,
    ) -> Result<BoxCounts, dataset::Error> {
        let _turn = INDEX.lock().await;
        let mut detected = HashSet::new();
        if let Some(labelled) = labelled {
            let samples = Dataset::load(self.store, &labelled).await?.samples;
            detected.extend(samples.iter().map(|sample| sample.fingerprint));
        }
        let dataset = Dataset::load(self.store, &pictures.dataset).await?;
        let mut counts = BoxCounts { given: 0, detected: 0, missing: 0 };
        for id in dataset.select(pictures.selection) {
            match &dataset.samples[id as usize] {
                sample if sample.object.is_some() && source != Boxes::None => counts.given += 1,
                sample if detected.contains(&sample.fingerprint) => counts.detected += 1,
                _ => counts.missing += 1,
            }
        }
        Ok(counts)
    }

    async fn detector(
        &self,
        dataset: &Packed,
        method: i32,
        given: Option<pb::TrainSettings>,
    ) -> Result<JobSpec, Status> {
        let boxed = |split| dataset.pictures(Selection::Boxed(split)).unless_empty();
        let Some(all) = boxed(Split::Train) else {
            return Err(Status::failed_precondition(format!(
                "a detector learns from boxes, but no training picture of {} has one; box some of them, and pack again",
                dataset.name
            )));
        };
        let (pictures, test) = match boxed(Split::Test).or(boxed(Split::Validation)) {
            Some(test) => (all, Some(test)),
            None => (
                dataset.pictures(Selection::NotHeldOut),
                dataset.pictures(Selection::HeldOut).unless_empty(),
            ),
        };
        let given = given.unwrap_or_default();
        if Method::from_wire(method)? == Some(Method::Cnn) {
            let settings = TrainSettings::of_detector(given, pictures.count)?;
            self.check_weights(settings.weights).await?;
            return Ok(JobSpec::Train(TrainSpec {
                validation: None,
                pictures,
                test,
                settings,
                boxes: None,
                is_run: false,
            }));
        }
        if given
            != (pb::TrainSettings { seed: given.seed, nodes: given.nodes, ..Default::default() })
        {
            return Err(Invalid(
                "Regionlets take no setting but --seed; the others are for --method cnn".into(),
            )
            .into());
        }
        Ok(JobSpec::Regionlets(RegionletSpec {
            pictures,
            test,
            rounds: fieldmark_vision::training::ROUNDS,
            seed: given.seed,
        }))
    }

    async fn svm(&self, job: pb::TrainSvmJob) -> Result<SvmSpec, Status> {
        let settings = SvmSettings::try_from(job.settings.unwrap_or_default())?;
        let dataset = self.dataset(&job.dataset).await?;
        let (pictures, test) = match settings.validate {
            true => (Selection::Labelled(Split::Train), Split::Validation),
            false => (Selection::TrainAndValidation, Split::Test),
        };
        let pictures = dataset.pictures(pictures);
        let test = dataset.pictures(Selection::Labelled(test)).unless_empty();
        self.check_labels(&dataset, pictures).await?;
        if settings.validate && test.is_none() {
            return Err(Status::failed_precondition(format!(
                "--validate needs labelled pictures in a validation split, and {} has none",
                dataset.name
            )));
        }
        match &settings.backbone {
            Some(Backbone::Pretrained(_)) => {
                self.check_weights(Some(required("weights", settings.weights)?)).await?
            }
            Some(Backbone::Trained(name)) => self.check_backbone(name).await?,
            None => {}
        }
        Ok(SvmSpec { pictures, test, classes: dataset.manifest.classes.len() as u64, settings })
    }

    async fn check_backbone(&self, name: &Name) -> Result<(), Status> {
        let choices = format!(
            "give --backbone {} or the name of a `fieldmark train` job",
            Pretrained::VARIANTS.join(", ")
        );
        match self.needed(name).await {
            Ok(job) if job.spec.makes_classifier_network() => Ok(()),
            Ok(job) => Err(Status::failed_precondition(format!(
                "the job {name} makes no backbone: it is a `{}`; {choices}",
                job.spec.kind()
            ))),
            Err(status) if status.code() == Code::NotFound => {
                Err(Status::not_found(format!("no backbone is named {name}; {choices}")))
            }
            Err(status) => Err(status),
        }
    }

    async fn check_weights(&self, weights: Option<Digest>) -> Result<(), Status> {
        match weights.as_ref().map(layout::pretrained) {
            Some(weights) if !self.store.exists(&weights).await.map_err(unreadable)? => {
                Err(Status::not_found(format!("the store has no {weights}")))
            }
            _ => Ok(()),
        }
    }

    async fn evaluation(&self, job: pb::EvaluateJob) -> Result<JobSpec, Status> {
        let model: Name = parse("model", &job.model)?;
        let trainer = self.needed(&model).await?.spec;
        let Some(trained_on) = trainer.trains_on() else {
            return Err(Status::failed_precondition(format!(
                "the job {model} makes no model: it is a `{}`",
                trainer.kind()
            )));
        };
        if job.without_boxes && trainer.makes_detector() {
            return Err(Invalid(format!(
                "--no-boxes is for a classifier, and {model} is a detector"
            ))
            .into());
        }
        let own = Manifest::load(self.store, &trained_on.dataset).await.map_err(unreadable)?;
        let (digest, manifest) = match &job.dataset {
            Some(name) => {
                self.dataset(name).await.map(|dataset| (dataset.digest, dataset.manifest))?
            }
            None => (trained_on.dataset, own.clone()),
        };
        if !manifest.is_stored(self.store).await.map_err(unreadable)? {
            return Err(Status::failed_precondition(format!(
                "the dataset that {model} was trained on has been removed; give --dataset"
            )));
        }
        let split = Split::from_wire(job.split)?.unwrap_or(Split::Test);
        let learnt_from = (trained_on.dataset, trained_on.selection);
        if split == Split::Validation && learnt_from == (digest, Selection::TrainAndValidation) {
            return Err(Status::failed_precondition(format!(
                "{model} was trained on the validation split too; `train-svm --validate` keeps it \
                 apart and scores it"
            )));
        }
        let (selection, wanted) = if trainer.makes_detector() {
            (Selection::Boxed(split), "boxed")
        } else {
            (Selection::Labelled(split), "labelled")
        };
        let Some(test) = Pictures::new(digest, &manifest, selection).unless_empty() else {
            return Err(Status::failed_precondition(format!(
                "the dataset has no {wanted} picture in its {split} split; choose another --split"
            )));
        };
        if !test.are_boxed()
            && !manifest.classes.iter().any(|class| own.classes.binary_search(class).is_ok())
        {
            return Err(Status::failed_precondition(format!(
                "the model {model} knows none of the dataset's classes, which are matched by name: it \
                 has {:?}, for one, and the dataset {:?}",
                own.classes[0], manifest.classes[0]
            )));
        }
        Ok(JobSpec::Evaluate { model, test, without_boxes: job.without_boxes })
    }
}

/// A store that does not answer now may do so when the client asks again.
pub fn unreadable(error: impl Into<dataset::Error>) -> Status {
    let error = error.into();
    let code = match &error {
        dataset::Error::Unknown { .. } => Code::NotFound,
        dataset::Error::Store(store::Error::Request { .. })
        | dataset::Error::Document(document::Error::Store(store::Error::Request { .. })) => {
            Code::Unavailable
        }
        _ => Code::FailedPrecondition,
    };
    Status::new(code, error.to_string())
}
