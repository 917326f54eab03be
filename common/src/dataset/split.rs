//! The parts of a dataset, and what people call them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Split {
    Train,
    Validation,
    Test,
    /// Training or validation pictures that are also in a later split.
    Duplicate,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a split; use train, validation or test")]
pub struct UnknownSplit(String);

impl Split {
    pub const ALL: [Self; 4] = [Self::Train, Self::Validation, Self::Test, Self::Duplicate];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Validation => "validation",
            Self::Test => "test",
            Self::Duplicate => "duplicate",
        }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Split {
    type Err = UnknownSplit;

    fn from_str(text: &str) -> Result<Self, UnknownSplit> {
        match text.to_ascii_lowercase().as_str() {
            "train" | "training" | "trainval" => Ok(Self::Train),
            "validation" | "validate" | "valid" | "val" | "dev" => Ok(Self::Validation),
            "test" | "testing" => Ok(Self::Test),
            _ => Err(UnknownSplit(text.into())),
        }
    }
}
