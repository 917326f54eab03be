//! Objects that are named by their digest, and the format number that each record starts with.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Error, FORMAT};
use crate::{
    Digest, Store,
    store::{self, Key},
};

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

    /// Writes nothing if the object is there and sound, and replaces it if it is damaged.
    pub async fn put(self, store: &Store, bytes: Vec<u8>) -> Result<Digest, Error> {
        let bytes = Bytes::from(bytes);
        let digest = digest_of(bytes.clone()).await;
        let key = self.key(&digest);
        if store
            .get_opt(&key)
            .await?
            .is_none_or(|stored| stored != bytes)
        {
            store.put(&key, bytes).await?;
        }
        Ok(digest)
    }

    pub async fn get(self, store: &Store, digest: &Digest) -> Result<Bytes, Error> {
        let key = self.key(digest);
        let bytes = store.get(&key).await?;
        if digest_of(bytes.clone()).await != *digest {
            return Err(store::Error::Damaged {
                location: store.to_string(),
                key,
            }
            .into());
        }
        Ok(bytes)
    }

    pub async fn get_json<T: DeserializeOwned>(
        self,
        store: &Store,
        digest: &Digest,
    ) -> Result<T, Error> {
        from_json(&self.key(digest), &self.get(store, digest).await?)
    }
}

async fn digest_of(bytes: Bytes) -> Digest {
    off_runtime(move || Digest::of(&bytes)).await
}

pub(super) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|ended| ended.try_into_panic())
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[derive(Serialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

pub(super) fn to_json(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned {
        format: FORMAT,
        record,
    })
    .expect("records are plain data")
}

pub(super) fn from_json<T: DeserializeOwned>(key: &Key, bytes: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let head: Head = serde_json::from_slice(bytes).map_err(|cause| malformed(key, cause))?;
    check_format(key, head.format)?;
    serde_json::from_slice(bytes).map_err(|cause| malformed(key, cause))
}

pub(super) fn check_format(key: &Key, found: u32) -> Result<(), Error> {
    if found > FORMAT {
        return Err(Error::NewerFormat {
            key: key.clone(),
            found,
        });
    }
    Ok(())
}

pub(super) fn malformed(key: &Key, cause: impl ToString) -> Error {
    Error::Malformed {
        key: key.clone(),
        cause: cause.to_string(),
    }
}
