//! Why a task failed, and what the coordinator should make of it.

use std::{any::Any, sync::Arc};

use fieldmark_common::{
    dataset, document, store,
    task::{Failure, FailureKind},
};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Dataset(#[from] dataset::Error),
    #[error("{0}; packing the dataset again repairs a missing or damaged shard")]
    Shard(Arc<dataset::Error>),
    #[error(transparent)]
    Document(#[from] document::Error),
    #[error(transparent)]
    Network(#[from] fieldmark_cnn::Error),
    #[error(transparent)]
    Regionlets(#[from] fieldmark_vision::Error),
    #[error(transparent)]
    Descriptors(#[from] fieldmark_descriptors::Error),
    #[error(transparent)]
    Svm(#[from] fieldmark_svm::Error),
    #[error("the backbone's features are NaN or infinite; its weights are not usable")]
    Backbone,
    #[error("the model is from a fieldmark that showed its backbone other crops; train it again")]
    OtherViews,
    #[error("cannot read {image}: {cause}")]
    Picture { image: String, cause: fieldmark_imaging::Error },
    #[error(transparent)]
    Checkpoint(store::Error),
    #[error(transparent)]
    Upload(store::Error),
    #[error("the worker does not hold what its task builds on")]
    OutOfStep,
    #[error("the worker crashed: {0}")]
    Panic(String),
}

impl Fault {
    pub fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panic(text.unwrap_or("see its log").into())
    }

    pub fn in_picture(image: &str) -> impl FnOnce(fieldmark_imaging::Error) -> Self {
        move |cause| Self::Picture { image: image.into(), cause }
    }

    fn kind(&self) -> FailureKind {
        // A store that does not answer may do so later; what else it says depends on the object.
        let unless_unanswered = |error: &store::Error, kind| match error {
            store::Error::Request { .. } => FailureKind::Store,
            _ => kind,
        };
        let of_document = |error: &document::Error| match error {
            document::Error::Store(error) => unless_unanswered(error, FailureKind::Input),
            _ => FailureKind::Input,
        };
        let of_dataset = |error: &dataset::Error| match error {
            dataset::Error::Store(error) => unless_unanswered(error, FailureKind::Input),
            dataset::Error::Document(error) => of_document(error),
            dataset::Error::Unknown { .. }
            | dataset::Error::InUse { .. }
            | dataset::Error::FeaturesInUse { .. } => FailureKind::Input,
        };
        match self {
            Self::Store(error) => unless_unanswered(error, FailureKind::Input),
            Self::Checkpoint(error) => unless_unanswered(error, FailureKind::Checkpoint),
            Self::Upload(error) => unless_unanswered(error, FailureKind::Worker),
            Self::Dataset(error) => of_dataset(error),
            Self::Shard(error) => of_dataset(error),
            Self::Network(fieldmark_cnn::Error::NotFinite) => FailureKind::Diverged,
            Self::Document(error) => of_document(error),
            Self::Regionlets(_)
            | Self::Descriptors(_)
            | Self::Svm(_)
            | Self::Backbone
            | Self::OtherViews
            | Self::Picture { .. } => FailureKind::Input,
            Self::Network(_) | Self::OutOfStep | Self::Panic(_) => FailureKind::Worker,
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { kind: fault.kind(), message: fault.to_string() }
    }
}

impl From<tokio::task::JoinError> for Fault {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Panic(error.to_string())
    }
}
