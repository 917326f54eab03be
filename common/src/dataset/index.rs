//! The index: one record a picture, in [postcard](https://postcard.jamesmunns.com/wire-format).
//!
//! It is the format number followed by the list of [`Sample`]s, so the order of that struct's
//! fields is part of the format.

use fieldmark_imaging::{PixelBox, Size};
use serde::{Deserialize, Serialize};

use super::{Error, FORMAT, Manifest, Split, objects::Kind};
use crate::{
    Digest, Store,
    document::{self, check_format},
    off_runtime,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// Relative to the source, with forward slashes.
    pub image: String,
    /// A position in [`Manifest::classes`].
    pub label: Option<u32>,
    pub split: Split,
    /// A position in [`Manifest::shards`].
    pub shard: u32,
    /// Where the JPEG starts in the shard.
    pub offset: u32,
    pub length: u32,
    /// The size of the upright original.
    pub original: Size,
    pub packed: Size,
    /// In pixels of the upright original.
    pub object: Option<PixelBox>,
    /// XXH3-64 of the original file.
    pub fingerprint: u64,
}

impl Sample {
    /// This sample's JPEG, given the bytes of its own shard.
    pub fn jpeg<'a>(&self, shard: &'a [u8]) -> &'a [u8] {
        &shard[self.offset as usize..][..self.length as usize]
    }

    /// The box in pixels of the packed JPEG.
    pub fn packed_box(&self) -> Option<PixelBox> {
        self.object.map(|object| object.scaled(self.original, self.packed))
    }

    fn fits(&self, manifest: &Manifest) -> bool {
        let end = u64::from(self.offset) + u64::from(self.length);
        manifest.shards.get(self.shard as usize).is_some_and(|shard| end <= shard.bytes)
            && self.label.is_none_or(|label| (label as usize) < manifest.classes.len())
            && self.original.area() > 0
            && self.packed.area() > 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dataset {
    pub manifest: Manifest,
    /// In shard order. A sample's id is its position.
    pub samples: Vec<Sample>,
}

impl Dataset {
    pub async fn load(store: &Store, digest: &Digest) -> Result<Self, Error> {
        let manifest = Manifest::load(store, digest).await?;
        let index = Kind::Index.get(store, &manifest.index).await?;
        off_runtime(move || Self::decode(manifest, &index)).await
    }

    /// The name of a sample's class.
    pub fn class(&self, sample: &Sample) -> Option<&str> {
        sample.label.map(|label| self.manifest.classes[label as usize].as_str())
    }

    fn decode(manifest: Manifest, index: &[u8]) -> Result<Self, Error> {
        let key = Kind::Index.key(&manifest.index);
        let (format, rest) =
            postcard::take_from_bytes(index).map_err(|e| document::Error::malformed(&key, e))?;
        check_format(&key, format, FORMAT)?;
        let mut samples: Vec<Sample> =
            postcard::from_bytes(rest).map_err(|e| document::Error::malformed(&key, e))?;
        samples.shrink_to_fit();
        let listed = manifest.shard_samples().last().map_or(0, |ids| ids.end);
        if samples.len() != listed || !samples.iter().all(|sample| sample.fits(&manifest)) {
            return Err(document::Error::malformed(&key, "it does not match its manifest").into());
        }
        Ok(Self { manifest, samples })
    }
}

pub(super) fn encode(samples: &[Sample]) -> Vec<u8> {
    postcard::to_allocvec(&(FORMAT, samples)).expect("samples are plain data")
}
