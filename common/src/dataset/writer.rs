//! Writing a dataset, with a few shards in memory at a time.
//!
//! A shard holds `KEY.jpg` and `KEY.json` for each picture, the second with its path and class for
//! other tools' sake. Boxes and splits are in the index alone, so changing one rewrites no shard.
//! Headers carry no time or owner: the same samples in the same order give the same bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fieldmark_imaging::{PixelBox, Size};
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Error, Journal, Likeness, Manifest, Sample, Shard, Split, index,
    journal::{Line, Page, identity},
    objects::Kind,
};
use crate::{Digest, Name, Store, document::Document, off_runtime};

/// A shard is closed once it holds this much.
const SHARD_BYTES: usize = 16 << 20;
const UPLOADS: usize = 4;

/// A picture on its way into a dataset. The fields are those of [`Sample`].
#[derive(Clone, Debug)]
pub struct NewSample {
    pub image: String,
    pub class: Option<String>,
    pub split: Split,
    pub original: Size,
    pub packed: Size,
    pub object: Option<PixelBox>,
    pub fingerprint: u64,
}

#[derive(Clone, Debug)]
pub struct Pixels {
    /// `None` for a picture that the journal [has](Journal::find).
    pub jpeg: Option<Vec<u8>>,
    pub likeness: Likeness,
}

/// A shard that is being filled.
struct Open {
    number: usize,
    tar: tar::Builder<Vec<u8>>,
    lines: Vec<Line>,
}

pub struct Writer {
    store: Store,
    name: Name,
    journal: Arc<Journal>,
    generation: u32,
    pub(super) shard_bytes: usize,
    /// A split has shards of its own, so that training fetches no test picture.
    open: BTreeMap<(u32, Split), Open>,
    uploads: JoinSet<Result<(usize, Shard), Error>>,
    /// The journal's and then ours, once they are stored.
    shards: Vec<Option<Shard>>,
    samples: Vec<Sample>,
    /// Labels are numbered as they come, and again in sorted order at the end.
    arrivals: BTreeMap<String, u32>,
}

