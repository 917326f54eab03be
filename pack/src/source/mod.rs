//! The files of the folder or bucket that is being packed.

mod walk;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use fieldmark_common::{
    Store,
    dataset::Skipped,
    store::{self, Key},
};
use futures::StreamExt;
use rayon::prelude::*;
use tokio::runtime::Handle;

use crate::{Error, entry::Place};

/// Includes formats that cannot be read, so that such files are named as skipped.
const PICTURE_EXTENSIONS: [&str; 15] = [
    "jpg", "jpeg", "jpe", "jfif", "png", "webp", "avif", "bmp", "gif", "heic", "heif", "jxl",
    "ppm", "tif", "tiff",
];
const LARGEST_FILE: u64 = 1 << 30;
/// Requests to a bucket at one time.
const REQUESTS: usize = 64;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("no such file")]
    Missing,
    #[error("not a regular file")]
    NotAFile,
    #[error("the file is larger than {} GiB", LARGEST_FILE >> 30)]
    HugeFile,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    /// Which is not the file's fault.
    #[error(transparent)]
    Bucket(store::Error),
    #[error(transparent)]
    Picture(#[from] fieldmark_imaging::Error),
}

#[derive(Clone)]
pub struct Source {
    /// A folder, or a bucket's URL.
    pub root: PathBuf,
    bucket: Option<(Store, Handle)>,
    /// Relative to the root, with forward slashes, sorted.
    pub files: Vec<String>,
    /// Broken links, link loops and folders that could not be listed.
    pub unreachable: Vec<Skipped>,
}

impl Source {
    /// The files of a folder that is no longer at hand.
    pub fn of_names(files: impl Iterator<Item = String>) -> Self {
        let mut files = Vec::from_iter(files);
        files.sort_unstable();
        // Nothing lies under a file, so no name is ever taken for one on this machine.
        Self { root: "/dev/null".into(), bucket: None, files, unreachable: Vec::new() }
    }

    /// Files on this machine, in the order given. They can only be read.
    pub fn of_paths(files: Vec<String>) -> Self {
        Self { root: PathBuf::new(), bucket: None, files, unreachable: Vec::new() }
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.binary_search_by(|other| other.as_str().cmp(file)).is_ok()
    }

    /// The files whose names have one of these extensions, no more than `depth` folders below the
    /// highest file.
    pub fn named(&self, extensions: &[&str], depth: usize) -> Vec<&str> {
        let level = |file: &String| file.matches('/').count();
        let deepest = depth.saturating_add(self.files.iter().map(level).min().unwrap_or(0));
        let found = self
            .files
            .iter()
            .filter(|file| has_extension(file, extensions) && level(file) <= deepest);
        found.map(String::as_str).collect()
    }

    /// The highest file of this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<&str> {
        let found = self.files.iter().filter(|file| file_name(file).eq_ignore_ascii_case(name));
        found.min_by_key(|file| file.matches('/').count()).map(String::as_str)
    }

    pub fn read(&self, file: &str) -> Result<Bytes, Unusable> {
        if let Some((store, runtime)) = &self.bucket {
            return runtime.block_on(fetch(store.clone(), self.key(file)));
        }
        let path = self.root.join(file);
        match fs::metadata(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(Unusable::Missing),
            Ok(found) if !found.is_file() => Err(Unusable::NotAFile),
            Ok(found) if found.len() > LARGEST_FILE => Err(Unusable::HugeFile),
            _ => Ok(fs::read(path)?.into()),
        }
    }

    fn key(&self, file: &str) -> Option<Key> {
        Key::parse(file).ok().filter(|_| self.has(file))
    }

    /// Reads each item's file and hands it to `then`, on all cores. The results are in order.
    pub fn read_each<T: Sync, R: Send>(
        &self,
        items: &[T],
        file: impl Fn(&T) -> &str + Sync,
        then: impl Fn(&T, Result<Bytes, Unusable>) -> R + Sync,
    ) -> Vec<R> {
        let Some((store, runtime)) = &self.bucket else {
            return items
                .par_iter()
                .with_max_len(4)
                .map(|item| then(item, self.read(file(item))))
                .collect();
        };
        let keys = Vec::from_iter(items.iter().map(|item| self.key(file(item))));
        let mut fetches = futures::stream::iter(keys)
            .map(|key| runtime.spawn(fetch(store.clone(), key)))
            .buffered(REQUESTS);
        let fetched =
            std::iter::from_fn(|| runtime.block_on(fetches.next())).zip(items).enumerate();
        let results = fetched.par_bridge().map(|(at, (bytes, item))| {
            (at, then(item, bytes.unwrap_or_else(|ended| Err(io::Error::from(ended).into()))))
        });
        let mut results: Vec<_> = results.collect();
        results.sort_unstable_by_key(|(at, _)| *at);
        results.into_iter().map(|(_, result)| result).collect()
    }

    pub fn text(&self, file: &str) -> Result<Text, Error> {
        Text::of(file, self.read(file))
    }

    /// Whether a file is named as a picture or, failing that, starts like one.
    pub fn is_picture(&self, file: &str) -> bool {
        let mut start = [0; 16];
        match &self.bucket {
            _ if has_picture_extension(file) => true,
            Some(_) => {
                !file_name(file).contains('.')
                    && self
                        .read(file)
                        .is_ok_and(|bytes| fieldmark_imaging::starts_like_a_picture(&bytes))
            }
            None => {
                fs::File::open(self.root.join(file))
                    .and_then(|mut file| io::Read::read_exact(&mut file, &mut start))
                    .is_ok()
                    && fieldmark_imaging::starts_like_a_picture(&start)
            }
        }
    }
}

async fn fetch(store: Store, key: Option<Key>) -> Result<Bytes, Unusable> {
    store
        .get_opt(&key.ok_or(Unusable::Missing)?)
        .await
        .map_err(Unusable::Bucket)?
        .ok_or(Unusable::Missing)
}

/// A file read as UTF-8, or as UTF-16 if it starts with that byte-order mark.
pub struct Text {
    file: String,
    /// Good enough to tell what kind of file it is.
    pub lossy: String,
    is_malformed: bool,
}

impl Text {
    pub fn of(file: &str, bytes: Result<Bytes, Unusable>) -> Result<Self, Error> {
        let bytes = bytes
            .map_err(|cause| Error::Unreadable { file: file.into(), cause: cause.to_string() })?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        Ok(Self { file: file.into(), lossy: text.into_owned(), is_malformed })
    }

    pub fn exact(&self) -> Result<&str, Error> {
        let Some(at) =
            self.is_malformed.then(|| self.lossy.find(char::REPLACEMENT_CHARACTER)).flatten()
        else {
            return Ok(&self.lossy);
        };
        let place = Place::new(&self.file, self.lossy[..at].split('\n').count() as u64);
        Err(place.error("this is not UTF-8 text; save the file as \"CSV UTF-8\" or UTF-8"))
    }

    /// The lines that are not empty, without their padding.
    pub fn lines(&self) -> Result<impl Iterator<Item = (Place, &str)>, Error> {
        let (first, text) = (Place::new(&self.file, 1), self.exact()?);
        let lines =
            text.split(if text.contains('\n') { '\n' } else { '\r' }).map(str::trim).zip(1..);
        Ok(lines
            .filter(|(text, _)| !text.is_empty())
            .map(move |(text, line)| (Place { line, ..first.clone() }, text)))
    }
}

pub fn file_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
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
