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

/// A step is not asked to rescue a start that overlaps the object less than this.
const WITHIN_REACH: f32 = 0.4;
/// The share of samples that start from a window of the cascade's.
const PROPOSED: f64 = 0.7;
/// How far the others start from the object, and how far all are moved at the end.
const START_SPREAD: f32 = 0.15;
const END_SPREAD: f32 = 0.04;
/// Samples of each view: in all, and at most of one image.
const SAMPLES: (u64, u64) = (32_000, 16);
/// The error at which a step's loss turns linear.
const OUTLIER: f32 = 0.03;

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
    starts.retain(|start| judging || start.iou(scene.object) > WITHIN_REACH);
    for mirror in [false, true] {
        let (channels, object) = (scene.channels(mirror), scene.seen(scene.object, mirror));
        for _ in 0..recipe.quota(SAMPLES) {
            let start = match starts.choose(rng) {
                Some(&start) if rng.random_bool(PROPOSED) => start,
                _ => scene.jittered(scene.object, START_SPREAD, rng),
            };
            let moved = relocator.moved(channels, scene.seen(start, mirror));
            let window = scene.jittered(moved, END_SPREAD, rng);
            let labels = if judging { [window.iou(object); 4] } else { window.offsets_to(object) };
            rows.push(scene.id, labels).extend(describe(channels, window));
        }
    }
}

pub(super) fn fit_step(rows: &[Row], rng: &mut impl Rng) -> Result<[Linear; 4], Error> {
    fit(rows, OUTLIER, rng)
}

/// The judge must learn most from the windows that went wrong, so none is an outlier.
pub(super) fn fit_judge(rows: &[Row], rng: &mut impl Rng) -> Result<Linear, Error> {
    fit(rows, f32::INFINITY, rng).map(|[judge]| judge)
}

/// Regresses the first `N` labels.
fn fit<const N: usize>(
    rows: &[Row],
    outlier: f32,
    rng: &mut impl Rng,
) -> Result<[Linear; N], Error> {
    if rows.is_empty() {
        return Err(Error::NoExamples);
    }
    let samples: Vec<_> =
        rows.iter().map(|row| (row.features, std::array::from_fn(|nth| row.labels[nth]))).collect();
    Ok(svr::fit(&samples, outlier, rng))
}
