//! The validation split of a source that has none, where one is asked for.
//!
//! A picture is chosen by a hash of its file, as for the [test split](crate::hold_out).

use std::collections::HashMap;

use fieldmark_common::dataset::{Sample, Split};
use xxhash_rust::xxh3::xxh3_64;

/// Moves about `share` of the labelled training pictures, but never a class's last. Returns the note
/// that says what was done.
pub fn hold_out(samples: &mut [Sample], share: f64) -> String {
    let labelled = |sample: &Sample, split| sample.split == split && sample.label.is_some();
    if samples.iter().any(|sample| labelled(sample, Split::Validation)) {
        return "the source has a validation split, so no other was held out".into();
    }
    let draw = |sample: &Sample| xxh3_64(&sample.fingerprint.to_le_bytes());
    let mut last = HashMap::new();
    for sample in samples.iter().filter(|sample| labelled(sample, Split::Train)) {
        let highest = last.entry(sample.label).or_insert(0);
        *highest = draw(sample).max(*highest);
    }
    let (bound, mut held) = ((share * u64::MAX as f64) as u64, 0);
    for sample in samples.iter_mut().filter(|sample| labelled(sample, Split::Train)) {
        if draw(sample) < bound.min(last[&sample.label]) {
            (sample.split, held) = (Split::Validation, held + 1);
        }
    }
    format!("{held} training pictures were held out for validation, chosen by content")
}
