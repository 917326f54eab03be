//! What `pack` and `inspect` say about a dataset.

use std::{collections::BTreeMap, fmt};

use fieldmark_common::{
    Digest, Name,
    dataset::{Manifest, Report, Skipped, Split},
};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub dataset: Name,
    /// The manifest's digest, which names this version.
    pub digest: Digest,
    pub layout: String,
    pub images: u64,
    pub classes: usize,
    pub boxed: u64,
    /// Splits with no pictures are left out.
    pub splits: BTreeMap<Split, u64>,
    pub skipped: Vec<Skipped>,
    /// What was assumed or left out, other than whole pictures.
    pub notes: Vec<String>,
}

impl Summary {
    pub(crate) fn new(name: &Name, digest: Digest, manifest: &Manifest, report: Report) -> Self {
        let mut splits = BTreeMap::from(Split::ALL.map(|split| (split, manifest.images(split))));
        splits.retain(|_, images| *images > 0);
        Self {
            dataset: name.clone(),
            digest,
            layout: report.layout,
            images: splits.values().sum(),
            classes: manifest.classes.len(),
            boxed: Split::ALL.map(|split| manifest.boxed(split)).iter().sum(),
            splits,
            skipped: report.skipped,
            notes: report.notes,
        }
    }
}

/// The totals come last, where a long list of skipped files cannot push them off the screen.
impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Skipped { file, reason } in &self.skipped {
            writeln!(f, "Skipped {file}: {reason}")?;
        }
        for note in &self.notes {
            writeln!(f, "Note: {note}")?;
        }
        let splits: Vec<_> = self.splits.iter().map(|(split, n)| format!("{n} {split}")).collect();
        writeln!(f, "Dataset {} ({:.12}), from {}", self.dataset, self.digest, self.layout)?;
        writeln!(f, "  pictures  {} ({})", self.images, splits.join(", "))?;
        writeln!(f, "  classes   {}", self.classes)?;
        writeln!(f, "  boxed     {}", self.boxed)?;
        write!(f, "  skipped   {}", self.skipped.len())
    }
}

/// A note that something is true of `items`, with their number and the first few, if there are any.
pub(crate) fn note_on(
    what: &str,
    items: impl IntoIterator<Item = impl fmt::Display>,
) -> Option<String> {
    let mut items = items.into_iter().fuse();
    let shown: Vec<_> = items.by_ref().take(3).map(|item| item.to_string()).collect();
    match (shown.join(", "), items.count()) {
        _ if shown.is_empty() => None,
        (list, 0) => Some(format!("{what}: {list}")),
        (list, more) => Some(format!("{what}: {list} and {more} more")),
    }
}
