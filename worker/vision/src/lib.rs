//! Selective search and the Regionlet detector.
//!
//! A [`Detector`] finds the one salient object of a picture: [`selective_search`] proposes windows,
//! a boosted cascade of Regionlets ranks them, and support vector regression moves the best ones
//! onto the object. [`training`] makes a detector in rounds that a cluster can share out.

mod boost;
mod cascade;
mod detector;
mod features;
mod lattice;
pub mod metrics;
mod regionlet;
mod relocate;
mod resize;
mod search;
mod svr;
#[cfg(test)]
mod testing;
pub mod training;
mod window;

pub use detector::{Detection, Detector};
pub use search::selective_search;

/// Why a detector could not be read or trained. The same call would fail again.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Stored(#[from] fieldmark_envelope::Error),
    #[error("the detector's training has not finished")]
    Unfinished,
    #[error("{0} is truncated or damaged")]
    Damaged(&'static str),
    #[error("{what} does not belong to round {round} of this detector's training")]
    WrongRound { what: &'static str, round: u32 },
    #[error("there is no round {0}; training has {count}", count = training::ROUNDS)]
    NoSuchRound(u32),
    #[error("there are no pictures with boxes to train the detector on")]
    NoExamples,
    #[error("image {id}: {source}")]
    Picture { id: u64, source: fieldmark_imaging::Error },
    #[error(
        "image {id}: the box lies outside the picture; \
         check that the images were not resized after they were annotated"
    )]
    BoxOutsidePicture { id: u64 },
}
