//! The rounds that train the cascade, a stage each.
//!
//! Labels are saliency-aware: an image has one object. A window that overlaps it by more than 0.7
//! is positive, and one below 0.3 is negative even if it shows another object of the same kind.
//! Only proposals that have passed every stage so far are sampled, so negatives get harder.
//!
//! Stages have set lengths, where Wang and others grow each until it meets its rates. The threshold
//! then keeps 99% of the positives, and never fewer than 37.5% of the negatives, so that later
//! stages have some left to learn from.

use rand::{Rng, RngExt, seq::IndexedRandom};

use super::{
    Purpose, Recipe,
    samples::{Row, Rows},
    scene::Scene,
};
use crate::{
    boost::{Sample, boost},
    cascade::{Candidate, Learner, Ranking, STAGES, Stage},
    detector::Model,
    regionlet::{Family, Region},
};

const POSITIVE_IOU: f32 = 0.7;
const NEGATIVE_IOU: f32 = 0.3;
const POSITIVES_KEPT: f32 = 0.99;
const NEGATIVES_KEPT: f32 = 0.375;
/// Samples of a round: in all, and at most of one image.
const POSITIVES: (u64, u64) = (12_000, 10);
const NEGATIVES: (u64, u64) = (24_000, 20);
const LEARNERS: [usize; STAGES] = [8, 16, 32, 48, 64, 96, 128, 192];
/// A stage is cut short unless it has this many samples of each class for every learner.
const SAMPLES_A_LEARNER: usize = 4;
/// Regions drawn for each stage.
const REGIONS: [(Family, usize); 4] =
    [(Family::Placement, 1), (Family::Hog, 96), (Family::Lbp, 16), (Family::Covariance, 48)];

/// The features that one stage chooses from.
pub(super) struct Pool(Vec<Region>);

impl Pool {
    pub fn new(recipe: &Recipe, round: u32) -> Self {
        let mut rng = recipe.rng(Purpose::Pool, round, 0);
        let families =
            REGIONS.into_iter().flat_map(|(family, count)| std::iter::repeat_n(family, count));
        Self(families.map(|family| Region::draw(family, &mut rng)).collect())
    }

    pub fn features(&self) -> usize {
        self.columns().count()
    }

    fn columns(&self) -> impl Iterator<Item = (&Region, u8)> {
        self.0
            .iter()
            .flat_map(|region| (0..region.family.channels() as u8).map(move |k| (region, k)))
    }
}

/// A row's labels are whether it is positive, and its score so far.
pub(super) fn gather(
    recipe: &Recipe,
    model: &Model,
    pool: &Pool,
    scene: &Scene,
    ranking: &Ranking,
    rng: &mut impl Rng,
    rows: &mut Rows,
) {
    let size = scene.picture.size();
    let overlapping = |keep: fn(f32) -> bool| -> Vec<Candidate> {
        ranking.survivors().iter().copied().filter(|c| keep(c.window().iou(scene.object))).collect()
    };
    let negatives = overlapping(|iou| iou < NEGATIVE_IOU);
    let negatives: Vec<_> = negatives.sample(rng, recipe.quota(NEGATIVES)).copied().collect();
    let mut positives = overlapping(|iou| iou > POSITIVE_IOU);
    // The true box and some near it, so that an object which the search missed still teaches.
    for spread in [0.0, 0.04, 0.04] {
        let bounds = scene.jittered(scene.object, spread, rng).to_pixels(size, size);
        positives.push(Candidate::new(bounds));
    }
    let positives: Vec<_> = positives.sample(rng, recipe.quota(POSITIVES)).copied().collect();

    // Negatives stay in the view that they were hard in. Positives are scored afresh in either.
    let mirror = rng.random();
    let seen = |c: Candidate| Candidate::new(scene.seen(c.window(), mirror).to_pixels(size, size));
    let mut positives: Vec<_> = positives.into_iter().map(seen).collect();
    model.stages.iter().for_each(|stage| stage.vote(scene.channels(mirror), &mut positives));

    for (label, mirror, candidates) in [(1.0, mirror, positives), (0.0, false, negatives)] {
        for candidate in candidates {
            let out = rows.push(scene.id, [label, candidate.score, 0.0, 0.0]);
            for region in &pool.0 {
                region.features(scene.channels(mirror), candidate.window(), out);
            }
        }
    }
}

pub(super) fn fit(nth: usize, pool: &Pool, rows: &[Row], rng: &mut impl Rng) -> Stage {
    let mut samples: Vec<_> = (rows.iter())
        .map(|row| Sample {
            features: row.features,
            positive: row.labels[0] > 0.0,
            score: row.labels[1],
        })
        .collect();
    let positives = samples.iter().filter(|sample| sample.positive).count();
    let rounds = LEARNERS[nth].min(positives.min(samples.len() - positives) / SAMPLES_A_LEARNER);
    if rounds == 0 {
        return Stage { learners: Vec::new(), threshold: f32::MIN };
    }
    let columns: Vec<_> = pool.columns().collect();
    let learner = |(feature, table)| {
        let (region, channel): (&Region, u8) = columns[feature];
        Learner { region: region.clone(), channel, table }
    };
    let learners = boost(&mut samples, rounds, rng).into_iter().map(learner).collect();

    let keeping = |positive: bool, share: f32| {
        let class = samples.iter().filter(|sample| sample.positive == positive);
        let mut scores: Vec<f32> = class.map(|sample| sample.score).collect();
        scores.sort_by(f32::total_cmp);
        scores[((1.0 - share) * scores.len() as f32) as usize]
    };
    Stage { learners, threshold: keeping(true, POSITIVES_KEPT).min(keeping(false, NEGATIVES_KEPT)) }
}
