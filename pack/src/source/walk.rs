//! Listing a folder or a bucket.

use std::{
    fs,
    path::{Path, PathBuf},
};

use fieldmark_common::{Store, dataset::Skipped, store::Key};
use tokio::runtime::Handle;
use walkdir::{DirEntry, WalkDir};

use super::{LARGEST_FILE, Source, Unusable, relative};
use crate::Error;

/// What operating systems and file servers leave in folders, besides hidden files.
const LITTER: [&str; 4] = ["__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir"];

impl Source {
    /// Follows links, and leaves out `store` should it lie inside. It blocks.
    pub fn open(location: &Path, store: &Store) -> Result<Self, Error> {
        match location.to_str().filter(|location| location.contains("://")) {
            Some(url) => Self::of_bucket(Store::open(url)?, store),
            None => Self::of_folder(location, store.folder()),
        }
    }

    pub fn of_bucket(bucket: Store, store: &Store) -> Result<Self, Error> {
        let (runtime, root) = (Handle::current(), PathBuf::from(bucket.to_string()));
        let store = PathBuf::from(store.to_string());
        let store = store.strip_prefix(&root).ok().filter(|inside| !inside.as_os_str().is_empty());
        let (mut files, mut unreachable) = (Vec::new(), Vec::new());
        for (key, size) in runtime.block_on(bucket.list_sized(&Key::default()))? {
            let path = Path::new(key.as_ref());
            if size > LARGEST_FILE {
                unreachable.push(Skipped {
                    file: key.to_string(),
                    reason: Unusable::HugeFile.to_string(),
                });
            } else if !path.ancestors().any(|part| is_litter(part) || Some(part) == store) {
                files.push(key.to_string());
            }
        }
        files.sort_unstable();
        Ok(Self { root, bucket: Some((bucket, runtime)), files, unreachable })
    }

    fn of_folder(root: &Path, store: Option<&Path>) -> Result<Self, Error> {
        let root = root.canonicalize().map_err(Error::file("read", root))?;
        if !root.is_dir() {
            return Err(Error::NotAFolder(root));
        }
        fs::read_dir(&root).map_err(Error::file("list", &root))?;
        Ok(Self::walk(root.clone(), WalkDir::new(&root).min_depth(1), store))
    }

    /// Annotations on this machine: a file, or all in a folder. They are named as this source's are.
    pub fn annotations(&self, path: &Path) -> Result<Self, Error> {
        let path = path.canonicalize().map_err(Error::file("read", path))?;
        Ok(Self::walk(self.root.clone(), WalkDir::new(path), None))
    }

    fn walk(root: PathBuf, walk: WalkDir, store: Option<&Path>) -> Self {
        let (mut files, mut unreachable) = (Vec::new(), Vec::new());
        let wanted = |entry: &DirEntry| {
            entry.depth() == 0 || !is_litter(entry.path()) && Some(entry.path()) != store
        };
        for found in walk.follow_links(true).into_iter().filter_entry(wanted) {
            let mut skip = |path: &Path, reason: String| {
                unreachable.push(Skipped { file: relative(&root, path), reason })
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
        Self { root, bucket: None, files, unreachable }
    }
}

fn is_litter(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
        || LITTER.iter().any(|litter| name.eq_ignore_ascii_case(litter))
}
