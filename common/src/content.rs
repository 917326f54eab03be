//! Objects that are named by their SHA-256.

use bytes::Bytes;

use crate::{
    Digest, Store, off_runtime,
    store::{Error, Key},
};

impl Store {
    /// Writes nothing if the object is there and sound, and replaces it if it is damaged.
    pub async fn put_content(
        &self,
        key: impl FnOnce(&Digest) -> Key,
        bytes: Bytes,
    ) -> Result<Digest, Error> {
        let digest = digest_of(bytes.clone()).await;
        let key = key(&digest);
        if self.get_opt(&key).await?.is_none_or(|stored| stored != bytes) {
            self.put(&key, bytes).await?;
        }
        Ok(digest)
    }

    /// Reads an object and verifies it.
    pub async fn get_content(
        &self,
        key: impl FnOnce(&Digest) -> Key,
        digest: &Digest,
    ) -> Result<Bytes, Error> {
        let key = key(digest);
        let bytes = self.get(&key).await?;
        if digest_of(bytes.clone()).await != *digest {
            return Err(Error::Damaged { location: self.to_string(), key });
        }
        Ok(bytes)
    }
}

async fn digest_of(bytes: Bytes) -> Digest {
    off_runtime(move || Digest::of(&bytes)).await
}
