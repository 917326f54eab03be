//! The boosted cascade, which ranks a picture's proposals.
//!
//! A weak learner sorts one feature into 8 bins and adds that bin's vote to the window's score H.
//! H carries over from stage to stage, and a window whose H is below a stage's threshold goes no
//! further. Windows rank by stages passed and then by H, so there is always a best one.

use fieldmark_imaging::PixelBox;
use serde::{Deserialize, Serialize};

use crate::{
    boost::Table,
    features::{Channels, vectorised},
    regionlet::Region,
    window::Window,
};

pub(crate) const STAGES: usize = 8;
/// A noisy picture has many more. Training keeps every image's, so this bounds its memory.
const MAX_PROPOSALS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Learner {
    pub region: Region,
    pub channel: u8,
    pub table: Table,
}

/// A stage that found nothing to learn from has no learners, and passes every window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub learners: Vec<Learner>,
    pub threshold: f32,
}

impl Stage {
    pub fn is_sound(&self) -> bool {
        self.threshold.is_finite()
            && self.learners.iter().all(|learner| {
                usize::from(learner.channel) < learner.region.family.channels()
                    && learner.table.votes.iter().all(|vote| vote.is_finite())
            })
    }

    /// Adds this stage's votes to the score of each candidate.
    pub fn vote(&self, channels: &Channels, candidates: &mut [Candidate]) {
        vectorised(
            #[inline(always)]
            || {
                // One learner at a time, so that the processor can predict its branches.
                for Learner { region, channel, table } in &self.learners {
                    for candidate in &mut *candidates {
                        let feature =
                            region.feature(usize::from(*channel), channels, candidate.window());
                        candidate.score += table.vote(feature);
                    }
                }
            },
        );
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub bounds: PixelBox,
    /// H.
    pub score: f32,
}

impl Candidate {
    pub fn new(bounds: PixelBox) -> Self {
        Self { bounds, score: 0.0 }
    }

    #[inline(always)]
    pub fn window(self) -> Window {
        self.bounds.into()
    }
}

/// A picture's proposals on their way through the cascade.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ranking {
    /// Best first.
    candidates: Vec<Candidate>,
    /// How many of them have passed every stage so far.
    alive: usize,
}

impl Ranking {
    /// `proposals` has the likelier ones first.
    pub fn new(mut proposals: Vec<PixelBox>) -> Self {
        proposals.truncate(MAX_PROPOSALS);
        Self {
            alive: proposals.len(),
            candidates: proposals.into_iter().map(Candidate::new).collect(),
        }
    }

    pub fn is_sound(&self) -> bool {
        self.alive <= self.candidates.len()
    }

    /// Applies the next stage. Of those that fail, only the ones among the best `keep` are kept.
    pub fn advance(&mut self, stage: &Stage, channels: &Channels, keep: usize) {
        let alive = &mut self.candidates[..self.alive];
        stage.vote(channels, alive);
        alive.sort_by(|a, b| b.score.total_cmp(&a.score));
        self.alive = alive.partition_point(|candidate| candidate.score >= stage.threshold);
        self.candidates.truncate(self.alive.max(keep));
    }

    pub fn survivors(&self) -> &[Candidate] {
        &self.candidates[..self.alive]
    }

    pub fn best(&self, count: usize) -> Vec<Window> {
        self.candidates.iter().take(count).map(|candidate| candidate.window()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        detector::Model,
        selective_search,
        testing::{TRAINED, scene},
    };

    #[test]
    fn the_ranking_matches_taking_each_window_through_alone() {
        let stages = Model::from_bytes(&TRAINED).unwrap().stages;
        let picture = scene(1000, 1).0;
        let (channels, proposals) = (Channels::new(&picture), selective_search(&picture));
        let alone = |bounds: PixelBox| {
            let mut score = 0.0;
            let passes = |stage: &&Stage| {
                for Learner { region, channel, table } in &stage.learners {
                    score +=
                        table.vote(region.feature((*channel).into(), &channels, bounds.into()));
                }
                score >= stage.threshold
            };
            (stages.iter().take_while(passes).count(), score)
        };
        let mut slow: Vec<_> = proposals.iter().map(|&bounds| alone(bounds)).collect();
        slow.sort_by(|a, b| b.partial_cmp(a).unwrap());

        let mut ranking = Ranking::new(proposals);
        stages.iter().for_each(|stage| ranking.advance(stage, &channels, 40));
        let fast: Vec<_> = ranking.candidates.iter().map(|found| alone(found.bounds)).collect();
        assert_eq!(fast[..40], slow[..40]);
        assert_eq!(ranking.alive, slow.iter().filter(|(passed, _)| *passed == STAGES).count());
        assert!(0 < ranking.alive && ranking.alive < slow.len());
    }
}
