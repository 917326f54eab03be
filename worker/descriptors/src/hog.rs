//! Blocks of HOG (Dalal and Triggs, 2005), each a descriptor of its own.
//!
//! A block is 3×3 cells of 4 pixels and 16 directions, `[3, 3, 16]`, where the authors have 2×2
//! cells and 9 orientations without a sign. Square roots take the place of their L2-Hys.

use crate::{
    field::{DIRECTIONS, Field, push_roots},
    vectorised,
};

pub(crate) const LEN: usize = 3 * 3 * DIRECTIONS;

/// Appends the descriptor of the block around each point.
pub(crate) fn describe(field: &Field, points: &[[u32; 2]], out: &mut Vec<u8>) {
    out.reserve(points.len() * LEN);
    vectorised(
        #[inline(always)]
        || {
            for &point in points {
                let [x, y] = Field::node(point);
                let mut cells = [[0.0; DIRECTIONS]; 9];
                for (at, cell) in (0..).zip(&mut cells) {
                    *cell = *field.cell([x + 2 * (at % 3 - 1), y + 2 * (at / 3 - 1)]);
                }
                push_roots(&cells, out);
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::Size;

    use super::*;
    use crate::testing::{likeness, slow_cell, waves};

    #[test]
    fn a_block_matches_the_definition() {
        for seed in 0..10 {
            let (picture, mut block) = (waves(Size::new(30, 24), seed, 0.0), Vec::new());
            describe(&Field::new(&picture), &[[16, 10]], &mut block);
            let cells = [6.0, 10.0, 14.0]
                .map(|y| [12.0, 16.0, 20.0].map(|x| slow_cell::<16>(&picture, [x, y], 0.0)));
            assert!(likeness(&block, cells.as_flattened().as_flattened()) > 0.995, "seed {seed}");
        }
    }
}
