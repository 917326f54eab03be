//! A dataset's shards, fetched ahead of time into a bounded cache in memory.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use fieldmark_common::dataset::{self, Dataset, Sample};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

use crate::{fault::Fault, machine::Machine};

/// Shards that are wanted now are kept even past this, since dropping one would only fetch it again.
const BUDGET: u64 = 256 << 20;

struct Entry {
    bytes: Shared<BoxFuture<'static, Result<Bytes, Arc<dataset::Error>>>>,
    last_wanted: u64,
}

pub struct Shards {
    pub dataset: Dataset,
    cached: BTreeMap<u32, Entry>,
}

impl Shards {
    pub fn new(dataset: Dataset) -> Self {
        Self { dataset, cached: BTreeMap::new() }
    }

    /// Starts to fetch the shards of these samples, and makes room by dropping the shards that
    /// were last wanted longest before `time`.
    pub fn want(&mut self, machine: &Machine, time: u64, samples: impl IntoIterator<Item = u32>) {
        let Dataset { manifest, samples: all } = &self.dataset;
        for id in samples {
            let index = all[id as usize].shard;
            let entry = self.cached.entry(index).or_insert_with(|| {
                let (shard, store) =
                    (manifest.shards[index as usize].clone(), machine.store.clone());
                let bytes = async move { shard.fetch(&store).await.map_err(Arc::new) };
                let bytes = bytes.boxed().shared();
                machine.runtime.spawn(bytes.clone());
                Entry { bytes, last_wanted: time }
            });
            entry.last_wanted = time;
        }
        let size = |index: &u32| manifest.shards[*index as usize].bytes;
        while self.cached.keys().map(size).sum::<u64>() > BUDGET
            && let Some((&oldest, entry)) =
                self.cached.iter().min_by_key(|(_, entry)| entry.last_wanted)
            && entry.last_wanted < time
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
