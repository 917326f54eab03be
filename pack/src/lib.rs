//! Reads folders of photos and packs them into fieldmark datasets.
//!
//! A layout's reader lists the pictures with their labels, splits and boxes. Each picture is then
//! decoded once, brought to its stored size and written to a shard, and the dataset's name is
//! published last. Whatever is left out or assumed along the way is in the [`Summary`].

mod correct;
mod demo;
mod entry;
mod export;
mod labels;
mod layout;
mod packing;
mod prepare;
mod source;
mod spreadsheet;
mod summary;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use correct::{Labelling, correct};
pub use demo::draw_demo;
use fieldmark_common::{
    Name, Store,
    dataset::{self, Dataset, Manifest, Version},
    off_runtime,
};
pub use labels::{Format, write_labels};
pub use packing::pack;
pub use summary::Summary;

#[derive(Clone, Debug)]
pub struct Request {
    pub source: PathBuf,
    /// A CSV to read in place of whatever the source holds.
    pub annotations: Option<PathBuf>,
    pub name: Name,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dataset(#[from] dataset::Error),
    #[error("cannot {action} {path}: {cause}")]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{0} is not a folder; give the folder that holds the pictures")]
    NotAFolder(PathBuf),
    #[error("{file}:{line}: {cause}")]
    Annotation { file: String, line: u64, cause: String },
    #[error("{} could each be the annotations; choose one with --annotations", .0.join(" and "))]
    SeveralAnnotations(Vec<String>),
    #[error("{0} holds no pictures; fieldmark reads JPEG, PNG and WebP")]
    NoPictures(PathBuf),
    #[error(
        "none of the {tried} pictures of {folder} can be used; the first is {}: {}",
        first.file, first.reason
    )]
    NoUsablePictures { folder: PathBuf, tried: usize, first: dataset::Skipped },
    #[error("{0} has no box; give a CSV with the columns image, x1, y1, x2 and y2")]
    NoBoxes(PathBuf),
    #[error(
        "the dataset {0} exists, and has other pictures than those that were labelled; choose another --name"
    )]
    OtherPictures(Name),
    #[error("cannot draw the demo's pictures: {0}")]
    Demo(#[from] fieldmark_imaging::Error),
}

impl Error {
    fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: cause.into() }
    }
}

/// Describes the newest version of a dataset, and writes its annotations to `csv` if given.
pub async fn inspect(store: &Store, name: &Name, csv: Option<&Path>) -> Result<Summary, Error> {
    let version = Version::newest(store, name).await?;
    let manifest = Manifest::load(store, &version.manifest).await?;
    if let Some(path) = csv.map(Path::to_owned) {
        let dataset = Dataset::load(store, &version.manifest).await?;
        off_runtime(move || export::write_dataset(&dataset, &path)).await?;
    }
    Ok(Summary::new(name, version.manifest, &manifest, version.report(store).await?))
}
