//! Gathers what the store knows of one job, and says why where it knows less than it might.

use anyhow::Result;
use fieldmark_common::{
    Name, Store,
    dataset::{self, Dataset, Pictures, Selection},
    document::Document,
    job::{Job, Outcome},
    layout,
    ledger::Ledger,
    spec::JobSpec,
    store,
};
use fieldmark_report as page;

use super::{classifier, detector, facts, sampler};

pub type Named<'a> = (&'a Name, &'a Job);

pub struct Reader<'a> {
    pub store: &'a Store,
    pub ledger: &'a Ledger,
    pub page: page::Job,
}

impl<'a> Reader<'a> {
    pub async fn read(
        store: &'a Store,
        ledger: &'a Ledger,
        name: &'a Name,
        job: &'a Job,
    ) -> Result<page::Job> {
        let (_, trainer) = trainer(ledger, (name, job));
        let mut reader = Self { store, ledger, page: facts::outline(ledger, name, job) };
        match &job.outcome {
            Some(Outcome::Scores(_)) => classifier::answers(&mut reader, (name, job)).await?,
            Some(Outcome::Labelled(done)) => detector::labels(&mut reader, job, done).await?,
            Some(Outcome::DetectorScores(_)) | None => {}
        }
        match &trainer.spec {
            JobSpec::Svm(_) => classifier::kernel_weights(&mut reader, trainer).await?,
            JobSpec::Train(spec) if !trainer.spec.makes_detector() => {
                sampler::examples(&mut reader, spec).await?;
            }
            _ => {}
        }
        let lineage = [(name, job)].into_iter().chain(ledger.needed_by(job));
        // An SVM has no use for its backbone's detector.
        for (name, job) in lineage.take_while(|(_, job)| !matches!(job.spec, JobSpec::Svm(_))) {
            if let Some(Outcome::DetectorScores(scores)) = &job.outcome {
                detector::scores(&mut reader, (name, job), scores).await?;
                break;
            }
        }
        Ok(reader.page)
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.page.notes.contains(&note) {
            self.page.notes.push(note);
        }
    }

    /// Unless it has been removed.
    pub async fn dataset(&mut self, pictures: &Pictures) -> Result<Option<Dataset>> {
        match Dataset::load(self.store, &pictures.dataset).await {
            Err(dataset::Error::Store(store::Error::Missing { .. })) => {
                self.note(
                    "Its dataset has been removed, so what needs the pictures or their labels is \
                     left out. Packing the same photos again brings it back.",
                );
                Ok(None)
            }
            dataset => Ok(Some(dataset?)),
        }
    }

    /// What the job's model said of each test picture, from any job that tested it alike.
    pub async fn kept<T: Document>(&self, tested: Named<'a>) -> Result<Option<T>> {
        let (model, trainer) = trainer(self.ledger, tested);
        let (Some(trained), Some(test)) = (&trainer.model, tested.1.spec.tests_on()) else {
            return Ok(None);
        };
        let boxes = |job: &Job| match job.outcome {
            Some(Outcome::Scores(scores)) => Some((scores.true_boxes, scores.detected_boxes)),
            _ => None,
        };
        let is_alike = |(name, job): &Named| {
            job.spec.tests_on() == Some(test)
                && boxes(job) == boxes(tested.1)
                && self::trainer(self.ledger, (name, job)).0 == model
        };
        let others = self.ledger.jobs.iter().filter(|other| other.0 != tested.0 && is_alike(other));
        for (name, _) in [tested].into_iter().chain(others) {
            let key = layout::answers(name, &trained.card, &test);
            if let Some(bytes) = self.store.get_opt(&key).await? {
                return Ok(Some(T::decode(&key, &bytes)?));
            }
        }
        Ok(None)
    }

    /// For a job that was tested before answers were kept.
    pub fn note_unkept(&mut self, tested: Named, missing: &str) {
        let (model, _) = trainer(self.ledger, tested);
        let dataset = if model == tested.0 { "" } else { " --dataset DATASET" };
        let remedy = match tested.1.spec.tests_on().map(|test| test.selection) {
            Some(Selection::Labelled(split) | Selection::Boxed(split)) => {
                format!("evaluate {model}{dataset} --split {split} --name NEW")
            }
            _ => format!("label DATASET --detector {model} --name NEW"),
        };
        self.note(format!(
            "An earlier fieldmark tested {model} and kept only the totals, so {missing} are left \
             out. Run `fieldmark {remedy}`, and then this report again."
        ));
    }
}

/// The job whose model a job makes or applies.
pub fn trainer<'a>(ledger: &'a Ledger, (name, job): Named<'a>) -> Named<'a> {
    ledger.needed_by(job).next().filter(|_| job.spec.trains_on().is_none()).unwrap_or((name, job))
}
