//! The ways a source can say what its pictures show, with one reader each.

mod coco;
pub mod csv;
mod cub;
mod folders;
mod mat;
mod oxford;
pub mod paths;
mod splits;
mod stanford;
mod voc;
mod yolo;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    path::Path,
};

use fieldmark_common::dataset::Report;
use strum::VariantArray;

use self::paths::Paths;
use crate::{
    Error, Request,
    entry::{Entry, class_name},
    source::{Source, has_extension, has_picture_extension},
    summary::note_on,
};

/// In the order in which they are tried.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
    strum::AsRefStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum Layout {
    Cub,
    Stanford,
    Oxford,
    Csv,
    Coco,
    Voc,
    Yolo,
    Folders,
}

/// Finds its annotations among the files of a source, and their pictures through the paths. It gives
/// `None` if there are none of its kind, and an error if there are but they cannot be read.
type Reader = fn(&Source, &mut Paths) -> Result<Option<Listing>, Error>;

impl Layout {
    fn reader(self) -> Reader {
        match self {
            Self::Cub => cub::read,
            Self::Stanford => stanford::read,
            Self::Oxford => oxford::read,
            Self::Csv => csv::read,
            Self::Coco => coco::read,
            Self::Voc => voc::read,
            Self::Yolo => yolo::read,
            Self::Folders => folders::read,
        }
    }
}

#[derive(Debug)]
pub struct Listing {
    /// In any order. A reader may give several for one picture.
    pub entries: Vec<Entry>,
    pub report: Report,
    /// Why pictures that it names may be missing.
    pub hint: Option<&'static str>,
}

impl Listing {
    fn new(layout: &str, entries: Vec<Entry>) -> Self {
        Self { entries, report: Report { layout: layout.into(), ..Report::default() }, hint: None }
    }

    /// Leaves one entry a picture, with all its objects.
    pub fn merge(&mut self) -> Result<(), Error> {
        self.entries.sort_by(|a, b| (&a.image, &a.place).cmp(&(&b.image, &b.place)));
        let mut conflict = None;
        self.entries.dedup_by(|next, kept| {
            if next.image != kept.image {
                return false;
            }
            let differs = [
                ("split", next.split.zip(kept.split).is_some_and(|(a, b)| a != b)),
                (
                    "label",
                    next.class.as_ref().zip(kept.class.as_ref()).is_some_and(|(a, b)| a != b),
                ),
            ];
            if let (Some((what, _)), Some(here), Some(there)) =
                (differs.iter().find(|(_, differs)| *differs), &next.place, &kept.place)
            {
                conflict.get_or_insert(
                    here.error(format!("{} has another {what} at {there}", next.image)),
                );
            }
            kept.objects.append(&mut next.objects);
            (kept.class, kept.split, kept.stated) = (
                kept.class.take().or(next.class.take()),
                kept.split.or(next.split),
                kept.stated.or(next.stated),
            );
            true
        });
        conflict.map_or(Ok(()), Err)
    }

    /// Where annotations give boxes alone, or a file for each picture, the other pictures belong too.
    fn add_unlisted(&mut self, source: &Source, are_wanted: bool) {
        let listed = HashSet::<_>::from_iter(self.entries.iter().map(|entry| &entry.image));
        let unlisted = source
            .files
            .iter()
            .filter(|file| has_picture_extension(file) && !listed.contains(file));
        let (added, left): (Vec<_>, Vec<_>) =
            unlisted.partition(|file| are_wanted && !folders::is_mask(file));
        self.report
            .notes
            .extend(note_on("left out because the annotations do not list them", left));
        self.entries.extend(
            added.into_iter().map(|image| Entry { image: image.clone(), ..Entry::default() }),
        );
    }

