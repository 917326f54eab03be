//! The kinds of hand-made feature.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::{hog, hsv, sift};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// A bag of the foreground's colours.
    Hsv,
    /// A bag of upright blocks of gradients, for shape.
    Hog,
    /// A bag of rotation-invariant patches, for texture.
    Sift,
    /// Upright patches of the object's box, coded by LLC and pooled over a spatial pyramid.
    Llc,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Hsv, Self::Hog, Self::Sift, Self::Llc];

    /// The usual size of the vocabulary.
    pub fn words(self) -> usize {
        match self {
            Self::Hsv => 1000,
            Self::Hog => 1500,
            Self::Sift => 3000,
            Self::Llc => 2048,
        }
    }

    /// The bytes in one descriptor.
    pub fn descriptor_len(self) -> usize {
        match self {
            Self::Hsv => hsv::LEN,
            Self::Hog => hog::LEN,
            Self::Sift | Self::Llc => sift::LEN,
        }
    }
}
