//! Training, as [`ROUNDS`] rounds that a cluster can share out.
//!
//! In each round [`gather`] turns parts of the images into samples, anywhere and in any order, and
//! [`fit`] turns all the samples into the next state. The last state is the detector.
//!
//! | Rounds | Learn |
//! |---|---|
//! | 1 | The size to work at |
//! | 8 | A stage of the cascade each, from the windows that pass the stages before it |
//! | 4 | A step of re-localisation each |
//! | 1 | The judge of re-localised boxes |
//!
//! An image's random numbers depend only on the seed, its id and the round, and samples are sorted
//! by id, so the detector is the same to the bit however the work is split.

mod mining;
mod regression;
mod samples;
mod scene;
mod survey;

use fieldmark_imaging::PixelBox;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use self::{samples::Rows, scene::Scene};
use crate::{
    Error,
    cascade::{Ranking, STAGES},
    detector::FORMAT,
    detector::Model,
    lattice,
    relocate::{Relocator, STARTS, STEPS},
    selective_search,
};

pub const ROUNDS: u32 = (1 + STAGES + STEPS + 1) as u32;

/// Of more images, a random choice of about this many is used, which bounds time and memory.
const MAX_IMAGES: u64 = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub seed: u64,
    /// The training images in all parts together.
    pub images: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Example<'a> {
    /// Different for each image.
    pub id: u64,
    pub jpeg: &'a [u8],
    /// In the JPEG's pixels.
    pub object: PixelBox,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gathered {
    /// For this round's [`fit`].
    pub samples: Vec<u8>,
    /// For the same part's next [`gather`].
    pub carry: Vec<u8>,
}

/// Runs one round on one part, in parallel over its images.
///
/// `state` is what the previous round's [`fit`] returned, and `carry` what this part's previous
/// round did; both are empty in round 0. A part has the same examples in every round.
pub fn gather(
    recipe: &Recipe,
    round: u32,
    state: &[u8],
    carry: &[u8],
    examples: &[Example],
) -> Result<Gathered, Error> {
    let lesson = Lesson::of(round)?;
    let examples: Vec<_> = examples.iter().filter(|example| recipe.uses(example.id)).collect();
    let mut rows = Rows::new(round);
    if lesson == Lesson::Size {
        examples.iter().try_for_each(|example| survey::gather(example, &mut rows))?;
        return Ok(Gathered { samples: rows.into_bytes(), carry: Vec::new() });
    }

    let model = read_state(state, round)?;
    let pool = mining::Pool::new(recipe, round);
    let one = |(example, ranking): (&&Example, &mut Ranking)| {
        let scene = Scene::new(example, model.side)?;
        // Each round brings the ranking up to date with the one stage that is new to it.
        match (lesson, model.stages.last()) {
            (_, None) => *ranking = Ranking::new(selective_search(&scene.picture)),
            (Lesson::Stage(_) | Lesson::Step(0), Some(stage)) => {
                ranking.advance(stage, scene.channels(false), STARTS);
            }
            _ => {}
        }
        let (mut rows, rng) =
            (Rows::default(), &mut recipe.rng(Purpose::Gather, round, example.id));
        match lesson {
            Lesson::Stage(_) => {
                mining::gather(recipe, &model, &pool, &scene, ranking, rng, &mut rows)
            }
            _ => regression::gather(recipe, &model.relocator, &scene, ranking, rng, &mut rows),
        }
        Ok(rows)
    };

    let ids: Vec<u64> = examples.iter().map(|example| example.id).collect();
    let mut rankings = read_carry(carry, round, &ids)?;
    // A batch at a time, so that the samples are never held twice.
    for (examples, rankings) in examples.chunks(256).zip(rankings.chunks_mut(256)) {
        let batch: Vec<Result<Rows, Error>> = examples.par_iter().zip(rankings).map(one).collect();
        batch.into_iter().try_for_each(|more| more.map(|more| rows.append(more)))?;
    }
    Ok(Gathered { samples: rows.into_bytes(), carry: FORMAT.write(&(round, ids, rankings)) })
}

