//! The test split of a source that has none: about a fifth of each class.
//!
//! A picture is chosen by a hash of its file, so copies stay together and no picture changes sides
//! when others are added or renamed. The few that are moved so that a small class has both sides
//! keep their side in later versions of the dataset.

use std::collections::{BTreeMap, HashMap};

use fieldmark_common::dataset::{Dataset, NewSample, Sample, Split};

const ONE_IN: u64 = 5;
/// A smaller class cannot spare a picture.
const SMALLEST_CLASS: usize = 4;

/// Whether each picture of the version before was a test picture, by its fingerprint.
pub struct HoldOut(HashMap<u64, bool>);

impl HoldOut {
    /// `earlier` is the name's last version, if that too was held out.
    pub fn after(earlier: Option<Dataset>) -> Self {
        let samples = earlier.into_iter().flat_map(|dataset| dataset.samples);
        let sided = samples.filter(|sample| sample.label.is_some() || sample.object.is_some());
        Self(sided.map(|sample| (sample.fingerprint, sample.split == Split::Test)).collect())
    }

    pub fn is_old(&self, sample: &Sample) -> bool {
        self.0.contains_key(&sample.fingerprint)
    }

    pub fn place(&self, sample: &mut NewSample) {
        let is_test = self
            .0
            .get(&sample.fingerprint)
            .copied()
            .unwrap_or(sample.fingerprint.is_multiple_of(ONE_IN));
        if is_test
            && sample.split == Split::Train
            && (sample.class.is_some() || sample.object.is_some())
        {
            sample.split = Split::Test;
        }
    }

    /// Gives each class both sides, and returns the note that says what was done.
    pub fn balance(&self, samples: &mut [Sample]) -> String {
        let mut classes = BTreeMap::<_, Vec<_>>::new();
        for sample in samples
            .iter_mut()
            .filter(|sample| sample.split != Split::Validation && sample.label.is_some())
        {
            classes.entry(sample.label).or_default().push(sample);
        }
        for class in classes.values_mut() {
            let tested = class.iter().filter(|sample| sample.split == Split::Test).count();
            let side = match tested {
                0 if class.len() >= SMALLEST_CLASS => Split::Test,
                _ if tested == class.len() => Split::Train,
                _ => continue,
            };
            let free = class
                .iter()
                .map(|sample| sample.fingerprint)
                .filter(|hash| !self.0.contains_key(hash))
                .min();
            let is_all = class.iter().all(|sample| Some(sample.fingerprint) == free);
            let moved = class.iter_mut().filter(|sample| {
                Some(sample.fingerprint) == free && !(is_all && side == Split::Test)
            });
            moved.for_each(|sample| sample.split = side);
        }
        match samples
            .iter()
            .filter(|sample| {
                sample.split == Split::Test && (sample.label.is_some() || sample.object.is_some())
            })
            .count()
        {
            0 => "there is no test split, and too few pictures to hold one out".into(),
            held => format!(
                "there was no test split, so about a fifth of each class ({held} pictures in all) was held out as one, chosen by content"
            ),
        }
    }
}
