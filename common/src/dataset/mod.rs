//! The packed dataset: how it is stored, written and read.
//!
//! ```text
//! datasets/names/NAME/N.json      a name's versions; the highest N is current
//! datasets/manifests/DIGEST.json  classes, shards and counts
//! datasets/indexes/DIGEST.bin     each picture's label, split, box and place
//! datasets/shards/DIGEST.tar      the pictures, as WebDataset lays them out
//! datasets/reports/DIGEST.json    what packing skipped and noted
//! datasets/packed/NAME/DIGEST.bin what a shard that was written under the name holds
//! ```
//!
//! Nothing is ever changed. All but the names are found by their SHA-256, and a name's next entry
//! is created last, so a dataset is there whole or not at all. The manifest's digest covers the
//! pictures, labels, splits and boxes, and is the dataset's identity.

mod index;
mod journal;
mod manifest;
mod names;
mod objects;
mod removal;
mod selection;
mod split;
#[cfg(test)]
mod tests;
mod writer;

pub use index::{Dataset, Sample};
pub use journal::{Journal, Likeness};
pub use manifest::{Manifest, Shard};
pub use names::{Report, Skipped, Version};
pub use removal::{remove, remove_features};
pub use selection::{Pictures, Selection};
pub use split::{Split, UnknownSplit};
pub use writer::{NewSample, Pixels, Writer, store_index};

use crate::Name;

/// The version of the stored format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] crate::store::Error),
    #[error("no dataset is named {name} in the store {location}; {}", alternatives(known))]
    Unknown { name: Name, location: String, known: Vec<String> },
    #[error(
        "the job {job} is not done, and needs the dataset {name}; let it finish, or remove it first"
    )]
    InUse { name: Name, job: Name },
    #[error(
        "the job {job} is unfinished, and uses the features of {name}; wait for it, or cancel it"
    )]
    FeaturesInUse { name: Name, job: Name },
    #[error(transparent)]
    Document(#[from] crate::document::Error),
}

fn alternatives(known: &[String]) -> String {
    match known {
        [] => "it has none yet, so make one with `fieldmark pack`".into(),
        _ => format!("it has {}", known.join(", ")),
    }
}