/// Learns from the samples that all parts gathered in this round, and returns the next state.
/// That of the last round is for [`crate::Detector::from_bytes`].
pub fn fit(recipe: &Recipe, round: u32, state: &[u8], samples: &[&[u8]]) -> Result<Vec<u8>, Error> {
    let lesson = Lesson::of(round)?;
    let rows = |features| samples::read(samples, round, features);
    let rng = &mut recipe.rng(Purpose::Fit, round, 0);
    let mut model = match lesson {
        Lesson::Size => Model { side: 0, stages: Vec::new(), relocator: Relocator::default() },
        _ => read_state(state, round)?,
    };
    match lesson {
        Lesson::Size => model.side = survey::fit(&rows(0)?)?,
        Lesson::Stage(nth) => {
            let pool = mining::Pool::new(recipe, round);
            model.stages.push(mining::fit(nth, &pool, &rows(pool.features())?, rng));
        }
        Lesson::Step(_) => {
            model.relocator.steps.push(regression::fit_step(&rows(lattice::LENGTH)?, rng)?)
        }
        Lesson::Judge => {
            model.relocator.judge = Some(regression::fit_judge(&rows(lattice::LENGTH)?, rng)?);
        }
    }
    Ok(model.to_bytes())
}

/// What a round learns.
#[derive(Clone, Copy, PartialEq)]
enum Lesson {
    Size,
    Stage(usize),
    Step(usize),
    Judge,
}

impl Lesson {
    fn of(round: u32) -> Result<Self, Error> {
        match round as usize {
            0 => Ok(Self::Size),
            round if round <= STAGES => Ok(Self::Stage(round - 1)),
            round if round <= STAGES + STEPS => Ok(Self::Step(round - 1 - STAGES)),
            _ if round < ROUNDS => Ok(Self::Judge),
            _ => Err(Error::NoSuchRound(round)),
        }
    }
}

/// Keeps streams of random numbers apart.
#[derive(Clone, Copy)]
enum Purpose {
    Choice,
    Pool,
    Gather,
    Fit,
}

impl Recipe {
    fn rng(&self, purpose: Purpose, round: u32, id: u64) -> ChaCha8Rng {
        let words = [self.seed, purpose as u64, round.into(), id].map(u64::to_le_bytes);
        ChaCha8Rng::from_seed(words.as_flattened().try_into().expect("four words are 32 bytes"))
    }

    fn uses(&self, id: u64) -> bool {
        self.images <= MAX_IMAGES
            || self.rng(Purpose::Choice, 0, id).random_range(0..self.images) < MAX_IMAGES
    }

    /// One image's share of `total` samples, from 1 to `most`.
    fn quota(&self, (total, most): (u64, u64)) -> usize {
        (total / self.images.clamp(1, MAX_IMAGES)).clamp(1, most) as usize
    }
}

fn read_state(state: &[u8], round: u32) -> Result<Model, Error> {
    let model = Model::from_bytes(state)?;
    let Relocator { steps, judge } = &model.relocator;
    let done = 1 + model.stages.len() + steps.len() + usize::from(judge.is_some());
    if done == round as usize {
        Ok(model)
    } else {
        Err(Error::WrongRound { what: "the state", round })
    }
}

/// The ranking of each image's proposals. Before round 1 has made them, they are empty.
fn read_carry(carry: &[u8], round: u32, ids: &[u64]) -> Result<Vec<Ranking>, Error> {
    const WHAT: &str = "the part's carry";
    if round == 1 {
        return Ok(vec![Ranking::default(); ids.len()]);
    }
    let (made_in, made_for, rankings): (u32, Vec<u64>, Vec<Ranking>) =
        FORMAT.read(carry).map_err(|_| Error::Damaged(WHAT))?;
    if made_in != round - 1 || made_for != ids {
        return Err(Error::WrongRound { what: WHAT, round });
    }
    let sound = rankings.len() == ids.len() && rankings.iter().all(Ranking::is_sound);
    if sound { Ok(rankings) } else { Err(Error::Damaged(WHAT)) }
}

#[cfg(test)]
mod tests;
