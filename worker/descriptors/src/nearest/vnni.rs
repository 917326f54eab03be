//! The search on AVX-512 VNNI. Each lane is a descriptor, so ranking needs no shuffles.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::{Index, WORD_TILE};

const LANES: usize = 16;
/// Vectors of descriptors in a register tile.
const VECTORS: usize = 2;

/// `None` on a processor without these instructions.
pub(super) fn nearest<const K: usize>(index: &Index, descriptors: &[u8]) -> Option<Vec<[u32; K]>> {
    let able = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni");
    // SAFETY: the processor has the instructions that `search` is compiled for.
    able.then(|| unsafe { search(index, descriptors) })
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn search<const K: usize>(index: &Index, descriptors: &[u8]) -> Vec<[u32; K]> {
    let len = index.len;
    let mut nearest = Vec::with_capacity(descriptors.len() / len);
    // Four bytes of every descriptor in the block, then the next four.
    let mut columns = vec![[_mm512_setzero_si512(); VECTORS]; len / 4];
    for block in descriptors.chunks(VECTORS * LANES * len) {
        let quads: &mut [[[u8; 4]; VECTORS * LANES]] = bytemuck::cast_slice_mut(&mut columns);
        for (lane, descriptor) in block.chunks_exact(len).enumerate() {
            for (column, quad) in quads.iter_mut().zip(descriptor.as_chunks().0) {
                column[lane] = *quad;
            }
        }

        let mut best = [[[_mm512_set1_epi32(i32::MAX), _mm512_setzero_si512()]; K]; VECTORS];
        let tiles = index.tiles.chunks_exact(len / 4);
        for (tile, (words, norms)) in tiles.zip(index.norms.as_chunks::<WORD_TILE>().0).enumerate()
        {
            let products = products(&columns, words);
            for word in 0..WORD_TILE {
                let number = _mm512_set1_epi32((tile * WORD_TILE + word) as i32);
                for (best, product) in best.iter_mut().zip(products[word]) {
                    let twice = _mm512_add_epi32(product, product);
                    insert(best, [_mm512_sub_epi32(_mm512_set1_epi32(norms[word]), twice), number]);
                }
            }
        }

        let best = best.map(|best| best.map(|[_, words]| bytemuck::cast::<_, [u32; LANES]>(words)));
        let ranking = |lane: usize| best[lane / LANES].map(|words| words[lane % LANES]);
        nearest.extend((0..block.len() / len).map(ranking));
    }
    nearest
}

#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn products(
    columns: &[[__m512i; VECTORS]],
    tile: &[[[i8; 4]; WORD_TILE]],
) -> [[__m512i; VECTORS]; WORD_TILE] {
    let mut sums = [[_mm512_setzero_si512(); VECTORS]; WORD_TILE];
    for (column, quads) in columns.iter().zip(tile) {
        for word in 0..WORD_TILE {
            let quad = _mm512_set1_epi32(bytemuck::cast(quads[word]));
            for vector in 0..VECTORS {
                sums[word][vector] = _mm512_dpbusd_epi32(sums[word][vector], column[vector], quad);
            }
        }
    }
    sums
}

/// Puts a distance and its word into each lane's ranking.
#[inline]
#[target_feature(enable = "avx512f")]
fn insert<const K: usize>(best: &mut [[__m512i; 2]; K], new: [__m512i; 2]) {
    // A long ranking is costly to change, and few words get into it.
    if K > 1 && _mm512_cmplt_epi32_mask(new[0], best[K - 1][0]) == 0 {
        return;
    }
    for rank in (0..K).rev() {
        let beaten = _mm512_cmplt_epi32_mask(new[0], best[rank][0]);
        for part in 0..2 {
            if rank + 1 < K {
                let (stays, moves) = (best[rank + 1][part], best[rank][part]);
                best[rank + 1][part] = _mm512_mask_mov_epi32(stays, beaten, moves);
            }
            best[rank][part] = _mm512_mask_mov_epi32(best[rank][part], beaten, new[part]);
        }
    }
}
