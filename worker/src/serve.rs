//! Predicts for clients that are waiting, with the models that they asked for last kept loaded.

use fieldmark_common::{
    Blob,
    labels::Found,
    task::{Output, ServeWork},
};
use fieldmark_imaging::{Size, packed::unannotated};
use fieldmark_proto as pb;
use rayon::prelude::*;

use crate::{
    fault::Fault,
    inference::{Guess, Model, Verdict},
    machine::Machine,
};

const WARM_MODELS: usize = 4;

/// By their cards, the last used last.
#[derive(Default)]
pub struct Warm(Vec<(Blob, Model)>);

impl Warm {
    /// The model is taken out for the task, so a failure leaves nothing half changed behind.
    pub fn serve(&mut self, machine: &Machine, work: &ServeWork) -> Result<Output, Fault> {
        let mut model = match self.0.iter().position(|(card, _)| *card == work.model) {
            Some(at) => self.0.remove(at).1,
            None => {
                self.0.drain(..self.0.len().saturating_sub(WARM_MODELS - 1));
                Model::load(machine, &work.model, work.is_detector)?
            }
        };
        let packed: Vec<_> = work.photos.par_iter().map(|photo| unannotated(photo)).collect();
        let sound = packed.iter().flatten().map(|(jpeg, size)| ("a photo", &jpeg[..], *size));
        let mut verdicts = model.run(machine, &Vec::from_iter(sound))?.into_iter();
        self.0.push((work.model.clone(), model));
        let answers = packed.into_iter().map(|packed| match packed {
            Ok((_, size)) => Ok(response(verdicts.next().expect("one a sound photo"), size)),
            Err(cause) => Err(cause.to_string()),
        });
        Ok(Output::Served(answers.collect()))
    }
}

fn response(Verdict { top5, object }: Verdict, picture: Size) -> pb::PredictResponse {
    let guess = |Guess { label, probability }| pb::Guess { label, probability };
    pb::PredictResponse {
        top5: top5.into_iter().map(guess).collect(),
        detection: object.map(|(object, score)| Found { object, score, picture }.into()),
    }
}
