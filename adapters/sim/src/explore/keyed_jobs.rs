//! The jobs that the simulated server knows by their keys. It drops repeats of a key, and lists
//! the jobs for a lookup. All times here are real time, which goes on between resumes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, HttpResponse, Reply, Request, StepId};
use stepgraph_schema::model::Call;

use super::fault_injection::FaultSchedule;
use super::server::{Origin, failing};
use crate::playback::Playback;
use crate::script::{API_URL, tool_result};

/// How a lookup reads the list of jobs, whatever the envelope's own lookup says.
pub(super) const FOUND: &str = "$reply.jobs[?@.key == $key].content";
pub(super) const FOUND_HEADERS: &str = "$reply.jobHeaders";

/// In seconds. The longest outlasts a keyed call's default attempts.
const BUSY_TIMES: [u64; 6] = [0, 0, 1, 5, 30, 90];

/// What the server says about a job, to a repeat of its call and to a lookup.
#[derive(Clone, Debug)]
pub(super) struct JobReply {
    pub(super) playback: Playback,
    pub(super) content: Value,
    pub(super) headers: Value,
    /// What a relative link in an HTTP response is resolved against.
    pub(super) url: Option<String>,
}

/// How long after its request was sent a job reaches each stage.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lateness {
    arrival: Duration,
    /// Until then a repeat gets a 409.
    reply: Duration,
    listing: Duration,
}

impl Lateness {
    /// Only a lookup without `resend` meets a server that is slower than its `settleSec`.
    pub(super) fn pick(call: &Call, faults: &mut FaultSchedule) -> Self {
        let limit = call
            .lookup
            .as_ref()
            .map_or(Duration::from_secs(5), |lookup| {
                let times = faults.pick(&[1, 1, 3]);
                (lookup.settle).saturating_mul(if lookup.resend { 1 } else { times })
            });
        let listing = faults.pick(&[Duration::ZERO, limit / 10, limit / 2, limit]);
        let arrival = faults.pick(&[Duration::ZERO, listing / 2, listing]);
        Self {
            arrival,
            reply: arrival.saturating_add(Duration::from_secs(faults.pick(&BUSY_TIMES))),
            listing,
        }
    }
}

#[derive(Debug)]
struct Job {
    reply: JobReply,
    sent_at: Duration,
    lateness: Lateness,
}

#[derive(Debug, Default)]
pub(super) struct KeyedJobs {
    jobs: BTreeMap<String, Job>,
    /// The key that each step has sent last.
    last_keys: BTreeMap<StepId, String>,
}

impl KeyedJobs {
    pub(super) fn start(&mut self, now: Duration, key: &str, reply: JobReply, lateness: Lateness) {
        let job = Job {
            reply,
            sent_at: now,
            lateness,
        };
        self.jobs.insert(key.into(), job);
    }

    /// The response to a submit, if the server remembers its key and so starts no job.
    pub(super) fn answer_repeat(
        &mut self,
        now: Duration,
        (step, key): (StepId, &str),
        call: &Call,
        request: &Request,
    ) -> Option<(Playback, Origin)> {
        self.last_keys.insert(step, key.into());
        let valid = call.idempotency_key.as_ref()?.valid;
        let job = self.jobs.get_mut(key)?;
        let age = now.saturating_sub(job.sent_at);
        if age < job.lateness.arrival {
            // The repeat overtakes the first request, which is then the one to be dropped.
            (job.sent_at, job.lateness) = (now, Lateness::default());
        } else if age - job.lateness.arrival >= valid {
            return None;
        } else if age < job.lateness.reply {
            return Some((failing(request, Cause::Http(409), None)?, Origin::Injected));
        }
        Some((job.reply.playback.clone(), Origin::Final))
    }

    /// The response to a lookup of `step`. It is [`Origin::Final`] if it has the step's job.
    pub(super) fn list(
        &self,
        now: Duration,
        step: StepId,
        request: &Request,
    ) -> (Playback, Origin) {
        let mut jobs = vec![json!({"key": "another", "content": {"jobId": "not this step's"}})];
        let (mut headers, mut url, mut origin) = (Value::Null, None, Origin::Script);
        if let Some((key, job)) = self.job_of(step)
            && now.saturating_sub(job.sent_at) >= job.lateness.listing
        {
            // A job whose handle is a header has no content, but it must be there to be found.
            let empty = [Value::Null, json!(""), json!([]), json!({})];
            let content = Some(&job.reply.content).filter(|content| !empty.contains(content));
            jobs.push(json!({"key": key, "content": content.unwrap_or(&json!({"key": key}))}));
            (headers, url) = (job.reply.headers.clone(), job.reply.url.clone());
            origin = Origin::Final;
        }
        let headers = headers.as_object().cloned().unwrap_or_default();
        let list = json!({"jobs": jobs, "jobHeaders": headers});
        let reply = match request {
            Request::Http(call) => {
                let mut response =
                    HttpResponse::new(200, url.unwrap_or_else(|| call.full_url(API_URL)));
                response.body = list.to_string();
                response.into()
            }
            _ => Reply::result(tool_result(list, false)),
        };
        (Playback::reply(reply), origin)
    }

    pub(super) fn has_job(&self, key: &str) -> bool {
        self.jobs.contains_key(key)
    }

    pub(super) fn quotes_key(&self, step: StepId, text: &str) -> bool {
        (self.last_keys.get(&step)).is_some_and(|key| text.contains(key))
    }

    fn job_of(&self, step: StepId) -> Option<(&String, &Job)> {
        self.jobs.get_key_value(self.last_keys.get(&step)?)
    }

    /// When every job has its reply and is listed.
    pub(super) fn settled_at(&self) -> Duration {
        let times = self.jobs.values().map(|job| {
            let lateness = job.lateness.reply.max(job.lateness.listing);
            job.sent_at.saturating_add(lateness)
        });
        times.max().unwrap_or_default()
    }
}
