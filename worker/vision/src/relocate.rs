//! Re-localisation (Long, Wang, Hua, Yang and Lin, 2014): from the best proposals to one box.
//!
//! A step regresses each edge's offset from the object's, in the window's widths and heights.
//! The authors take one step from one window. We take several, each trained on what the ones
//! before it leave, from several windows in the picture and in its mirror image. A last regression
//! judges each result by its likely IoU. The answer is the weighted mean of those that agree with
//! the best. Its score is the mean, over all results, of judgement × IoU with the answer.

use fieldmark_imaging::Size;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{
    features::Channels,
    lattice::{LENGTH, describe},
    svr::Linear,
    window::Window,
};

pub(crate) const STEPS: usize = 4;
/// How many of the cascade's best windows are moved.
pub(crate) const STARTS: usize = 16;
/// A result that overlaps the best one by no more than this is of something else, and has no vote.
const AGREEING_IOU: f32 = 0.6;
/// A vote's weight falls by a factor of e for each this much that it is judged below the best.
const VOTE_SOFTNESS: f32 = 0.05;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Relocator {
    pub steps: Vec<[Linear; 4]>,
    pub judge: Option<Linear>,
}

impl Relocator {
    pub fn is_sound(&self) -> bool {
        self.steps.iter().flatten().chain(&self.judge).all(|linear| linear.is_sound(LENGTH))
    }

    /// Takes every step.
    pub fn moved(&self, channels: &Channels, start: Window) -> Window {
        self.steps.iter().fold(start, |window, step| {
            let features = describe(channels, window);
            window.moved(step.each_ref().map(|edge| edge.predict(&features)), channels.size)
        })
    }

    /// The object and its score. `mirror` is of the mirrored picture, and there is at least one start.
    pub fn settle(
        &self,
        channels: &Channels,
        mirror: &Channels,
        starts: &[Window],
    ) -> (Window, f32) {
        let size = channels.size;
        let judged = |window: Window| {
            let judge = |channels, window| {
                let iou = self
                    .judge
                    .as_ref()
                    .map_or(1.0, |judge| judge.predict(&describe(channels, window)));
                if iou > 0.0 { iou.min(1.0) } else { 0.0 }
            };
            (window, (judge(channels, window) + judge(mirror, window.mirrored(size))) / 2.0)
        };
        let results: Vec<_> = (starts.par_iter())
            .flat_map_iter(|&start| {
                [
                    self.moved(channels, start),
                    self.moved(mirror, start.mirrored(size)).mirrored(size),
                ]
            })
            .map(judged)
            .collect();
        vote(&results, size)
    }
}

/// `results` are windows and their likely IoUs.
fn vote(results: &[(Window, f32)], size: Size) -> (Window, f32) {
    let &(best, top) = results.iter().max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a start");
    let (mut edges, mut weights) = ([0.0; 4], 0.0);
    for &(window, quality) in results.iter().filter(|(window, _)| window.iou(best) > AGREEING_IOU) {
        let weight = libm::expf((quality - top) / VOTE_SOFTNESS);
        edges.iter_mut().zip(window.edges()).for_each(|(sum, edge)| *sum += weight * edge);
        weights += weight;
    }
    let object = Window::clipped(edges.map(|sum| sum / weights), size).unwrap_or(best);
    let support: f32 = results.iter().map(|(window, quality)| quality * window.iou(object)).sum();
    (object, (support / results.len() as f32).clamp(0.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Size = Size::new(100, 100);

    fn square(corner: f32) -> Window {
        Window::clipped([corner, corner, corner + 40.0, corner + 40.0], SIZE).unwrap()
    }

    #[test]
    fn a_second_object_lowers_the_score_but_does_not_move_the_box() {
        let near = [(square(0.0), 0.9), (square(2.0), 0.9)];
        let (object, score) = vote(&near, SIZE);
        assert_eq!(object, square(1.0));
        let (same, lower) = vote(&[near[0], near[1], (square(30.0), 0.89)], SIZE);
        assert!(same == object && lower < score);
    }
}
