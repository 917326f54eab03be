//! Small copies of a dataset's pictures.

use std::collections::BTreeSet;

use anyhow::Result;
use fieldmark_common::{
    Store,
    dataset::{Dataset, Sample},
};
use fieldmark_imaging::{Picture, PixelBox};
use fieldmark_report::{Jpeg, Photo};

/// The photos in one gallery.
pub const GALLERY: usize = 12;
const LONGEST_SIDE: u32 = 360;
const QUALITY: u8 = 72;

/// The packed JPEG of each sample. One shard is held at a time.
pub async fn fetch(store: &Store, dataset: &Dataset, samples: &[&Sample]) -> Result<Vec<Vec<u8>>> {
    let mut jpegs = vec![Vec::new(); samples.len()];
    for index in BTreeSet::from_iter(samples.iter().map(|sample| sample.shard)) {
        let shard = dataset.manifest.shards[index as usize].fetch(store).await?;
        for (jpeg, sample) in jpegs.iter_mut().zip(samples).filter(|(_, s)| s.shard == index) {
            *jpeg = sample.jpeg(&shard).into();
        }
    }
    Ok(jpegs)
}

/// Each sample with its given box, and with a detected one that is in pixels of the original.
pub async fn gallery(
    store: &Store,
    dataset: &Dataset,
    chosen: impl Iterator<Item = (&Sample, Option<PixelBox>)>,
) -> Result<Vec<Photo>> {
    let (samples, detected): (Vec<_>, Vec<_>) = chosen.take(GALLERY).unzip();
    let jpegs = fetch(store, dataset, &samples).await?;
    let each = samples.iter().zip(jpegs).zip(detected);
    each.map(|((sample, jpeg), detected)| photo(sample, &small(sample, &jpeg)?, detected)).collect()
}

pub fn small(sample: &Sample, jpeg: &[u8]) -> Result<Picture> {
    Ok(Picture::decode_resized(jpeg, sample.packed.within(LONGEST_SIDE))?)
}

pub fn photo(sample: &Sample, small: &Picture, detected: Option<PixelBox>) -> Result<Photo> {
    Ok(Photo {
        image: sample.image.clone(),
        jpeg: encoded(small)?,
        size: [sample.original.width, sample.original.height],
        given: sample.object.map(Into::into),
        detected: detected.map(Into::into),
    })
}

pub fn encoded(picture: &Picture) -> Result<Jpeg> {
    Ok(Jpeg(picture.to_jpeg(QUALITY)?))
}
