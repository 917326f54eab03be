//! Dense SIFT (Lowe, 2004): 4×4 cells of 4 pixels and 8 directions, `[4, 4, 8]`.
//!
//! For invariance to rotation, the cells' centres and the directions are both turned to the
//! patch's dominant gradient. The cells' own windows are not turned, so that they can be read
//! from a [`Field`]. Square roots take the place of Lowe's clipping.

use std::{f32::consts::TAU, sync::LazyLock};

use crate::{
    field::{DIRECTIONS, Field, add, push_roots},
    vectorised,
};

pub(crate) const LEN: usize = 128;

/// A patch is turned by a multiple of a full turn over this.
const TURNS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Orientation {
    Upright,
    Dominant,
}

/// How a patch is read at one angle.
struct Turn {
    /// The node above and left of each cell's centre, from the patch's, and the bilinear weights.
    cells: [([i32; 2], [f32; 4]); 16],
    /// The four directions of the field that make up the first of the descriptor's 8.
    first: usize,
    weights: [f32; 4],
}

static TURNED: LazyLock<[Turn; TURNS]> = LazyLock::new(|| std::array::from_fn(Turn::new));

impl Turn {
    fn new(turn: usize) -> Self {
        let (sine, cosine) = libm::sincosf(TAU * turn as f32 / TURNS as f32);
        let cells = std::array::from_fn(|cell| {
            // Nodes are half a cell apart.
            let [x, y] = [cell % 4, cell / 4].map(|at| 2.0 * at as f32 - 3.0);
            let centre = [x * cosine - y * sine, x * sine + y * cosine];
            let [right, down] = centre.map(|at| at - at.floor());
            let [left, up] = [1.0 - right, 1.0 - down];
            (centre.map(|at| at.floor() as i32), [left * up, right * up, left * down, right * down])
        });
        let between = TURNS / DIRECTIONS;
        let past = (turn % between) as f32 / between as f32;
        let weights = [1.0 - past, 2.0 - past, 1.0 + past, past].map(|weight| weight / 2.0);
        Self { cells, first: (turn / between + DIRECTIONS - 1) % DIRECTIONS, weights }
    }
}

/// Appends the descriptor of the patch at each point.
pub(crate) fn describe(
    field: &Field,
    orientation: Orientation,
    points: &[[u32; 2]],
    out: &mut Vec<u8>,
) {
    let turned = &*TURNED;
    out.reserve(points.len() * LEN);
    vectorised(
        #[inline(always)]
        || {
            for &point in points {
                let node = Field::node(point);
                let turn = match orientation {
                    Orientation::Upright => 0,
                    Orientation::Dominant => dominant(field, node),
                };
                push_roots(&cells(field, node, &turned[turn]), out);
            }
        },
    );
}

/// The turn at the peak of the directions around a node.
#[inline(always)]
fn dominant(field: &Field, [x, y]: [i32; 2]) -> usize {
    let mut sum = [0.0; DIRECTIONS];
    for (down, row) in [(-2, 0.5), (0, 1.0), (2, 0.5)] {
        for (across, column) in [(-2, 0.5), (0, 1.0), (2, 0.5)] {
            add(&mut sum, field.cell([x + across, y + down]), row * column);
        }
    }
    let beside = |of: &[f32; DIRECTIONS], at: usize| {
        (of[(at + DIRECTIONS - 1) % DIRECTIONS], of[(at + 1) % DIRECTIONS])
    };
    let mut smooth = sum;
    let (mut peak, mut highest) = (0, 0.0);
    for (at, height) in smooth.iter_mut().enumerate() {
        let (before, after) = beside(&sum, at);
        *height += 0.5 * (before + after);
        (peak, highest) = if *height > highest { (at, *height) } else { (peak, highest) };
    }
    // The top of the parabola through the peak and its neighbours.
    let (before, after) = beside(&smooth, peak);
    let offset = 0.5 * (after - before) / (2.0 * highest - before - after).max(f32::MIN_POSITIVE);
    (((peak + DIRECTIONS) as f32 + offset) * (TURNS / DIRECTIONS) as f32 + 0.5) as usize % TURNS
}

#[inline(always)]
fn cells(field: &Field, [x, y]: [i32; 2], turn: &Turn) -> [[f32; 8]; 16] {
    let mut directions = [[0.0; DIRECTIONS]; 16];
    for (cell, &([across, down], weights)) in turn.cells.iter().enumerate() {
        let mut sum = [0.0; DIRECTIONS];
        for (corner, weight) in (0..).zip(weights) {
            add(&mut sum, field.cell([x + across + corner % 2, y + down + corner / 2]), weight);
        }
        directions[cell] = sum;
    }
    let mut cells = [[0.0; 8]; 16];
    for (cell, sum) in cells.iter_mut().zip(&directions) {
        for bin in 0..8 {
            for tap in 0..4 {
                cell[bin] += turn.weights[tap] * sum[(turn.first + 2 * bin + tap) % DIRECTIONS];
            }
        }
    }
    cells
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::{Picture, Size};

    use super::*;
    use crate::{
        nearest::distance,
        testing::{likeness, painted, slow_cell, waves},
    };

    const SIZE: Size = Size::new(40, 40);

    fn central(picture: &Picture, orientation: Orientation) -> Vec<u8> {
        let mut descriptor = Vec::new();
        describe(&Field::new(picture), orientation, &[[20, 20]], &mut descriptor);
        descriptor
    }

    #[test]
    fn a_patch_matches_the_definition_at_every_turn() {
        for turn in 0..TURNS {
            let picture = waves(SIZE, turn as u64, 0.0);
            let mut fast = Vec::new();
            push_roots(&cells(&Field::new(&picture), [10, 10], &TURNED[turn]), &mut fast);
            let angle = TAU * turn as f32 / TURNS as f32;
            let (sine, cosine) = angle.sin_cos();
            let centre = |x, y| [20.0 + x * cosine - y * sine, 20.0 + x * sine + y * cosine];
            let offsets = [-6.0, -2.0, 2.0, 6.0];
            let slow =
                offsets.map(|y| offsets.map(|x| slow_cell::<8>(&picture, centre(x, y), angle)));
            assert!(likeness(&fast, slow.as_flattened().as_flattened()) > 0.98, "turn {turn}");
        }
    }

    #[test]
    fn turning_a_picture_hardly_moves_its_descriptor_unless_upright() {
        let median_move = |orientation| {
            let of = |seed, angle| central(&waves(SIZE, seed, angle), orientation);
            let moved = |seed| distance(&of(seed, 0.0), &of(seed, 0.5 + seed as f32 / 8.0));
            let mut moves: Vec<_> = (0..41).map(moved).collect();
            *moves.select_nth_unstable(20).1
        };
        assert!(20 * median_move(Orientation::Dominant) < median_move(Orientation::Upright));
    }

    #[test]
    fn a_flat_patch_is_zero() {
        let picture = painted(SIZE, |x, _| [100 + x as u8 / 8; 3]);
        assert_eq!(central(&picture, Orientation::Dominant), [0; LEN]);
    }
}