impl Writer {
    /// `current` is the name's newest version.
    pub async fn open(
        store: &Store,
        name: &Name,
        current: Option<&Manifest>,
    ) -> Result<Self, Error> {
        let journal = Journal::load(store, name).await?;
        let published = BTreeSet::from_iter(
            current.iter().flat_map(|manifest| &manifest.shards).map(|shard| shard.digest),
        );
        let earlier = journal.shards.iter().filter(|(shard, _)| published.contains(&shard.digest));
        Ok(Self {
            store: store.clone(),
            name: name.clone(),
            generation: earlier.map(|(shard, _)| shard.generation + 1).max().unwrap_or(0),
            shard_bytes: SHARD_BYTES,
            open: BTreeMap::new(),
            uploads: JoinSet::new(),
            shards: journal.shards.iter().map(|(shard, _)| Some(shard.clone())).collect(),
            journal: journal.into(),
            samples: Vec::new(),
            arrivals: BTreeMap::new(),
        })
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    /// Those pushed so far, in that order. Their splits and boxes may still be changed.
    pub fn samples(&mut self) -> &mut [Sample] {
        &mut self.samples
    }

    /// By the labels that the samples have until the end.
    pub fn classes(&self) -> Vec<String> {
        let by_label =
            BTreeMap::from_iter(self.arrivals.iter().map(|(class, label)| (label, class.clone())));
        by_label.into_values().collect()
    }

    pub async fn push(&mut self, new: NewSample, pixels: Pixels) -> Result<(), Error> {
        let known = self.journal.lines.get(&identity(&new)).copied();
        let (shard, line) = match pixels.jpeg {
            None => known.expect("the journal has it"),
            Some(jpeg) => {
                // The pictures of a damaged shard stay together, and so make the same shard again.
                let generation = known
                    .map_or(self.generation, |(shard, _)| self.journal.shards[shard].0.generation);
                self.append((generation, new.split), &new, &jpeg, pixels.likeness).await?
            }
        };
        let unused = self.arrivals.len() as u32;
        self.samples.push(Sample {
            image: new.image,
            label: new.class.map(|class| *self.arrivals.entry(class).or_insert(unused)),
            split: new.split,
            shard: shard as u32,
            offset: line.offset,
            length: line.length,
            original: new.original,
            packed: new.packed,
            object: new.object,
            fingerprint: new.fingerprint,
        });
        Ok(())
    }

    /// Stores the index and the manifest. No name leads to them until [`super::Version::publish`].
    pub async fn finish(mut self) -> Result<(Digest, Manifest), Error> {
        while let Some(((generation, _), open)) = self.open.pop_first() {
            self.close(generation, open).await?;
        }
        self.await_uploads(0).await?;
        let Self { store, shards, mut samples, arrivals, .. } = self;
        let mut sorted = vec![0; arrivals.len()];
        for (label, &arrival) in (0..).zip(arrivals.values()) {
            sorted[arrival as usize] = label;
        }
        // An order that does not depend on which shards were there already.
        let of = |sample: &Sample| shards[sample.shard as usize].as_ref().expect("all are stored");
        samples.sort_unstable_by_key(|sample| {
            (of(sample).generation, of(sample).digest, sample.offset)
        });
        let mut kept: Vec<Shard> = Vec::new();
        let first = samples.first().map_or(0, |sample| of(sample).generation);
        for sample in &mut samples {
            let shard = of(sample);
            if kept.last().is_none_or(|last| last.digest != shard.digest) {
                kept.push(Shard {
                    images: 0,
                    generation: shard.generation - first,
                    ..shard.clone()
                });
            }
            sample.shard = kept.len() as u32 - 1;
            sample.label = sample.label.map(|arrival| sorted[arrival as usize]);
            kept[sample.shard as usize].images += 1;
        }
        store_index(&store, arrivals.into_keys().collect(), kept, samples).await
    }

    async fn append(
        &mut self,
        group: (u32, Split),
        new: &NewSample,
        jpeg: &[u8],
        likeness: Likeness,
    ) -> Result<(usize, Line), Error> {
        let mut open = self.open.remove(&group).unwrap_or_else(|| {
            self.shards.push(None);
            Open {
                number: self.shards.len() - 1,
                tar: tar::Builder::new(Vec::new()),
                lines: Vec::new(),
            }
        });
        let key = format!("{:032x}", xxh3_128(new.image.as_bytes()));
        let offset = open.append(&format!("{key}.jpg"), jpeg);
        let about = BTreeMap::from([("image", Some(&new.image)), ("label", new.class.as_ref())]);
        open.append(&format!("{key}.json"), &serde_json::to_vec(&about).expect("two strings"));
        let line = Line {
            identity: identity(new),
            offset: offset.try_into().expect("a shard is closed long before 4 GiB"),
            length: jpeg.len().try_into().expect("a packed picture is under 4 GiB"),
            likeness,
        };
        open.lines.push(line);
        let number = open.number;
        if open.tar.get_ref().len() >= self.shard_bytes {
            self.close(group.0, open).await?;
        } else {
            self.open.insert(group, open);
        }
        Ok((number, line))
    }

    async fn close(
        &mut self,
        generation: u32,
        Open { number, tar, lines }: Open,
    ) -> Result<(), Error> {
        self.await_uploads(UPLOADS - 1).await?;
        let (store, name) = (self.store.clone(), self.name.clone());
        self.uploads.spawn(async move {
            let tar = tar.into_inner().expect("written to memory");
            let (bytes, digest) = (tar.len() as u64, Kind::Shard.put(&store, tar).await?);
            let page = Page {
                shard: Shard { digest, bytes, generation, images: lines.len() as u32 },
                lines,
            };
            store.put(&Page::key(&name, &digest), page.encode()).await?;
            Ok((number, page.shard))
        });
        Ok(())
    }

    async fn await_uploads(&mut self, left: usize) -> Result<(), Error> {
        while self.uploads.len() > left
            && let Some(ended) = self.uploads.join_next().await
        {
            let (number, shard) = ended.expect("an upload does not panic")?;
            self.shards[number] = Some(shard);
        }
        Ok(())
    }
}

impl Open {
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
}

/// Stores an index and a manifest over shards that are stored already.
pub async fn store_index(
    store: &Store,
    classes: Vec<String>,
    shards: Vec<Shard>,
    samples: Vec<Sample>,
) -> Result<(Digest, Manifest), Error> {
    let [mut images, mut labelled, mut boxed] = [(); 3].map(|()| BTreeMap::new());
    for sample in &samples {
        *images.entry(sample.split).or_default() += 1;
        *labelled.entry(sample.split).or_default() += u64::from(sample.label.is_some());
        *boxed.entry(sample.split).or_default() += u64::from(sample.object.is_some());
    }
    let index = Kind::Index.put(store, off_runtime(move || index::encode(&samples)).await).await?;
    let manifest = Manifest { classes, shards, images, labelled, boxed, index };
    Ok((Kind::Manifest.put(store, manifest.encode()).await?, manifest))
}
