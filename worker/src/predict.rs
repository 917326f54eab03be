//! Classifies pictures: the mean softmax over the test views of the model's sampler.

use std::ops::Range;

use fieldmark_cnn::Classifier;
use fieldmark_common::{
    Blob, Store, dataset::Dataset, document::Document, job::Test, layout, model::ModelCard,
    task::Output,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    executor::{Lease, Machine, Remainder},
    fault::Fault,
    loader::{labelled, with_cropper},
    network,
    shards::Shards,
};

/// Pictures decoded at a time.
const DECODED: usize = 16;
/// Pixels in one pass through the network: 32 views of 224 by 224.
const PASS_PIXELS: usize = 32 * 224 * 224;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prediction {
    pub sample: u32,
    /// The five likeliest of the model's classes, likeliest first.
    pub top5: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Predictions(pub Vec<Prediction>);

impl Document for Predictions {
    const FORMAT: u32 = 1;
}

pub async fn read<T: Document>(store: &Store, blob: &Blob) -> Result<T, Fault> {
    Ok(T::decode(&blob.key(), &blob.read(store).await?)?)
}

pub struct Predictor {
    test: Test,
    card: ModelCard,
    classifier: Classifier,
    shards: Shards,
    samples: Vec<u32>,
}

impl Predictor {
    pub fn load(machine: &Machine, test: Test) -> Result<Self, Fault> {
        let Machine { store, device, runtime } = machine;
        let card: ModelCard = runtime.block_on(read(store, &test.model))?;
        let weights = runtime.block_on(card.weights.read(store))?;
        let spec = network::network_spec(&card.settings, card.classes.len());
        let classifier = Classifier::load(&spec, *device, &weights)?;
        let dataset = runtime.block_on(Dataset::load(store, &test.dataset))?;
        let samples = labelled(&dataset, test.split);
        Ok(Self { test, card, classifier, shards: Shards::new(dataset), samples })
    }

    pub fn is_for(&self, test: &Test) -> bool {
        self.test == *test
    }

    pub fn predict(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        images: Range<u64>,
    ) -> Result<Remainder, Fault> {
        let ids = self.samples[images.start as usize..images.end as usize].to_vec();
        self.shards.want(machine, lease.task.number, ids.iter().copied());
        let mut predictions = Vec::new();
        for ids in ids.chunks(DECODED) {
            let probabilities = self.probabilities(machine, ids)?;
            let predict = |(&sample, probabilities): (_, Vec<f32>)| Prediction {
                sample,
                top5: top5(&probabilities),
            };
            predictions.extend(ids.iter().zip(probabilities).map(predict));
        }
        let (store, key) = (machine.store.clone(), layout::predictions(&lease.job, lease.task));
        let bytes = Predictions(predictions).encode();
        Ok(Box::pin(async move { Ok(Output::Written(Blob::write(&store, key, bytes).await?)) }))
    }

    /// `[samples, classes]`
    fn probabilities(&mut self, machine: &Machine, ids: &[u32]) -> Result<Vec<Vec<f32>>, Fault> {
        let (spec, boxes) = (self.card.settings.crop(), self.card.settings.boxes);
        let (classes, view_pixels) = (self.card.classes.len(), (spec.side * spec.side) as usize);
        let pictures = self.shards.read(machine, ids)?;
        let views = pictures.par_iter().map(|(sample, jpeg)| {
            let mut views = Vec::new();
            let count = with_cropper(sample, boxes, |cropper, object| {
                cropper.test_views(spec, jpeg, object, &mut views)
            })?;
            Ok((count, views))
        });
        let (counts, views): (Vec<usize>, Vec<Vec<u8>>) = views.collect::<Result<_, Fault>>()?;
        let mut logits = Vec::new();
        for pass in views.concat().chunks((PASS_PIXELS / view_pixels).max(1) * view_pixels * 3) {
            logits.extend(self.classifier.logits(pass)?);
        }
        if !logits.iter().all(|logit| logit.is_finite()) {
            return Err(fieldmark_cnn::Error::NotFinite.into());
        }
        let mut rows = logits.chunks(classes);
        Ok(counts
            .into_iter()
            .map(|count| mean_softmax(&Vec::from_iter(rows.by_ref().take(count))))
            .collect())
    }
}

/// `[views, classes]` to `[classes]`.
fn mean_softmax(views: &[&[f32]]) -> Vec<f32> {
    let mut mean = vec![0.0; views[0].len()];
    for logits in views {
        let highest = logits.iter().copied().fold(f32::MIN, f32::max);
        let odds = Vec::from_iter(logits.iter().map(|logit| libm::expf(logit - highest)));
        let total = odds.iter().sum::<f32>() * views.len() as f32;
        mean.iter_mut().zip(odds).for_each(|(mean, odds)| *mean += odds / total);
    }
    mean
}

fn top5(probabilities: &[f32]) -> Vec<u32> {
    let mut classes = Vec::from_iter(0..probabilities.len() as u32);
    classes.sort_by(|&a, &b| probabilities[b as usize].total_cmp(&probabilities[a as usize]));
    classes.truncate(5);
    classes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_are_averaged_as_probabilities_not_as_logits() {
        // The mean of these logits would choose class 0.
        let mean = mean_softmax(&[&[100.0, 0.0], &[0.0, 5.0], &[0.0, 5.0]]);
        assert!((mean[0] - 0.3378).abs() < 1e-4 && (mean[1] - 0.6622).abs() < 1e-4);
        assert_eq!(top5(&mean), [1, 0]);
    }
}
