//! One-vs-rest support vector machines on fused features.
//!
//! A picture's *row* is the values of its [`Channel`]s, end to end. A [`Problem`] describes the
//! training rows, and reads them a page at a time. Any worker can fit a range of its classes into a
//! [`Part`], and the parts merge into a [`Model`]. The model is the same to the bit however the
//! classes were cut, on any number of threads.
//!
//! ```
//! use fieldmark_svm::{Channel, Example, Kind, Problem, Settings};
//!
//! let colours = Channel { name: "colours".into(), kind: Kind::Histogram, length: 3 };
//! let page = vec![Example { class: 0, picture: 0 }, Example { class: 1, picture: 1 }];
//! let mut read = |_page| Ok(vec![9.0, 1.0, 0.0, 0.0, 2.0, 8.0]);
//!
//! let problem = Problem::new(vec![colours], 2, &[page], Settings::default())?;
//! let parts = vec![problem.fit(0..1, &mut read)?, problem.fit(1..2, &mut read)?];
//! let model = problem.merge(parts, &mut read)?;
//! assert!(model.probabilities(&[1.0, 1.0, 5.0])?[1] > 0.5);
//! # Ok::<(), fieldmark_svm::Error>(())
//! ```

mod calibration;
mod channel;
mod feature_map;
mod kernel;
mod linear;
mod merge;
mod mixture;
mod model;
mod multi_kernel;
mod panels;
mod part;
mod problem;
mod settings;
mod smo;
mod sparse;
#[cfg(test)]
mod testing;
mod training_set;
mod vector;
mod weighting;
mod window;

pub use channel::{Channel, Kind};
pub use model::Model;
pub use part::Part;
pub use problem::{KERNEL_MEMORY, Problem};
pub use settings::{Method, Settings, Weighting};
pub use training_set::{Example, ReadError, Reader};

/// Why a model could not be trained, read or applied.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("an SVM needs at least one kind of feature")]
    NoChannels,
    #[error("the feature `{channel}` {fault}")]
    Channel { channel: String, fault: &'static str },
    #[error("the SVM's cost is {0}, but must be from 0.001 to 1,000")]
    Cost(f32),
    #[error("there are no pictures to train the SVM on")]
    NoExamples,
    #[error("there is no class {class}; the classes number {classes}")]
    NoSuchClass { class: usize, classes: usize },
    #[error(
        "kernels for {rows} rows would take {} MiB, and the limit is {} MiB; use the linear method",
        bytes >> 20,
        KERNEL_MEMORY >> 20
    )]
    TooLargeForKernels { rows: usize, bytes: u64 },
    #[error("cannot read page {page} of the features: {source}")]
    Read { page: usize, source: ReadError },
    #[error("page {page} of the features has {found} values, but should have {expected}")]
    PageLength { page: usize, found: usize, expected: usize },
    #[error("{values} values are not a whole number of rows of {length}")]
    RowLength { values: usize, length: usize },
    #[error("the parts to merge do not hold class {0} exactly once")]
    Coverage(usize),
    #[error("a part to merge was fitted to other pictures, features or settings")]
    ForeignPart,
    #[error(transparent)]
    Stored(#[from] fieldmark_envelope::Error),
}
