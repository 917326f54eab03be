//! The gRPC service for clients.

use std::time::Duration;

use fieldmark_common::{Name, Store, access::Scope, layout, wire::parse};
use fieldmark_proto as pb;
use futures::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status};

use crate::{
    Reply,
    gate::Pass,
    scheduler::{Event, SHOWN_JOBS},
    shell::Handle,
    submission::{self, Submission, unreadable},
};

/// Even with 10,000 validated epochs each, a page stays under gRPC's usual 4 MiB.
const PAGE: usize = 16;
/// How often a watcher hears of progress. It hears of a log entry at once.
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct JobService {
    pub store: Store,
    pub shell: Handle,
}

impl JobService {
    /// A token for labelling sees label jobs alone.
    async fn visible(&self, pass: &Pass, name: &str) -> Result<pb::JobStatus, Status> {
        let status = self.shell.status(parse("name", name)?).await?;
        if status.kind != "label" {
            pass.require(Scope::Full)?;
        }
        Ok(status)
    }

    async fn status_after(&self, event: Event, job: Name) -> Result<Option<pb::JobStatus>, Status> {
        self.shell.ask(event).await?;
        self.shell.status(job).await.map(Some)
    }

    async fn report(
        mut self,
        job: Name,
        watcher: mpsc::Sender<Result<pb::WatchJobResponse, Status>>,
    ) {
        let mut last = None;
        while !watcher.is_closed() {
            let job = match self.shell.status(job.clone()).await {
                Ok(status) => Some(status),
                Err(error) => return drop(watcher.send(Err(error)).await),
            };
            if job != last {
                let _ = watcher.send(Ok(pb::WatchJobResponse { job: job.clone() })).await;
            }
            if job.as_ref().is_some_and(pb::JobStatus::has_ended) {
                return;
            }
            last = job;
            let _ = tokio::time::timeout(WATCH_INTERVAL, self.shell.recorded.changed()).await;
        }
    }
}

#[tonic::async_trait]
impl pb::job_service_server::JobService for JobService {
    async fn submit_job(
        &self,
        request: Request<pb::SubmitJobRequest>,
    ) -> Reply<pb::SubmitJobResponse> {
        let request = request.into_inner();
        let options = submission::option_changes(request.options)?;
        let jobs = Submission { store: &self.store, shell: &self.shell }
            .resolve(&request.name, request.kind)
            .await?;
        Ok(Response::new(pb::SubmitJobResponse {
            job: Some(self.shell.submit(jobs, options).await?),
        }))
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::GetJobResponse> {
        let job = self.visible(&Pass::of(&request), &request.get_ref().name).await?;
        Ok(Response::new(pb::GetJobResponse { job: Some(job) }))
    }

    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        let token = request.into_inner().page_token;
        let first: usize = if token.is_empty() { 0 } else { parse("page_token", &token)? };
        let page = self.shell.read(move |scheduler| {
            let all = scheduler.ledger().jobs_in_order();
            let jobs = all.iter().skip(first).take(PAGE).map(|(name, _)| scheduler.status(name));
            let next = first.saturating_add(PAGE);
            Ok(pb::ListJobsResponse {
                jobs: jobs.collect::<Result<_, _>>()?,
                next_page_token: if next < all.len() { next.to_string() } else { String::new() },
            })
        });
        page.await.map(Response::new)
    }

    async fn get_cluster(
        &self,
        _: Request<pb::GetClusterRequest>,
    ) -> Reply<pb::GetClusterResponse> {
        self.shell.read(|scheduler| Ok(scheduler.overview(SHOWN_JOBS))).await.map(Response::new)
    }

    type WatchJobStream = BoxStream<'static, Result<pb::WatchJobResponse, Status>>;

    async fn watch_job(
        &self,
        request: Request<pb::WatchJobRequest>,
    ) -> Reply<Self::WatchJobStream> {
        let pass = Pass::of(&request);
        let job: Name = parse("name", &self.visible(&pass, &request.get_ref().name).await?.name)?;
        self.shell.ask(Event::Watch(job.clone())).await?;
        let (watcher, stream) = mpsc::channel(1);
        tokio::spawn(self.clone().report(job, watcher));
        Ok(Response::new(pass.limit(ReceiverStream::new(stream))))
    }

    async fn cancel_job(
        &self,
        request: Request<pb::CancelJobRequest>,
    ) -> Reply<pb::CancelJobResponse> {
        let job: Name = parse("name", &request.into_inner().name)?;
        let event = Event::Cancel(job.clone());
        Ok(Response::new(pb::CancelJobResponse { job: self.status_after(event, job).await? }))
    }

    async fn remove_job(
        &self,
        request: Request<pb::RemoveJobRequest>,
    ) -> Reply<pb::RemoveJobResponse> {
        let job: Name = parse("name", &request.into_inner().name)?;
        let name = job.clone();
        let removable = self.shell.read(move |scheduler| scheduler.removable(&name)).await;
        let is_unknown = matches!(&removable, Err(status) if status.code() == Code::NotFound);
        let jobs = if is_unknown { vec![job.clone()] } else { removable.clone()? };
        // Listed first, since the names are free again as soon as the log has the removal.
        let mut keys = Vec::new();
        for job in &jobs {
            for prefix in [layout::job(job), layout::scratch(job)] {
                keys.extend(self.store.list(&prefix).await.map_err(unreadable)?);
            }
        }
        if !is_unknown {
            self.shell.ask(Event::Remove(job)).await?;
        } else if keys.is_empty() {
            // With keys, it is what an upload or a removal left when it was cut short.
            removable?;
        }
        self.store.delete_all(keys).await.map_err(unreadable)?;
        Ok(Response::new(pb::RemoveJobResponse {
            removed: jobs.iter().map(Name::to_string).collect(),
        }))
    }

    async fn resume_job(
        &self,
        request: Request<pb::ResumeJobRequest>,
    ) -> Reply<pb::ResumeJobResponse> {
        let request = request.into_inner();
        let job: Name = parse("name", &request.name)?;
        let options = submission::option_changes(request.options)?;
        let event = Event::Resume { job: job.clone(), options };
        Ok(Response::new(pb::ResumeJobResponse { job: self.status_after(event, job).await? }))
    }
}
