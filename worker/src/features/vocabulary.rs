//! The two tasks that give hand-made features their vocabularies. Neither does anything for a
//! vocabulary that the store has.

use bytes::Bytes;
use fieldmark_common::{
    Blob,
    dataset::Pictures,
    settings::{Feature, SvmSettings},
    store::{self, Key},
    task::{MapWork, Output},
};
use fieldmark_descriptors::{Kind, SAMPLE, Subject, VERSION, Vocabulary};
use fieldmark_imaging::Picture;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::cache;
use crate::{
    fault::Fault,
    machine::{Lease, Machine, Remainder, finished, write},
    mapper::{Item, Selected},
};

/// One vocabulary of a job.
struct Wanted {
    kind: Kind,
    words: usize,
    key: Key,
}

impl Wanted {
    fn all(pictures: Pictures, settings: &SvmSettings) -> impl Iterator<Item = Self> {
        settings.features.iter().filter_map(move |&feature| {
            let kind = match feature {
                Feature::Hsv => Kind::Hsv,
                Feature::Hog => Kind::Hog,
                Feature::Sift => Kind::Sift,
                Feature::Llc => Kind::Llc,
                Feature::Cnn => return None,
            };
            let words = settings.words.map_or(kind.words(), |words| words as usize);
            let source = (VERSION, pictures.selection, words, settings.seed);
            Some(Self { kind, words, key: cache::key(&pictures.dataset, feature, "words", source) })
        })
    }

    fn missing(
        machine: &Machine,
        pictures: Pictures,
        settings: &SvmSettings,
    ) -> Result<Vec<Self>, Fault> {
        let mut missing = Vec::new();
        for wanted in Self::all(pictures, settings) {
            if cache::get(machine, &wanted.key)?.is_none() {
                missing.push(wanted);
            }
        }
        Ok(missing)
    }

    /// How the keys of its draws end.
    fn file(&self) -> String {
        format!("{}.bin", self.kind)
    }

    /// It was in the store when an earlier stage looked, so the job has to go back.
    fn lost(&self, machine: &Machine) -> Fault {
        let location = machine.store.to_string();
        Fault::Checkpoint(store::Error::Missing { location, key: self.key.clone() })
    }
}

pub fn sample(
    machine: &Machine,
    lease: &Lease,
    work: &MapWork,
    selected: &mut Selected,
) -> Result<Remainder, Fault> {
    let (pictures, settings) = work.pictures.zip(work.svm.as_ref()).ok_or(Fault::OutOfStep)?;
    let missing = Wanted::missing(machine, pictures, settings)?;
    if missing.is_empty() {
        return Ok(finished(Output::Written(Vec::new())));
    }
    let count = SAMPLE.div_ceil(pictures.sampled_parts().into_iter().flatten().count());
    let draw = |item: &Item| {
        let picture = Picture::decode(&item.jpeg).map_err(Fault::in_picture(&item.sample.image))?;
        let subject = Subject::new(&picture);
        let seed = xxh3_64_with_seed(&item.id.to_le_bytes(), settings.seed);
        Ok(Vec::from_iter(missing.iter().map(|wanted| subject.sample(wanted.kind, count, seed))))
    };
    let items = selected.part(machine, &work.part)?;
    let drawn = items.par_iter().with_max_len(1).map(draw).collect::<Result<Vec<_>, Fault>>()?;
    let output = |(at, wanted): (usize, &Wanted)| {
        let rows = Vec::from_iter(drawn.iter().map(|kinds| &kinds[at][..])).concat();
        (lease.part(&wanted.file()), rows.into())
    };
    Ok(write(&machine.store, missing.iter().enumerate().map(output).collect()))
}

pub fn cluster(machine: &Machine, work: &MapWork) -> Result<Remainder, Fault> {
    let (pictures, settings) = work.pictures.zip(work.svm.as_ref()).ok_or(Fault::OutOfStep)?;
    for wanted in Wanted::missing(machine, pictures, settings)? {
        let is_its_draw = |blob: &&Blob| blob.key.ends_with(&wanted.file());
        let draws = Vec::from_iter(work.inputs.iter().filter(is_its_draw).cloned());
        if draws.len() != pictures.sampled_parts().len() {
            return Err(wanted.lost(machine));
        }
        let rows = machine.parts(&draws)?.concat();
        let vocabulary = Vocabulary::learn(wanted.kind, &rows, wanted.words, settings.seed)?;
        cache::keep(machine, &wanted.key, vocabulary.to_bytes())?;
    }
    Ok(finished(Output::Written(Vec::new())))
}

/// What those two tasks have left in the store, for each hand-made feature.
pub fn learnt(
    machine: &Machine,
    pictures: Pictures,
    settings: &SvmSettings,
) -> Result<Vec<Bytes>, Fault> {
    let get =
        |wanted: Wanted| cache::get(machine, &wanted.key)?.ok_or_else(|| wanted.lost(machine));
    Wanted::all(pictures, settings).map(get).collect()
}
