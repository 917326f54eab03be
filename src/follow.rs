//! Starts a job and follows it to its end.

use std::collections::HashSet;

use anyhow::{Result, bail};
use fieldmark_common::{Name, Store, wire::required};
use fieldmark_coordinator::recorded_status;
use fieldmark_proto as pb;
use pb::submit_job_request::Kind;

use crate::{
    args::RunArgs,
    describe::{box_counts, pace},
    link::{Link, lost},
    output::{Answer, plural},
    progress::Progress,
    signal::stop_requested,
};

pub fn options(run: &RunArgs) -> Option<pb::RunOptions> {
    let min_workers = run.min_workers.or(run.local.local);
    Some(pb::RunOptions { min_workers, checkpoint_seconds: run.checkpoint_every })
}

pub async fn submit(store: &Store, name: Option<Name>, kind: Kind, run: RunArgs) -> Result<Answer> {
    let name = name.map(|name| name.to_string()).unwrap_or_default();
    let request = pb::SubmitJobRequest { name, kind: Some(kind), options: options(&run) };
    let submit = async |link: &mut Link| {
        Ok(link.call(async |jobs| jobs.submit_job(request.clone()).await).await?.job)
    };
    follow(Link::open(store, run.local).await?, run.detach, submit).await
}

/// Follows the job that `start` names, unless told to detach or interrupted.
pub async fn follow(
    mut link: Link,
    detach: bool,
    start: impl AsyncFnOnce(&mut Link) -> Result<Option<pb::JobStatus>>,
) -> Result<Answer> {
    let mut last = None;
    let attend = async {
        let job = last.insert(required("job", start(&mut link).await?)?);
        if let Some(boxes) = job.boxes.filter(|_| !job.has_ended()) {
            eprintln!("Boxes: {}.", box_counts(boxes));
        }
        if detach { Ok(()) } else { watch(&mut link, job).await }
    };
    let attended = tokio::select! {
        result = attend => Some(result),
        () = stop_requested() => None,
    };
    let was_embedded = link.is_embedded();
    if attended.is_none() && was_embedded {
        eprintln!("Saving any new steps. Interrupt again to stop at once.");
    }
    let closed = tokio::select! {
        closed = link.close() => closed,
        () = stop_requested() => Ok(()),
    };
    let interrupted = attended.transpose()?.is_none();
    closed?;
    let Some(mut job) = last else { bail!("interrupted before the coordinator answered") };
    let name: Name = job.name.parse()?;
    if was_embedded && let Some(recorded) = link.ledger().jobs.get(&name) {
        job = recorded_status(link.ledger(), &name, recorded);
    }
    let answer = Answer::of_job(&job);
    Ok(match job.state() {
        pb::JobState::Done => answer,
        pb::JobState::Failed => answer.failing(format!("the job {name} failed: {}", job.error())),
        pb::JobState::Cancelled => answer.failing(format!(
            "the job {name} was cancelled; `fieldmark resume {name}` continues it"
        )),
        _ if interrupted && was_embedded => answer.failing(format!(
            "the job {name} stopped at step {} of {}; the same command, or `fieldmark resume \
             {name}`, continues it",
            job.step, job.steps
        )),
        _ if interrupted => answer.failing(format!(
            "detached from the job {name}, which stays with its cluster; `fieldmark wait {name}` follows it and \
             `fieldmark cancel {name}` stops it"
        )),
        _ => answer,
    })
}

/// Keeps `job` up to date until it ends, across any number of coordinators.
async fn watch(link: &mut Link, job: &mut pb::JobStatus) -> Result<()> {
    let mut view = View { progress: Progress::new(), waiting: None, advice: HashSet::new() };
    while !job.has_ended() {
        let request = pb::WatchJobRequest { name: job.name.clone() };
        let mut news = link.call(async |jobs| jobs.watch_job(request.clone()).await).await?;
        link.provide_workers(job.min_workers);
        loop {
            let message = tokio::select! {
                message = news.message() => message,
                error = link.workers.failure() => return Err(error),
            };
            match message {
                Ok(Some(message)) => *job = required("job", message.job)?,
                Ok(None) => break,
                Err(status) => break drop(lost(status)?),
            }
            // Our own workers are about to connect, which is no news.
            view.show(
                job,
                job.state() == pb::JobState::Queued
                    && link.is_embedded()
                    && link.workers.count() >= job.min_workers as usize,
            );
        }
    }
    Ok(())
}

struct View {
    progress: Progress,
    /// What the job was last said to wait for.
    waiting: Option<String>,
    /// All that was given.
    advice: HashSet<String>,
}

impl View {
    fn show(&mut self, job: &pb::JobStatus, quiet: bool) {
        if quiet {
            return;
        }
        if let Some(cause) = job.waiting_for.as_ref().filter(|_| job.waiting_for != self.waiting) {
            self.progress.say(&format!("{} is waiting for {cause}", job.name));
        }
        self.waiting.clone_from(&job.waiting_for);
        if let Some(advice) =
            job.advice.as_ref().filter(|&advice| self.advice.insert(advice.clone()))
        {
            self.progress.say(&format!("Advice on {}: {advice}.", job.name));
        }
        let Some(stage) = &job.stage else { return };
        let workers = format!("on {}", plural(job.workers, "worker"));
        let detail = pace(job).map_or(workers.clone(), |pace| format!("{pace} {workers}"));
        self.progress.show(&stage.name, stage.done, stage.total, &detail);
    }
}
