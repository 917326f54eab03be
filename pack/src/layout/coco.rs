//! COCO's JSON: lists of images, of categories, and of annotations that name one of each.

use std::{collections::HashMap, fmt};

use serde::Deserialize;

use super::{Listing, csv::decimal, paths::Paths, splits};
use crate::{
    Error,
    entry::{Entry, Place, class_name, stated_size},
    object::{Convention, Object},
    source::Source,
};

/// A source with more has a JSON file for each picture, which is another format.
const MOST_FILES: usize = 64;

#[derive(Deserialize)]
struct File {
    images: Vec<Image>,
    #[serde(default, alias = "Annotations", alias = "ANNOTATIONS")]
    annotations: Vec<Annotation>,
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Image {
    id: Scalar,
    file_name: String,
    #[serde(alias = "Width", alias = "WIDTH")]
    width: Option<Scalar>,
    #[serde(alias = "Height", alias = "HEIGHT")]
    height: Option<Scalar>,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Scalar,
    category_id: Scalar,
    #[serde(alias = "Bbox", alias = "BBox", alias = "BBOX")]
    bbox: Option<Vec<Scalar>>,
    #[serde(alias = "isCrowd", alias = "IsCrowd")]
    iscrowd: Option<Scalar>,
}

#[derive(Deserialize)]
struct Category {
    id: Scalar,
    name: Scalar,
}

/// Tools differ on what they put in quotation marks.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Scalar {
    Whole(i64),
    Number(f64),
    Truth(bool),
    Text(String),
}

impl Scalar {
    fn number(&self) -> Option<f64> {
        match self {
            Self::Whole(number) => Some(*number as f64),
            Self::Number(number) => Some(*number),
            Self::Truth(truth) => Some(u8::from(*truth).into()),
            Self::Text(text) => decimal(text.trim()),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(number) => number.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Truth(truth) => truth.fmt(f),
            Self::Text(text) => text.trim().fmt(f),
        }
    }
}

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let mut files = source.named(&["json"], 2);
    let is_named = |word: &str, file: &str| file.to_lowercase().contains(word);
    if files.iter().any(|file| is_named("instances", file)) {
        files.retain(|file| is_named("instances", file));
    } else if files.len() > MOST_FILES {
        files.retain(|file| is_named("coco", file));
    }
    let mut listing = None;
    for file in files.into_iter().take(MOST_FILES) {
        let text = source.text(file)?;
        let lower = text.lossy.to_ascii_lowercase();
        if ["\"images\"", "\"categories\""].iter().all(|key| lower.contains(key)) {
            drop(lower);
            listing.get_or_insert(Listing::new("COCO", Vec::new())).entries.extend(list(
                file,
                text.exact()?,
                paths,
            )?);
        }
    }
    Ok(listing)
}

/// The place of each use of a key. Each image has one `file_name`, and each annotation one `image_id`.
fn places<'a>(file: &str, text: &'a str, key: &'a str) -> impl Iterator<Item = Place> + use<'a> {
    let (mut place, mut counted) = (Place::new(file, 1), 0);
    let starts = text.match_indices(key).map(|(at, _)| at).chain(std::iter::repeat(text.len()));
    starts.map(move |at| {
        place.line += text[std::mem::replace(&mut counted, at)..at].matches('\n').count() as u64;
        place.clone()
    })
}

fn list(file: &str, text: &str, paths: &mut Paths) -> Result<Vec<Entry>, Error> {
    let refuse = |cause: serde_json::Error| {
        Place::new(file, cause.line() as u64).error(format!("this is not COCO's JSON: {cause}"))
    };
    let File { images, annotations, categories } = serde_json::from_str(text).map_err(refuse)?;
    let mut classes = HashMap::new();
    for Category { id, name } in categories {
        let name = class_name(&name.to_string());
        if classes.insert(id.to_string(), name.clone()).is_some_and(|other| other != name) {
            return Err(Place::new(file, 1).error(format!("two categories have the id {id}")));
        }
    }
    let (mut entries, mut positions) = (Vec::new(), HashMap::new());
    for (image, place) in images.into_iter().zip(places(file, text, "\"file_name\"")) {
        if positions.insert(image.id.to_string(), entries.len()).is_some() {
            return Err(place.error(format!("two images have the id {}", image.id)));
        }
        let [width, height] = [image.width, image.height].map(|side| side?.number());
        entries.push(Entry {
            image: paths
                .resolve_quietly(image.file_name.trim(), file)
                .map_err(|cause| place.error(cause))?,
            split: splits::named_in(file),
            stated: stated_size(width, height),
            place: Some(place),
            ..Entry::default()
        });
    }
    for (Annotation { image_id, category_id, bbox, iscrowd }, place) in
        annotations.into_iter().zip(places(file, text, "\"image_id\""))
    {
        let entry = &mut entries[*positions
            .get(&image_id.to_string())
            .ok_or_else(|| place.error(format!("no image has the id {image_id}")))?];
        let class = classes
            .get(&category_id.to_string())
            .ok_or_else(|| place.error(format!("no category has the id {category_id}")))?
            .clone();
        match bbox
            .unwrap_or_default()
            .iter()
            .map(Scalar::number)
            .collect::<Option<Vec<_>>>()
            .as_deref()
        {
            Some([]) => entry.class = entry.class.take().or(class),
            Some(&[x, y, width, height]) => {
                let is_unclear =
                    iscrowd.and_then(|crowd| crowd.number()).is_some_and(|crowd| crowd != 0.0);
                entry.objects.push(Object {
                    class,
                    is_unclear,
                    ..Object::new([x, y, width, height], Convention::CornerAndSize, place)
                });
            }
            _ => return Err(place.error("a bbox must be the four numbers x, y, width and height")),
        }
    }
    Ok(entries)
}
