//! Vocabularies and features in the store, which all jobs share.
//!
//! An object's name is a digest of all that it was computed from, so it is never stale. It ends
//! with the XXH3-64 of what comes before, since no log entry holds its checksum. Of two tasks that
//! make the same object the first wins, and both go on with its bytes.

use bytes::Bytes;
use fieldmark_common::{
    Digest, layout,
    settings::Feature,
    store::{Created, Key},
};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::{fault::Fault, machine::Machine};

/// Raised whenever the layout of an object changes, or how this crate samples descriptors.
const FORMAT: u32 = 1;

pub fn key(dataset: &Digest, feature: Feature, what: &str, source: impl Serialize) -> Key {
    let source = serde_json::to_vec(&(FORMAT, source)).expect("a source is plain data");
    layout::features(dataset).join(format!("{feature}-{what}-{:.32}.bin", Digest::of(&source)))
}

/// `None` if it is missing or damaged.
pub fn get(machine: &Machine, key: &Key) -> Result<Option<Bytes>, Fault> {
    Ok(machine.runtime.block_on(machine.store.get_opt(key))?.and_then(verified))
}

/// Returns what the store holds afterwards.
pub fn keep(machine: &Machine, key: &Key, mut bytes: Vec<u8>) -> Result<Bytes, Fault> {
    let length = bytes.len();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    let (store, ours) = (machine.store.unsynced(), Bytes::from(bytes));
    if let Created::Theirs(theirs) = machine.runtime.block_on(store.create(key, ours.clone()))? {
        match verified(theirs) {
            Some(theirs) => return Ok(theirs),
            None => machine.runtime.block_on(store.put(key, ours.clone()))?,
        }
    }
    Ok(ours.slice(..length))
}

fn verified(object: Bytes) -> Option<Bytes> {
    let (bytes, checksum) = object.split_last_chunk()?;
    (xxh3_64(bytes) == u64::from_le_bytes(*checksum)).then(|| object.slice(..bytes.len()))
}

#[cfg(test)]
mod tests {
    use fieldmark_common::Store;

    use super::*;
    use crate::{Device, Options};

    #[tokio::test(flavor = "multi_thread")]
    async fn the_first_sound_object_wins_and_a_damaged_one_is_replaced() {
        let options = Options { devices: vec![Device::Cpu], threads: 1 };
        let machine = &options.machine(Store::in_memory()).unwrap();
        let key = &key(&Digest::of(b""), Feature::Hsv, "rows", ());
        let keep = |bytes: &str| machine.compute(|| keep(machine, key, bytes.into())).unwrap();
        let get = || machine.compute(|| get(machine, key)).unwrap();
        assert_eq!([keep("first"), keep("second")], ["first"; 2]);
        for damaged in ["", "some bytes with no checksum"] {
            machine.store.put(key, damaged).await.unwrap();
            assert_eq!(get(), None);
            assert_eq!([keep("third"), get().unwrap()], ["third"; 2]);
        }
    }
}
