//! Locality-constrained linear coding (Wang et al., 2010), in its approximate form.
//!
//! A descriptor x is rebuilt from its 5 nearest words B. With G = (B − 1xᵀ)(B − 1xᵀ)ᵀ, the code c
//! solves (G + β tr(G) I) c = 1 and is divided by its sum. Each word's greatest |c| is kept in each
//! cell of 1×1, 2×2 and 4×4 grids, `[21, words]`, and the whole is L2-normalised.

use crate::{nearest::distance, vectorised};

pub(crate) const NEIGHBOURS: usize = 5;
/// Cells in all levels of the pyramid.
pub(crate) const CELLS: usize = 1 + 4 + 16;

const BETA: f64 = 1e-4;

/// The weights of up to [`NEIGHBOURS`] words.
#[inline(always)]
fn code(descriptor: &[u8], words: &[&[u8]]) -> [f64; NEIGHBOURS] {
    let count = words.len();
    let mut gram = [[0.0; NEIGHBOURS]; NEIGHBOURS];
    for row in 0..count {
        gram[row][row] = f64::from(distance(words[row], descriptor));
        for column in 0..row {
            // The law of cosines.
            let apart = f64::from(distance(words[row], words[column]));
            gram[column][row] = (gram[row][row] + gram[column][column] - apart) / 2.0;
        }
    }
    // A trace of zero is taken as one, which gives equal weights.
    let ridge = BETA * (0..count).map(|at| gram[at][at]).sum::<f64>().max(1.0);

    // Elimination on the upper triangle. The matrix is positive definite, so it needs no pivoting.
    let mut code = [1.0; NEIGHBOURS];
    code[count..].fill(0.0);
    for pivot in 0..count {
        gram[pivot][pivot] += ridge;
        let above = gram[pivot];
        for row in pivot + 1..count {
            let factor = above[row] / above[pivot];
            (row..count).for_each(|column| gram[row][column] -= factor * above[column]);
            code[row] -= factor * code[pivot];
        }
    }
    for row in (0..count).rev() {
        let known: f64 = (row + 1..count).map(|column| gram[row][column] * code[column]).sum();
        code[row] = (code[row] - known) / gram[row][row];
    }
    let sum: f64 = code.iter().sum();
    code.map(|weight| weight / sum)
}

/// Fills `pyramid`, which starts as zeros. `places` are fractions of the picture, below 1.
pub(crate) fn pool(
    descriptors: &[u8],
    places: &[[f32; 2]],
    nearest: &[[u32; NEIGHBOURS]],
    centres: &[u8],
    pyramid: &mut [f32],
) {
    let (len, words) = (crate::sift::LEN, pyramid.len() / CELLS);
    let count = NEIGHBOURS.min(centres.len() / len);
    vectorised(
        #[inline(always)]
        || {
            for (at, descriptor) in descriptors.chunks_exact(len).enumerate() {
                let near = nearest[at].map(|word| &centres[word as usize * len..][..len]);
                let code = code(descriptor, &near[..count]);
                for (first, side) in [(0, 1), (1, 2), (5, 4)] {
                    let [x, y] = places[at].map(|place| (place * side as f32) as usize);
                    let cell = &mut pyramid[(first + y * side + x) * words..];
                    for (&word, weight) in nearest[at].iter().zip(code) {
                        cell[word as usize] = cell[word as usize].max(weight.abs() as f32);
                    }
                }
            }
        },
    );
    let norm = pyramid.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt() as f32;
    pyramid.iter_mut().for_each(|value| *value /= norm);
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::sift::LEN;

    #[test]
    fn a_code_solves_the_papers_system() {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        for count in (1..=NEIGHBOURS).cycle().take(50) {
            let rows: Vec<[u8; 12]> = (0..=count).map(|_| random.random()).collect();
            let (x, words) = (rows[0], rows[1..].iter().map(|row| &row[..]).collect::<Vec<_>>());
            let shifted = |word: usize, at: usize| f64::from(words[word][at]) - f64::from(x[at]);
            let gram = |a, b| (0..12).map(|at| shifted(a, at) * shifted(b, at)).sum::<f64>();
            let ridge = BETA * (0..count).map(|at| gram(at, at)).sum::<f64>();
            let code = code(&x, &words);
            let row = |a| (0..count).map(|b| gram(a, b) * code[b]).sum::<f64>() + ridge * code[a];
            assert!((0..count).all(|at| (row(at) / row(0) - 1.0).abs() < 1e-9));
            assert!((code.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        }
    }

    #[test]
    fn words_that_all_equal_the_descriptor_share_it() {
        assert_eq!(code(&[7; 4], &[&[7; 4], &[7; 4]]), [0.5, 0.5, 0.0, 0.0, 0.0]);
    }

    #[test]
    fn a_descriptor_counts_in_one_cell_of_each_level() {
        let mut pyramid = [0.0; CELLS];
        pool(&[9; LEN], &[[0.8, 0.3]], &[[0; NEIGHBOURS]], &[3; LEN], &mut pyramid);
        let mut expected = [0.0; CELLS];
        for cell in [0, 1 + 1, 5 + 4 + 3] {
            expected[cell] = 1.0 / 3_f32.sqrt();
        }
        assert_eq!(pyramid, expected);
    }
}
