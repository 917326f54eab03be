//! Renders what is known of some jobs as one HTML page, which has no script and loads nothing.
//!
//! The caller fills in a [`Job`] for each; what it leaves out is not shown. All text is escaped, and
//! every list has a limit, so a page's size does not grow with the number of classes or pictures.

mod chart;
mod classes;
mod comparison;
mod heat;
mod job;
mod kernels;
mod section;
#[cfg(test)]
mod tests;

use minijinja::{Environment, UndefinedBehavior, context};

pub use crate::{
    classes::Answers,
    heat::heat_map,
    job::{Detection, Detector, Fact, Job, Jpeg, Labelling, Mistake, Photo, Sampled, Sampler},
    kernels::KernelWeights,
};
use crate::{comparison::Comparison, section::Section};

/// How every page starts, by which an earlier report is told from any other file.
pub const OPENING: &str = "<!doctype html>\n<!-- fieldmark report -->\n";
/// The most jobs on one page: one for each colour.
pub const MAX_JOBS: usize = 8;

const TEMPLATES: [(&str, &str); 5] = [
    ("page.html", include_str!("../templates/page.html")),
    ("comparison.html", include_str!("../templates/comparison.html")),
    ("job.html", include_str!("../templates/job.html")),
    ("parts.html", include_str!("../templates/parts.html")),
    ("style.css", include_str!("../templates/style.css")),
];

/// Several jobs are compared, in the order given.
pub fn render(jobs: &[Job]) -> String {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.set_trim_blocks(true);
    templates.set_lstrip_blocks(true);
    templates.add_filter("percent", percent);
    templates.add_filter("grouped", grouped);
    templates.add_filter("fixed", |value: f64| format!("{value:.2}"));
    for (name, source) in TEMPLATES {
        templates.add_template(name, source).expect("our templates parse");
    }
    let page = context! {
        comparison => (jobs.len() > 1).then(|| Comparison::of(jobs)),
        sections => Vec::from_iter(jobs.iter().map(Section::of)),
        ramp => heat::RAMP,
        version => env!("CARGO_PKG_VERSION"),
    };
    let page = templates.get_template("page.html").and_then(|template| template.render(page));
    OPENING.to_owned() + &page.expect("our templates fit their data")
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
