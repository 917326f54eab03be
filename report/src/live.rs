//! A cluster as it is now, on a page that reloads itself.

use minijinja::context;
use serde::Serialize;

use crate::{Fact, chart::Chart};

#[derive(Default, Serialize)]
pub struct Cluster {
    pub store: String,
    /// Why the page may be out of date.
    pub trouble: Option<String>,
    pub figures: Vec<Fact>,
    pub jobs: Vec<Job>,
    /// Each one's name, device and occupation.
    pub workers: Vec<[String; 3]>,
    /// Each one's age, job, cause and recovery.
    pub incidents: Vec<[String; 4]>,
}

#[derive(Default, Serialize)]
pub struct Job {
    pub name: String,
    pub state: String,
    /// From 0 to 1.
    pub done: f64,
    /// Where it stands, or how it did.
    pub summary: String,
    pub notes: Vec<String>,
    pub losses: Vec<f64>,
    /// `[epoch, top-1]` on the validation split.
    pub accuracies: Vec<[f64; 2]>,
    /// Where a step's seconds go.
    pub step: Vec<(&'static str, f64)>,
}

impl Cluster {
    pub fn render(&self) -> String {
        let jobs = Vec::from_iter(self.jobs.iter().map(|job| {
            context! {
                job,
                loss => Chart::of_losses(&[(&job.name, &job.losses)]),
                accuracy => Chart::of_accuracies(&[(&job.name, &job.accuracies)]),
                seconds => job.step.iter().map(|(_, seconds)| seconds).sum::<f64>(),
            }
        }));
        "<!doctype html>\n".to_owned()
            + &crate::fill("live.html", context! { cluster => self, jobs })
    }
}
