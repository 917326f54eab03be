//! The envelope of a stored model or part.
//!
//! Four magic bytes, the version as a `u32`, the XXH3 of the body as a `u64`, then the body in
//! postcard's encoding. Numbers in the header are little-endian.

use serde::{Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

/// Rises with any change to a body, or to how rows are normalised.
pub(crate) const VERSION: u32 = 1;

pub(crate) trait Stored: Serialize + DeserializeOwned {
    const MAGIC: &[u8; 4];
    /// Names it in errors.
    const NAME: &str;

    fn write(&self) -> Vec<u8> {
        let body = postcard::to_allocvec(self).expect("every sequence knows its length");
        [Self::MAGIC, &VERSION.to_le_bytes()[..], &xxh3_64(&body).to_le_bytes(), &body].concat()
    }

    fn read(bytes: &[u8]) -> Result<Self, Error> {
        let rest = bytes.strip_prefix(Self::MAGIC).ok_or(Error::NotOurs(Self::NAME))?;
        let (version, rest) = rest.split_first_chunk().ok_or(Error::Damaged(Self::NAME))?;
        if u32::from_le_bytes(*version) != VERSION {
            return Err(Error::Version(u32::from_le_bytes(*version)));
        }
        rest.split_first_chunk()
            .filter(|(hash, body)| u64::from_le_bytes(**hash) == xxh3_64(body))
            .and_then(|(_, body)| postcard::from_bytes(body).ok())
            .ok_or(Error::Damaged(Self::NAME))
    }
}
