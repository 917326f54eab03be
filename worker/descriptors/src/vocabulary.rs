//! The words of one kind of descriptor, and a picture's vector in their terms.

use fieldmark_envelope::Format;

use crate::{Error, Kind, MAX_WORDS, VERSION, kmeans, llc, nearest::Index};

const FORMAT: Format = Format { magic: b"FMVO", version: VERSION, name: "vocabulary" };

/// What a descriptor gives to its nearest words, in order. With one vote, two pictures whose
/// descriptors fall on either side of a border between words would have nothing in common.
const VOTES: [u64; 5] = [100, 70, 49, 34, 24];

pub struct Vocabulary {
    kind: Kind,
    /// How many were asked for. Those that could not be learnt are never used.
    words: usize,
    centres: Vec<u8>,
    index: Index,
}

impl Vocabulary {
    /// Clusters `descriptors`, which are the results of [`crate::Subject::sample`] end to end.
    ///
    /// Too few descriptors give fewer words, and none give one; the features keep their length.
    pub fn learn(kind: Kind, descriptors: &[u8], words: usize, seed: u64) -> Result<Self, Error> {
        let len = kind.descriptor_len();
        if !(1..=MAX_WORDS).contains(&words) {
            return Err(Error::Words(words));
        }
        if !descriptors.len().is_multiple_of(len) {
            return Err(Error::Ragged { kind, bytes: descriptors.len() });
        }
        let centres = match descriptors {
            [] => vec![0; len],
            _ => kmeans::cluster(descriptors, len, words, seed),
        };
        Ok(Self::new(kind, words, centres))
    }

    fn new(kind: Kind, words: usize, centres: Vec<u8>) -> Self {
        Self { kind, words, index: Index::new(&centres, kind.descriptor_len()), centres }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The words that were learnt, `[words, descriptor_len]`.
    pub fn centres(&self) -> &[u8] {
        &self.centres
    }

    /// The length of a picture's features.
    pub fn dimensions(&self) -> usize {
        self.words * if self.kind == Kind::Llc { llc::CELLS } else { 1 }
    }

    /// Each word's share of the votes of `descriptors`, `[count, descriptor_len]`.
    pub fn bag(&self, descriptors: &[u8]) -> Vec<f32> {
        let learnt = self.centres.len() / self.kind.descriptor_len();
        let mut bag = vec![0_u64; self.words];
        for nearest in self.index.nearest::<{ VOTES.len() }>(descriptors) {
            for (word, vote) in nearest.into_iter().zip(VOTES).take(learnt) {
                bag[word as usize] += vote;
            }
        }
        let total = bag.iter().sum::<u64>().max(1) as f32;
        bag.into_iter().map(|votes| votes as f32 / total).collect()
    }

    /// `places` has each descriptor's, as fractions of the picture.
    pub(crate) fn pyramid(&self, descriptors: &[u8], places: &[[f32; 2]]) -> Vec<f32> {
        let mut pyramid = vec![0.0; self.dimensions()];
        let nearest = self.index.nearest(descriptors);
        llc::pool(descriptors, places, &nearest, &self.centres, &mut pyramid);
        pyramid
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.write(&(self.kind, self.words, &self.centres))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let (kind, words, centres): (Kind, usize, Vec<u8>) = FORMAT.read(bytes)?;
        let len = kind.descriptor_len();
        let sound = words <= MAX_WORDS
            && centres.len().is_multiple_of(len)
            && (1..=words).contains(&(centres.len() / len));
        sound.then(|| Self::new(kind, words, centres)).ok_or(FORMAT.damaged().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_descriptor_votes_most_for_its_nearest_word_and_never_for_an_unlearnt_one() {
        let vocabulary = Vocabulary::new(Kind::Hsv, 4, [[0; 4], [90; 4], [200; 4]].concat());
        assert_eq!(vocabulary.bag(&[120; 4]), [49.0, 100.0, 70.0, 0.0].map(|vote| vote / 219.0));
        assert_eq!(vocabulary.bag(&[]), [0.0; 4]);
    }

    #[test]
    fn a_stored_vocabulary_reads_back_and_a_broken_one_is_refused() {
        let vocabulary = Vocabulary::learn(Kind::Hsv, &[1, 2, 3, 4], 9, 0).unwrap();
        let bytes = vocabulary.to_bytes();
        assert_eq!(
            [&bytes[..8], &bytes[16..]].concat(),
            b"FMVO\x01\0\0\0\0\x09\x04\x01\x02\x03\x04"
        );
        assert_eq!(Vocabulary::from_bytes(&bytes).unwrap().to_bytes(), bytes);
        let too_few_words = FORMAT.write(&(Kind::Hsv, 0usize, vec![1u8; 4]));
        assert_eq!(Vocabulary::from_bytes(&too_few_words).err(), Some(FORMAT.damaged().into()));
    }

    #[test]
    fn impossible_requests_are_refused() {
        let error = |bytes: &[u8], words| Vocabulary::learn(Kind::Hog, bytes, words, 0).err();
        assert_eq!(error(&[], 0), Some(Error::Words(0)));
        assert_eq!(error(&[], MAX_WORDS + 1), Some(Error::Words(MAX_WORDS + 1)));
        assert_eq!(error(&[0; 5], 1), Some(Error::Ragged { kind: Kind::Hog, bytes: 5 }));
    }
}
