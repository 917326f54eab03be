//! A trained model of any kind on loose pictures, on a worker or in the caller's own process.

use fieldmark_common::{Blob, Store, labels::Found};
use fieldmark_imaging::{PixelBox, Size};
use serde::Serialize;

use crate::{
    Error, Options,
    detector::{Detector, Finding},
    fault::Fault,
    machine::Machine,
    predict::{Boxing, Classified, Photo, Predictor, top5},
};

#[derive(Serialize)]
pub struct Guess {
    pub label: String,
    pub probability: f32,
}

pub struct Verdict {
    /// Likeliest first. A detector has none.
    pub top5: Vec<Guess>,
    /// In pixels of the upright original, with the detector's score.
    pub object: Option<(PixelBox, f32)>,
}

pub enum Model {
    Classifier(Predictor),
    Detector(Detector),
}

/// Needs no cluster.
pub struct Inference {
    machine: Machine,
    model: Model,
}

impl Inference {
    pub fn load(
        store: Store,
        options: Options,
        card: &Blob,
        is_detector: bool,
    ) -> Result<Self, Error> {
        let machine = options.machine(store)?;
        let model = machine.compute(|| Model::load(&machine, card, is_detector))?;
        Ok(Self { machine, model })
    }

    /// Each picture is its name, its JPEG as `pack` would store it, and the size of its original.
    pub fn run(&mut self, pictures: &[(&str, &[u8], Size)]) -> Result<Vec<Verdict>, Fault> {
        let Self { machine, model } = self;
        machine.compute(|| model.run(machine, pictures))
    }
}

impl Model {
    pub fn load(machine: &Machine, card: &Blob, is_detector: bool) -> Result<Self, Fault> {
        match is_detector {
            true => Detector::load(machine, card).map(Self::Detector),
            false => Predictor::load(machine, card, Boxing::Always).map(Self::Classifier),
        }
    }

    /// As [`Inference::run`].
    pub fn run(
        &mut self,
        machine: &Machine,
        pictures: &[(&str, &[u8], Size)],
    ) -> Result<Vec<Verdict>, Fault> {
        match self {
            _ if pictures.is_empty() => Ok(Vec::new()),
            Self::Detector(detector) => {
                let files = pictures.iter().map(|&(_, jpeg, original)| (jpeg, Some(original)));
                let verdict = |(&(image, ..), found): (&(&str, _, _), Finding)| {
                    let Found { object, score, .. } = found.map_err(Fault::in_picture(image))?;
                    Ok(Verdict { top5: Vec::new(), object: Some((object, score)) })
                };
                pictures.iter().zip(detector.detect(&Vec::from_iter(files))?).map(verdict).collect()
            }
            Self::Classifier(predictor) => {
                let photos =
                    pictures.iter().map(|&(image, jpeg, _)| Photo { image, jpeg, object: None });
                let classified = predictor.classify(machine, &Vec::from_iter(photos))?;
                let verdict = |(&(_, _, original), Classified { probabilities, found }): (
                    &(_, _, Size),
                    _,
                )| {
                    let guess = |class: u32| Guess {
                        label: predictor.classes()[class as usize].clone(),
                        probability: probabilities[class as usize],
                    };
                    Verdict {
                        top5: top5(&probabilities).into_iter().map(guess).collect(),
                        object: found.map(|found| {
                            (found.object.scaled(found.picture, original), found.score)
                        }),
                    }
                };
                Ok(pictures.iter().zip(classified).map(verdict).collect())
            }
        }
    }
}
