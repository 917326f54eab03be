//! Finds a trained model, by its job's name or as an exported folder.

use std::path::Path;

use anyhow::{Result, bail};
use fieldmark_common::{
    Blob, Name, Store, ledger::Ledger, log::Log, model::ClassifierCard, settings::Boxes,
    spec::JobSpec,
};

use crate::export;

pub struct Model {
    /// Where its objects are, which for an export is in memory.
    pub store: Store,
    pub card: Blob,
    pub is_detector: bool,
    /// Whether it was trained around annotated boxes, and so has no detector to find others.
    pub needs_given_boxes: bool,
}

impl Model {
    pub fn of_job(store: &Store, ledger: &Ledger, name: &Name) -> Result<Self> {
        let Some(job) = ledger.jobs.get(name) else {
            bail!("no model is named {name} in the store {store}; `fieldmark jobs` lists them");
        };
        if job.spec.trains_on().is_none() {
            bail!("the job {name} makes no model: it is a `{}`", job.spec.kind());
        }
        let Some(model) = &job.model else {
            bail!("the job {name} has not finished training; see `fieldmark status {name}`");
        };
        let (card, is_detector) = (model.card.clone(), job.spec.makes_detector());
        let needs_given_boxes = matches!(&job.spec, JobSpec::Train(spec)
            if spec.settings.view_boxes() == Boxes::Annotations
                && spec.boxes.is_some_and(|boxes| boxes.given > 0));
        Ok(Self { store: store.clone(), card, is_detector, needs_given_boxes })
    }

    /// A job comes before a folder of the same name, which `./NAME` still reaches.
    pub async fn find(store: Option<&Store>, source: &Path) -> Result<Option<Self>> {
        if let Some((store, name)) = store.zip(as_name(source)) {
            let log = Log::open(store).await?;
            if log.ledger().jobs.contains_key(&name) {
                return Self::of_job(store, log.ledger(), &name).map(Some);
            }
        }
        if export::is_export(source) { export::open(source).await.map(Some) } else { Ok(None) }
    }

    /// `None` for a detector.
    pub async fn classifier(&self) -> Result<Option<ClassifierCard>> {
        if self.is_detector {
            return Ok(None);
        }
        Ok(Some(self.card.read_document(&self.store).await?))
    }
}

pub fn as_name(source: &Path) -> Option<Name> {
    source.to_str()?.parse().ok()
}
