//! Versioned JSON objects in the store.

use bytes::Bytes;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::store::Key;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] crate::store::Error),
    #[error(
        "{key} is in format {found}, and this fieldmark reads up to format {known}; upgrade \
         fieldmark"
    )]
    NewerFormat { key: Key, found: u32, known: u32 },
    #[error("{key} in the store is damaged: {cause}")]
    Malformed { key: Key, cause: String },
}

impl Error {
    pub(crate) fn malformed(key: &Key, cause: impl ToString) -> Self {
        Self::Malformed { key: key.clone(), cause: cause.to_string() }
    }
}

pub(crate) fn check_format(key: &Key, found: u32, known: u32) -> Result<(), Error> {
    if found > known {
        return Err(Error::NewerFormat { key: key.clone(), found, known });
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    body: T,
}

/// Stored as `{"format": FORMAT, "body": ...}`.
pub trait Document: Serialize + DeserializeOwned {
    const FORMAT: u32;

    fn encode(&self) -> Bytes {
        let envelope = Envelope { format: Self::FORMAT, body: self };
        serde_json::to_vec(&envelope).expect("documents are plain data").into()
    }

    fn decode(key: &Key, bytes: &[u8]) -> Result<Self, Error> {
        let malformed = |cause| Error::malformed(key, cause);
        let head: Envelope<Option<IgnoredAny>> =
            serde_json::from_slice(bytes).map_err(malformed)?;
        check_format(key, head.format, Self::FORMAT)?;
        Ok(serde_json::from_slice::<Envelope<Self>>(bytes).map_err(malformed)?.body)
    }
}
