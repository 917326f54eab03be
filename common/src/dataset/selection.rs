//! The parts of a dataset that jobs work on.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Dataset, Manifest, Sample, Split};
use crate::{Digest, batches::deal};

/// As in the car paper, which tests its detector on 2,745 of 13,745 boxed pictures.
const HOLD_OUT_ONE_IN: u64 = 5;
/// Images in one part: few enough to share out, enough to be worth a log entry.
const PART_IMAGES: u64 = 128;
const MAX_PARTS: u64 = 1024;
/// About a thousand pictures, which hold far more descriptors than a vocabulary needs.
const SAMPLED_PARTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    All,
    Labelled(Split),
    /// The labelled pictures of both splits.
    TrainAndValidation,
    Boxed(Split),
    /// The boxed training pictures that score a detector which has no others.
    HeldOut,
    /// The rest of the boxed training pictures.
    NotHeldOut,
}

/// Some of a dataset's pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pictures {
    pub dataset: Digest,
    pub selection: Selection,
    pub count: u64,
}

impl Pictures {
    pub fn new(dataset: Digest, manifest: &Manifest, selection: Selection) -> Self {
        let boxed = manifest.boxed(Split::Train);
        let count = match selection {
            Selection::All => Split::ALL.map(|split| manifest.images(split)).iter().sum(),
            Selection::Labelled(split) => manifest.labelled(split),
            Selection::TrainAndValidation => {
                manifest.labelled(Split::Train) + manifest.labelled(Split::Validation)
            }
            Selection::Boxed(split) => manifest.boxed(split),
            Selection::HeldOut => held_out(boxed),
            Selection::NotHeldOut => boxed - held_out(boxed),
        };
        Self { dataset, selection, count }
    }

    /// Whether these are for a detector, whose truth is their boxes and not their labels.
    pub fn are_boxed(&self) -> bool {
        matches!(self.selection, Selection::Boxed(_) | Selection::HeldOut | Selection::NotHeldOut)
    }

    /// The positions of those that each task of a stage takes.
    pub fn parts(self) -> impl Iterator<Item = Range<u64>> {
        deal(0..self.count, self.part_count())
    }

    /// The parts that vocabularies are learnt from, spread evenly over all.
    pub fn sampled_parts(self) -> Vec<Range<u64>> {
        let all = Vec::from_iter(self.parts());
        let count = all.len().min(SAMPLED_PARTS);
        (0..count).map(|part| all[part * all.len() / count].clone()).collect()
    }

    pub fn part_count(self) -> u64 {
        self.count.div_ceil(PART_IMAGES).min(MAX_PARTS)
    }

    pub fn unless_empty(self) -> Option<Self> {
        (self.count > 0).then_some(self)
    }
}

fn held_out(boxed: u64) -> u64 {
    boxed.div_ceil(HOLD_OUT_ONE_IN).min(boxed.saturating_sub(1))
}

impl Dataset {
    /// The ids of the selected samples, ascending.
    pub fn select(&self, selection: Selection) -> Vec<u32> {
        let such_that = |wanted: &dyn Fn(&Sample) -> bool| {
            let samples = self.samples.iter().zip(0..).filter(|(sample, _)| wanted(sample));
            samples.map(|(_, id)| id).collect()
        };
        match selection {
            Selection::All => such_that(&|_| true),
            Selection::Labelled(split) => such_that(&|s| s.split == split && s.label.is_some()),
            Selection::TrainAndValidation => such_that(&|s| {
                matches!(s.split, Split::Train | Split::Validation) && s.label.is_some()
            }),
            Selection::Boxed(split) => such_that(&|s| s.split == split && s.object.is_some()),
            Selection::HeldOut | Selection::NotHeldOut => {
                // By content, so that copies of a picture stay together.
                let mut held = self.select(Selection::Boxed(Split::Train));
                held.sort_by_key(|&id| self.samples[id as usize].fingerprint);
                let kept = held.split_off(held_out(held.len() as u64) as usize);
                let mut ids = if selection == Selection::HeldOut { held } else { kept };
                ids.sort();
                ids
            }
        }
    }
}
