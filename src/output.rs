//! What a command prints, for people or as JSON, and its exit status.

use std::{io::Write, path::Path};

use fieldmark_common::wire::Invalid;
use fieldmark_proto as pb;
use serde_json::{Value, json};

use crate::describe::{job_json, job_text, next_command};

pub struct Answer {
    pub json: Value,
    pub text: String,
    /// The next useful command, without the program's name.
    pub next: Option<String>,
    /// Why the command did not do all that it was asked.
    pub failure: Option<String>,
}

impl Answer {
    pub fn new(json: Value, text: String) -> Self {
        Self { json, text, next: None, failure: None }
    }

    pub fn then(self, next: impl Into<String>) -> Self {
        Self { next: Some(next.into()), ..self }
    }

    pub fn of_job(job: &pb::JobStatus) -> Self {
        Self::new(job_json(job), job_text(job)).then(next_command(job))
    }

    pub fn failing(self, failure: String) -> Self {
        Self { text: String::new(), failure: Some(failure), ..self }
    }
}

pub fn exit_with(result: anyhow::Result<Answer>, as_json: bool) -> ! {
    let failure_status =
        if result.as_ref().is_err_and(anyhow::Error::is::<Invalid>) { 2 } else { 1 };
    let mut answer = result
        .unwrap_or_else(|error| Answer::new(json!({}), String::new()).failing(error.to_string()));
    if let Some(failure) = &answer.failure {
        eprintln!("error: {failure}");
        answer.json["error"] = json!(failure);
    }
    if let Some(next) = answer.next.filter(|_| answer.failure.is_none()) {
        answer.text = format!("{}\nNext: fieldmark {next}", answer.text.trim_end());
    }
    print(&if as_json { format!("{:#}", answer.json) } else { answer.text });
    std::process::exit(if answer.failure.is_some() { failure_status } else { 0 })
}

pub fn exit_with_usage(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        print(&json!({ "error": error.to_string() }).to_string());
    }
    error.exit()
}

/// A reader that has gone, as `head` does, is no failure of ours.
fn print(text: &str) {
    if !text.is_empty() {
        let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
    }
}

/// As one word of a command that can be pasted into a shell.
pub fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).expect("an argument has no NUL").into_owned()
}

pub fn plural(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
