//! Turns one picture's file into the JPEG that is stored.

use bytes::Bytes;
use fieldmark_common::dataset::{Journal, NewSample, Pixels, Split};
use fieldmark_imaging::{
    Header, Size,
    packed::{encode, stored_size},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    copies,
    entry::Entry,
    object::{Choice, choose},
    source::Unusable,
};

pub struct Prepared<'a> {
    pub sample: NewSample,
    pub pixels: Pixels,
    pub header: Header,
    pub choice: Choice<'a>,
}

/// A picture that the journal has is not decoded.
pub fn prepare<'a>(
    entry: &'a Entry,
    bytes: Bytes,
    journal: &Journal,
) -> Result<Prepared<'a>, Unusable> {
    let header @ Header { size: original, .. } = Header::read(&bytes)?;
    let choice = choose(entry, &header);
    let sample = NewSample {
        image: entry.image.clone(),
        class: choice.class.cloned(),
        split: entry.split.unwrap_or(Split::Train),
        original,
        packed: stored_size(original, choice.object),
        object: choice.object,
        fingerprint: xxh3_64(&bytes),
    };
    let pixels = match journal.find(&sample) {
        Some(likeness) => Pixels { jpeg: None, likeness },
        None => convert(&bytes, header, sample.packed)?,
    };
    Ok(Prepared { sample, pixels, header, choice })
}

fn convert(bytes: &[u8], header: Header, packed: Size) -> Result<Pixels, Unusable> {
    let (jpeg, picture) = encode(bytes, header, packed)?;
    Ok(Pixels { jpeg: Some(jpeg), likeness: copies::likeness(&picture)? })
}
