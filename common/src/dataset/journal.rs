//! What the shards that were written under a name hold, so that a packing which adds pictures, or
//! follows one that was cut short, converts only those that are new.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::{Error, FORMAT, NewSample, Shard};
use crate::{
    Digest, Name, Store,
    store::{self, Key},
};

const PACKED: &str = "datasets/packed";

/// A picture's brightness at 8 by 8 pixels.
pub type Likeness = [[u8; 8]; 8];

/// A stored picture.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Line {
    pub identity: u128,
    pub offset: u32,
    pub length: u32,
    pub likeness: Likeness,
}

/// Stored in postcard, after the format's number.
#[derive(Serialize, Deserialize)]
pub(super) struct Page {
    pub shard: Shard,
    pub lines: Vec<Line>,
}

impl Page {
    pub fn key(name: &Name, shard: &Digest) -> Key {
        format!("{PACKED}/{name}/{shard}.bin").into()
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(&(FORMAT, self)).expect("a page is plain data")
    }
}

/// Each page's key, with its name and its shard.
pub(super) async fn pages(
    store: &Store,
    name: Option<&Name>,
) -> Result<Vec<(Key, String, Digest)>, Error> {
    let prefix = Key::from(name.map_or(PACKED.into(), |name| format!("{PACKED}/{name}")));
    let parse = |key: Key| {
        let (name, shard) = (
            key.parts().nth(2)?.as_ref().into(),
            key.filename()?.strip_suffix(".bin")?.parse().ok()?,
        );
        Some((key, name, shard))
    };
    Ok(store.list(&prefix).await?.into_iter().filter_map(parse).collect())
}

/// All that decides a picture's bytes in a shard.
pub(super) fn identity(sample: &NewSample) -> u128 {
    let about = (&sample.image, &sample.class, sample.fingerprint, sample.packed);
    xxh3_128(&postcard::to_allocvec(&about).expect("plain data"))
}

#[derive(Default)]
pub struct Journal {
    /// Each with whether it is whole in the store.
    pub(super) shards: Vec<(Shard, bool)>,
    /// With their place in `shards`.
    pub(super) lines: HashMap<u128, (usize, Line)>,
}

impl Journal {
    /// Verifies every shard, so that packing again repairs those that are damaged.
    pub async fn load(store: &Store, name: &Name) -> Result<Self, Error> {
        let read = async |(key, ..): (Key, String, Digest)| {
            // A page only saves time, so one that is damaged or of another format is passed over.
            let Ok((FORMAT, page)) = postcard::from_bytes::<(u32, Page)>(&store.get(&key).await?)
            else {
                return Ok(None);
            };
            match page.shard.fetch(store).await {
                Err(error @ Error::Store(store::Error::Request { .. })) => Err(error),
                fetched => Ok(Some((fetched.is_ok(), page))),
            }
        };
        let mut pages =
            futures::stream::iter(pages(store, Some(name)).await?).map(read).buffered(8);
        let mut journal = Self::default();
        while let Some(page) = pages.try_next().await? {
            let Some((is_sound, Page { shard, lines })) = page else { continue };
            for line in lines {
                if is_sound || !journal.lines.contains_key(&line.identity) {
                    journal.lines.insert(line.identity, (journal.shards.len(), line));
                }
            }
            journal.shards.push((shard, is_sound));
        }
        Ok(journal)
    }

    /// The likeness of a picture that need not be written again.
    pub fn find(&self, sample: &NewSample) -> Option<Likeness> {
        let (shard, line) = self.lines.get(&identity(sample))?;
        self.shards[*shard].1.then_some(line.likeness)
    }
}
