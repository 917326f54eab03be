//! Classifies pictures, for `evaluate` and `predict` alike: by a network's mean softmax over the
//! test views of its sampler, or by SVMs on frozen features.

use std::ops::Range;

use fieldmark_cnn::Classifier;
use fieldmark_common::{
    Blob,
    document::Document,
    labels::Found,
    model::{ClassifierCard, ModelCard, SvmCard},
    settings::Boxes,
};
use fieldmark_imaging::{CropSpec, PixelBox};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    detector::{Detector, Finding},
    fault::Fault,
    features::{Extractor, views},
    loader::with_cropper,
    machine::Machine,
    mapper::{Item, Selected},
    network,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prediction {
    /// The five likeliest of the model's classes, likeliest first.
    pub top5: Vec<u32>,
    /// That of the first. Parts that earlier builds wrote have none.
    pub probability: Option<f32>,
    /// By the model's detector, in pixels of the packed picture.
    pub found: Option<PixelBox>,
}

/// In the order of the part's pictures.
#[derive(Serialize, Deserialize)]
pub struct Predictions(pub Vec<Prediction>);

impl Document for Predictions {
    const FORMAT: u32 = 1;
}

/// A picture as `pack` stores it.
pub struct Photo<'a> {
    /// For messages.
    pub image: &'a str,
    pub jpeg: &'a [u8],
    /// In its own pixels.
    pub object: Option<PixelBox>,
}

impl<'a> From<&'a Item<'_>> for Photo<'a> {
    fn from(item: &'a Item) -> Self {
        Self { image: &item.sample.image, jpeg: &item.jpeg, object: item.sample.packed_box() }
    }
}

pub struct Classified {
    /// One a class.
    pub probabilities: Vec<f32>,
    /// By the model's detector, in pixels of the packed picture.
    pub found: Option<Found>,
}

/// When a network's pictures get a box.
#[derive(Clone, Copy, PartialEq)]
pub enum Boxing {
    Never,
    /// If its views need one.
    AsTrained,
    /// Its detector runs even if they do not.
    Always,
}

pub enum Predictor {
    Network(Box<Network>),
    Svm(Box<Svm>),
}

impl Predictor {
    pub fn load(machine: &Machine, card: &Blob, boxing: Boxing) -> Result<Self, Fault> {
        Ok(match machine.document(card)? {
            ClassifierCard::Network(card) => {
                Self::Network(Network::load(machine, card, boxing)?.into())
            }
            ClassifierCard::Svm(card) => Self::Svm(Svm::load(machine, card)?.into()),
        })
    }

    pub fn classes(&self) -> &[String] {
        match self {
            Self::Network(network) => &network.card.classes,
            Self::Svm(svm) => &svm.classes,
        }
    }

    pub fn classify(
        &mut self,
        machine: &Machine,
        photos: &[Photo],
    ) -> Result<Vec<Classified>, Fault> {
        match self {
            Self::Network(network) => network.classify(photos),
            Self::Svm(svm) => {
                let rows = svm.extractor.rows(machine, photos)?;
                svm.classify(&rows)
            }
        }
    }

    /// For a part of a dataset, whose features the store may have.
    pub fn predict(
        &mut self,
        machine: &Machine,
        selected: &mut Selected,
        part: &Range<u64>,
    ) -> Result<Predictions, Fault> {
        let classified = match self {
            Self::Network(network) => network
                .classify(&Vec::from_iter(selected.part(machine, part)?.iter().map(Photo::from)))?,
            Self::Svm(svm) => {
                let rows = svm.extractor.rows_of_part(machine, selected, part)?;
                svm.classify(&rows)?
            }
        };
        let prediction = |each: &Classified| Prediction {
            top5: top5(&each.probabilities),
            probability: each.probabilities.iter().copied().reduce(f32::max),
            found: each.found.map(|found| found.object),
        };
        Ok(Predictions(classified.iter().map(prediction).collect()))
    }
}

pub struct Svm {
    classes: Vec<String>,
    extractor: Extractor,
    model: fieldmark_svm::Model,
}

