//! The words nearest to each descriptor, exactly.
//!
//! ‖x − c‖² is ‖c‖² − 2 x·(c − 128) plus a term that is the same for every word c. That is a
//! product of unsigned and signed bytes, which AVX-512 VNNI takes 64 at a time, and AVX2 16.
//! Elsewhere it is a matrix product in f32, whose sums are whole numbers under 2²⁴ and so exact too.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod vnni;

/// Words are padded to a multiple of this, with some that are farther than any real one.
const WORD_TILE: usize = 8;

/// Words laid out for the search.
pub(crate) struct Index {
    /// Bytes in a word: a multiple of 4, and at most 512.
    len: usize,
    /// The words less 128, `[tiles, len / 4, WORD_TILE, 4]`.
    tiles: Vec<[[i8; 4]; WORD_TILE]>,
    norms: Vec<i32>,
}

impl Index {
    pub fn new(words: &[u8], len: usize) -> Self {
        let norm = |word: &[u8]| word.iter().map(|&byte| i32::from(byte).pow(2)).sum();
        let mut norms: Vec<_> = words.chunks_exact(len).map(norm).collect();
        norms.resize(norms.len().max(1).next_multiple_of(WORD_TILE), i32::MAX);
        let mut tiles = vec![[[0; 4]; WORD_TILE]; norms.len() / WORD_TILE * len / 4];
        for (at, word) in words.chunks_exact(len).enumerate() {
            for (row, quad) in tiles[at / WORD_TILE * len / 4..].iter_mut().zip(word.as_chunks().0)
            {
                row[at % WORD_TILE] = bytemuck::cast(u32::from_ne_bytes(*quad) ^ 0x8080_8080);
            }
        }
        Self { len, tiles, norms }
    }

    /// Each descriptor's `K` nearest words, the nearest first, and the earlier of two that tie.
    /// With fewer than `K` words, the places left over mean nothing.
    pub fn nearest<const K: usize>(&self, descriptors: &[u8]) -> Vec<[u32; K]> {
        #[cfg(target_arch = "x86_64")]
        if let Some(nearest) =
            vnni::nearest(self, descriptors).or_else(|| avx2::nearest(self, descriptors))
        {
            return nearest;
        }
        self.nearest_by_gemm(descriptors)
    }

    #[allow(unsafe_code)]
    fn nearest_by_gemm<const K: usize>(&self, descriptors: &[u8]) -> Vec<[u32; K]> {
        const ROWS: usize = 128;
        let (len, count) = (self.len, self.norms.len());
        let mut words = Vec::with_capacity(count * len);
        for tile in self.tiles.chunks_exact(len / 4) {
            for word in 0..WORD_TILE {
                words.extend(tile.iter().flat_map(|row| row[word].map(f32::from)));
            }
        }
        let mut products = vec![0.0; ROWS * count];
        let mut nearest = Vec::with_capacity(descriptors.len() / len);
        for block in descriptors.chunks(ROWS * len) {
            let block: Vec<_> = block.iter().map(|&byte| f32::from(byte)).collect();
            let rows = block.len() / len;
            // SAFETY: the matrices are `[rows, count]`, `[rows, len]` and `[count, len]`, each in
            // a vector of its own that is at least so long. Each has its column stride first.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    rows, count, len,
                    products.as_mut_ptr(), 1, count as isize, false,
                    block.as_ptr(), 1, len as isize,
                    words.as_ptr(), len as isize, 1,
                    0.0, -2.0, false, false, false, gemm::Parallelism::None,
                );
            };
            crate::vectorised(
                #[inline(always)]
                || {
                    for products in products.chunks_exact(count).take(rows) {
                        nearest.push(least(products, &self.norms));
                    }
                },
            );
        }
        nearest
    }
}

/// Where the `K` least sums of a product and a norm are.
#[inline(always)]
fn least<const K: usize>(products: &[f32], norms: &[i32]) -> [u32; K] {
    let mut best = [(i32::MAX, 0); K];
    let tiles = products.as_chunks::<WORD_TILE>().0.iter().zip(norms.as_chunks::<WORD_TILE>().0);
    for (first, (products, norms)) in (0..).step_by(WORD_TILE).zip(tiles) {
        // Most tiles hold nothing better. The test is in floats, to vectorise, so it has slack.
        let bound = best[K - 1].0 as f32 + 256.0;
        if (0..WORD_TILE).fold(false, |any, at| any | (products[at] + norms[at] as f32 <= bound)) {
            for (word, (&product, norm)) in (first..).zip(products.iter().zip(norms)) {
                let entry = (product as i32 + norm, word);
                if let Some(place) = best.iter().position(|&other| entry < other) {
                    best.copy_within(place..K - 1, place + 1);
                    best[place] = entry;
                }
            }
        }
    }
    best.map(|(_, word)| word)
}

/// The squared distance between two descriptors.
#[inline(always)]
pub(crate) fn distance(a: &[u8], b: &[u8]) -> u32 {
    let square = |(&a, &b): (&u8, &u8)| i32::from(i16::from(a) - i16::from(b)).pow(2);
    a.iter().zip(b).map(square).sum::<i32>() as u32
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn all_searches_agree_with_sorting_every_distance() {
        for seed in 0..60 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let len = [4, 72, 128, 512][seed as usize % 4];
            let (words, rows) = (random.random_range(5..70), random.random_range(0..200));
            // The extremes alone give ties, and the largest sums.
            let mut byte = |_| match seed % 3 {
                0 => 255 * u8::from(random.random_bool(0.8)),
                _ => random.random(),
            };
            let words: Vec<u8> = (0..words * len).map(&mut byte).collect();
            let descriptors: Vec<u8> = (0..rows * len).map(&mut byte).collect();
            let sorted = |descriptor| {
                let distances = words.chunks(len).map(|word| distance(word, descriptor));
                let mut all: Vec<_> = distances.zip(0..).collect();
                all.sort_unstable();
                std::array::from_fn(|rank| all[rank].1)
            };
            let five: Vec<[u32; 5]> = descriptors.chunks(len).map(sorted).collect();
            let one: Vec<_> = five.iter().map(|five| [five[0]]).collect();

            let index = Index::new(&words, len);
            assert_eq!(index.nearest(&descriptors), five, "seed {seed}");
            assert_eq!(index.nearest(&descriptors), one, "seed {seed}");
            #[cfg(target_arch = "x86_64")]
            assert!(avx2::nearest(&index, &descriptors).is_none_or(|found| found == five));
            assert_eq!(index.nearest_by_gemm(&descriptors), five, "seed {seed}");
            assert_eq!(index.nearest_by_gemm(&descriptors), one, "seed {seed}");
        }
    }
}
