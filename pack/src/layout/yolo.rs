//! YOLO: a text file for each picture, with a line for each object, and the classes' names apart.

use std::collections::BTreeMap;

use fieldmark_common::dataset::Split;
use serde_json::Value;

use super::{
    Listing,
    csv::decimal,
    paths::{Paths, stem},
    splits,
};
use crate::{
    Error,
    entry::{Entry, Place, class_name},
    object::{Convention, Object},
    source::{Source, Text, file_name},
};

const NAME_LISTS: [&str; 4] = ["classes.txt", "obj.names", "classes.names", "_darknet.labels"];

/// What `data.yaml` or a list of names says.
#[derive(Default)]
struct About {
    names: Option<(String, BTreeMap<u64, String>)>,
    /// The folders of each split's pictures, in lower case and between slashes.
    folders: Vec<(String, Split)>,
    has_keypoints: bool,
}

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let mut files = Vec::new();
    for file in source.named(&["txt"], usize::MAX) {
        let is_in_labels = file.to_lowercase().split('/').any(|folder| folder == "labels")
            && stem(file) != "classes";
        match paths.namesake(file) {
            Ok(None) if !is_in_labels => {}
            picture => files.push((file, picture)),
        }
    }
    let texts =
        source.read_each(&files, |(file, _)| file, |(file, _), bytes| Text::of(file, bytes));
    let texts = texts.into_iter().collect::<Result<Vec<_>, _>>()?;
    // Captions, too, are kept in a text file for each picture.
    let is_numbers = |text: &Text| {
        text.lossy
            .split(['\n', '\r'])
            .any(|line| numbers(line).is_some_and(|numbers| numbers.len() >= 5))
    };
    if !texts.iter().any(is_numbers) {
        return Ok(None);
    }
    let (about, listed) = (About::read(source)?, splits::listed(source, paths)?);
    let mut entries = Vec::new();
    for ((file, picture), text) in files.into_iter().zip(texts) {
        let place = Place::new(file, 1);
        let image = picture
            .map_err(|cause| place.error(cause))?
            .map_or_else(|| format!("{}.jpg", stem(file)), String::from);
        let lines = text.lines()?.filter(|(_, line)| !line.starts_with('#'));
        let objects =
            lines.map(|(place, line)| about.object(place, line)).collect::<Result<_, _>>()?;
        let split = listed.get(&image).copied().or_else(|| about.split_of(&image));
        entries.push(Entry { image, split, objects, place: Some(place), ..Entry::default() });
    }
    let mut listing = Listing::new("YOLO", entries);
    let unnamed = "no data.yaml or classes.txt names the classes, so their numbers do";
    listing.report.notes.extend(about.names.is_none().then(|| unnamed.into()));
    Ok(Some(listing))
}

fn numbers(line: &str) -> Option<Vec<f64>> {
    let words =
        line.split(|c: char| c.is_whitespace() || c == ';' || c == ',' && line.contains('.'));
    words.filter(|word| !word.is_empty()).map(decimal).collect()
}

impl About {
    fn read(source: &Source) -> Result<Self, Error> {
        let mut found = Vec::new();
        for file in source.named(&["yaml", "yml"], 2) {
            let text = source.text(file)?;
            let names = |line: &str| line.trim_start_matches([' ', '"', '\'']).starts_with("names");
            if text.lossy.to_lowercase().split(['\n', '\r']).any(names) {
                found.push((file, Self::of_yaml(file, text.exact()?)?));
            }
        }
        if found.iter().any(|(file, _)| stem(file) == "data") {
            found.retain(|(file, _)| stem(file) == "data");
        } else if found.is_empty() {
            for file in source
                .files
                .iter()
                .filter(|file| NAME_LISTS.contains(&&*file_name(file).to_lowercase()))
            {
                let names =
                    (0..).zip(source.text(file)?.lines()?.map(|(_, name)| name.into())).collect();
                found.push((file, Self { names: Some((file.into(), names)), ..Self::default() }));
            }
        }
        let names = |about: &Self| about.names.clone().map(|(_, names)| names);
        match found.windows(2).find(|two| names(&two[0].1) != names(&two[1].1)) {
            Some(two) => Err(Place::new(two[1].0, 1).error(format!("it numbers the classes otherwise than {}; keep the one that the labels were made with", two[0].0))),
            None => Ok(found.into_iter().next().map(|(_, about)| about).unwrap_or_default()),
        }
    }

