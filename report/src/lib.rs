//! Renders what is known of some jobs, or of a [`live`] cluster, as one HTML page, which has no script and loads nothing.
//!
//! The caller fills in a [`Job`] for each; what it leaves out is not shown. All text is escaped, and
//! every list has a limit, so a page's size does not grow with the number of classes or pictures.

mod chart;
mod classes;
mod comparison;
mod heat;
mod job;
mod kernels;
pub mod live;
mod section;
#[cfg(test)]
mod tests;

use minijinja::{Environment, UndefinedBehavior, Value, context};

pub use crate::{
    classes::Answers,
    heat::heat_map,
    job::{
        Detection, Detector, Fact, Job, Jpeg, Labelling, Mistake, Photo, Sampled, Sampler,
        Validated,
    },
    kernels::KernelWeights,
};
use crate::{comparison::Comparison, section::Section};

/// How every page starts, by which an earlier report is told from any other file.
pub const OPENING: &str = "<!doctype html>\n<!-- fieldmark report -->\n";
/// The most jobs on one page: one for each colour.
pub const MAX_JOBS: usize = 8;

const TEMPLATES: [(&str, &str); 7] = [
    ("page.html", include_str!("../templates/page.html")),
    ("report.html", include_str!("../templates/report.html")),
    ("comparison.html", include_str!("../templates/comparison.html")),
    ("job.html", include_str!("../templates/job.html")),
    ("live.html", include_str!("../templates/live.html")),
    ("parts.html", include_str!("../templates/parts.html")),
    ("style.css", include_str!("../templates/style.css")),
];

/// Several jobs are compared: ranked by validation where that can be, and else in the order given.
pub fn render(jobs: &mut [Job]) -> String {
    comparison::rank(jobs);
    let page = context! {
        comparison => (jobs.len() > 1).then(|| Comparison::of(jobs)),
        names => Vec::from_iter(jobs.iter().map(|job| &job.name)),
        sections => Vec::from_iter(jobs.iter().map(Section::of)),
    };
    OPENING.to_owned() + &fill("report.html", page)
}

fn fill(template: &str, data: Value) -> String {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.add_filter("percent", percent);
    templates.add_filter("grouped", grouped);
    templates.add_filter("fixed", |value: f64| format!("{value:.2}"));
    templates.add_global("ramp", Value::from_serialize(heat::RAMP));
    templates.add_global("version", env!("CARGO_PKG_VERSION"));
    for (name, source) in TEMPLATES {
        templates.add_template(name, source).expect("our templates parse");
    }
    let page = templates.get_template(template).and_then(|template| template.render(data));
    page.expect("our templates fit their data")
}

/// A fraction, for people.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// A count, with commas between thousands.
pub fn grouped(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}
