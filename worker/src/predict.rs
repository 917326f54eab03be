//! Classifies pictures: the mean softmax over the test views of the model's sampler.

use fieldmark_cnn::Classifier;
use fieldmark_common::{Blob, document::Document, model::ModelCard, settings::Boxes};
use fieldmark_imaging::PixelBox;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    detector::{Detector, Finding},
    fault::Fault,
    loader::with_cropper,
    machine::Machine,
    mapper::Item,
    network,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prediction {
    /// The five likeliest of the model's classes, likeliest first.
    pub top5: Vec<u32>,
}

/// In the order of the part's pictures.
#[derive(Serialize, Deserialize)]
pub struct Predictions(pub Vec<Prediction>);

impl Document for Predictions {
    const FORMAT: u32 = 1;
}

pub struct Predictor {
    card: ModelCard,
    classifier: Classifier,
    detector: Option<Detector>,
}

impl Predictor {
    pub fn load(machine: &Machine, card: &Blob) -> Result<Self, Fault> {
        let card: ModelCard = machine.document(card)?;
        let weights = machine.runtime.block_on(card.weights.read(&machine.store))?;
        let spec = network::network_spec(&card.settings, card.classes.len());
        let classifier = Classifier::load(&spec, &machine.devices, &weights)?;
        let detector =
            card.detector.as_ref().filter(|_| card.settings.view_boxes() == Boxes::Detected);
        let detector = detector.map(|card| Detector::load(machine, card)).transpose()?;
        Ok(Self { card, classifier, detector })
    }

    pub fn predict(&mut self, items: &[Item]) -> Result<Predictions, Fault> {
        let mut predictions = Vec::new();
        for items in items.chunks(self.classifier.images_in_a_pass().div_ceil(2)) {
            let probabilities = self.probabilities(items)?;
            predictions.extend(probabilities.iter().map(|row| Prediction { top5: top5(row) }));
        }
        Ok(Predictions(predictions))
    }

    /// The boxes that place the views, in pixels of the packed pictures.
    fn objects(&mut self, items: &[Item]) -> Result<Vec<Option<PixelBox>>, Fault> {
        let Some(detector) = &mut self.detector else {
            let is_given = self.card.settings.view_boxes() == Boxes::Annotations;
            return Ok(items
                .iter()
                .map(|item| item.sample.packed_box().filter(|_| is_given))
                .collect());
        };
        let findings =
            detector.detect(&Vec::from_iter(items.iter().map(|item| (&item.jpeg[..], None))))?;
        let object = |(item, found): (&Item, Finding)| {
            Ok(Some(found.map_err(Fault::in_picture(&item.sample.image))?.object))
        };
        items.iter().zip(findings).map(object).collect()
    }

    /// `[samples, classes]`
    fn probabilities(&mut self, items: &[Item]) -> Result<Vec<Vec<f32>>, Fault> {
        let spec = self.card.settings.crop();
        let views = items.par_iter().zip(self.objects(items)?).map(|(item, object)| {
            let mut views = Vec::new();
            let count =
                with_cropper(|cropper| cropper.test_views(spec, &item.jpeg, object, &mut views));
            Ok((count.map_err(Fault::in_picture(&item.sample.image))?, views))
        });
        let (counts, views): (Vec<usize>, Vec<Vec<u8>>) = views.collect::<Result<_, Fault>>()?;
        let logits = network::outputs(&mut self.classifier, spec, &views.concat())?;
        let mut rows = logits.chunks(self.card.classes.len());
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
