//! Splits that annotations give by where they lie, or in lists of their own.

use std::collections::HashMap;

use fieldmark_common::dataset::Split;

use super::paths::{Paths, stem};
use crate::{
    Error,
    source::{Source, file_name},
};

/// The split in the name of an annotation file or of its folder, as in `instances_val2017.json`.
pub fn named_in(file: &str) -> Option<Split> {
    let (name, folder) =
        (file_name(file), file.rsplit('/').nth(1).filter(|_| !file.starts_with('/')));
    let in_words =
        |text: &str| text.rsplit(|c: char| !c.is_alphabetic()).find_map(|word| word.parse().ok());
    in_words(name).or_else(|| in_words(folder?))
}

/// By picture, from `train.txt`, `val.txt` and `test.txt`, which list paths or bare names.
pub fn listed(annotations: &Source, paths: &mut Paths) -> Result<HashMap<String, Split>, Error> {
    let is_list = |file: &&str| {
        let folders = Vec::from_iter(file.rsplit('/').skip(1).take(2).map(str::to_lowercase));
        // Pascal VOC has further lists, for its other tasks.
        folders.get(1).is_none_or(|above| above != "imagesets" || folders[0] == "main")
    };
    let lists = annotations.named(&["txt"], 3).into_iter().filter(is_list);
    let mut lists =
        Vec::from_iter(lists.filter_map(|file| Some((stem(file).parse::<Split>().ok()?, file))));
    // `trainval.txt` includes the validation pictures, so theirs is read after it.
    lists.sort();
    let mut splits = HashMap::new();
    for (split, file) in lists {
        for (place, line) in annotations.text(file)?.lines()? {
            splits.insert(
                paths.resolve_quietly(line, file).map_err(|cause| place.error(cause))?,
                split,
            );
        }
    }
    Ok(splits)
}
