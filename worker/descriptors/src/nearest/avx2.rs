//! The search on AVX2, which multiplies 16-bit numbers 16 at a time. Each lane is a word.

use std::arch::x86_64::__m256i;

use pulp::x86::V3;

use super::{Index, WORD_TILE, least};

/// Descriptors in a register tile.
const ROWS: usize = 8;
/// Descriptors whose products with all words stay in the cache.
const BLOCK: usize = 4 * ROWS;

/// `None` on a processor without these instructions.
pub(super) fn nearest<const K: usize>(index: &Index, descriptors: &[u8]) -> Option<Vec<[u32; K]>> {
    let simd = V3::try_new()?;
    Some(crate::vectorised(
        #[inline(always)]
        || search(simd, index, descriptors),
    ))
}

#[inline(always)]
fn search<const K: usize>(simd: V3, index: &Index, descriptors: &[u8]) -> Vec<[u32; K]> {
    let (pairs, count) = (index.len / 2, index.norms.len());
    // `[tiles, pairs]`, times −2.
    let words = Vec::from_iter(index.tiles.iter().flat_map(|row| {
        [0, 2].map(|at| -> __m256i {
            bytemuck::cast(row.map(|quad| [quad[at], quad[at + 1]].map(|of| -2 * i16::from(of))))
        })
    }));
    let mut nearest = Vec::with_capacity(descriptors.len() / index.len);
    // `[BLOCK / ROWS, pairs]`
    let mut block = vec![[0i32; ROWS]; BLOCK / ROWS * pairs];
    let mut products = vec![0.0; BLOCK * count];
    for descriptors in descriptors.chunks(BLOCK * index.len) {
        for (row, descriptor) in descriptors.chunks_exact(index.len).enumerate() {
            for (to, pair) in
                block[row / ROWS * pairs..].iter_mut().zip(descriptor.as_chunks::<2>().0)
            {
                to[row % ROWS] = bytemuck::cast(pair.map(i16::from));
            }
        }
        for (tile, words) in words.chunks_exact(pairs).enumerate() {
            for (rows, products) in block.chunks_exact(pairs).zip(products.chunks_mut(ROWS * count))
            {
                for (row, sum) in multiply(simd, rows, words).into_iter().enumerate() {
                    let sum: [f32; WORD_TILE] = bytemuck::cast(simd.avx._mm256_cvtepi32_ps(sum));
                    products[row * count + tile * WORD_TILE..][..WORD_TILE].copy_from_slice(&sum);
                }
            }
        }
        for products in products.chunks_exact(count).take(descriptors.len() / index.len) {
            nearest.push(least(products, &index.norms));
        }
    }
    nearest
}

#[inline(always)]
fn multiply(simd: V3, rows: &[[i32; ROWS]], words: &[__m256i]) -> [__m256i; ROWS] {
    let mut sums = [simd.avx._mm256_setzero_si256(); ROWS];
    for (pairs, &words) in rows.iter().zip(words) {
        for row in 0..ROWS {
            let pair = simd.avx._mm256_set1_epi32(pairs[row]);
            sums[row] =
                simd.avx2._mm256_add_epi32(sums[row], simd.avx2._mm256_madd_epi16(pair, words));
        }
    }
    sums
}
