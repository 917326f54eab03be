//! Merges the two most similar touching regions until one is left.
//!
//! Similarity is S + F, with C and T where asked for:
//!
//! - C and T = Σ min(aᵢ, bᵢ), over the histograms of colour and of texture;
//! - S = 1 − (|A| + |B|)/|picture|, so that small regions merge first;
//! - F = 1 − (|box(A ∪ B)| − |A| − |B|)/|picture|, so that regions which fill a box do.
//!
//! Pairs wait in a heap. Those of a region that has since been merged are dropped as they surface.

use std::collections::BinaryHeap;

use fieldmark_imaging::PixelBox;

use super::regions::{COLOUR, Region, Regions};

#[derive(Clone, Copy)]
pub(super) struct Similarity {
    pub colour: bool,
    pub texture: bool,
}

impl Similarity {
    #[inline(always)]
    fn of(self, a: &Region, b: &Region, pixels: usize) -> f32 {
        let bins = if self.colour { 0 } else { COLOUR }..if self.texture {
            a.histogram.len()
        } else {
            COLOUR
        };
        let mut shared = [0.0; 16];
        let [own, other] = [a, b].map(|region| region.histogram[bins.clone()].as_chunks::<16>().0);
        for (own, other) in own.iter().zip(other) {
            for lane in 0..16 {
                shared[lane] += if own[lane] < other[lane] { own[lane] } else { other[lane] };
            }
        }
        // The regions' own sizes cancel in S + F.
        shared.iter().sum::<f32>() + 2.0 - a.bounds_with(b).area() as f32 / pixels as f32
    }
}

/// The boxes of the segments, then of each merge in turn.
pub(super) fn group(segments: &Regions, similarity: Similarity) -> Vec<PixelBox> {
    // Regions are numbered as their boxes are. A merged one takes over the slot of a part.
    let mut slots = segments.all.clone();
    let mut slot_of: Vec<Option<usize>> = (0..slots.len()).map(Some).collect();
    let mut boxes: Vec<_> = slots.iter().map(|region| region.bounds).collect();
    let mut neighbours = vec![Vec::new(); slots.len()];
    // Similarities are positive, so their bits sort as they do.
    let key = |a: &Region, b: &Region| similarity.of(a, b, segments.pixels).to_bits();

    let mut pairs = Vec::new();
    for &(a, b) in &segments.touching {
        neighbours[a as usize].push(b);
        neighbours[b as usize].push(a);
        pairs.push((key(&slots[a as usize], &slots[b as usize]), a, b));
    }
    let mut pairs = BinaryHeap::from(pairs);
    while let Some((_, a, b)) = pairs.pop() {
        let (Some(kept), Some(gone)) = (slot_of[a as usize], slot_of[b as usize]) else { continue };
        let [region, other] = slots.get_disjoint_mut([kept, gone]).expect("regions differ");
        region.absorb(other);
        let merged = boxes.len() as u32;
        boxes.push(region.bounds);
        (slot_of[a as usize], slot_of[b as usize]) = (None, None);
        slot_of.push(Some(kept));

        let mut around = std::mem::take(&mut neighbours[kept]);
        around.append(&mut neighbours[gone]);
        around.retain(|&next| {
            let Some(slot) = slot_of[next as usize] else { return false };
            let unseen = neighbours[slot].last() != Some(&merged);
            if unseen {
                neighbours[slot].push(merged);
                pairs.push((key(&slots[slot], &slots[kept]), next, merged));
            }
            unseen
        });
        neighbours[kept] = around;
        if boxes.len() == 2 * slots.len() - 1 {
            break;
        }
    }
    boxes
}
