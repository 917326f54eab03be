//! The text files of Caltech-UCSD Birds (CUB-200-2011), each with lines of `id value`.

use std::collections::BTreeMap;

use fieldmark_common::dataset::Split;

use super::{Listing, paths::Paths};
use crate::{
    Error,
    entry::{Entry, Place, class_name},
    object::{Convention, Object},
    source::Source,
};

const IMAGES: &str = "images.txt";
const LABELS: &str = "image_class_labels.txt";
const CLASSES: &str = "classes.txt";
const SPLITS: &str = "train_test_split.txt";
const BOXES: &str = "bounding_boxes.txt";

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    // The archive unpacks into a folder of its own.
    let mut folders = source.files.iter().filter_map(|file| file.strip_suffix(LABELS));
    let is_cub = |at: &&str| source.has(&format!("{at}{IMAGES}"));
    let Some(folder) = folders.find(is_cub) else {
        return Ok(None);
    };
    let table = |name| Table::read(source, &format!("{folder}{name}"));
    let optional = |name| source.has(&format!("{folder}{name}")).then(|| table(name)).transpose();
    let (images, labels, classes) = (table(IMAGES)?, table(LABELS)?, table(CLASSES)?);
    let (splits, boxes) = (optional(SPLITS)?, optional(BOXES)?);

    let mut entries = Vec::new();
    let mut seen = BTreeMap::new();
    for (id, image) in &images.lines {
        if let Some(other) = seen.insert(&image.value, image.place.line) {
            return Err(image.place.error(format!("{} is also on line {other}", image.value)));
        }
        let label = labels.get(id, &image.place)?;
        let class = classes.get(&label.value, &label.place)?;
        let split = splits.as_ref().map(|splits| split(splits.get(id, &image.place)?));
        let object = boxes.as_ref().and_then(|boxes| boxes.lines.get(id)).map(object);
        entries.push(Entry {
            image: paths
                .resolve(&format!("images/{}", image.value), &images.file)
                .map_err(|cause| image.place.error(cause))?,
            class: class_name(&class.value),
            split: split.transpose()?,
            objects: object.transpose()?.into_iter().collect(),
            stated: None,
            place: Some(image.place.clone()),
        });
    }
    Ok(Some(Listing::new("CUB", entries)))
}

fn split(line: &Line) -> Result<Split, Error> {
    match line.value.as_str() {
        "1" => Ok(Split::Train),
        "0" => Ok(Split::Test),
        other => Err(line.place.error(format!("expected 1 (train) or 0 (test), not {other:?}"))),
    }
}

fn object(Line { value, place }: &Line) -> Result<Object, Error> {
    let number = |word: &str| word.parse::<f64>().ok().filter(|number| number.is_finite());
    match value.split_whitespace().map(number).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[x, y, width, height]) => {
            Ok(Object::new([x, y, width, height], Convention::CornerAndSize, place.clone()))
        }
        _ => Err(place.error(format!("expected the numbers x y width height, not {value:?}"))),
    }
}

struct Table {
    file: String,
    lines: BTreeMap<String, Line>,
}

struct Line {
    value: String,
    place: Place,
}

impl Table {
    fn read(source: &Source, file: &str) -> Result<Self, Error> {
        let mut table = Self { file: file.into(), lines: BTreeMap::new() };
        for (place, text) in source.text(file)?.lines()? {
            let Some((id, value)) = text.split_once(char::is_whitespace) else {
                return Err(place.error(format!("expected an id and a value, not {text:?}")));
            };
            if let Some(first) = table.lines.get(id) {
                return Err(place.error(format!("id {id} is also on line {}", first.place.line)));
            }
            table.lines.insert(id.into(), Line { value: value.trim().into(), place });
        }
        Ok(table)
    }

    fn get(&self, id: &str, asked_at: &Place) -> Result<&Line, Error> {
        self.lines.get(id).ok_or_else(|| asked_at.error(format!("{} has no id {id}", self.file)))
    }
}
