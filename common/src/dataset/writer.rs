//! Writing a dataset, one shard in memory at a time.
//!
//! A shard holds `KEY.jpg` and `KEY.json` for each picture, the second with its path and class for
//! other tools' sake. Boxes are in the index alone, so correcting one rewrites no shard. Headers
//! carry no time or owner: the same samples in the same order give the same bytes.

use std::collections::BTreeMap;

use fieldmark_imaging::{PixelBox, Size};
use xxhash_rust::xxh3::xxh3_128;

use super::{Error, Manifest, Sample, Shard, Split, index, objects::Kind};
use crate::{Digest, Store, document::Document, off_runtime};

/// A shard is closed once it holds this much.
const SHARD_BYTES: usize = 16 << 20;

/// A picture on its way into a dataset. The fields are those of [`Sample`].
#[derive(Clone, Debug)]
pub struct NewSample {
    pub image: String,
    pub class: Option<String>,
    pub split: Split,
    pub jpeg: Vec<u8>,
    pub original: Size,
    pub packed: Size,
    pub object: Option<PixelBox>,
    pub fingerprint: u64,
}

/// Takes samples in their final order. Group them by split, since a change starts a new shard.
pub struct Writer {
    store: Store,
    pub(super) shard_bytes: usize,
    tar: tar::Builder<Vec<u8>>,
    /// How many of the last samples are in `tar`.
    pending: u32,
    shards: Vec<Shard>,
    samples: Vec<Sample>,
    /// Labels are numbered as they come, and again in sorted order at the end.
    arrivals: BTreeMap<String, u32>,
}

impl Writer {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            shard_bytes: SHARD_BYTES,
            tar: tar::Builder::new(Vec::new()),
            pending: 0,
            shards: Vec::new(),
            samples: Vec::new(),
            arrivals: BTreeMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub async fn push(&mut self, new: NewSample) -> Result<(), Error> {
        let other_split = self.samples.last().is_some_and(|last| last.split != new.split);
        if other_split || self.tar.get_ref().len() >= self.shard_bytes {
            self.close_shard().await?;
        }
        let key = format!("{:032x}", xxh3_128(new.image.as_bytes()));
        let offset = self.append(&format!("{key}.jpg"), &new.jpeg);
        let about = BTreeMap::from([("image", Some(&new.image)), ("label", new.class.as_ref())]);
        self.append(&format!("{key}.json"), &serde_json::to_vec(&about).expect("two strings"));
        let unused = self.arrivals.len() as u32;
        self.pending += 1;
        self.samples.push(Sample {
            image: new.image,
            label: new.class.map(|class| *self.arrivals.entry(class).or_insert(unused)),
            split: new.split,
            shard: self.shards.len() as u32,
            offset: offset.try_into().expect("a shard is closed long before 4 GiB"),
            length: new.jpeg.len().try_into().expect("a packed picture is under 4 GiB"),
            original: new.original,
            packed: new.packed,
            object: new.object,
            fingerprint: new.fingerprint,
        });
        Ok(())
    }

    /// Stores the index and the manifest. No name leads to them until [`super::Version::publish`].
    pub async fn finish(mut self) -> Result<(Digest, Manifest), Error> {
        self.close_shard().await?;
        let Self { store, shards, mut samples, arrivals, .. } = self;
        let mut sorted = vec![0; arrivals.len()];
        for (label, &arrival) in (0..).zip(arrivals.values()) {
            sorted[arrival as usize] = label;
        }
        for sample in &mut samples {
            sample.label = sample.label.map(|arrival| sorted[arrival as usize]);
        }
        store_index(&store, arrivals.into_keys().collect(), shards, samples).await
    }

    /// Returns where `data` starts in the shard.
    fn append(&mut self, name: &str, data: &[u8]) -> usize {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        let offset = self.tar.get_ref().len() + header.as_bytes().len();
        self.tar.append_data(&mut header, name, data).expect("a short name, written to memory");
        offset
    }

    async fn close_shard(&mut self) -> Result<(), Error> {
        let Some(last) = self.samples.last().filter(|_| self.pending > 0) else {
            return Ok(());
        };
        let tar = std::mem::replace(&mut self.tar, tar::Builder::new(Vec::new()));
        let tar = tar.into_inner().expect("written to memory");
        let bytes = tar.len() as u64;
        let digest = Kind::Shard.put(&self.store, tar).await?;
        let images = std::mem::take(&mut self.pending);
        self.shards.push(Shard { digest, bytes, split: last.split, images });
        Ok(())
    }
}

/// Stores an index and a manifest over shards that are stored already.
pub async fn store_index(
    store: &Store,
    classes: Vec<String>,
    shards: Vec<Shard>,
    samples: Vec<Sample>,
) -> Result<(Digest, Manifest), Error> {
    let (mut labelled, mut boxed) = (BTreeMap::new(), BTreeMap::new());
    for sample in &samples {
        *labelled.entry(sample.split).or_default() += u64::from(sample.label.is_some());
        *boxed.entry(sample.split).or_default() += u64::from(sample.object.is_some());
    }
    let index = Kind::Index.put(store, off_runtime(move || index::encode(&samples)).await).await?;
    let manifest = Manifest { classes, shards, labelled, boxed, index };
    Ok((Kind::Manifest.put(store, manifest.encode()).await?, manifest))
}
