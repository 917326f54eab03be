//! Splits that annotations give by where they lie, or in lists of their own.

use std::collections::{BTreeSet, HashMap};

use fieldmark_common::dataset::Split;

use super::paths::{Paths, stem};
use crate::{Error, source::Source};

/// The one split among the words of a name, as in `seg_train` or `instances_val2017.json`.
pub fn in_name(name: &str) -> Option<Split> {
    let split = |word: &str| {
        word.parse().ok().or(word.eq_ignore_ascii_case("evaluation").then_some(Split::Test))
    };
    let mut splits =
        BTreeSet::from_iter(name.split(|c: char| !c.is_alphabetic()).filter_map(split));
    splits.pop_first().filter(|_| splits.is_empty())
}

/// The split in the name of an annotation file, or of its folder within the source.
pub fn named_in(file: &str) -> Option<Split> {
    file.rsplit('/').take(if file.starts_with('/') { 1 } else { 2 }).find_map(in_name)
}

/// The split in the name of the deepest folder that has one.
pub fn of_folders(file: &str) -> Option<Split> {
    file.rsplit('/').skip(1).find_map(in_name).filter(|_| !file.starts_with('/'))
}

/// By picture, from files such as `train.txt` and `autosplit_val.txt`, which list paths or bare names.
pub fn listed(annotations: &Source, paths: &mut Paths) -> Result<HashMap<String, Split>, Error> {
    let split_of = |file: &str| {
        let folders = Vec::from_iter(file.rsplit('/').skip(1).take(2).map(str::to_lowercase));
        // Pascal VOC has further lists, for its other tasks.
        let is_main =
            folders.get(1).is_none_or(|above| above != "imagesets" || folders[0] == "main");
        stem(file)
            .trim_start_matches("autosplit_")
            .trim_end_matches("_list")
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .parse::<Split>()
            .ok()
            .filter(|_| is_main && paths.namesake(file) == Ok(None))
    };
    let mut lists = Vec::from_iter(
        annotations.named(&["txt"], 3).into_iter().filter_map(|file| Some((split_of(file)?, file))),
    );
    // `trainval.txt` includes the validation pictures, so theirs is read after it.
    lists.sort();
    let mut splits = HashMap::new();
    for (split, file) in lists {
        for (place, line) in annotations.text(file)?.lines()? {
            // A class's number may follow the path.
            let written = line
                .rsplit_once(char::is_whitespace)
                .filter(|(path, last)| path.contains('.') && last.parse::<i64>().is_ok());
            let image =
                paths.resolve_quietly(written.map_or(line, |(path, _)| path.trim_end()), file);
            splits.insert(image.map_err(|cause| place.error(cause))?, split);
        }
    }
    Ok(splits)
}
