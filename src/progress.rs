//! Progress on standard error: a bar on a terminal, and a plain line now and then elsewhere.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    last_line: Mutex<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{prefix} {bar:24} {pos}/{len} {msg} ({eta} left)");
        let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), last_line: Instant::now().into() }
    }

    pub fn show(&self, stage: &str, done: u64, total: u64, detail: &str) {
        self.bar.set_length(total);
        self.bar.set_position(done);
        self.bar.set_message(detail.to_owned());
        if self.bar.prefix() != stage {
            self.bar.set_prefix(stage.to_owned());
            self.bar.reset_eta();
        }
        let mut last_line = self.last_line.lock().expect("no holder panics");
        if self.bar.is_hidden() && last_line.elapsed() >= LINE_EVERY {
            eprintln!("{stage} {done}/{total} {detail}");
            *last_line = Instant::now();
        }
    }

    /// Prints a line that stays.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}
