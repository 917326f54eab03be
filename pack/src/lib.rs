//! Reads folders of photos and packs them into fieldmark datasets.
//!
//! A layout's reader lists the pictures with their labels, splits and boxes. Each picture is then
//! decoded once, brought to its stored size and written to a shard, and the dataset's name is
//! published last. Whatever is left out or assumed along the way is in the [`Summary`].

mod copies;
mod correct;
mod demo;
mod entry;
mod export;
mod hold_out;
mod inspection;
mod labels;
mod layout;
mod loose;
mod object;
mod packing;
mod prepare;
mod sheet;
mod source;
mod spreadsheet;
mod summary;
mod tally;
mod validation;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use correct::{Labelling, correct};
pub use demo::draw_demo;
use fieldmark_common::{Name, dataset, store};
pub use inspection::{Inspection, inspect};
pub use labels::{Format, write_labels};
pub use layout::Layout;
pub use loose::{Loose, LoosePicture};
pub use packing::pack;
pub use summary::Summary;

#[derive(Clone, Debug)]
pub struct Request {
    /// A folder, or a bucket's URL.
    pub source: PathBuf,
    /// A file or folder to read in place of whatever the source holds.
    pub annotations: Option<PathBuf>,
    pub layout: Option<Layout>,
    /// Even when over a tenth of the annotations' rows fail.
    pub keep_going: bool,
    /// The share of the training pictures to hold out for validation.
    pub validation: Option<f64>,
    pub name: Name,
}

impl Request {
    pub fn new(source: impl Into<PathBuf>, name: Name) -> Self {
        let (annotations, layout, validation) = (None, None, None);
        Self { source: source.into(), annotations, layout, keep_going: false, validation, name }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dataset(#[from] dataset::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("cannot read {file}: {cause}")]
    Unreadable { file: String, cause: String },
    #[error(
        "{location} holds no annotations in {layout} layout; `fieldmark pack --help` lists those that are read"
    )]
    NoAnnotations { location: PathBuf, layout: String },
    #[error(
        "over a tenth of the {rows} rows of the annotations fail, probably because {cause}. For one, {example}. To pack what is usable, give --keep-going"
    )]
    TooManyFailures { rows: usize, cause: String, example: String },
    #[error("packing was stopped")]
    Abandoned,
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
    #[error("cannot draw the pictures: {0}")]
    Drawing(#[from] fieldmark_imaging::Error),
}

impl Error {
    fn file<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { action, path: path.into(), cause: cause.into() }
    }
}