impl Svm {
    fn load(machine: &Machine, card: SvmCard) -> Result<Self, Fault> {
        if card.settings.backbone.is_some() && card.views != views::VERSION {
            return Err(Fault::OtherViews);
        }
        let read = |blob: &Blob| machine.runtime.block_on(blob.read(&machine.store));
        let vocabularies = card.vocabularies.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            extractor: Extractor::new(
                machine,
                &card.settings,
                &vocabularies,
                card.backbone.as_ref(),
            )?,
            model: fieldmark_svm::Model::from_bytes(&read(&card.svm)?)?,
            classes: card.classes,
        })
    }

    fn classify(&self, rows: &[f32]) -> Result<Vec<Classified>, Fault> {
        let classified = |row: &[f32]| Classified { probabilities: row.to_vec(), found: None };
        Ok(self.model.probabilities(rows)?.chunks(self.classes.len()).map(classified).collect())
    }
}

pub struct Network {
    card: ModelCard,
    /// Those that place its views.
    boxes: Boxes,
    classifier: Classifier,
    detector: Option<Detector>,
}

impl Network {
    fn load(machine: &Machine, card: ModelCard, boxing: Boxing) -> Result<Self, Fault> {
        let weights = machine.runtime.block_on(card.weights.read(&machine.store))?;
        let spec = network::network_spec(&card.settings, card.classes.len());
        let classifier = Classifier::load(&spec, &machine.devices, &weights)?;
        let boxes = if boxing == Boxing::Never { Boxes::None } else { card.settings.view_boxes() };
        let detects = boxing == Boxing::Always || boxes == Boxes::Detected;
        let detector = card.detector.as_ref().filter(|_| detects);
        let detector = detector.map(|card| Detector::load(machine, card)).transpose()?;
        Ok(Self { card, boxes, classifier, detector })
    }

    fn classify(&mut self, photos: &[Photo]) -> Result<Vec<Classified>, Fault> {
        let mut classified = Vec::new();
        for photos in photos.chunks(self.classifier.images_in_a_pass().div_ceil(2)) {
            let found = self.detect(photos)?;
            let boxed = Vec::from_iter(photos.iter().zip(&found).map(|(photo, found)| {
                let object = match self.boxes {
                    Boxes::Annotations => photo.object,
                    Boxes::Detected => found.map(|found| found.object),
                    Boxes::None => None,
                };
                Photo { object, ..*photo }
            }));
            let rows = probabilities(&mut self.classifier, self.card.settings.crop(), &boxed)?;
            let rows = rows.into_iter().zip(found);
            classified
                .extend(rows.map(|(probabilities, found)| Classified { probabilities, found }));
        }
        Ok(classified)
    }

    fn detect(&mut self, photos: &[Photo]) -> Result<Vec<Option<Found>>, Fault> {
        let Some(detector) = &mut self.detector else {
            return Ok(vec![None; photos.len()]);
        };
        let findings =
            detector.detect(&Vec::from_iter(photos.iter().map(|photo| (photo.jpeg, None))))?;
        let found = |(photo, found): (&Photo, Finding)| {
            found.map(Some).map_err(Fault::in_picture(photo.image))
        };
        photos.iter().zip(findings).map(found).collect()
    }
}

/// `[photos, classes]`, from the test views around each photo's box.
pub fn probabilities(
    classifier: &mut Classifier,
    spec: CropSpec,
    photos: &[Photo],
) -> Result<Vec<Vec<f32>>, Fault> {
    let views = photos.par_iter().map(|&Photo { image, jpeg, object }| {
        let mut views = Vec::new();
        let count = with_cropper(|cropper| cropper.test_views(spec, jpeg, object, &mut views));
        Ok((count.map_err(Fault::in_picture(image))?, views))
    });
    let (counts, views): (Vec<usize>, Vec<Vec<u8>>) = views.collect::<Result<_, Fault>>()?;
    let logits = network::outputs(classifier, spec, &views.concat())?;
    let mut rows = logits.chunks(logits.len() / counts.iter().sum::<usize>());
    let mean = |count| mean_softmax(&Vec::from_iter(rows.by_ref().take(count)));
    Ok(counts.into_iter().map(mean).collect())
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

/// A class that an SVM had no picture of is never among them.
pub fn top5(probabilities: &[f32]) -> Vec<u32> {
    let mut classes = Vec::from_iter(0..probabilities.len() as u32);
    classes.retain(|&class| probabilities[class as usize] != 0.0);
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
        assert_eq!(top5(&[0.25, 0.0, 0.75]), [2, 0]);
    }
}
