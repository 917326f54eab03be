//! `report`, which reads what jobs left in the store. It needs no cluster, and runs no model.

mod classifier;
mod detector;
mod facts;
mod file;
mod photos;
mod reader;
mod sampler;

use std::path::{Path, PathBuf};

use anyhow::Result;
use fieldmark_common::{Name, Store, job::Job, ledger::Ledger, log::Log, wire::Invalid};
use fieldmark_coordinator::Refusal;
use fieldmark_report::MAX_JOBS;
use serde_json::json;

use self::reader::Reader;
use crate::{output::Answer, progress::Progress};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// A job of any kind, or up to eight to compare
    #[arg(required = true, value_name = "NAME")]
    names: Vec<Name>,
    /// It replaces an earlier report, and no other file [default: NAME.report.html, or comparison.report.html]
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
}

pub async fn report(store: &Store, ReportArgs { names, out }: ReportArgs) -> Result<Answer> {
    if names.len() > MAX_JOBS {
        let count = names.len();
        return Err(Invalid(format!("a report compares up to {MAX_JOBS} jobs, not {count}")).into());
    }
    let (out, log) = (out.unwrap_or_else(|| default_path(&names)), Log::open(store).await?);
    write(store, log.ledger(), &names, &out).await?;
    let next = next_command(&names[0], &log.ledger().jobs[&names[0]]);
    Ok(Answer::new(json!({ "report": out.to_string_lossy() }), written(&out)).then(next))
}

/// Adds a report to the answer of a job that is done. If that fails, the job's result still stands.
pub async fn after(store: &Store, mut answer: Answer) -> Answer {
    let name = answer.json["job"].as_str().and_then(|name| name.parse::<Name>().ok());
    let Some(name) = name.filter(|_| answer.json["state"] == "done") else {
        return answer;
    };
    let names = std::slice::from_ref(&name);
    let attempt = async {
        let out = std::path::absolute(default_path(names))?;
        write(store, Log::open(store).await?.ledger(), names, &out).await.map(|()| out)
    };
    match attempt.await {
        Ok(out) => {
            answer.json["report"] = json!(out.to_string_lossy());
            answer.text += &format!("\n{}", written(&out));
            answer.next = Some(format!("predict {name} PHOTO"));
        }
        Err(error) => {
            eprintln!(
                "The job is done, but has no report: {error}. `fieldmark report {name} --out \
                 FILE.html` writes one."
            );
            answer.json["report"] = json!(null);
            answer.json["report_error"] = json!(error.to_string());
        }
    }
    answer
}

async fn write(store: &Store, ledger: &Ledger, names: &[Name], out: &Path) -> Result<()> {
    let find = |name| ledger.jobs.get_key_value(name).ok_or(Refusal::UnknownJob(name.clone()));
    let jobs = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let (file, progress, mut pages) = (file::Draft::new(out)?, Progress::new(), Vec::new());
    for (name, job) in jobs {
        progress.show("report", pages.len() as u64, names.len() as u64, name.as_str());
        pages.push(Reader::read(store, ledger, name, job).await?);
    }
    file.publish(&fieldmark_report::render(&mut pages))
}

fn default_path(names: &[Name]) -> PathBuf {
    match names {
        [name] => format!("{name}.report.html").into(),
        _ => "comparison.report.html".into(),
    }
}

fn written(out: &Path) -> String {
    format!("Wrote the report {}, which opens in any browser.", out.display())
}

fn next_command(name: &Name, job: &Job) -> String {
    match job.spec.needs().filter(|_| job.spec.trains_on().is_none()) {
        _ if !job.is_done() => format!("status {name}"),
        _ if job.labelled().is_some() => format!("export-labels {name} --out boxes.csv"),
        model => format!("predict {} PHOTO", model.unwrap_or(name)),
    }
}
