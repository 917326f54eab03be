//! The kinds of object that make up a dataset.

use bytes::Bytes;

use super::Error;
use crate::{Digest, Store, document::Document, store::Key};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Manifest,
    Index,
    Shard,
    Report,
}

impl Kind {
    pub fn key(self, digest: &Digest) -> Key {
        let (folder, extension) = match self {
            Self::Manifest => ("manifests", "json"),
            Self::Index => ("indexes", "bin"),
            Self::Shard => ("shards", "tar"),
            Self::Report => ("reports", "json"),
        };
        format!("datasets/{folder}/{digest}.{extension}").into()
    }

    pub async fn put(self, store: &Store, bytes: impl Into<Bytes>) -> Result<Digest, Error> {
        Ok(store.put_content(|digest| self.key(digest), bytes.into()).await?)
    }

    pub async fn get(self, store: &Store, digest: &Digest) -> Result<Bytes, Error> {
        Ok(store.get_content(|digest| self.key(digest), digest).await?)
    }

    pub async fn get_document<T: Document>(
        self,
        store: &Store,
        digest: &Digest,
    ) -> Result<T, Error> {
        Ok(T::decode(&self.key(digest), &self.get(store, digest).await?)?)
    }
}
