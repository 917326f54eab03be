//! A folder for each class: `class/`, `split/class/` or `class/split/`, inside any wrapper folders.
//!
//! What a folder means is decided for its whole level, so that a class may be called `train`.

use std::collections::BTreeSet;

use fieldmark_common::dataset::{Skipped, Split};

use super::{Listing, paths::Paths, splits};
use crate::{
    Error,
    entry::{Entry, class_name},
    source::Source,
    summary::note_on,
};

/// Folders that say only that they hold pictures.
const PLAIN: [&str; 4] = ["images", "imgs", "img", "jpegimages"];

pub fn read(_: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let source = paths.source;
    let (mut pictures, mut others): (Vec<_>, Vec<_>) =
        source.files.iter().map(String::as_str).partition(|file| source.is_picture(file));
    // Beside other classes, `masks` is one.
    if pictures.iter().any(|picture| picture.rsplit('/').nth(1).is_some_and(is_plain)) {
        others.extend(pictures.extract_if(.., |picture| is_mask(picture)));
    }
    let mut listing = list(&pictures);
    if listing.entries.iter().all(|entry| entry.split.is_none()) {
        let listed = splits::listed(source, paths)?;
        listing
            .entries
            .iter_mut()
            .for_each(|entry| entry.split = listed.get(&entry.image).copied());
        others.retain(|file| {
            listed.is_empty() || !file.ends_with(".txt") || splits::named_in(file).is_none()
        });
    }
    listing.report.skipped.extend_from_slice(&source.unreachable);
    let what = "ignored as neither pictures nor annotations that fieldmark knows";
    listing.report.notes.extend(note_on(what, others));
    Ok(Some(listing))
}

fn is_plain(folder: &str) -> bool {
    PLAIN.iter().any(|plain| plain.eq_ignore_ascii_case(folder))
}

pub fn is_mask(picture: &str) -> bool {
    let mut folders = picture.rsplit('/').skip(1).map(str::to_lowercase);
    folders.any(|folder| {
        folder.starts_with("segmentation") || ["masks", "trimaps"].contains(&&*folder)
    })
}

pub fn list(pictures: &[&str]) -> Listing {
    let levels = Levels::of(pictures);
    let mut listing = Listing::new("class folders", Vec::with_capacity(pictures.len()));
    let Listing { entries, report, .. } = &mut listing;
    for &picture in pictures {
        let class =
            folder(picture, levels.class).filter(|folder| !is_plain(folder)).and_then(class_name);
        match levels
            .split
            .and_then(|level| folder(picture, level))
            .map(|name| (name, splits::in_name(name)))
        {
            Some((name, None)) if class.is_some() => {
                let reason = format!(
                    "its folder is beside the split folders, but {name:?} is not train, validation or test"
                );
                report.skipped.push(Skipped { file: picture.into(), reason });
            }
            found => entries.push(Entry {
                image: picture.into(),
                class,
                split: found.and_then(|(_, split)| split),
                ..Entry::default()
            }),
        }
    }
    let below = levels.class.max(levels.split.unwrap_or(0)) + 1;
    let nested = entries
        .iter()
        .filter(|entry| folder(&entry.image, below).is_some_and(|folder| !is_plain(folder)));
    let nested = nested.map(|e| format!("{} as {}", e.image, e.class.as_deref().unwrap_or("")));
    report.notes.extend(note_on("labelled by a folder further up than their own", nested));
    listing
}

/// How many folders down the split and the class are named.
struct Levels {
    split: Option<usize>,
    class: usize,
}

impl Levels {
    fn of(pictures: &[&str]) -> Self {
        let names = |level| -> BTreeSet<_> {
            pictures.iter().filter_map(|picture| folder(picture, level)).collect()
        };
        let all_splits = |names: &BTreeSet<&str>| {
            !names.is_empty() && names.iter().all(|name| name.parse::<Split>().is_ok())
        };
        let (mut split, mut level) = (None, 0);
        loop {
            let (here, below) = (names(level), names(level + 1));
            let parents = BTreeSet::from_iter(
                pictures
                    .iter()
                    .filter(|picture| folder(picture, level + 1).is_some())
                    .filter_map(|picture| folder(picture, level)),
            );
            // Names such as `seg_train` count only among few, since a class may be `freight train`.
            let named = here.iter().filter_map(|name| {
                if here.len() <= 5 { splits::in_name(name) } else { name.parse().ok() }
            });
            let are_splits = all_splits(&here)
                || !below.is_empty()
                    && (BTreeSet::from_iter(named).len() > 1
                        || here.len() <= 3 && all_splits(&parents));
            // Archives often unpack as `name/name/` or `train/train/`.
            let repeats = level > 0
                && pictures.iter().all(|picture| {
                    folder(picture, level)
                        .is_none_or(|name| Some(name) == folder(picture, level - 1))
                });
            let wrapper = (here.len() == 1 || all_splits(&here) || repeats) && !below.is_empty();
            if split.is_none() && are_splits {
                split = Some(level);
            } else if !wrapper {
                let split = split.or(all_splits(&below).then_some(level + 1));
                return Self { split, class: level };
            }
            level += 1;
        }
    }
}

fn folder(picture: &str, level: usize) -> Option<&str> {
    picture.rsplit_once('/')?.0.split('/').nth(level)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_read(pictures: &str, expected: &str) {
        let entries = list(&pictures.split(' ').collect::<Vec<_>>()).entries;
        let show = |e: &Entry| {
            format!("{}:{}", e.split.unwrap_or(Split::Train), e.class.as_deref().unwrap_or(""))
        };
        assert_eq!(entries.iter().map(show).collect::<Vec<_>>().join(" "), expected);
    }

    #[test]
    fn split_folders_are_found_above_or_below_the_classes_in_any_letter_case() {
        assert_read("a/1 b/1", "train:a train:b");
        assert_read("Train/a/1 VAL/a/1 test/b/1", "train:a validation:a test:b");
        assert_read("a/train/1 b/test/1", "train:a test:b");
    }

    #[test]
    fn split_folders_are_known_by_a_word_of_their_name() {
        assert_read("training_set/a/1 test_set/a/1", "train:a test:a");
        assert_read(
            "seg_train/seg_train/a/1 seg_test/seg_test/b/1 seg_pred/seg_pred/1",
            "train:a test:b train:",
        );
        assert_read("train/a/1 train/b/1 unlabeled/1", "train:a train:b train:");
        assert_read("train/a/images/1 val/images/1", "train:a validation:");
    }

    #[test]
    fn wrapper_folders_are_not_classes() {
        assert_read("set/images/a/1 set/images/b/1 cover", "train:a train:b train:");
        assert_read("set/train/train/a/1 set/test/test/b/1", "train:a test:b");
        assert_read("only/1", "train:only");
    }

    #[test]
    fn a_class_may_be_called_train() {
        assert_read("car/1 train/1", "train:car train:train");
        assert_read("test/train/1 train/car/1", "test:train train:car");
    }

    #[test]
    fn pictures_outside_any_class_folder_have_no_label() {
        assert_read("train/a/1 train/b/1 test/1", "train:a train:b test:");
        assert_read("1 2", "train: train:");
    }

    #[test]
    fn a_stray_folder_among_the_splits_is_skipped_by_name() {
        let listing = list(&["train/a/1", "test/b/1", "extra/a/1"]);
        assert_eq!(listing.entries.len(), 2);
        assert_eq!(listing.report.skipped[0].file, "extra/a/1");
    }
}
