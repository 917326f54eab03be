//! What went wrong with the pictures and their rows, and whether that is too much to go on.

use std::collections::{BTreeMap, BTreeSet};

use fieldmark_common::dataset::{Sample, Skipped, Split};
use fieldmark_imaging::Header;

use crate::{
    Error,
    entry::{Entry, Place},
    object::{BoxFault, Choice, Convention, Drawn, turn},
    source::Unusable,
    summary::note_on,
};

/// Packing stops once more than one row in this many has failed.
const MOST_FAILED: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Missing,
    OtherPictures,
    Empty,
    Convention(Convention),
}

#[derive(Default)]
pub struct Tally {
    pub skipped: Vec<Skipped>,
    failures: Vec<(Place, String, Cause)>,
    failed_rows: usize,
    /// How the boxes of turned pictures were drawn, as far as that is known.
    seen: Vec<Drawn>,
    /// The others, by position, and whether their size was stated.
    unknown: Vec<(usize, Header, bool)>,
}

impl Tally {
    pub fn skip(&mut self, entry: &Entry, why: Unusable) -> Result<(), Error> {
        match (why, &entry.place) {
            (Unusable::Bucket(error), _) => return Err(error.into()),
            (why @ Unusable::Missing, Some(place)) => {
                self.failed_rows += entry.rows();
                self.failures.push((
                    place.clone(),
                    format!("there is no picture {}", entry.image),
                    Cause::Missing,
                ));
                self.skipped.push(Skipped {
                    file: entry.image.clone(),
                    reason: format!("{why}, though {place} names it"),
                });
            }
            (why, _) => {
                self.skipped.push(Skipped { file: entry.image.clone(), reason: why.to_string() })
            }
        }
        Ok(())
    }

    /// Takes note of the picture that is packed at `position`.
    pub fn pack(&mut self, position: usize, entry: &Entry, header: Header, choice: &Choice) {
        for (object, fault) in &choice.faults {
            let cause = match *fault {
                BoxFault::Empty => Cause::Empty,
                BoxFault::Outside(_) | BoxFault::OtherSize { .. } => Cause::OtherPictures,
                BoxFault::Convention(other) => Cause::Convention(other),
            };
            let [a, b, c, d] = object.numbers.map(|number| number as f32);
            self.failures.push((
                object.place.clone(),
                format!("the box {a},{b},{c},{d} {fault}; {} is packed without it", entry.image),
                cause,
            ));
            self.failed_rows += 1;
        }
        match choice.drawn {
            Some(Drawn::Unknown) => self.unknown.push((position, header, entry.stated.is_some())),
            Some(drawn) if !self.seen.contains(&drawn) => self.seen.push(drawn),
            _ => {}
        }
    }

    /// `hint` is what the layout knows of pictures that go missing.
    pub fn check(&mut self, rows: usize, hint: Option<&str>) -> Result<(), Error> {
        if self.failed_rows * MOST_FAILED <= rows {
            return Ok(());
        }
        let mut counts = BTreeMap::<_, usize>::new();
        self.failures.iter().for_each(|(.., cause)| *counts.entry(*cause).or_default() += 1);
        let (&commonest, _) =
            counts.iter().max_by_key(|(_, count)| **count).expect("some have failed");
        let cause = match commonest {
            Cause::Missing => hint.unwrap_or("the annotations are for files that are named or numbered differently, or the source is the wrong folder").into(),
            Cause::OtherPictures => "the annotations are for other or differently numbered files, or the pictures were resized since".into(),
            Cause::Empty => "the boxes' numbers are in another order".into(),
            Cause::Convention(other) => format!("the boxes are written as {other}"),
        };
        self.failures.sort();
        let example =
            self.failures.iter().find(|(.., cause)| *cause == commonest).map(|(place, what, _)| {
                format!("{place}: {}", what.split("; ").next().unwrap_or(what))
            });
        Err(Error::TooManyFailures { rows, cause, example: example.unwrap_or_default() })
    }

    /// Also turns the boxes whose own picture could not tell how they were drawn, if all others agree.
    pub fn notes(&mut self, samples: &mut [Sample]) -> Vec<String> {
        self.failures.sort();
        let boxes = self.failures.iter().filter(|(.., cause)| *cause != Cause::Missing);
        let mut notes = Vec::from_iter(boxes.map(|(place, what, _)| format!("{place}: {what}")));
        let mut assumed = BTreeSet::new();
        for (position, header, is_stated) in &self.unknown {
            let sample = &mut samples[*position];
            match self.seen[..] {
                [Drawn::Coded] if *is_stated => {
                    sample.object = sample.object.and_then(|object| turn(object, header).ok())
                }
                [Drawn::Upright] if *is_stated => {}
                _ => drop(assumed.insert(sample.image.clone())),
            }
        }
        notes.extend(self.seen.contains(&Drawn::Coded).then(|| "boxes that were drawn before EXIF's rotation, as their stated sizes show, were turned with their pictures".into()));
        notes.extend(note_on(
            "EXIF turns these pictures, and their boxes were taken as drawn on the upright ones",
            assumed,
        ));
        notes
    }
}

/// Points out labels that are legal but probably not what was meant.
pub fn notes_on_labels(
    samples: &[Sample],
    classes: &[String],
) -> impl Iterator<Item = String> + use<> {
    let mut trained: BTreeMap<&str, bool> = BTreeMap::new();
    let mut unlabelled = BTreeSet::new();
    for sample in samples {
        if let Some(label) = sample.label {
            *trained.entry(&classes[label as usize]).or_default() |= sample.split == Split::Train;
        } else {
            unlabelled.insert(&sample.image);
        }
    }
    let mut spellings = BTreeMap::new();
    let twins = trained.keys().filter_map(|class| {
        let plain = class.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
        spellings.insert(plain, class).map(|other| format!("{other:?} beside {class:?}"))
    });
    let untrained = trained.iter().filter(|(_, trained)| !**trained).map(|(class, _)| class);
    let notes = [
        note_on("packed with no label", unlabelled),
        note_on("separate classes that differ only in letter case or spacing", twins),
        note_on("classes with no training pictures", untrained),
        note_on("there is only one class", trained.keys().filter(|_| trained.len() == 1)),
    ];
    notes.into_iter().flatten()
}
