//! Turns a step's lane into crops.

use std::{cell::RefCell, ops::Range};

use fieldmark_cnn::{Edges, Lane, Targets};
use fieldmark_common::{
    batches::Batches,
    dataset::Dataset,
    labels::LabelIndex,
    settings::{Boxes, TrainSettings},
    task::Origin,
};
use fieldmark_imaging::Cropper;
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
    by_shard: Vec<Vec<u32>>,
    /// An epoch, and its order.
    order: Option<(u64, Vec<u32>)>,
    pixels: Vec<u8>,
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
            sample.object = given.or_else(|| detected.get(&sample.fingerprint).copied());
        }
        let shard = |&id: &u32| dataset.samples[id as usize].shard;
        let by_shard = ids.chunk_by(|a, b| shard(a) == shard(b)).map(<[u32]>::to_vec).collect();
        Ok(Self {
            for_boxes: origin.pictures.are_boxed(),
            edges: Vec::new(),
            batches: Batches::new(ids.len() as u64, &settings),
            settings,
            shards: Shards::new(dataset),
            by_shard,
            order: None,
            pixels: Vec::new(),
            labels: Vec::new(),
            dropout_seeds: Vec::new(),
        })
    }

    pub fn classes(&self) -> &[String] {
        &self.shards.dataset.manifest.classes
    }

    /// Starts to fetch what `lanes` read at `step`, and for a window's length after it.
    pub fn prepare(&mut self, machine: &Machine, step: u64, lanes: Range<u64>) {
        let (batches, epoch) = (&self.batches, self.batches.epoch(step));
        self.order.take_if(|(ordered, _)| *ordered != epoch);
        let shuffle =
            || (epoch, order::epoch_order(&self.by_shard, batches, self.settings.seed, epoch));
        let (_, order) = self.order.get_or_insert_with(shuffle);
        let ahead = lanes.flat_map(|lane| {
            let now = batches.positions(step, lane);
            let end = batches.run(lane).end.min(now.end + order::window(batches) as u64);
            order[now.start as usize..end as usize].iter().copied()
        });
        self.shards.want(machine, step, ahead);
    }

    /// Crops a lane that was [prepared](Self::prepare).
    pub fn lane(&mut self, machine: &Machine, step: u64, lane: u64) -> Result<Lane<'_>, Fault> {
        let (epoch, order) = self.order.as_ref().expect("the step was prepared");
        let positions = self.batches.positions(step, lane);
        let ids = &order[positions.start as usize..positions.end as usize];
        let pictures = self.shards.read(machine, ids)?;
        let seeds = Vec::from_iter(
            ids.iter().map(|&id| order::sample_seeds(self.settings.seed, *epoch, id)),
        );
        self.labels.splice(.., pictures.iter().filter_map(|(sample, _)| sample.label));
        self.dropout_seeds.splice(.., seeds.iter().map(|seeds| seeds.dropout));

        let (spec, for_boxes) = (self.settings.crop(), self.for_boxes);
        self.pixels.resize(ids.len() * spec.bytes(), 0);
        self.edges.resize(ids.len(), Edges::default());
        let outs = self.pixels.par_chunks_mut(spec.bytes()).zip(&mut self.edges);
        outs.zip(&pictures).zip(&seeds).with_max_len(1).try_for_each(
            |(((out, edges), (sample, jpeg)), seeds)| {
                let object = sample.packed_box();
                let cropped = with_cropper(|cropper| {
                    if for_boxes {
                        cropper
                            .framed_crop(spec, jpeg, object, seeds.crop, out)
                            .map(|framed| *edges = framed)
                    } else {
                        cropper.training_crop(spec, jpeg, object, seeds.crop, out)
                    }
                });
                cropped.map_err(Fault::in_picture(&sample.image))
            },
        )?;
        let targets =
            if for_boxes { Targets::Boxes(&self.edges) } else { Targets::Classes(&self.labels) };
        Ok(Lane { pixels: &self.pixels, targets, dropout_seeds: &self.dropout_seeds })
    }
}
