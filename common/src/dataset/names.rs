//! Names, each of which points at its newest manifest through numbered entries.

use serde::{Deserialize, Serialize};

use super::{Error, FORMAT, objects::Kind};
use crate::{
    Digest, Name, Store,
    document::Document,
    store::{Created, Key},
};

const NAMES: &str = "datasets/names";

/// What packing had to say. It is kept beside the manifest, since it quotes line numbers and files
/// that are no part of the dataset's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub layout: String,
    pub skipped: Vec<Skipped>,
    pub notes: Vec<String>,
    /// Whether the test split was made by packing.
    pub held_out: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    /// Relative to the source, with forward slashes.
    pub file: String,
    pub reason: String,
}

/// One entry under a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub manifest: Digest,
    pub(super) report: Digest,
}

impl Document for Report {
    const FORMAT: u32 = FORMAT;
}

impl Document for Version {
    const FORMAT: u32 = FORMAT;
}

impl Version {
    /// The error for an unknown name lists the known ones.
    pub async fn newest(store: &Store, name: &Name) -> Result<Self, Error> {
        if let Some((_, version)) = last_entry(store, name).await? {
            return Ok(version);
        }
        let entries = store.list(&NAMES.into()).await?;
        let mut known: Vec<_> = entries.iter().filter_map(name_in).collect();
        known.dedup();
        Err(Error::Unknown { name: name.clone(), location: store.to_string(), known })
    }

    /// Makes `manifest`, which is already stored, the newest version of `name`. Writes nothing if
    /// it is that already, with the same report.
    pub async fn publish(
        store: &Store,
        name: &Name,
        manifest: Digest,
        report: &Report,
    ) -> Result<Self, Error> {
        let version = Self { manifest, report: Kind::Report.put(store, report.encode()).await? };
        let mut number = match last_entry(store, name).await? {
            Some((_, newest)) if newest == version => return Ok(version),
            Some((number, _)) => number + 1,
            None => 1,
        };
        while store.create(&entry_key(name, number), version.encode()).await? != Created::Ours {
            number += 1;
        }
        Ok(version)
    }

    pub async fn report(&self, store: &Store) -> Result<Report, Error> {
        Kind::Report.get_document(store, &self.report).await
    }
}

pub(super) struct Entry {
    pub key: Key,
    pub name: String,
    pub version: Version,
}

fn name_in(key: &Key) -> Option<String> {
    Some(key.parts().nth(2)?.as_ref().to_owned())
}

/// Every version of every name.
pub(super) async fn entries(store: &Store) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    for key in store.list(&NAMES.into()).await? {
        let version = Version::decode(&key, &store.get(&key).await?)?;
        entries.extend(name_in(&key).map(|name| Entry { key, name, version }));
    }
    Ok(entries)
}

fn entry_key(name: &Name, number: u64) -> Key {
    format!("{NAMES}/{name}/{number:010}.json").into()
}

async fn last_entry(store: &Store, name: &Name) -> Result<Option<(u64, Version)>, Error> {
    let keys = store.list(&format!("{NAMES}/{name}").into()).await?;
    let number_in = |key: &Key| key.filename()?.strip_suffix(".json")?.parse::<u64>().ok();
    let Some(number) = keys.iter().filter_map(number_in).max() else {
        return Ok(None);
    };
    let key = entry_key(name, number);
    Ok(Some((number, Version::decode(&key, &store.get(&key).await?)?)))
}
