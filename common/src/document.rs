//! Versioned JSON objects in the store.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::store::Key;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{key} has format version {found}, but this fieldmark reads version {known}; upgrade \
         fieldmark"
    )]
    Version { key: Key, found: u32, known: u32 },
    #[error("{key} in the store is damaged: {cause}")]
    Damaged { key: Key, cause: serde_json::Error },
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    body: T,
}

/// Stored as `{"version": VERSION, "body": ...}`.
pub trait Document: Serialize + DeserializeOwned {
    const VERSION: u32;

    fn encode(&self) -> Bytes {
        let envelope = Envelope {
            version: Self::VERSION,
            body: self,
        };
        serde_json::to_vec(&envelope)
            .expect("documents are plain data")
            .into()
    }

    fn decode(key: &Key, bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |cause| Error::Damaged {
            key: key.clone(),
            cause,
        };
        let head: Envelope<serde::de::IgnoredAny> =
            serde_json::from_slice(bytes).map_err(damaged)?;
        if head.version != Self::VERSION {
            return Err(Error::Version {
                key: key.clone(),
                found: head.version,
                known: Self::VERSION,
            });
        }
        Ok(serde_json::from_slice::<Envelope<Self>>(bytes)
            .map_err(damaged)?
            .body)
    }
}
