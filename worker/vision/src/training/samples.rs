//! Samples as they travel from `gather` to `fit`, which reads their features in place.
//!
//! A part is its round as a `u32`, rows of one length, then the XXH3 of all that as a `u64`. A row
//! is its image's id as a `u64`, four `f32` labels, and a byte for each feature. Numbers are
//! little-endian. What the labels mean is up to the round.

use xxhash_rust::xxh3::xxh3_64;

use crate::Error;

const WHAT: &str = "a part's batch of samples";
const HEAD: usize = 8 + 4 * 4;

/// The default has no header, and is for appending to one that has.
#[derive(Default)]
pub(super) struct Rows(Vec<u8>);

impl Rows {
    pub fn new(round: u32) -> Self {
        Self(round.to_le_bytes().into())
    }

    /// Starts a row, and returns the buffer to append its features to.
    pub fn push(&mut self, id: u64, labels: [f32; 4]) -> &mut Vec<u8> {
        self.0.extend(id.to_le_bytes());
        self.0.extend(labels.map(f32::to_le_bytes).as_flattened());
        &mut self.0
    }

    pub fn append(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.0.extend(xxh3_64(&self.0).to_le_bytes());
        self.0.shrink_to_fit();
        self.0
    }
}

pub(super) struct Row<'a> {
    id: u64,
    pub labels: [f32; 4],
    pub features: &'a [u8],
}

/// The rows of all parts, by image.
pub(super) fn read<'a>(
    parts: &[&'a [u8]],
    round: u32,
    features: usize,
) -> Result<Vec<Row<'a>>, Error> {
    let mut rows = Vec::new();
    for part in parts {
        let (made_in, body) = (part.split_last_chunk())
            .filter(|(body, hash)| xxh3_64(body) == u64::from_le_bytes(**hash))
            .and_then(|(body, _)| body.split_first_chunk())
            .ok_or(Error::Damaged(WHAT))?;
        if u32::from_le_bytes(*made_in) != round || body.len() % (HEAD + features) != 0 {
            return Err(Error::WrongRound { what: WHAT, round });
        }
        rows.extend(body.chunks(HEAD + features).map(|row| {
            let (id, rest) = row.split_first_chunk().expect("a row has a head");
            let labels = std::array::from_fn(|nth| f32::from_le_bytes(rest.as_chunks().0[nth]));
            Row { id: u64::from_le_bytes(*id), labels, features: &row[HEAD..] }
        }));
    }
    rows.sort_by_key(|row| row.id);
    Ok(rows)
}
