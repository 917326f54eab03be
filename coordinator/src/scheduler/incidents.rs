//! What has set jobs back lately, and how long each took to move again. None of it is logged.

use std::collections::VecDeque;

use fieldmark_common::Name;
use fieldmark_proto as pb;

use super::Timestamp;

const KEPT: usize = 50;

struct Incident {
    job: Name,
    cause: String,
    at: Timestamp,
    recovered: Option<Timestamp>,
}

#[derive(Default)]
pub struct Incidents {
    /// Newest first.
    latest: VecDeque<Incident>,
    pub count: u64,
}

impl Incidents {
    pub fn add(&mut self, at: Timestamp, job: &Name, cause: String) {
        self.latest.push_front(Incident { job: job.clone(), cause, at, recovered: None });
        self.latest.truncate(KEPT);
        self.count += 1;
    }

    pub fn moved(&mut self, now: Timestamp, job: &Name) {
        for incident in self.latest.iter_mut().filter(|incident| incident.job == *job) {
            incident.recovered.get_or_insert(now);
        }
    }

    pub fn describe(&self, now: Timestamp) -> Vec<pb::Incident> {
        Vec::from_iter(self.latest.iter().map(|incident| {
            let since = |time: Timestamp| time.saturating_sub(incident.at).as_secs_f64();
            pb::Incident {
                job: incident.job.to_string(),
                cause: incident.cause.clone(),
                seconds_ago: since(now),
                recovery_seconds: incident.recovered.map(since),
            }
        }))
    }
}
