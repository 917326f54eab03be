//! The part of a batch that a replica is given at a time.

use crate::network::Network;
use crate::{BOX_OUTPUTS, Edges, Error, Sum};

/// A fixed part of a batch, with its own batch-norm statistics.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    /// `[samples, side, side, 3]`, RGB.
    pub pixels: &'a [u8],
    pub targets: Targets<'a>,
    /// One a sample.
    pub dropout_seeds: &'a [u64],
}

impl Lane<'_> {
    /// Once it is checked.
    pub(crate) fn images(&self) -> usize {
        self.dropout_seeds.len()
    }

    pub(crate) fn check(&self, network: &Network) -> Result<(), Error> {
        let images = network.count_images(self.pixels)?;
        let (classes, seeds) = (network.classes, self.dropout_seeds.len());
        let labels = match self.targets {
            Targets::Classes(labels) => {
                if let Some(&label) = labels.iter().find(|&&label| label as usize >= classes) {
                    return Err(Error::Label { label, classes });
                }
                labels.len()
            }
            Targets::Boxes(boxes) => {
                let name = "a box regressor's outputs";
                Error::require(classes == BOX_OUTPUTS, name, "5", classes as f64)?;
                boxes.len()
            }
        };
        if labels != images || seeds != images {
            return Err(Error::Lane { images, labels, seeds });
        }
        Ok(())
    }
}

/// What a lane should give, one a sample.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    Classes(&'a [u32]),
    /// For a network of [`BOX_OUTPUTS`] classes.
    Boxes(&'a [Edges]),
}

/// How far a lane has come in a round of local steps.
#[derive(Clone, Copy, Default)]
pub struct Position<'a> {
    /// Whether it starts from a forecast, made before the last round's update was known.
    pub is_early: bool,
    /// Whether that update has been applied since.
    pub is_behind: bool,
    /// Its gradients so far, which have moved it from there.
    pub sum: Option<&'a Sum>,
    pub steps: u32,
    pub rate: f32,
}

impl Position<'_> {
    pub(crate) fn is_start(&self) -> bool {
        !self.is_early && self.sum.is_none()
    }
}
