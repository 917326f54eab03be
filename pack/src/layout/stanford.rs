//! Stanford Cars, which numbers its pictures in two ways: as `car_ims/` for `cars_annos.mat`, and as
//! `cars_train/` and `cars_test/` for the devkit.

use fieldmark_common::dataset::Split;

use super::{
    Listing,
    mat::{Mat, field, numbers, text},
    paths::Paths,
};
use crate::{
    Error,
    entry::{Entry, Place, class_name},
    object::{Convention, Object},
    source::Source,
};

const HINT: &str = "the annotations are for differently numbered files: cars_annos.mat is for car_ims/, while cars_train/ and \
                    cars_test/ need the devkit's cars_train_annos.mat, cars_test_annos_withlabels.mat and cars_meta.mat";

/// Each folder, with its annotations from the best to the worst.
const DEVKIT: [(&str, Split, &[&str]); 2] = [
    ("cars_train", Split::Train, &["cars_train_annos.mat"]),
    ("cars_test", Split::Test, &["cars_test_annos_withlabels.mat", "cars_test_annos.mat"]),
];

pub fn read(source: &Source, paths: &mut Paths) -> Result<Option<Listing>, Error> {
    let pictures = paths.source;
    let has_folder =
        |name: &str| pictures.files.iter().any(|file| file.rsplit('/').nth(1) == Some(name));
    let is_split = DEVKIT.iter().any(|(folder, ..)| has_folder(folder));
    let whole = source.find("cars_annos.mat");
    let mut entries = Vec::new();
    for (folder, split, files) in DEVKIT
        .into_iter()
        .filter(|(folder, ..)| if is_split { has_folder(folder) } else { whole.is_none() })
    {
        if let Some(mat) =
            files.iter().find_map(|name| Mat::find(source, name).transpose()).transpose()?
        {
            let names =
                Mat::find(source, "cars_meta.mat")?.or(Mat::find(source, "cars_annos.mat")?);
            entries.extend(list(&mat, names.as_ref(), Some((folder, split)), paths)?);
        }
    }
    if entries.is_empty() {
        let Some(mat) = Mat::find(source, "cars_annos.mat")? else { return Ok(None) };
        entries = list(&mat, Some(&mat), None, paths)?;
    }
    Ok(Some(Listing { hint: Some(HINT), ..Listing::new("Stanford Cars", entries) }))
}

fn list(
    mat: &Mat,
    names: Option<&Mat>,
    part: Option<(&str, Split)>,
    paths: &mut Paths,
) -> Result<Vec<Entry>, Error> {
    let names = names.map(|names| names.items("class_names")).transpose()?;
    let mut entries = Vec::new();
    for (line, record) in (1..).zip(mat.items("annotations")?) {
        let place = Place::new(&mat.file, line);
        let number = |name| {
            numbers(field(record, name)?)?.first().copied().filter(|number| number.is_finite())
        };
        let needed = |name| place.error(format!("the record has no {name}"));
        let path = |name| field(record, name).and_then(text).ok_or_else(|| needed(name));
        let (written, split) = match part {
            Some((folder, split)) => (format!("{folder}/{}", path("fname")?), Some(split)),
            None => (
                path("relative_im_path")?,
                number("test").map(|test| if test == 0.0 { Split::Train } else { Split::Test }),
            ),
        };
        let class = match (number("class"), names) {
            (Some(class), Some(names)) => {
                let name = names.get((class as usize).wrapping_sub(1)).and_then(text);
                class_name(&name.ok_or_else(|| place.error(format!("class {class} has no name")))?)
            }
            (class, _) => class.map(|class| class.to_string()),
        };
        let [a, b, c, d] = ["bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2"]
            .map(|name| number(name).ok_or_else(|| needed(name)));
        let objects =
            vec![Object::new([a?, b?, c?, d?], Convention::CornersFromOne, place.clone())];
        let image =
            paths.resolve_quietly(&written, &mat.file).map_err(|cause| place.error(cause))?;
        entries.push(Entry { image, class, split, objects, stated: None, place: Some(place) });
    }
    Ok(entries)
}
