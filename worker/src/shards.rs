//! A dataset's shards, fetched ahead of time into a bounded cache in memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use bytes::Bytes;
use fieldmark_common::dataset::{self, Dataset, Sample};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use crate::{fault::Fault, machine::Machine};

/// Shards that a reader wants are kept even past this, since dropping one would only fetch it again.
const BUDGET: u64 = 256 << 20;

struct Entry {
    bytes: Shared<BoxFuture<'static, Result<Bytes, Arc<dataset::Error>>>>,
    last_wanted: u64,
}

pub struct Shards {
    pub dataset: Dataset,
    cached: BTreeMap<u32, Entry>,
    /// What each reader wanted last.
    wanted: BTreeMap<u64, BTreeSet<u32>>,
    /// Counts the wants.
    time: u64,
}

impl Shards {
    pub fn new(dataset: Dataset) -> Self {
        Self { dataset, cached: BTreeMap::new(), wanted: BTreeMap::new(), time: 0 }
    }

    pub fn keep_readers(&mut self, readers: &Range<u64>) {
        self.wanted.retain(|reader, _| readers.contains(reader));
    }

    pub fn has_reader(&self, reader: u64) -> bool {
        self.wanted.contains_key(&reader)
    }

    /// Starts to fetch the shards of the samples that a reader, such as a lane, needs next. It makes
    /// room by dropping the shards that have been unwanted for longest.
    pub fn want(&mut self, machine: &Machine, reader: u64, samples: &[u32]) {
        let Dataset { manifest, samples: all } = &self.dataset;
        let wanted = BTreeSet::from_iter(samples.iter().map(|&id| all[id as usize].shard));
        self.time += 1;
        for &index in &wanted {
            if self
                .cached
                .get(&index)
                .is_some_and(|entry| matches!(entry.bytes.peek(), Some(Err(_))))
            {
                self.cached.remove(&index);
            }
            let entry = self.cached.entry(index).or_insert_with(|| {
                let (shard, store) =
                    (manifest.shards[index as usize].clone(), machine.store.clone());
                tracing::debug!(bytes = shard.bytes, "fetching a shard");
                let bytes = async move { shard.fetch(&store).await.map_err(Arc::new) };
                let bytes = bytes.boxed().shared();
                machine.runtime.spawn(bytes.clone());
                Entry { bytes, last_wanted: 0 }
            });
            entry.last_wanted = self.time;
        }
        self.wanted.insert(reader, wanted);
        let size = |index: &u32| manifest.shards[*index as usize].bytes;
        let is_unwanted = |index: &u32| !self.wanted.values().any(|shards| shards.contains(index));
        while self.cached.keys().map(size).sum::<u64>() > BUDGET
            && let Some((&oldest, _)) = self
                .cached
                .iter()
                .filter(|(index, _)| is_unwanted(index))
                .min_by_key(|(_, entry)| entry.last_wanted)
        {
            self.cached.remove(&oldest);
        }
    }

    /// Samples that were [wanted](Self::want), each with its JPEG.
    pub fn read(&self, machine: &Machine, samples: &[u32]) -> Result<Vec<(&Sample, Bytes)>, Fault> {
        let read = |&id: &u32| {
            let sample = &self.dataset.samples[id as usize];
            let fetch = self.cached[&sample.shard].bytes.clone();
            let shard = machine.runtime.block_on(fetch).map_err(Fault::Shard)?;
            Ok((sample, shard.slice_ref(sample.jpeg(&shard))))
        };
        samples.iter().map(read).collect()
    }
}
