//! Objects that are named by their digest.

use bytes::Bytes;

use super::Error;
use crate::{
    Digest, Store,
    document::Document,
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
    pub async fn put(self, store: &Store, bytes: impl Into<Bytes>) -> Result<Digest, Error> {
        let bytes = bytes.into();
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

    pub async fn get_document<T: Document>(
        self,
        store: &Store,
        digest: &Digest,
    ) -> Result<T, Error> {
        Ok(T::decode(
            &self.key(digest),
            &self.get(store, digest).await?,
        )?)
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
