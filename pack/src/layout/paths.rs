//! From a path as someone wrote it to a picture of the source.

use std::{
    cell::OnceCell,
    collections::{BTreeSet, HashMap},
    path::Path,
};

use fieldmark_common::dataset::Split;
use unicode_normalization::UnicodeNormalization;

use super::splits;
use crate::{
    source::{Source, file_name, has_picture_extension, relative},
    summary::note_on,
};

/// Folders that tell pictures from annotations, and not one picture from another.
const GENERIC: [&str; 9] = [
    "images",
    "image",
    "img",
    "imgs",
    "jpegimages",
    "labels",
    "label",
    "annotations",
    "annotation",
];

type Index<'a> = HashMap<String, Vec<&'a str>>;

pub struct Paths<'a> {
    pub source: &'a Source,
    /// The source's pictures by their [`stem`], and by their [`outline`]. Most tables need neither.
    indexes: OnceCell<[Index<'a>; 2]>,
    /// Those that have folders of pictures.
    splits: OnceCell<BTreeSet<Split>>,
    /// What was written and what was taken for it, where that is a guess.
    matched: Vec<(String, &'a str)>,
}

impl<'a> Paths<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, indexes: OnceCell::new(), splits: OnceCell::new(), matched: Vec::new() }
    }

    /// The picture that the annotation file `near` means, relative to the source. If there is none,
    /// the path as written, so that it is reported as missing.
    ///
    /// A path counts from that file's folder or any above it. One that leads nowhere is matched by
    /// its ending, in any letter case: `1.jpg` finds `images/1.jpg`, and so do `1` and
    /// `C:\cars\Images\1.JPG`.
    pub fn resolve(&mut self, written: &str, near: &str) -> Result<String, String> {
        let is_absolute = written.starts_with(['/', '\\']) || written.get(1..2) == Some(":");
        let parts: Vec<_> = written.split(['/', '\\']).filter(|p| !["", "."].contains(p)).collect();
        let tidy = parts.join("/");
        let folders = near.rmatch_indices('/').map(|(at, _)| &near[..=at]).chain([""]);
        if let Some(file) = folders
            .map(|folder| format!("{folder}{tidy}"))
            .find(|file| !is_absolute && self.source.has(file))
        {
            return Ok(file);
        }
        if is_absolute && let Ok(real) = real_folder(Path::new(written)) {
            return Ok(relative(&self.source.root, &real));
        }
        if self.source.root.join(&tidy).is_file() {
            return Ok(tidy);
        }
        let Some(file) = nearest(
            self.of_split(self.by_ending(&folded(&tidy), is_absolute), splits::named_in(near)),
            written,
            near,
        )?
        else {
            return Ok(if is_absolute { written.into() } else { tidy });
        };
        self.matched.push((written.into(), file));
        Ok(file.into())
    }

    /// For layouts in which bare names are the rule, so that a match is no news.
    pub fn resolve_quietly(&mut self, written: &str, near: &str) -> Result<String, String> {
        let (before, resolved) = (self.matched.len(), self.resolve(written, near));
        self.matched.truncate(before);
        resolved
    }

    /// The picture that has the name of the annotation file `file`.
    pub fn namesake(&self, file: &str) -> Result<Option<&'a str>, String> {
        let [by_stem, by_outline] = self.indexes();
        let outline = outline(file);
        let mut endings = [&outline[..]]
            .into_iter()
            .chain(outline.match_indices('/').map(|(at, _)| &outline[at + 1..]));
        let found =
            endings.find_map(|ending| by_outline.get(ending)).or_else(|| by_stem.get(&stem(file)));
        nearest(
            self.of_split(found.cloned().unwrap_or_default(), splits::of_folders(file)),
            file_name(file),
            file,
        )
    }

    /// An annotation whose picture is gone must not land on a namesake in another split's folder.
    fn of_split(&self, mut files: Vec<&'a str>, split: Option<Split>) -> Vec<&'a str> {
        let pictures = self.source.files.iter().filter(|file| has_picture_extension(file));
        if let Some(split) = split.filter(|split| {
            self.splits
                .get_or_init(|| pictures.filter_map(|file| splits::of_folders(file)).collect())
                .contains(split)
        }) {
            files.retain(|file| splits::of_folders(file).is_none_or(|theirs| theirs == split));
        }
        files
    }

    pub fn note(&self) -> Option<String> {
        let pairs = self.matched.iter().map(|(written, file)| format!("{written} as {file}"));
        note_on("paths matched by their ending", pairs)
    }

    fn indexes(&self) -> &[Index<'a>; 2] {
        self.indexes.get_or_init(|| {
            [stem, outline].map(|key| {
                let mut index = Index::new();
                for file in
                    self.source.files.iter().filter(|file| {
                        has_picture_extension(file) || !file_name(file).contains('.')
                    })
                {
                    index.entry(key(file)).or_default().push(file);
                }
                index
            })
        })
    }

    fn by_ending(&self, path: &str, is_absolute: bool) -> Vec<&'a str> {
        let is_bare = !has_picture_extension(path);
        let name = if is_bare { file_name(path).into() } else { stem(path) };
        let mut files = self.indexes()[0].get(&name).cloned().unwrap_or_default();
        let compared = |file: &str| folded(if is_bare { without_extension(file) } else { file });
        let ends_with_path = |file: &&str| Path::new(&compared(file)).ends_with(path);
        if !is_absolute && files.iter().any(ends_with_path) {
            files.retain(ends_with_path);
        } else if !is_absolute || files.len() > 1 {
            // It was written from a folder further up.
            files.retain(|file| Path::new(path).ends_with(compared(file)));
            let longest = files.iter().map(|file| file.len()).max();
            files.retain(|file| Some(file.len()) == longest);
        }
        files
    }
}

