//! The detector: a picture in, its one salient object out.

use fieldmark_envelope::Format;
use fieldmark_imaging::{Picture, PixelBox};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    cascade::{Ranking, STAGES, Stage},
    features::Channels,
    relocate::{Relocator, STARTS, STEPS},
    resize::{MAX_SIDE, mirrored, reduced},
    selective_search,
};

/// Also of what training keeps between rounds. The version rises with any change to the body, or to
/// the features that its weights apply to.
pub(crate) const FORMAT: Format = Format { magic: b"FMRL", version: 1, name: "detector" };

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Detection {
    /// In the pixels of the picture given.
    pub object: PixelBox,
    /// From 0 to 1, and comparable between pictures: higher where the box is likelier to be right.
    pub score: f32,
}

/// A trained detector, made by [`crate::training`].
#[derive(Clone, Debug)]
pub struct Detector(Model);

impl Detector {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let model = Model::from_bytes(bytes)?;
        if model.is_complete() { Ok(Self(model)) } else { Err(Error::Unfinished) }
    }

    /// Answers for any picture, even one with nothing in it. Shares its work with any idle threads
    /// of the current rayon pool, which changes no bit of the result.
    pub fn detect(&self, picture: &Picture) -> Detection {
        let small = reduced(picture, self.0.side);
        let mut ranking = Ranking::new(selective_search(&small));
        let rank = || {
            let channels = Channels::new(&small);
            for stage in &self.0.stages {
                ranking.advance(stage, &channels, STARTS);
            }
            channels
        };
        let (channels, mirror) = rayon::join(rank, || Channels::new(&mirrored(&small)));
        let (window, score) = self.0.relocator.settle(&channels, &mirror, &ranking.best(STARTS));
        Detection { object: window.to_pixels(small.size(), picture.size()), score }
    }
}

/// As much of a detector as has been trained. Its parts are trained in this order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Model {
    /// Larger pictures are reduced to this longer side.
    pub side: u32,
    pub stages: Vec<Stage>,
    pub relocator: Relocator,
}

impl Model {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let model: Self = FORMAT.read(bytes)?;
        let sound = (1..=MAX_SIDE).contains(&model.side)
            && model.stages.iter().all(Stage::is_sound)
            && model.relocator.is_sound();
        if sound { Ok(model) } else { Err(FORMAT.damaged().into()) }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.write(self)
    }

    fn is_complete(&self) -> bool {
        self.stages.len() == STAGES
            && self.relocator.steps.len() == STEPS
            && self.relocator.judge.is_some()
    }
}

#[cfg(test)]
mod tests;
