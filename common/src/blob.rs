//! References to the immutable objects that tasks write.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    document::{self, Document},
    store::{Error, Key, Store},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub key: String,
    /// XXH3-64, which keeps up with an exchange at every step where SHA-256 would not.
    pub checksum: u64,
}

impl Blob {
    pub async fn write(store: &Store, key: Key, bytes: impl Into<Bytes>) -> Result<Self, Error> {
        let bytes = bytes.into();
        let (checksum, written) = tokio::join!(checksum(bytes.clone()), store.put(&key, bytes));
        written.map(|()| Self { key: key.into(), checksum })
    }

    /// Reads the object and verifies it.
    pub async fn read(&self, store: &Store) -> Result<Bytes, Error> {
        let bytes = store.get(&self.key()).await?;
        if checksum(bytes.clone()).await != self.checksum {
            return Err(Error::Damaged { location: store.to_string(), key: self.key() });
        }
        Ok(bytes)
    }

    pub async fn read_document<T: Document>(&self, store: &Store) -> Result<T, document::Error> {
        T::decode(&self.key(), &self.read(store).await?)
    }

    pub fn key(&self) -> Key {
        self.key.as_str().into()
    }
}

async fn checksum(bytes: Bytes) -> u64 {
    crate::off_runtime(move || xxh3_64(&bytes)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_changed_object_is_reported_as_damaged() {
        let store = Store::in_memory();
        let blob = Blob::write(&store, "a".into(), "weights").await.unwrap();
        assert_eq!(blob.read(&store).await.unwrap(), "weights");
        store.put(&blob.key(), "weighty").await.unwrap();
        assert!(matches!(blob.read(&store).await, Err(Error::Damaged { .. })));
    }
}