    fn of_yaml(file: &str, text: &str) -> Result<Self, Error> {
        /// A name such as `007` or `no` is text, whatever else YAML could make of it.
        #[derive(serde::Deserialize)]
        struct Named<T> {
            #[serde(alias = "Names", alias = "NAMES")]
            names: T,
        }

        let refuse = |cause: serde_saphyr::Error| {
            let line = cause.location().map_or(1, |location| location.line());
            Place::new(file, line)
                .error(format!("this is not YOLO's YAML: {}", cause.without_snippet()))
        };
        let keys = serde_saphyr::from_str::<BTreeMap<String, Value>>(text).map_err(refuse)?;
        let keys =
            BTreeMap::from_iter(keys.into_iter().map(|(key, value)| (key.to_lowercase(), value)));
        let names = match keys.get("names") {
            Some(Value::Array(_)) => (0..)
                .zip(serde_saphyr::from_str::<Named<Vec<String>>>(text).map_err(refuse)?.names)
                .collect(),
            _ => {
                serde_saphyr::from_str::<Named<BTreeMap<u64, String>>>(text).map_err(refuse)?.names
            }
        };
        let mut folders = Vec::new();
        for (key, value) in &keys {
            let (Ok(split), values) =
                (key.parse(), value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
            else {
                continue;
            };
            for folder in values.iter().filter_map(Value::as_str).map(str::to_lowercase) {
                let parts =
                    folder.split(['/', '\\']).filter(|part| !["", ".", ".."].contains(part));
                // A path may start above the source, so its endings count too, but not a bare `images`.
                let parts = Vec::from_iter(parts);
                let endings = (0..parts.len())
                    .map(|start| &parts[start..])
                    .filter(|ending| ending.len() == parts.len() || **ending != ["images"]);
                folders.extend(endings.map(|ending| (format!("/{}/", ending.join("/")), split)));
            }
        }
        // Small sets validate on their training pictures, which then stay those.
        folders.sort_by_key(|(folder, split)| (std::cmp::Reverse(folder.len()), *split));
        Ok(Self {
            names: Some((file.into(), names)),
            folders,
            has_keypoints: keys.contains_key("kpt_shape"),
        })
    }

    fn split_of(&self, image: &str) -> Option<Split> {
        let path = format!("/{}", image.to_lowercase());
        self.folders.iter().find(|(folder, _)| path.contains(folder)).map(|(_, split)| *split)
    }

    /// A class, and then a box with perhaps a score or keypoints, or else a polygon's points.
    fn object(&self, place: Place, line: &str) -> Result<Object, Error> {
        let expected = || {
            place.error(
                "expected a class's number, and then a box's centre and size or a polygon's points",
            )
        };
        let numbers = numbers(line).ok_or_else(expected)?;
        let (&class, rest) = numbers
            .split_first()
            .filter(|(class, _)| class.fract() == 0.0 && **class >= 0.0)
            .ok_or_else(expected)?;
        let numbers = match *rest {
            [x, y, width, height, ref more @ ..] if more.len() <= 1 || self.has_keypoints => {
                [x, y, width, height]
            }
            _ if rest.len() >= 6 => {
                let points = rest.as_chunks::<2>().0;
                let [(x, width), (y, height)] = [0, 1].map(|axis| {
                    let (least, most) =
                        points.iter().fold((f64::MAX, f64::MIN), |(least, most), point| {
                            (least.min(point[axis]), most.max(point[axis]))
                        });
                    ((least + most) / 2.0, most - least)
                });
                [x, y, width, height]
            }
            _ => return Err(expected()),
        };
        let class = match &self.names {
            Some((file, names)) => class_name(
                names
                    .get(&(class as u64))
                    .ok_or_else(|| place.error(format!("{file} names no class {class}")))?,
            ),
            None => Some(class.to_string()),
        };
        Ok(Object { class, ..Object::new(numbers, Convention::Fractions, place) })
    }
}
