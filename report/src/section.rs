//! One job's part of the page: its data, and the charts and lists that follow from it.

use serde::Serialize;

use crate::{
    Answers, Job,
    chart::Chart,
    classes::{Class, Listing, Pair},
    kernels::Kernels,
};

#[derive(Serialize)]
pub struct Section<'a> {
    job: &'a Job,
    loss: Option<Chart>,
    accuracy: Option<Chart>,
    classes: Option<Classes<'a>>,
    precision: Option<Chart>,
    score_by_area: Option<Chart>,
    kernels: Option<Kernels<'a>>,
    scores: Option<Chart>,
}

#[derive(Serialize)]
struct Classes<'a> {
    pairs: Vec<Pair<'a>>,
    spread: Chart,
    accuracies: Listing<Class<'a>>,
}

impl<'a> Section<'a> {
    pub fn of(job: &'a Job) -> Self {
        let (detector, labelling) = (job.detector.as_ref(), job.labelling.as_ref());
        Self {
            job,
            loss: Chart::of_losses(&[(&job.name, &job.losses)]),
            accuracy: Chart::of_accuracies(&[(&job.name, &job.accuracies)]),
            classes: job.answers.as_ref().map(Classes::of),
            precision: detector.and_then(|detector| Chart::of_precision(&detector.curves)),
            score_by_area: detector.map(|each| Chart::of_scores_by_area(&each.score_by_area)),
            kernels: job.kernels.as_ref().map(Kernels::of),
            scores: labelling
                .map(|each| Chart::of_spread(["Score", "Pictures"], each.scores.iter().copied())),
        }
    }
}

impl<'a> Classes<'a> {
    fn of(answers: &'a Answers) -> Self {
        let classes = answers.classes();
        let accuracies = classes.iter().map(|class| class.accuracy);
        let spread = Chart::of_spread(["Accuracy", "Classes"], accuracies);
        Self { pairs: answers.pairs(), spread, accuracies: classes.into() }
    }
}
