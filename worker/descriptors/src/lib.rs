//! Hand-made features: graph-cut segmentation, HSV, SIFT and HOG bags of words, and LLC.
//!
//! A job goes over its pictures twice. First [`Subject::sample`] draws descriptors from each
//! training picture, and [`Vocabulary::learn`] clusters them all into words. Then
//! [`Subject::features`] gives any picture's vector. Descriptors and words are bytes, and their
//! distances are exact, so no result depends on the threads or the instruction set.

mod field;
mod foreground;
mod hog;
mod hsv;
mod kind;
mod kmeans;
mod llc;
mod nearest;
mod segment;
mod sift;
mod subject;
#[cfg(test)]
mod testing;
mod view;
mod vocabulary;

pub use foreground::Foreground;
pub use kind::Kind;
pub use subject::{Level, Subject};
pub use vocabulary::Vocabulary;

/// Rises with any change to the descriptors, the features or a stored vocabulary.
pub const VERSION: u32 = 1;

/// How many descriptors a vocabulary needs, from all training pictures together.
pub const SAMPLE: usize = 250_000;

/// The largest vocabulary.
pub const MAX_WORDS: usize = 16_384;

/// Why a vocabulary could not be learnt or read. The same call would fail again.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a vocabulary has from 1 to {MAX_WORDS} words, not {0}")]
    Words(usize),
    #[error("{bytes} bytes are not a whole number of {kind} descriptors")]
    Ragged { kind: Kind, bytes: usize },
    #[error(transparent)]
    Stored(#[from] fieldmark_envelope::Error),
}

/// Runs `work` compiled for the widest vectors at hand, if it and all that it calls are inlined.
#[inline(always)]
fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(work)
}
