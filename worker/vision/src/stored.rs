//! The envelope of a stored detector, and of what training keeps between rounds.
//!
//! Four magic bytes, the version as a `u32`, the XXH3 of the body as a `u64`, then the body in
//! postcard's encoding. Numbers in the header are little-endian.

use serde::{Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

const MAGIC: &[u8; 4] = b"FMRL";
/// Rises with any change to the body, or to the features that its weights apply to.
pub(crate) const VERSION: u32 = 1;

pub(crate) fn write(value: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_allocvec(value).expect("every sequence knows its length");
    [MAGIC, &VERSION.to_le_bytes()[..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

/// `what` names the bytes in an error.
pub(crate) fn read<T: DeserializeOwned>(bytes: &[u8], what: &'static str) -> Result<T, Error> {
    let rest = bytes.strip_prefix(MAGIC).ok_or(Error::NotADetector)?;
    let (version, rest) = rest.split_first_chunk().ok_or(Error::Damaged(what))?;
    if u32::from_le_bytes(*version) != VERSION {
        return Err(Error::Version(u32::from_le_bytes(*version)));
    }
    rest.split_first_chunk()
        .filter(|(hash, body)| u64::from_le_bytes(**hash) == xxh3_64(body))
        .and_then(|(_, body)| postcard::from_bytes(body).ok())
        .ok_or(Error::Damaged(what))
}