/// Of several pictures that fit, the one whose folders have most in common with the path of `near`.
fn nearest<'a>(
    mut files: Vec<&'a str>,
    written: &str,
    near: &str,
) -> Result<Option<&'a str>, String> {
    if files.len() > 1 {
        let near = folded(near);
        let words = Vec::from_iter(near.rsplit('/').skip(1));
        let shared = |file: &str| {
            folded(file)
                .rsplit('/')
                .skip(1)
                .filter(|folder| words.contains(folder) && !GENERIC.contains(folder))
                .count()
        };
        let most = files.iter().map(|file| shared(file)).max();
        files.retain(|file| Some(shared(file)) == most);
    }
    match files[..] {
        [first, second, ..] => Err(format!(
            "{written} could be {first} or {second}; give its path from the source folder, or rename one"
        )),
        _ => Ok(files.pop()),
    }
}

fn without_extension(file: &str) -> &str {
    file.rsplit_once('.')
        .filter(|(_, extension)| !extension.contains('/'))
        .map_or(file, |(rest, _)| rest)
}

/// A file's name, folded and without its extension.
pub fn stem(file: &str) -> String {
    folded(without_extension(file_name(file)))
}

/// What the paths of a picture and of its annotation file have in common.
fn outline(file: &str) -> String {
    let folders = folded(file.rsplit_once('/').map_or("", |(folders, _)| folders));
    let kept = folders.split('/').filter(|folder| !folder.is_empty() && !GENERIC.contains(folder));
    kept.flat_map(|folder| [folder, "/"]).collect::<String>() + &stem(file)
}

/// An existing file's path with the links in its folder resolved, as the source's root is.
fn real_folder(file: &Path) -> std::io::Result<std::path::PathBuf> {
    file.metadata()?;
    let folder = file.parent().unwrap_or(file).canonicalize()?;
    Ok(folder.join(file.file_name().unwrap_or_default()))
}

/// Windows ignores letter case in paths, and macOS also how accents are encoded.
fn folded(path: &str) -> String {
    if path.is_ascii() { path.to_ascii_lowercase() } else { path.to_lowercase().nfc().collect() }
}
