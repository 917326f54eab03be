//! The wrapping of stored detectors, vocabularies and SVMs.
//!
//! Four magic bytes, the version as a `u32`, the XXH3 of the body as a `u64`, then the body in
//! postcard's encoding. Numbers in the header are little-endian.

use serde::{Serialize, de::DeserializeOwned};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a fieldmark {0}")]
    Foreign(&'static str),
    #[error(
        "the {name} has format version {found}, but this build reads version {current}; \
         train it again"
    )]
    Version { name: &'static str, found: u32, current: u32 },
    #[error("the {0} is truncated or damaged")]
    Damaged(&'static str),
}

pub struct Format {
    pub magic: &'static [u8; 4],
    pub version: u32,
    /// Names it in errors.
    pub name: &'static str,
}

impl Format {
    pub fn write(&self, value: &impl Serialize) -> Vec<u8> {
        let body = postcard::to_allocvec(value).expect("every sequence knows its length");
        [self.magic, &self.version.to_le_bytes()[..], &xxh3_64(&body).to_le_bytes(), &body].concat()
    }

    pub fn read<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, Error> {
        let &Self { magic, version: current, name } = self;
        let rest = bytes.strip_prefix(magic).ok_or(Error::Foreign(name))?;
        let (version, rest) = rest.split_first_chunk().ok_or(self.damaged())?;
        let found = u32::from_le_bytes(*version);
        if found != current {
            return Err(Error::Version { name, found, current });
        }
        rest.split_first_chunk()
            .filter(|(hash, body)| u64::from_le_bytes(**hash) == xxh3_64(body))
            .and_then(|(_, body)| postcard::from_bytes(body).ok())
            .ok_or(self.damaged())
    }

    /// Also for a body that reads well but makes no sense.
    pub fn damaged(&self) -> Error {
        Error::Damaged(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format { magic: b"TEST", version: 1, name: "list" };

    #[test]
    fn a_value_reads_back_and_any_cut_or_changed_byte_is_refused() {
        let (bytes, read) = (FORMAT.write(&vec![7u32, 300]), |of: &[u8]| FORMAT.read(of));
        assert_eq!(read(&bytes), Ok(vec![7u32, 300]));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 2;
            assert!(read(&bytes[..at]).is_err());
            assert!(matches!(
                (at, read(&changed).unwrap_err()),
                (0..4, Error::Foreign(_))
                    | (4..8, Error::Version { .. })
                    | (8.., Error::Damaged(_))
            ));
        }
    }
}
