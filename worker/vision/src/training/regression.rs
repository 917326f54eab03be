//! The rounds that train re-localisation: its steps, then its judge.
//!
//! Samples start from the cascade's best windows or from near the object, and take the steps
//! trained so far. Those steps do better on their own training images than they will on new ones,
//! so each sample is then moved a little at random.

use rand::{Rng, RngExt, seq::IndexedRandom};

use super::{
    Recipe,
    samples::{Row, Rows},
    scene::Scene,
};
use crate::{
    Error,
    cascade::Ranking,
    lattice::describe,
    relocate::{Relocator, STARTS, STEPS},
    svr::{self, Linear},
};

/// A row's labels are its offsets to the object, or for the judge its IoU with it.
pub(super) fn gather(
    recipe: &Recipe,
    relocator: &Relocator,
    scene: &Scene,
    ranking: &Ranking,
    rng: &mut impl Rng,
    rows: &mut Rows,
) {
    let judging = relocator.steps.len() == STEPS;
    let mut starts = ranking.best(STARTS);
    starts.retain(|start| judging || start.iou(scene.object) > 0.4);
    for mirror in [false, true] {
        let (channels, object) = (scene.channels(mirror), scene.seen(scene.object, mirror));
        for _ in 0..recipe.quota(32_000, 16) {
            let start = match starts.choose(rng) {
                Some(&start) if rng.random_bool(0.7) => start,
                _ => scene.jittered(scene.object, 0.15, rng),
            };
            let moved = relocator.moved(channels, scene.seen(start, mirror));
            let window = scene.jittered(moved, 0.04, rng);
            let labels = if judging { [window.iou(object); 4] } else { window.offsets_to(object) };
            rows.push(scene.id, labels).extend(describe(channels, window));
        }
    }
}

/// Regresses the first `N` labels.
pub(super) fn fit<const N: usize>(rows: &[Row], rng: &mut impl Rng) -> Result<[Linear; N], Error> {
    if rows.is_empty() {
        return Err(Error::NoExamples);
    }
    let samples: Vec<_> =
        rows.iter().map(|row| (row.features, std::array::from_fn(|nth| row.labels[nth]))).collect();
    Ok(svr::fit(&samples, 3.0, rng))
}
