//! The ways a source can say what its pictures show, with one reader each.

pub mod csv;
mod cub;
mod folders;

use std::{collections::HashSet, path::Path};

use fieldmark_common::dataset::Report;

use crate::{
    Error,
    entry::Entry,
    source::{Source, has_picture_extension},
    summary::note_on,
};

/// Gives `None` if the source is not in its layout, and an error if it is but cannot be read.
type Reader = fn(&Source) -> Result<Option<Listing>, Error>;

/// Tried in order. A source that none of them knows is read as class folders.
const READERS: [Reader; 2] = [cub::read, csv::read];

/// One entry a picture, in any order.
#[derive(Debug)]
pub struct Listing {
    pub entries: Vec<Entry>,
    pub report: Report,
}

impl Listing {
    /// A listing from annotations, with a note on the pictures that they do not mention.
    fn annotated(
        source: &Source,
        layout: &str,
        entries: Vec<Entry>,
        mut notes: Vec<String>,
    ) -> Self {
        let listed: HashSet<_> = entries.iter().map(|entry| &entry.image).collect();
        let unlisted =
            source.files.iter().filter(|f| has_picture_extension(f) && !listed.contains(f));
        notes.extend(note_on("left out because the annotations do not list them", unlisted));
        Self { entries, report: Report { layout: layout.into(), skipped: Vec::new(), notes } }
    }
}

pub fn read(source: &Source, annotations: Option<&Path>) -> Result<Listing, Error> {
    if let Some(file) = annotations {
        return csv::read_file(source, file);
    }
    let known = READERS.iter().find_map(|reader| reader(source).transpose());
    known.unwrap_or_else(|| Ok(folders::read(source)))
}
