//! Turns a step's lane into crops.

use std::{cell::RefCell, collections::BTreeMap, ops::Range};

use bytes::Bytes;
use fieldmark_cnn::{Edges, Lane, Targets};
use fieldmark_common::{
    batches::Batches,
    dataset::{Dataset, Sample, Selection, Split},
    labels::LabelIndex,
    settings::{Boxes, TrainSettings},
    task::Origin,
};
use fieldmark_imaging::{CropSpec, Cropper};
use rayon::prelude::*;

use crate::{fault::Fault, machine::Machine, order, shards::Shards};

/// Runs `crop` with this thread's buffers.
pub fn with_cropper<T>(crop: impl FnOnce(&mut Cropper) -> T) -> T {
    thread_local! {
        static CROPPER: RefCell<Cropper> = RefCell::default();
    }
    CROPPER.with_borrow_mut(crop)
}

pub struct Loader {
    pub batches: Batches,
    /// Whether the crops are for a detector.
    pub for_boxes: bool,
    settings: TrainSettings,
    shards: Shards,
    generations: Vec<order::Generation>,
    validation: Vec<u32>,
    /// The orders of the epochs at hand.
    orders: BTreeMap<u64, Vec<u32>>,
}

/// All that it takes to crop one lane.
pub struct Order {
    spec: CropSpec,
    for_boxes: bool,
    pictures: Vec<(Sample, Bytes, order::SampleSeeds)>,
}

/// The memory of one lane.
#[derive(Default)]
pub struct Crops {
    pixels: Vec<u8>,
    /// Empty for a detector's, which has `edges` instead.
    labels: Vec<u32>,
    edges: Vec<Edges>,
    dropout_seeds: Vec<u64>,
}

impl Loader {
    pub fn load(machine: &Machine, origin: &Origin) -> Result<Self, Fault> {
        let (Machine { store, runtime, .. }, settings) = (machine, origin.settings.clone());
        let mut dataset = runtime.block_on(Dataset::load(store, &origin.pictures.dataset))?;
        let ids = dataset.select(origin.pictures.selection);
        let detected = origin
            .detections
            .as_ref()
            .map(|found| runtime.block_on(LabelIndex::boxes(store, &found.labels)));
        let detected = detected.transpose()?.unwrap_or_default();
        for sample in &mut dataset.samples {
            let given = sample.object.filter(|_| settings.boxes != Boxes::None);
            let detected = detected.get(&sample.fingerprint).copied();
            // Like the test, validation goes by the detector.
            let is_trained_on = sample.split == Split::Train;
            sample.object = if is_trained_on { given.or(detected) } else { detected.or(given) };
        }
        let shard = |&id: &u32| dataset.samples[id as usize].shard;
        let generation = |id: &u32| dataset.manifest.shards[shard(id) as usize].generation;
        let by_shard =
            |ids: &[u32]| ids.chunk_by(|a, b| shard(a) == shard(b)).map(<[u32]>::to_vec).collect();
        let generations =
            ids.chunk_by(|a, b| generation(a) == generation(b)).map(by_shard).collect();
        Ok(Self {
            for_boxes: origin.pictures.are_boxed(),
            batches: Batches::new(ids.len() as u64, &settings),
            settings,
            validation: dataset.select(Selection::Labelled(Split::Validation)),
            shards: Shards::new(dataset),
            generations,
            orders: BTreeMap::new(),
        })
    }

    pub fn classes(&self) -> &[String] {
        &self.shards.dataset.manifest.classes
    }

    /// Some of the validation pictures, each with its JPEG.
    pub fn validation(
        &mut self,
        machine: &Machine,
        part: Range<u64>,
    ) -> Result<Vec<(&Sample, Bytes)>, Fault> {
        let ids = self.validation.get(part.start as usize..part.end as usize);
        let ids = ids.ok_or(Fault::OutOfStep)?;
        // As no lane, so that the next round lets their shards go.
        self.shards.want(machine, u64::MAX, ids);
        self.shards.read(machine, ids)
    }

