//! What labelling takes and makes: batches of uploaded pictures, and pages of labels.

use std::collections::HashMap;

use bytes::Bytes;
use fieldmark_imaging::{PixelBox, Size};
use fieldmark_proto as pb;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::{
    Blob, Store,
    document::{Document, Error, check_format},
    store::Key,
};

/// With names of 1 KiB, a page still fits a gRPC message of 4 MiB.
pub const PAGE: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub image: String,
    pub class: Option<String>,
    /// XXH3-64 of the original file, by which a picture is found in any dataset.
    pub fingerprint: u64,
    /// Or why the picture could not be read.
    pub found: Result<Found, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// In pixels of the upright original.
    pub object: PixelBox,
    pub score: f32,
    pub picture: Size,
}

#[derive(Serialize, Deserialize)]
pub struct Labels(pub Vec<Label>);

impl Document for Labels {
    const FORMAT: u32 = 1;
}

impl Labels {
    /// The labels of several objects, in order.
    pub async fn read_all(store: &Store, blobs: Vec<Blob>) -> Result<Vec<Label>, Error> {
        let read =
            |blob: Blob| async move { blob.read_document(store).await.map(|Self(part)| part) };
        futures::stream::iter(blobs).map(read).buffered(16).try_concat().await
    }
}

/// A label job's result: errors first, then boxes by ascending score, [`PAGE`] to a page.
#[derive(Serialize, Deserialize)]
pub struct LabelIndex {
    pub pages: Vec<Blob>,
}

impl Document for LabelIndex {
    const FORMAT: u32 = 1;
}

impl LabelIndex {
    pub async fn labels(store: &Store, index: &Blob) -> Result<Vec<Label>, Error> {
        Labels::read_all(store, index.read_document::<Self>(store).await?.pages).await
    }

    /// Each box by its picture's fingerprint.
    pub async fn boxes(store: &Store, index: &Blob) -> Result<HashMap<u64, PixelBox>, Error> {
        let labels = Self::labels(store, index).await?.into_iter();
        Ok(labels.filter_map(|label| Some((label.fingerprint, label.found.ok()?.object))).collect())
    }
}

impl From<Found> for pb::Detection {
    fn from(found: Found) -> Self {
        let ([x1, y1, x2, y2], Size { width, height }) = (found.object.into(), found.picture);
        Self { r#box: Some(pb::PixelBox { x1, y1, x2, y2 }), score: found.score, width, height }
    }
}

impl From<Label> for pb::Label {
    fn from(label: Label) -> Self {
        let result = label.found.map_or_else(pb::label::Result::Error, |found| {
            pb::label::Result::Detection(found.into())
        });
        Self { image: label.image, result: Some(result) }
    }
}

/// Names and files as a client sent them. It is stored in postcard, after its format's number.
pub struct Batch<'a>(pub Vec<(&'a str, &'a [u8])>);

impl<'a> Batch<'a> {
    const FORMAT: u32 = 1;

    pub fn encode(&self) -> Bytes {
        postcard::to_allocvec(&(Self::FORMAT, &self.0)).expect("a batch is plain data").into()
    }

    pub fn decode(key: &Key, bytes: &'a [u8]) -> Result<Self, Error> {
        let malformed = |cause| Error::malformed(key, cause);
        let (format, rest) = postcard::take_from_bytes(bytes).map_err(malformed)?;
        check_format(key, format, Self::FORMAT)?;
        postcard::from_bytes(rest).map(Self).map_err(malformed)
    }
}
