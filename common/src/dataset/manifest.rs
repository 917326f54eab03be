//! The manifest: all that is needed to plan work on a dataset without reading its index.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Error, FORMAT, Split, Version, objects::Kind};
use crate::{Digest, Name, Store, document::Document};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// Sorted. A label is a position in this list.
    pub classes: Vec<String>,
    pub shards: Vec<Shard>,
    pub(super) images: BTreeMap<Split, u64>,
    pub(super) labelled: BTreeMap<Split, u64>,
    pub(super) boxed: BTreeMap<Split, u64>,
    pub(super) index: Digest,
}

impl Document for Manifest {
    const FORMAT: u32 = FORMAT;
}

impl Manifest {
    /// The newest version of the dataset called `name`, with its digest.
    pub async fn named(store: &Store, name: &Name) -> Result<(Digest, Self), Error> {
        let digest = Version::newest(store, name).await?.manifest;
        Ok((digest, Self::load(store, &digest).await?))
    }

    pub async fn load(store: &Store, digest: &Digest) -> Result<Self, Error> {
        Kind::Manifest.get_document(store, digest).await
    }

    /// Whether the dataset is there, and has not been removed.
    pub async fn is_stored(&self, store: &Store) -> Result<bool, Error> {
        Ok(store.exists(&Kind::Index.key(&self.index)).await?)
    }

    pub fn images(&self, split: Split) -> u64 {
        self.images.get(&split).copied().unwrap_or(0)
    }

    /// How many of a split's pictures have a label.
    pub fn labelled(&self, split: Split) -> u64 {
        self.labelled.get(&split).copied().unwrap_or(0)
    }

    /// How many of a split's pictures have a box.
    pub fn boxed(&self, split: Split) -> u64 {
        self.boxed.get(&split).copied().unwrap_or(0)
    }

    /// The ids of each shard's samples, in the order of `shards`.
    pub fn shard_samples(&self) -> impl Iterator<Item = Range<usize>> {
        self.shards.iter().scan(0, |next, shard| {
            let first = *next;
            *next += shard.images as usize;
            Some(first..*next)
        })
    }
}

/// A tar file of pictures.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub digest: Digest,
    pub bytes: u64,
    /// Each packing that adds pictures is a generation. Pictures are shuffled only within one.
    pub generation: u32,
    /// Those of its pictures that the dataset has.
    pub images: u32,
}

impl Shard {
    /// Reads the shard and verifies its checksum, off the async threads.
    pub async fn fetch(&self, store: &Store) -> Result<Bytes, Error> {
        Kind::Shard.get(store, &self.digest).await
    }
}
