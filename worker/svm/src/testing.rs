//! What the tests share.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Channel, Kind};

pub(crate) fn channel(kind: Kind, length: usize) -> Channel {
    Channel { name: format!("{kind:?}"), kind, length }
}

/// Values from 0 to 1, a third of them zero.
pub(crate) fn random_rows(count: usize, length: usize, seed: u64) -> Vec<f32> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..count * length).map(|_| rng.random_range(-0.5..1.0f32).max(0.0)).collect()
}