    /// Takes from the pictures' folders the splits and classes that the annotations leave open.
    fn consult_folders(&mut self) {
        let objects = self.entries.iter().flat_map(|entry| &entry.objects);
        let of_objects = BTreeSet::from_iter(objects.filter_map(|object| object.class.clone()));
        let by_folder =
            folders::list(&Vec::from_iter(self.entries.iter().map(|entry| entry.image.as_str())))
                .entries;
        let of_folders =
            BTreeSet::from_iter(by_folder.iter().filter_map(|entry| entry.class.as_ref()));
        let folders_name_classes = of_objects.len() < 2
            && of_folders.len() > 1
            && self.entries.iter().all(|entry| entry.class.is_none());
        if folders_name_classes {
            self.report
                .notes
                .push("the annotations tell no classes apart, so the folders name them".into());
        }
        let is_overruled = of_objects.len() > 1
            && of_folders.len() > 1
            && of_folders.iter().all(|folder| !of_objects.contains(*folder));
        let overruled = of_folders.iter().filter(|_| is_overruled);
        self.report.notes.extend(note_on("the objects name the classes, and not these folders, which --layout folders would take", overruled));
        let by_image =
            HashMap::<_, _>::from_iter(by_folder.iter().map(|entry| (&entry.image, entry)));
        for entry in &mut self.entries {
            let found = by_image.get(&entry.image);
            let own = || {
                entry
                    .image
                    .rsplit('/')
                    .nth(1)
                    .and_then(class_name)
                    .filter(|folder| of_objects.contains(folder))
            };
            let class = if folders_name_classes {
                found.and_then(|found| found.class.clone())
            } else {
                own()
            };
            // An object's class wins over a folder that is named for none of the picture's objects.
            let fits = |class: &String| {
                folders_name_classes
                    || entry.objects.is_empty()
                    || entry.objects.iter().any(|object| object.class.as_ref() == Some(class))
            };
            entry.class = entry.class.take().or(class.filter(fits));
            entry.split = entry.split.or(found.and_then(|found| found.split));
        }
    }
}

pub fn read(source: &Source, request: &Request) -> Result<Listing, Error> {
    let mut paths = Paths::new(source);
    let (layout, mut listing) = match &request.annotations {
        Some(path) => read_given(&mut paths, path, request.layout)?,
        None => read_any(source, &mut paths, request.layout, &request.source)?,
    };
    if layout != Layout::Folders {
        listing.merge()?;
        let names_classes = |entry: &Entry| {
            entry.class.is_some() || entry.objects.iter().any(|object| object.class.is_some())
        };
        let is_partial = matches!(layout, Layout::Voc | Layout::Yolo)
            || !listing.entries.iter().any(names_classes);
        listing.report.notes.extend(paths.note());
        listing.add_unlisted(source, is_partial);
        listing.consult_folders();
    }
    Ok(listing)
}

fn read_any(
    annotations: &Source,
    paths: &mut Paths,
    asked: Option<Layout>,
    location: &Path,
) -> Result<(Layout, Listing), Error> {
    let is_given = !std::ptr::eq(annotations, paths.source);
    let tried = Layout::VARIANTS.iter().filter(|&&layout| {
        asked.map_or(!is_given || layout != Layout::Folders, |asked| asked == layout)
    });
    for &layout in tried {
        if let Some(listing) = layout.reader()(annotations, paths)? {
            return Ok((layout, listing));
        }
    }
    Err(Error::NoAnnotations {
        location: location.into(),
        layout: asked.as_ref().map_or("any", AsRef::as_ref).into(),
    })
}

/// A YAML or MAT file is read with the files around it, and one of no known kind as a CSV.
fn read_given(
    paths: &mut Paths,
    path: &Path,
    asked: Option<Layout>,
) -> Result<(Layout, Listing), Error> {
    let (source, name) = (paths.source, path.to_string_lossy());
    let given = source.annotations(path)?;
    let around = || {
        source.annotations(
            &std::path::absolute(path).map_err(Error::file("read", path))?.with_file_name(""),
        )
    };
    match &given.files[..] {
        _ if path.is_dir() || has_extension(&name, &["json", "xml"]) => {
            read_any(&given, paths, asked, path)
        }
        _ if has_extension(&name, &["yaml", "yml"]) => {
            let mut around = around()?;
            around.files.retain(|file| !has_extension(file, &["yaml", "yml"]) || given.has(file));
            read_any(&around, paths, asked.or(Some(Layout::Yolo)), path)
        }
        _ if has_extension(&name, &["mat"]) => {
            let mut around = around()?;
            around.files.retain(|file| has_extension(file, &["mat"]));
            read_any(&around, paths, asked, path)
        }
        [file] if asked.is_none_or(|asked| asked == Layout::Csv) => {
            Ok((Layout::Csv, csv::read_file(&given, file, paths)?))
        }
        _ => read_any(&around()?, paths, asked, path),
    }
}