    /// [Prepares](Self::prepare) the lanes of a task that are new, and lets the shards of all others go.
    pub fn hold(&mut self, machine: &Machine, step: u64, lanes: Range<u64>) {
        self.shards.keep_readers(&lanes);
        for lane in lanes {
            if !self.shards.has_reader(lane) {
                self.prepare(machine, step, lane);
            }
        }
    }

    /// Starts to fetch what `lane` reads at `step`, and for a window's length after it.
    fn prepare(&mut self, machine: &Machine, step: u64, lane: u64) {
        let Self { batches, orders, generations, settings, shards, .. } = self;
        let (epoch, window) = (batches.epoch(step), order::window(batches) as u64);
        orders.retain(|ordered, _| ordered.abs_diff(epoch) <= 1);
        let (now, run) = (batches.positions(step, lane), batches.run(lane));
        let beyond = (now.end + window).saturating_sub(run.end);
        let spans = [
            (epoch, now.start..run.end.min(now.end + window)),
            (epoch + 1, run.start..run.end.min(run.start + beyond)),
        ];
        let mut ahead = Vec::new();
        for (epoch, span) in spans
            .into_iter()
            .filter(|(epoch, span)| !span.is_empty() && *epoch < settings.epochs.into())
        {
            let order = orders
                .entry(epoch)
                .or_insert_with(|| order::epoch_order(generations, batches, settings.seed, epoch));
            ahead.extend_from_slice(&order[span.start as usize..span.end as usize]);
        }
        shards.want(machine, lane, &ahead);
    }

    /// Waits for the lane's shards.
    pub fn order(&mut self, machine: &Machine, step: u64, lane: u64) -> Result<Order, Fault> {
        self.prepare(machine, step, lane);
        let (epoch, positions) = (self.batches.epoch(step), self.batches.positions(step, lane));
        let ids = &self.orders[&epoch][positions.start as usize..positions.end as usize];
        let pictures =
            self.shards.read(machine, ids)?.into_iter().zip(ids).map(|((sample, jpeg), &id)| {
                (sample.clone(), jpeg, order::sample_seeds(self.settings.seed, epoch, id))
            });
        Ok(Order {
            spec: self.settings.crop(),
            for_boxes: self.for_boxes,
            pictures: pictures.collect(),
        })
    }
}

impl Order {
    /// Into memory that may have held another lane.
    pub fn crop(self, mut crops: Crops) -> Result<Crops, Fault> {
        let Self { spec, for_boxes, pictures } = self;
        let labels = pictures.iter().filter_map(|(sample, ..)| sample.label);
        crops.labels.splice(.., labels.filter(|_| !for_boxes));
        crops.dropout_seeds.splice(.., pictures.iter().map(|(.., seeds)| seeds.dropout));
        crops.pixels.resize(pictures.len() * spec.bytes(), 0);
        crops.edges.resize(pictures.len(), Edges::default());
        let outs = crops.pixels.par_chunks_mut(spec.bytes()).zip(&mut crops.edges);
        outs.zip(&pictures).with_max_len(1).try_for_each(
            |((out, edges), (sample, jpeg, seeds))| {
                let object = sample.packed_box();
                let cropped = with_cropper(|cropper| {
                    if for_boxes {
                        let framed = cropper.framed_crop(spec, jpeg, object, seeds.crop, out);
                        framed.map(|framed| *edges = framed)
                    } else {
                        cropper.training_crop(spec, jpeg, object, seeds.crop, out)
                    }
                });
                cropped.map_err(Fault::in_picture(&sample.image))
            },
        )?;
        Ok(crops)
    }
}

impl Crops {
    pub fn lane(&self) -> Lane<'_> {
        let Self { pixels, labels, edges, dropout_seeds } = self;
        let targets =
            if labels.is_empty() { Targets::Boxes(edges) } else { Targets::Classes(labels) };
        Lane { pixels, targets, dropout_seeds }
    }
}
