//! A simulated server's limits: a rate of requests, and a cap on running jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stepgraph_engine::{Cause, HttpResponse, Request};
use stepgraph_schema::Rate;

use crate::playback::Playback;
use crate::script::{API_URL, default_fault};

/// Rounding must not refuse a request that comes exactly on time.
const TOLERANCE: f64 = 1e-6;

/// The limits that each server has for itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Throttle {
    /// By the time from which each holds.
    pub(crate) rates: BTreeMap<Duration, Rate>,
    /// The size of the token bucket. By default it holds the requests of one period.
    pub(crate) burst: Option<u64>,
    /// Requests are counted in each second, minute or hour, in place of a bucket.
    pub(crate) has_fixed_window: bool,
    pub(crate) sends_retry_after: bool,
    pub(crate) max_jobs: Option<u64>,
    pub(crate) job_time: Option<Duration>,
}

/// What one server has used of its limits.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// The tokens that are missing from the bucket, or the requests in the window.
    spent: f64,
    last_request: Duration,
    /// When each running job ends, in order.
    job_ends: Vec<Duration>,
}

impl Throttle {
    /// Counts the request, and gives its 429 if it passes a limit.
    pub(crate) fn refuse(
        &self,
        usage: &mut Usage,
        now: Duration,
        request: &Request,
    ) -> Option<Playback> {
        let wait = match self.take_token(usage, now) {
            None if is_submit(request) => self.wait_for_place(usage, now),
            wait => wait,
        }?;
        let seconds = Duration::from_secs(wait.as_secs_f64().ceil().max(1.0) as u64);
        Some(too_many_requests(
            request,
            self.sends_retry_after.then_some(seconds),
        ))
    }

    /// If there is none, it gives the time until there is.
    fn take_token(&self, usage: &mut Usage, now: Duration) -> Option<Duration> {
        let (_, rate) = self.rates.range(..=now).next_back()?;
        let last = std::mem::replace(&mut usage.last_request, now);
        let (room, wait) = if self.has_fixed_window {
            let period = rate.period().as_secs();
            let window = now.as_secs() / period;
            if window != last.as_secs() / period {
                usage.spent = 0.0;
            }
            let end = Duration::from_secs((window + 1).saturating_mul(period));
            (
                f64::from(rate.requests()) - usage.spent,
                end.saturating_sub(now),
            )
        } else {
            let refill = now.saturating_sub(last).as_secs_f64() * rate.per_second();
            let size = self.burst.unwrap_or(rate.requests().into()) as f64;
            usage.spent = (usage.spent.min(size) - refill).max(0.0);
            let room = size - usage.spent;
            let wait = Duration::try_from_secs_f64((1.0 - room) / rate.per_second());
            (room, wait.unwrap_or_default())
        };
        if room < 1.0 - TOLERANCE {
            return Some(wait);
        }
        usage.spent += 1.0;
        None
    }

    fn wait_for_place(&self, usage: &mut Usage, now: Duration) -> Option<Duration> {
        usage.job_ends.retain(|end| *end > now);
        let is_full = usage.job_ends.len() as u64 >= self.max_jobs?;
        let first = usage.job_ends.first().filter(|_| is_full)?;
        Some(first.saturating_sub(now))
    }

    /// Starts a job, and tells when it ends, if jobs take time.
    pub(crate) fn start_job(&self, usage: &mut Usage, now: Duration) -> Option<Duration> {
        let end = now.saturating_add(self.job_time?);
        usage.job_ends.extend(self.max_jobs.map(|_| end));
        Some(end)
    }
}

/// The server whose limits `request` counts toward. Calls that name no API share one.
pub(crate) fn server_of(request: &Request) -> Option<Arc<str>> {
    match request {
        Request::Call(call) => Some(call.server.clone()),
        Request::Http(call) => Some(call.server.clone().unwrap_or_default()),
        Request::Task { server, .. }
        | Request::CancelTask { server, .. }
        | Request::Resource { server, .. } => Some(server.clone()),
        Request::Download(download) if download.sends_credentials => download.server.clone(),
        _ => None,
    }
}

pub(crate) fn is_submit(request: &Request) -> bool {
    match request {
        Request::Call(call) => !call.repeatable,
        Request::Http(call) => !call.repeatable,
        _ => false,
    }
}

fn too_many_requests(request: &Request, retry_after: Option<Duration>) -> Playback {
    let Request::Http(call) = request else {
        return Playback::fault(default_fault(Cause::Http(429)).retry_after(retry_after));
    };
    let mut response = HttpResponse::new(429, call.full_url(API_URL));
    let header = retry_after.map(|wait| ("retry-after".into(), wait.as_secs().to_string()));
    response.headers.extend(header);
    Playback::reply(response.into())
}
