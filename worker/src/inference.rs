//! A trained model in the caller's own process, with no cluster.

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

enum Model {
    Classifier(Predictor),
    Detector(Detector),
}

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
        let model = machine.compute(|| match is_detector {
            true => Detector::load(&machine, card).map(Model::Detector),
            false => Predictor::load(&machine, card, Boxing::Always).map(Model::Classifier),
        })?;
        Ok(Self { machine, model })
    }

    /// Each picture is its name, its JPEG as `pack` would store it, and the size of its original.
    pub fn run(&mut self, pictures: &[(&str, &[u8], Size)]) -> Result<Vec<Verdict>, Fault> {
        let Self { machine, model } = self;
        machine.compute(|| match model {
            _ if pictures.is_empty() => Ok(Vec::new()),
            Model::Detector(detector) => {
                let files = pictures.iter().map(|&(_, jpeg, original)| (jpeg, Some(original)));
                let verdict = |(&(image, ..), found): (&(&str, _, _), Finding)| {
                    let Found { object, score, .. } = found.map_err(Fault::in_picture(image))?;
                    Ok(Verdict { top5: Vec::new(), object: Some((object, score)) })
                };
                pictures.iter().zip(detector.detect(&Vec::from_iter(files))?).map(verdict).collect()
            }
            Model::Classifier(predictor) => {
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
        })
    }
}
