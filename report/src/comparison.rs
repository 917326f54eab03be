//! Several jobs side by side. Only validation ranks them: to pick a winner by test scores would make
//! those scores too high.

use serde::Serialize;

use crate::{Fact, Job, chart::Chart, percent};

const CLASSES: usize = 12;

#[derive(Serialize)]
pub struct Comparison<'a> {
    figures: Vec<Row<'a>>,
    facts: Vec<Row<'a>>,
    has_one_test_set: bool,
    is_ranked: bool,
    loss: Option<Chart>,
    accuracy: Option<Chart>,
    /// Those on which the jobs differ most.
    classes: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    label: &'a str,
    /// One a job.
    cells: Vec<Option<String>>,
    differs: bool,
}

impl<'a> Row<'a> {
    fn new(label: &'a str, cells: impl Iterator<Item = Option<String>>) -> Self {
        let cells = Vec::from_iter(cells);
        Self { label, differs: cells.iter().any(|cell| *cell != cells[0]), cells }
    }
}

impl<'a> Comparison<'a> {
    pub fn of(jobs: &'a [Job]) -> Self {
        let test_sets = Vec::from_iter(jobs.iter().filter_map(|job| job.test_set.as_ref()));
        let has_one_test_set = test_sets.iter().all(|set| *set == test_sets[0]);
        let losses = Vec::from_iter(jobs.iter().map(|job| (&job.name[..], &job.losses[..])));
        let accuracies =
            Vec::from_iter(jobs.iter().map(|job| (&job.name[..], &job.accuracies[..])));
        Self {
            is_ranked: can_rank(jobs),
            accuracy: Chart::of_accuracies(&accuracies),
            figures: rows(jobs, |job| &job.figures),
            facts: rows(jobs, |job| &job.facts),
            has_one_test_set,
            loss: Chart::of_losses(&losses),
            classes: if has_one_test_set { classes(jobs) } else { Vec::new() },
        }
    }
}

/// Whether all were validated on the same pictures.
fn can_rank(jobs: &[Job]) -> bool {
    let sets = Vec::from_iter(jobs.iter().map(|job| Some(&job.validated.as_ref()?.set)));
    sets.iter().all(|set| set.is_some() && *set == sets[0])
}

/// Puts the best first, if they can be ranked.
pub fn rank(jobs: &mut [Job]) {
    if can_rank(jobs) {
        let top1 = |job: &Job| job.validated.as_ref().map_or(0.0, |validated| validated.top1);
        jobs.sort_by(|a, b| top1(b).total_cmp(&top1(a)));
    }
}

/// One for each label that any job has.
fn rows(jobs: &[Job], facts: fn(&Job) -> &[Fact]) -> Vec<Row<'static>> {
    let mut rows: Vec<Row> = Vec::new();
    for &Fact { label, .. } in jobs.iter().flat_map(facts) {
        if rows.iter().all(|row| row.label != label) {
            let find = |job| facts(job).iter().find(|fact| fact.label == label);
            rows.push(Row::new(label, jobs.iter().map(|job| Some(find(job)?.value.clone()))));
        }
    }
    rows
}

fn classes(jobs: &[Job]) -> Vec<Row<'_>> {
    let accuracies =
        |name| jobs.iter().map(move |job| Some(job.answers.as_ref()?.class(name)?.accuracy));
    let gap = |name| {
        let known = || accuracies(name).flatten();
        known().fold(0.0, f64::max) - known().fold(1.0, f64::min)
    };
    let tested = jobs.iter().find_map(|job| job.answers.as_ref()).map(|first| first.classes());
    let gaps = tested.into_iter().flatten().map(|class| (class.name, gap(class.name)));
    let mut gaps = Vec::from_iter(gaps.filter(|&(_, gap)| gap > 0.0));
    gaps.sort_by(|a, b| b.1.total_cmp(&a.1));
    let row = |(name, _)| Row::new(name, accuracies(name).map(|accuracy| accuracy.map(percent)));
    gaps.into_iter().take(CLASSES).map(row).collect()
}
