//! Pictures that join no dataset, found and prepared as packing would.

use std::path::{Path, PathBuf};

use fieldmark_common::{Store, dataset::Skipped};
use fieldmark_imaging::{Size, packed::unannotated};

use crate::{Error, source::Source};

/// Pictures held at one time.
const BATCH: usize = 128;

pub struct LoosePicture {
    /// Its path, starting with the one that was given.
    pub image: String,
    pub jpeg: Vec<u8>,
    /// The size of the upright original.
    pub original: Size,
}

/// Each source has the path that its files are named under. All its methods block.
pub struct Loose(Vec<(PathBuf, Source)>);

impl Loose {
    /// A folder or a bucket stands for the pictures in it, at any depth.
    pub fn find(paths: &[PathBuf], store: &Store) -> Result<Self, Error> {
        let is_file = |path: &Path| !path.is_dir() && !path.to_string_lossy().contains("://");
        let group = |paths: &[PathBuf]| {
            if is_file(&paths[0]) {
                let files = paths.iter().map(|path| path.to_string_lossy().into_owned());
                return Ok((PathBuf::new(), Source::of_paths(files.collect())));
            }
            let mut source = Source::open(&paths[0], store)?;
            source.files =
                source.files.iter().filter(|file| source.is_picture(file)).cloned().collect();
            if source.files.is_empty() && source.unreachable.is_empty() {
                let reason = "it holds no JPEG, PNG or WebP picture".into();
                source.unreachable.push(Skipped { file: String::new(), reason });
            }
            Ok((paths[0].clone(), source))
        };
        paths
            .chunk_by(|a, b| is_file(a) && is_file(b))
            .map(group)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// How many entries the batches have.
    pub fn count(&self) -> usize {
        self.0.iter().map(|(_, source)| source.files.len() + source.unreachable.len()).sum()
    }

    pub fn batches(&self) -> impl Iterator<Item = Vec<Result<LoosePicture, Skipped>>> {
        self.0.iter().flat_map(|(root, source)| {
            let name = move |file: &str| root.join(file).to_string_lossy().into_owned();
            let read = move |files: &[String]| {
                source.read_each(files, String::as_str, |file, bytes| {
                    match bytes.and_then(|bytes| Ok(unannotated(&bytes)?)) {
                        Ok((jpeg, original)) => {
                            Ok(LoosePicture { image: name(file), jpeg, original })
                        }
                        Err(cause) => Err(Skipped { file: name(file), reason: cause.to_string() }),
                    }
                })
            };
            let unreachable = source.unreachable.iter().map(|Skipped { file, reason }| {
                Err(Skipped { file: name(file), reason: reason.clone() })
            });
            source.files.chunks(BATCH).map(read).chain([unreachable.collect()])
        })
    }
}
