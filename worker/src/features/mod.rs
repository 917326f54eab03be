//! From pictures to the rows that SVMs take: each feature's vector, end to end.
//!
//! A dataset's vectors go through the [`cache`], one object for each feature and part, as
//! little-endian `f32` in `[pictures, length]`. Whoever misses one computes it, so the stage that
//! encodes only spreads that work over the workers.

mod cache;
mod frozen;
pub mod views;
pub mod vocabulary;

use std::ops::Range;

use bytes::Bytes;
use fieldmark_common::{
    Blob, Digest,
    settings::{Feature, SvmSettings},
};
use fieldmark_descriptors::{Subject, VERSION, Vocabulary};
use fieldmark_imaging::Picture;
use fieldmark_svm::{Channel, Kind};
use rayon::prelude::*;

use self::frozen::Frozen;
use crate::{fault::Fault, machine::Machine, mapper::Selected, predict::Photo};

/// The signed power that a network's features are raised to.
const POWER: f32 = 0.5;

/// One feature's place in a row.
#[derive(Clone, Copy)]
struct Column {
    feature: Feature,
    length: usize,
    /// Of the vocabulary, or of the network and its views.
    source: Digest,
}

pub struct Extractor {
    /// The hand-made ones, and then the network's.
    columns: Vec<Column>,
    vocabularies: Vec<Vocabulary>,
    frozen: Option<Frozen>,
}

impl Extractor {
    /// `backbone` is the card of one that a job trained.
    pub fn new(
        machine: &Machine,
        settings: &SvmSettings,
        vocabularies: &[Bytes],
        backbone: Option<&Blob>,
    ) -> Result<Self, Fault> {
        let mut extractor = Self { columns: Vec::new(), vocabularies: Vec::new(), frozen: None };
        for (feature, bytes) in settings.hand_made().zip(vocabularies) {
            let vocabulary = Vocabulary::from_bytes(bytes)?;
            let source = Digest::of(&[&VERSION.to_le_bytes(), &bytes[..]].concat());
            extractor.columns.push(Column { feature, length: vocabulary.dimensions(), source });
            extractor.vocabularies.push(vocabulary);
        }
        if settings.backbone.is_some() {
            let frozen = Frozen::new(machine, settings, backbone)?;
            let (length, source) = (frozen.width(), frozen.source);
            extractor.columns.push(Column { feature: Feature::Cnn, length, source });
            extractor.frozen = Some(frozen);
        }
        Ok(extractor)
    }

    pub fn channels(&self) -> Vec<Channel> {
        let channel = |&Column { feature, length, .. }: &Column| {
            let kind = match feature {
                Feature::Hsv | Feature::Hog | Feature::Sift => Kind::Histogram,
                Feature::Cnn => Kind::Dense { power: POWER },
                Feature::Llc => Kind::Linear,
            };
            Channel { name: feature.to_string(), kind, length }
        };
        self.columns.iter().map(channel).collect()
    }

    /// The rows of pictures that belong to no dataset.
    pub fn rows(&mut self, machine: &Machine, photos: &[Photo]) -> Result<Vec<f32>, Fault> {
        let blocks = self.compute(machine, &vec![true; self.columns.len()], photos)?;
        Ok(self.side_by_side(&blocks))
    }

    /// The rows of a part. If the store has them all, no picture is even fetched.
    pub fn rows_of_part(
        &mut self,
        machine: &Machine,
        selected: &mut Selected,
        part: &Range<u64>,
    ) -> Result<Vec<f32>, Fault> {
        let pictures = selected.pictures;
        let keys = Vec::from_iter(self.columns.iter().map(|column| {
            let source = (column.source, pictures.selection, part);
            cache::key(&pictures.dataset, column.feature, "rows", source)
        }));
        let stored =
            keys.iter().map(|key| cache::get(machine, key)).collect::<Result<Vec<_>, _>>()?;
        let wanted = Vec::from_iter(stored.iter().map(Option::is_none));
        let mut computed = vec![Vec::new(); keys.len()];
        if wanted.contains(&true) {
            let items = selected.part(machine, part)?;
            computed =
                self.compute(machine, &wanted, &Vec::from_iter(items.iter().map(Photo::from)))?;
        }
        let block = |((key, stored), computed): ((_, Option<Bytes>), _)| {
            stored.map_or_else(|| cache::keep(machine, key, computed), Ok)
        };
        let blocks = keys.iter().zip(stored).zip(computed).map(block);
        Ok(self.side_by_side(&blocks.collect::<Result<Vec<_>, _>>()?))
    }

    /// One block a column, which is empty unless it is wanted. A picture is decoded and segmented
    /// once for all of them.
    fn compute(
        &mut self,
        machine: &Machine,
        wanted: &[bool],
        photos: &[Photo],
    ) -> Result<Vec<Vec<u8>>, Fault> {
        let Self { vocabularies, frozen, .. } = self;
        let mut frozen = frozen.as_mut().filter(|_| wanted[vocabularies.len()]);
        let viewer = frozen.as_ref().map(|frozen| frozen.viewer);
        let describe = |photo: &Photo| -> Result<_, fieldmark_imaging::Error> {
            let picture = Picture::decode(photo.jpeg)?;
            let subject = Subject::new(&picture);
            let vectors = vocabularies.iter().zip(wanted).map(|(vocabulary, &is_wanted)| {
                if is_wanted { subject.features(vocabulary) } else { Vec::new() }
            });
            let views = viewer.map(|viewer| viewer.views(&picture, &subject)).transpose()?;
            Ok((Vec::from_iter(vectors), views.unwrap_or_default()))
        };
        let at_once = match &mut frozen {
            Some(frozen) => frozen.pictures_in_a_pass(machine)?,
            None => photos.len(),
        };
        let mut blocks = vec![Vec::new(); wanted.len()];
        for photos in photos.chunks(at_once.max(rayon::current_num_threads())) {
            let described = photos
                .par_iter()
                .with_max_len(1)
                .map(|photo| describe(photo).map_err(Fault::in_picture(photo.image)));
            let (vectors, views): (Vec<_>, Vec<_>) = described.collect::<Result<_, Fault>>()?;
            for picture in vectors {
                blocks.iter_mut().zip(picture).for_each(|(block, vector)| append(block, &vector));
            }
            if let Some(frozen) = &mut frozen {
                append(
                    &mut blocks[vocabularies.len()],
                    &frozen.features(machine, &views.concat())?,
                );
            }
        }
        Ok(blocks)
    }

    fn side_by_side(&self, blocks: &[impl AsRef<[u8]>]) -> Vec<f32> {
        let blocks = Vec::from_iter(blocks.iter().map(|block| block.as_ref().as_chunks::<4>().0));
        let mut rows = Vec::with_capacity(blocks.iter().map(|block| block.len()).sum());
        for picture in 0..blocks[0].len() / self.columns[0].length {
            for (block, &Column { length, .. }) in blocks.iter().zip(&self.columns) {
                rows.extend(
                    block[picture * length..][..length].iter().copied().map(f32::from_le_bytes),
                );
            }
        }
        rows
    }
}

fn append(block: &mut Vec<u8>, values: &[f32]) {
    block.extend(values.iter().flat_map(|value| value.to_le_bytes()));
}
