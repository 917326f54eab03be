//! What a layout's reader says about a picture, before the picture is opened.

use std::{fmt, sync::Arc};

use fieldmark_common::dataset::Split;
use fieldmark_imaging::Size;
use unicode_normalization::UnicodeNormalization;

use crate::{Error, object::Object};

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Relative to the source, with forward slashes.
    pub image: String,
    /// The whole picture's. Without it, the salient object's counts.
    pub class: Option<String>,
    pub split: Option<Split>,
    pub objects: Vec<Object>,
    /// The size of the picture that the boxes were drawn on.
    pub stated: Option<Size>,
    /// Where annotations name the picture, if any do.
    pub place: Option<Place>,
}

impl Entry {
    /// Whether a model could be trained or scored on it.
    pub fn is_annotated(&self) -> bool {
        self.class.is_some() || !self.objects.is_empty()
    }

    /// A row is an object, or a picture that has none.
    pub fn rows(&self) -> usize {
        self.objects.len().max(self.place.is_some().into())
    }
}

/// A size as annotations state it. Tools write zeros where they do not know it.
pub fn stated_size(width: Option<f64>, height: Option<f64>) -> Option<Size> {
    Some(Size::new(width?.round() as u32, height?.round() as u32)).filter(|size| size.area() > 0)
}

/// A class's name with accents composed and spacing tidied, so that names which look the same are
/// the same. `None` if nothing is left.
pub fn class_name(written: &str) -> Option<String> {
    let words = written.split(|c: char| c.is_whitespace() || c.is_control());
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    (!name.is_empty()).then(|| name.nfc().collect())
}

/// A line of an annotation file, or a record of a MAT file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

impl Place {
    pub fn new(file: &str, line: u64) -> Self {
        Self { file: file.into(), line }
    }

    pub fn error(&self, cause: impl Into<String>) -> Error {
        Error::Annotation { file: self.file.to_string(), line: self.line, cause: cause.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
