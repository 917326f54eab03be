//! `jobs`, `status`, `wait`, `cancel`, `resume` and `remove job`. With no coordinator alive, the first two answer
//! from the store's log.

use anyhow::Result;
use fieldmark_common::{Name, Store, client::JobClient, wire::required};
use fieldmark_coordinator::{Refusal, recorded_status};
use fieldmark_proto as pb;
use serde_json::json;
use tonic::Status;

use crate::{
    args::{LocalArgs, RunArgs},
    describe::{headline, job_json},
    follow::{follow, options},
    link::{Link, lost},
    output::Answer,
};

pub async fn list(store: &Store) -> Result<Answer> {
    let mut link = Link::open(store, LocalArgs::default()).await?;
    let live = ask(&mut link, async |client| {
        let (mut jobs, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = client.list_jobs(pb::ListJobsRequest { page_token }).await?.into_inner();
            jobs.extend(page.jobs);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                return Ok(jobs);
            }
        }
    });
    let jobs = live.await?.unwrap_or_else(|| {
        let (ledger, jobs) = (link.ledger(), link.ledger().jobs_in_order());
        jobs.into_iter().map(|(name, job)| recorded_status(ledger, name, job)).collect()
    });
    let json = json!({ "jobs": Vec::from_iter(jobs.iter().map(job_json)) });
    let next =
        jobs.last().map_or("run FOLDER --name NAME".into(), |job| format!("status {}", job.name));
    Ok(Answer::new(json, table(store, &jobs)).then(next))
}

pub async fn status(store: &Store, name: Name) -> Result<Answer> {
    Ok(Answer::of_job(&current(store, name).await?))
}

pub async fn current(store: &Store, name: Name) -> Result<pb::JobStatus> {
    let mut link = Link::open(store, LocalArgs::default()).await?;
    let request = pb::GetJobRequest { name: name.to_string() };
    match ask(&mut link, async |jobs| jobs.get_job(request).await).await? {
        Some(response) => Ok(required("job", response.into_inner().job)?),
        None => recorded(&link, &name),
    }
}

pub async fn wait(store: &Store, name: Name, local: LocalArgs) -> Result<Answer> {
    let link = Link::open(store, local).await?;
    follow(link, false, async |link| recorded(link, &name).map(Some)).await
}

pub async fn resume(store: &Store, name: Name, run: RunArgs) -> Result<Answer> {
    let request = pb::ResumeJobRequest { name: name.to_string(), options: options(&run) };
    let resume = async |link: &mut Link| match recorded(link, &name)? {
        job if job.state() == pb::JobState::Done => Ok(Some(job)),
        _ => Ok(link.call(async |jobs| jobs.resume_job(request.clone()).await).await?.job),
    };
    follow(Link::open(store, run.local).await?, run.detach, resume).await
}

pub async fn cancel(store: &Store, name: Name, local: LocalArgs) -> Result<Answer> {
    let mut link = Link::open(store, local).await?;
    let mut job = recorded(&link, &name)?;
    if !job.has_ended() {
        let request = pb::CancelJobRequest { name: name.to_string() };
        let response = link.call(async |jobs| jobs.cancel_job(request.clone()).await).await;
        link.close().await?;
        job = required("job", response?.job)?;
    }
    Ok(Answer::of_job(&job))
}

pub async fn remove(store: &Store, name: Name, local: LocalArgs) -> Result<Answer> {
    let mut link = Link::open(store, local).await?;
    let request = pb::RemoveJobRequest { name: name.to_string() };
    let response = link.call(async |jobs| jobs.remove_job(request.clone()).await).await;
    link.close().await?;
    let removed = response?.removed;
    Ok(Answer::new(json!({ "removed": removed }), format!("Removed {}.", removed.join(", ")))
        .then("jobs"))
}

/// Asks the coordinator, if there is one that answers.
async fn ask<T>(
    link: &mut Link,
    question: impl AsyncFnOnce(&mut JobClient) -> Result<T, Status>,
) -> Result<Option<T>> {
    let Some(mut client) = link.try_client().await? else {
        return Ok(None);
    };
    let answer = question(&mut client).await;
    link.close().await?;
    answer.map(Some).or_else(|status| lost(status).map(|_| None))
}

fn recorded(link: &Link, name: &Name) -> Result<pb::JobStatus> {
    let job = link.ledger().jobs.get(name).ok_or_else(|| Refusal::UnknownJob(name.clone()))?;
    Ok(recorded_status(link.ledger(), name, job))
}

fn table(store: &Store, jobs: &[pb::JobStatus]) -> String {
    let Some(width) = jobs.iter().map(|job| job.name.len().max(3)).max() else {
        return format!("The store {store} has no jobs.");
    };
    let row = |[job, state, step, workers, note]: [String; 5]| {
        format!("{job:width$}  {state:9}  {step:>13}  {workers:>7}  {note}").trim_end().to_owned()
    };
    let rows = jobs.iter().map(|job| {
        let score = headline(job);
        let waiting = job.waiting_for.as_ref().map(|cause| format!("waiting for {cause}"));
        let step = format!("{}/{}", job.step, job.steps);
        [
            job.name.clone(),
            job.state().word(),
            step,
            job.workers.to_string(),
            score.or(waiting).unwrap_or_default(),
        ]
    });
    let header = ["JOB", "STATE", "STEP", "WORKERS", ""].map(String::from);
    Vec::from_iter([header].into_iter().chain(rows).map(row)).join("\n")
}
