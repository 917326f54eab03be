//! Turns a step's lane into crops.

use std::{cell::RefCell, ops::Range};

use fieldmark_cnn::Lane;
use fieldmark_common::{
    batches::Batches,
    dataset::{Dataset, Sample, Split},
    settings::{Boxes, TrainSettings},
};
use fieldmark_imaging::{Cropper, PixelBox};
use rayon::prelude::*;

use crate::{executor::Machine, fault::Fault, order, shards::Shards};

thread_local! {
    static CROPPER: RefCell<Cropper> = RefCell::default();
}

/// Runs `crop` with this thread's buffers, and with the box that `boxes` gives the sample.
pub fn with_cropper<T>(
    sample: &Sample,
    boxes: Boxes,
    crop: impl FnOnce(&mut Cropper, Option<PixelBox>) -> Result<T, fieldmark_imaging::Error>,
) -> Result<T, Fault> {
    let object = sample.packed_box().filter(|_| boxes == Boxes::Annotations);
    CROPPER
        .with_borrow_mut(|cropper| crop(cropper, object))
        .map_err(|cause| Fault::Picture { image: sample.image.clone(), cause })
}

/// The ids of a split's labelled samples.
pub fn labelled(dataset: &Dataset, split: Split) -> Vec<u32> {
    let samples = dataset.samples.iter().zip(0..);
    samples
        .filter(|(sample, _)| sample.split == split && sample.label.is_some())
        .map(|(_, id)| id)
        .collect()
}

pub struct Loader {
    pub batches: Batches,
    settings: TrainSettings,
    shards: Shards,
    by_shard: Vec<Vec<u32>>,
    /// An epoch, and its order.
    order: Option<(u64, Vec<u32>)>,
    pixels: Vec<u8>,
    labels: Vec<u32>,
    dropout_seeds: Vec<u64>,
}

impl Loader {
    pub fn new(dataset: Dataset, settings: TrainSettings) -> Self {
        let ids = labelled(&dataset, Split::Train);
        let shard = |&id: &u32| dataset.samples[id as usize].shard;
        let by_shard = ids.chunk_by(|a, b| shard(a) == shard(b)).map(<[u32]>::to_vec).collect();
        Self {
            batches: Batches::new(ids.len() as u64, &settings),
            settings,
            shards: Shards::new(dataset),
            by_shard,
            order: None,
            pixels: Vec::new(),
            labels: Vec::new(),
            dropout_seeds: Vec::new(),
        }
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

        let (spec, boxes) = (self.settings.crop(), self.settings.boxes);
        let crop_bytes = spec.bytes();
        self.pixels.resize(ids.len() * crop_bytes, 0);
        let crops =
            self.pixels.par_chunks_mut(crop_bytes).zip(&pictures).zip(&seeds).with_max_len(1);
        crops.try_for_each(|((out, (sample, jpeg)), seeds)| {
            with_cropper(sample, boxes, |cropper, object| {
                cropper.training_crop(spec, jpeg, object, seeds.crop, out)
            })
        })?;
        Ok(Lane { pixels: &self.pixels, labels: &self.labels, dropout_seeds: &self.dropout_seeds })
    }
}
