//! Everything that decides a job's result. Datasets and weights are pinned by digest, and what
//! other jobs made by those jobs' names, which never come to mean anything else.

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Digest, Name,
    batches::Batches,
    dataset::Pictures,
    job::BoxCounts,
    settings::{Precision, SvmSettings, TrainSettings},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobSpec {
    Train(TrainSpec),
    Regionlets(RegionletSpec),
    Svm(SvmSpec),
    Evaluate {
        model: Name,
        test: Pictures,
        /// Whether a classifier is tested alone.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        without_boxes: bool,
    },
    Label {
        detector: Name,
        source: LabelSource,
    },
}

/// A network: a classifier on labelled pictures, or a detector on boxed ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainSpec {
    pub pictures: Pictures,
    pub test: Option<Pictures>,
    /// What picks a classifier's best epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub validation: Option<Pictures>,
    pub settings: TrainSettings,
    /// For a classifier.
    pub boxes: Option<BoxCounts>,
    /// Whether it is the last job of a `run`, and so owns those that it needs.
    pub is_run: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RegionletSpec {
    pub pictures: Pictures,
    pub test: Option<Pictures>,
    pub rounds: u32,
    pub seed: u64,
}

/// One-vs-rest SVMs on frozen features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SvmSpec {
    pub pictures: Pictures,
    pub test: Option<Pictures>,
    pub classes: u64,
    pub settings: SvmSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabelSource {
    /// The name is where corrections go.
    Dataset { name: Name, pictures: Pictures },
    /// Each is a [`Batch`](crate::labels::Batch).
    Uploads(Vec<Blob>),
}

impl TrainSpec {
    pub fn batches(&self) -> Batches {
        Batches::new(self.pictures.count, &self.settings)
    }
}

impl JobSpec {
    /// The command that submits it.
    pub fn kind(&self) -> &'static str {
        match self {
            _ if self.is_run() => "run",
            _ if self.makes_detector() => "train-detector",
            Self::Train(_) | Self::Regionlets(_) => "train",
            Self::Svm(_) => "train-svm",
            Self::Evaluate { .. } => "evaluate",
            Self::Label { .. } => "label",
        }
    }

    /// The pictures that it trains a model on, if it does.
    pub fn trains_on(&self) -> Option<Pictures> {
        match self {
            Self::Train(TrainSpec { pictures, .. })
            | Self::Regionlets(RegionletSpec { pictures, .. })
            | Self::Svm(SvmSpec { pictures, .. }) => Some(*pictures),
            Self::Evaluate { .. } | Self::Label { .. } => None,
        }
    }

    /// The pictures that it tests a model on, if it does.
    pub fn tests_on(&self) -> Option<Pictures> {
        match self {
            Self::Train(TrainSpec { test, .. })
            | Self::Regionlets(RegionletSpec { test, .. })
            | Self::Svm(SvmSpec { test, .. }) => *test,
            Self::Evaluate { test, .. } => Some(*test),
            Self::Label { .. } => None,
        }
    }

    /// The versions of datasets that it reads.
    pub fn datasets(&self) -> impl Iterator<Item = Digest> {
        let labelled = match self {
            Self::Label { source: LabelSource::Dataset { pictures, .. }, .. } => Some(*pictures),
            _ => None,
        };
        [self.trains_on(), self.tests_on(), labelled]
            .into_iter()
            .flatten()
            .map(|pictures| pictures.dataset)
    }

    pub fn is_run(&self) -> bool {
        matches!(self, Self::Train(spec) if spec.is_run)
    }

    /// The settings of the network that it trains, if it does.
    pub fn network(&self) -> Option<&TrainSettings> {
        match self {
            Self::Train(spec) => Some(&spec.settings),
            _ => None,
        }
    }

    /// The one that it asks for, if any.
    pub fn precision(&self) -> Option<Precision> {
        match self {
            Self::Svm(spec) => spec.settings.precision,
            _ => self.network()?.precision,
        }
    }

    /// Whether its model can be a backbone.
    pub fn makes_classifier_network(&self) -> bool {
        self.network().is_some() && !self.makes_detector()
    }

    pub fn makes_detector(&self) -> bool {
        self.trains_on().is_some_and(|pictures| pictures.are_boxed())
    }

    pub fn can_build_on(&self, needed: &Self) -> bool {
        match self {
            Self::Train(_) | Self::Regionlets(_) => matches!(needed, Self::Label { .. }),
            Self::Svm(_) => needed.makes_classifier_network(),
            Self::Evaluate { .. } => needed.trains_on().is_some(),
            Self::Label { .. } => needed.makes_detector(),
        }
    }

    /// The job whose result it builds on.
    pub fn needs(&self) -> Option<&Name> {
        match self {
            Self::Train(spec) => spec.settings.label_job.as_ref(),
            Self::Regionlets(_) => None,
            Self::Svm(spec) => spec.settings.backbone_job(),
            Self::Evaluate { model: needed, .. } | Self::Label { detector: needed, .. } => {
                Some(needed)
            }
        }
    }
}
