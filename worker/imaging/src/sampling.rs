//! The names of the crop samplers.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sampling {
    /// Every position of a fixed-size crop is equally likely. Boxes are ignored.
    Uniform,
    /// Object-centric: a fixed-size crop is as likely as its overlap with the box is large.
    Ocs,
    /// The window follows the box in size and shape as well as in position.
    Zoom,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a sampler; use uniform, ocs or zoom")]
pub struct UnknownSampling(String);

impl Sampling {
    pub const ALL: [Self; 3] = [Self::Uniform, Self::Ocs, Self::Zoom];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Ocs => "ocs",
            Self::Zoom => "zoom",
        }
    }
}

impl fmt::Display for Sampling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Sampling {
    type Err = UnknownSampling;

    fn from_str(text: &str) -> Result<Self, UnknownSampling> {
        let named = |sampling: &Self| sampling.as_str().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or_else(|| UnknownSampling(text.into()))
    }
}
