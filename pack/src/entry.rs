//! What a layout's reader says about a picture, before the picture is opened.

use std::{fmt, sync::Arc};

use fieldmark_common::dataset::Split;
use fieldmark_imaging::{PixelBox, Size};
use unicode_normalization::UnicodeNormalization;

use crate::Error;

/// A box is clipped if it passes an edge by up to this share of the picture's side, or by up to
/// [`SLACK_PIXELS`]. One that goes further was probably drawn on another picture.
const SLACK: f64 = 0.1;
const SLACK_PIXELS: f64 = 2.0;

#[derive(Clone, Debug)]
pub struct Entry {
    /// Relative to the source, with forward slashes.
    pub image: String,
    pub class: Option<String>,
    pub split: Split,
    pub object: Option<GivenBox>,
}

impl Entry {
    /// Whether a model could be trained or scored on it.
    pub fn is_annotated(&self) -> bool {
        self.class.is_some() || self.object.is_some()
    }
}

/// A class's name with accents composed and spacing tidied, so that names which look the same are
/// the same. `None` if nothing is left.
pub fn class_name(written: &str) -> Option<String> {
    let words = written.split(|c: char| c.is_whitespace() || c.is_control());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    (!name.is_empty()).then(|| name.nfc().collect())
}

/// A line of an annotation file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

impl Place {
    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error::Annotation { file: self.file.to_string(), line: self.line, cause: cause.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A box as it was written, not yet checked against its picture.
#[derive(Clone, Debug)]
pub struct GivenBox {
    /// `[x1, y1, x2, y2]`, finite.
    pub corners: [f64; 4],
    pub place: Place,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BoxFault {
    #[error("is empty or inverted")]
    Empty,
    #[error("reaches well outside the {0} picture, which may have been resized since")]
    Outside(Size),
}

impl GivenBox {
    pub fn area(&self) -> f64 {
        let [x1, y1, x2, y2] = self.corners;
        (x2 - x1).max(0.0) * (y2 - y1).max(0.0)
    }

    /// Rounds to whole pixels and clips.
    pub fn fit(&self, picture: Size) -> Result<PixelBox, BoxFault> {
        let [x1, y1, x2, y2] = self.corners.map(f64::round);
        if x2 <= x1 || y2 <= y1 {
            return Err(BoxFault::Empty);
        }
        let near = |start: f64, end: f64, extent: f64| {
            (-start).max(end - extent) <= (extent * SLACK).max(SLACK_PIXELS)
        };
        // The casts take negative values to 0.
        PixelBox::new(x1 as u32, y1 as u32, x2 as u32, y2 as u32)
            .ok()
            .filter(|_| near(x1, x2, picture.width.into()) && near(y1, y2, picture.height.into()))
            .and_then(|object| object.clipped(picture))
            .ok_or(BoxFault::Outside(picture))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_a_little_past_the_edge_is_clipped_and_one_far_past_it_is_refused() {
        let picture = Size::new(100, 50);
        let fit = |corners| {
            let place = Place { file: "a.csv".into(), line: 2 };
            GivenBox { corners, place }.fit(picture).map(<[u32; 4]>::from)
        };
        assert_eq!(fit([-3.0, 0.6, 110.0, 20.4]), Ok([0, 1, 100, 20]));
        assert_eq!(fit([0.0, 0.0, 50.0, 56.0]), Err(BoxFault::Outside(picture)));
        assert_eq!(fit([100.0, 0.0, 105.0, 9.0]), Err(BoxFault::Outside(picture)));
        assert_eq!(fit([-5.0, 0.0, -1.0, 9.0]), Err(BoxFault::Outside(picture)));
        assert_eq!(fit([30.0, 0.0, 20.0, 9.0]), Err(BoxFault::Empty));
    }
}
