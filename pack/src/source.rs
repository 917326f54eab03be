//! The files of the folder that is being packed.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use fieldmark_common::dataset::Skipped;
use walkdir::{DirEntry, WalkDir};

use crate::{Error, entry::Place};

/// What operating systems and file servers leave in folders, besides hidden files.
const LITTER: [&str; 4] = ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"];

/// Includes formats that cannot be read, so that such files are named as skipped.
const PICTURE_EXTENSIONS: [&str; 15] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "avif", "bmp", "gif", "heic", "heif", "jxl",
    "ppm", "tif", "tiff",
];

pub struct Source {
    pub root: PathBuf,
    /// Relative to the root, with forward slashes, sorted.
    pub files: Vec<String>,
    /// Broken links, link loops and folders that could not be listed.
    pub unreachable: Vec<Skipped>,
}

impl Source {
    /// Follows links. `store` is a canonical path that is left out, should it lie inside `root`.
    pub fn walk(root: &Path, store: Option<&Path>) -> Result<Self, Error> {
        let root = root.canonicalize().map_err(Error::file("read", root))?;
        if !root.is_dir() {
            return Err(Error::NotAFolder(root));
        }
        fs::read_dir(&root).map_err(Error::file("list", &root))?;
        let (mut files, mut unreachable) = (Vec::new(), Vec::new());
        let wanted = |entry: &DirEntry| !is_litter(entry.path()) && Some(entry.path()) != store;
        let walk = WalkDir::new(&root).min_depth(1).follow_links(true).into_iter();
        for found in walk.filter_entry(wanted) {
            let mut skip = |path: &Path, reason: String| {
                unreachable.push(Skipped { file: relative(&root, path), reason });
            };
            match found {
                Ok(entry) if !entry.file_type().is_file() => {}
                Ok(entry)
                    if entry.path().strip_prefix(&root).is_ok_and(|p| p.to_str().is_none()) =>
                {
                    skip(entry.path(), "its name is not valid Unicode; rename it".into());
                }
                Ok(entry) => files.push(relative(&root, entry.path())),
                Err(error) if error.path().is_some_and(is_litter) => {}
                Err(error) => skip(
                    error.path().unwrap_or(&root),
                    match error.io_error() {
                        Some(cause) => format!("cannot be read: {cause}"),
                        None => "a link that leads back to a folder above it".into(),
                    },
                ),
            }
        }
        files.sort_unstable();
        Ok(Self { root, files, unreachable })
    }

    /// The files of a folder that is no longer at hand.
    pub fn of_names(files: impl Iterator<Item = String>) -> Self {
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        // Nothing lies under a file, so no name is ever taken for one on this machine.
        Self { root: "/dev/null".into(), files, unreachable: Vec::new() }
    }

    /// Frees the list of files.
    pub fn into_root(self) -> PathBuf {
        self.root
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.binary_search_by(|other| other.as_str().cmp(file)).is_ok()
    }

    /// Whether a file is named as a picture or, failing that, starts like one.
    pub fn is_picture(&self, file: &str) -> bool {
        let mut start = [0; 16];
        has_picture_extension(file)
            || File::open(self.root.join(file)).and_then(|mut f| f.read_exact(&mut start)).is_ok()
                && fieldmark_imaging::starts_like_a_picture(&start)
    }
}

pub fn has_picture_extension(file: &str) -> bool {
    has_extension(file, &PICTURE_EXTENSIONS)
}

pub fn has_extension(file: &str, extensions: &[&str]) -> bool {
    let (_, extension) = file.rsplit_once('.').unwrap_or_default();
    extensions.iter().any(|known| known.eq_ignore_ascii_case(extension))
}

/// `path` from `root`, or whole if it lies elsewhere, with forward slashes.
pub fn relative(root: &Path, path: &Path) -> String {
    let path = path.strip_prefix(root).unwrap_or(path);
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Reads UTF-8, or UTF-16 that starts with a byte-order mark. Messages call the file `name`.
pub fn read_text(path: &Path, name: &str) -> Result<String, Error> {
    let (text, malformed) = read_lossily(path)?;
    match text.find(char::REPLACEMENT_CHARACTER).filter(|_| malformed) {
        None => Ok(text),
        Some(at) => {
            let place = Place { file: name.into(), line: text[..at].split('\n').count() as u64 };
            Err(place.error("this is not UTF-8 text; save the file as \"CSV UTF-8\" or UTF-8"))
        }
    }
}

/// A file's text, and whether any of it had to be replaced.
pub fn read_lossily(path: &Path) -> Result<(String, bool), Error> {
    let bytes = fs::read(path).map_err(Error::file("read", path))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), malformed))
}

fn is_litter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
        || LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter))
}
