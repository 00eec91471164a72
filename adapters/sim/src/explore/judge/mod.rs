//! Checks the invariants against what the simulated server and disks have seen.
//!
//! The judge takes nothing from the engine's plan or its rules. It knows each step's own
//! declarations, the baseline, and what the server really did. This file has the checks at each
//! request, and the others those at the end of a process.

mod files;
mod keys;
mod recovery;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stepgraph_engine::{AttemptId, Cause, Fault, Notice, Reply, Request, StepId};

use super::announcements::Announcements;
use super::baseline::Baseline;
use super::calls::{error_of, is_call};
use super::declarations::Declarations;
use super::fault_injection::{Site, site};
use super::invariant::{Checked, Invariant};
use super::process::Process;
use super::server::{Exchange, Origin, Role, can_follow_start};
use crate::servers::MAX_REQUESTS;
pub use keys::KeyUse;

/// A call that is not safe to repeat, and that the server ran.
#[derive(Debug)]
struct Job {
    attempt: AttemptId,
    known: Knowledge,
}

/// What the client has been told about a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Knowledge {
    /// Nothing, or an error that need not come from the server itself.
    Nothing,
    /// The server's own error.
    Error,
    /// A result that did not finish the step in the baseline. `retryWhen` may ask for a repeat.
    OtherResult,
    FinalResult,
    RunningTask,
}

#[derive(Clone, Copy, Debug)]
struct LastResponse {
    origin: Origin,
    /// It was given to the process that runs now.
    is_recent: bool,
}

#[derive(Debug)]
pub(super) struct Judge<'a> {
    baseline: &'a Baseline,
    declared: Declarations<'a>,
    pub(super) announced: Announcements,
    requests: u64,
    /// By step and then by the request's text, since each page is a call of its own.
    jobs: BTreeMap<StepId, BTreeMap<String, Job>>,
    last_responses: BTreeMap<StepId, LastResponse>,
    /// Which step has asked about a job at each place in the envelope.
    askers: BTreeMap<(StepId, Site), StepId>,
    /// Submits in flight, and when each one's reply comes, if it does within its time limit.
    awaited: BTreeMap<StepId, Option<Duration>>,
    /// Submits of which the client cannot know whether they ran.
    uncertain: BTreeSet<StepId>,
    /// Submits whose last call was answered with an error that a running job can give.
    answered_with_error: BTreeSet<StepId>,
    /// The real time before which each step had sent nothing.
    first_tried: BTreeMap<StepId, Duration>,
    /// Steps whose last request was a lookup.
    searching: BTreeSet<StepId>,
    pub(super) key_use: KeyUse,
    /// The user has given `--resend`.
    may_resend: bool,
    /// When each step that is polling began to.
    polling_since: BTreeMap<StepId, Duration>,
    /// Every step has had the same values as in the baseline.
    follows_baseline: bool,
    /// A file was saved before the command's `jobId` had a value, so the file's own `jobId`
    /// depends on timing.
    pub(super) has_raced_job_id: bool,
}

impl<'a> Judge<'a> {
    pub(super) fn new(baseline: &'a Baseline, declared: Declarations<'a>) -> Self {
        Self {
            baseline,
            declared,
            announced: Announcements::default(),
            requests: 0,
            jobs: BTreeMap::new(),
            last_responses: BTreeMap::new(),
            askers: BTreeMap::new(),
            awaited: BTreeMap::new(),
            uncertain: BTreeSet::new(),
            answered_with_error: BTreeSet::new(),
            first_tried: BTreeMap::new(),
            searching: BTreeSet::new(),
            key_use: KeyUse::default(),
            may_resend: false,
            polling_since: BTreeMap::new(),
            follows_baseline: baseline.is_comparable,
            has_raced_job_id: false,
        }
    }

    /// A step's value differs from the baseline's, so later steps may rightly differ too.
    pub(super) fn allow_different_requests(&mut self) {
        self.follows_baseline = false;
    }

    pub(super) fn observe(&mut self, notice: &Notice) {
        self.announced.observe(notice);
        match notice {
            Notice::Done { step, .. } if self.declared.call(*step).is_none() => {
                let mut sources = self.declared.job_id_sources().into_iter();
                if sources.any(|index| !self.announced.finished_indexes.contains(&index)) {
                    self.has_raced_job_id = true;
                    self.allow_different_requests();
                }
            }
            Notice::Done { step, .. } => _ = self.polling_since.remove(step),
            Notice::Failed { tolerated, .. } if *tolerated => self.allow_different_requests(),
            _ => {}
        }
    }

    pub(super) fn note_attempt(&mut self, step: StepId, real_time: Duration) {
        self.first_tried.entry(step).or_insert(real_time);
    }

    pub(super) fn check_request(
        &mut self,
        now: Duration,
        process: &Process,
        request: &Request,
        exchange: &Exchange,
        is_comparable: bool,
    ) -> Checked {
        let step = exchange.step();
        self.requests += 1;
        if self.requests > MAX_REQUESTS {
            return Invariant::Ends.fail(format!("it made {MAX_REQUESTS} requests"));
        }
        if exchange.role == Role::Lookup {
            self.searching.insert(step);
            self.key_use.lookup = true;
            self.note_timeout(step);
            return Ok(());
        }
        let response = LastResponse {
            origin: exchange.origin,
            is_recent: true,
        };
        self.last_responses.insert(step, response);
        for job in &exchange.quoted_jobs {
            self.askers.insert((*job, site(step)), step);
        }
        if is_call(request) {
            self.check_deadline(now, exchange)?;
            if exchange.role == Role::Submit {
                self.check_submit(now, process, exchange)?;
            }
        }
        let is_new = self.baseline.announced.is_finished(step)
            && self.baseline.responses(step, &exchange.text).is_empty();
        if is_new && exchange.is_own() && is_comparable && self.follows_baseline {
            let detail = format!("step {step} sent a request that it does not send without faults");
            return Invariant::SameRequests.fail(detail);
        }
        Ok(())
    }

    /// The step has stopped waiting for its submit, so the reply was not in time.
    fn note_timeout(&mut self, step: StepId) {
        if self.awaited.remove(&step) == Some(None) {
            self.uncertain.insert(step);
        }
    }

    fn check_deadline(&mut self, now: Duration, exchange: &Exchange) -> Checked {
        let step = exchange.step();
        let timeout = self.declared.poll_timeout(step);
        let Some(timeout) = timeout.filter(|_| exchange.is_own()) else {
            return Ok(());
        };
        let since = *self.polling_since.entry(step).or_insert(now);
        match now.saturating_sub(since.saturating_add(timeout)) {
            Duration::ZERO => Ok(()),
            late => Invariant::Deadline.fail(format!("step {step} polled {late:?} too late")),
        }
    }

    fn check_submit(&mut self, now: Duration, process: &Process, exchange: &Exchange) -> Checked {
        let step = exchange.owner;
        // A call that was decided on in the same instant may still leave.
        let stops = [process.drain_at, process.stop_at, process.write_failed_at];
        if stops.into_iter().flatten().any(|stop| stop < now) {
            return Invariant::Stops.fail(format!("step {step} sent its call"));
        }
        let call = self.declared.call(step);
        let has_retry_when = call.is_some_and(|call| call.retry_when.is_some());
        self.key_use.keyed_call |= call.is_some_and(|call| call.idempotency_key.is_some());
        self.key_use.searchable_call |= call.is_some_and(|call| call.lookup.is_some());
        self.key_use.resent_after_lookup |= self.searching.remove(&step) && !self.may_resend;
        // To a server that knows the key, only a second job is a repeat. And a refusal of a later
        // attempt says nothing about an earlier one.
        let is_keyed = self.declared.is_keyed(step);
        if is_keyed {
            self.note_timeout(step);
        } else {
            self.uncertain.remove(&step);
        }
        let jobs = self.jobs.entry(step).or_default();
        if (exchange.ran || !is_keyed)
            && let Some(earlier) = jobs.remove(&exchange.text)
            && !(has_retry_when && earlier.known == Knowledge::OtherResult)
        {
            let detail = format!("step {step} sent its call again after the server had run it");
            return Invariant::NoRepeat.fail(detail);
        }
        if exchange.ran {
            let job = Job {
                attempt: exchange.attempt,
                known: Knowledge::Nothing,
            };
            jobs.insert(exchange.text.clone(), job);
        }
        let (playback, timeout) = (&exchange.playback, self.declared.call_timeout(step));
        let comes = playback.outcome.is_some() && playback.delay <= timeout;
        let due = comes.then(|| now.saturating_add(playback.delay));
        self.awaited.insert(step, due);
        self.answered_with_error.remove(&step);
        Ok(())
    }

    /// The client has been given `outcome`.
    pub(super) fn record_response(
        &mut self,
        request: &Request,
        exchange: &Exchange,
        outcome: &Result<Reply, Fault>,
    ) {
        let step = exchange.owner;
        let error = error_of(request, outcome);
        let is_task = matches!(request, Request::Task { .. }) && self.declared.is_submit(step);
        // The list may have only an earlier page's job, if this page's call never left.
        let mut jobs = self.jobs.get(&step).into_iter().flat_map(BTreeMap::values);
        let is_found = exchange.role == Role::Lookup
            && exchange.origin == Origin::Final
            && error.is_none()
            && jobs.any(|job| job.known != Knowledge::FinalResult);
        let is_call = exchange.role == Role::Submit || is_found;
        if !is_call && !is_task {
            return;
        }
        let known = match (outcome, error) {
            (_, Some(Cause::Rpc(_) | Cause::Failed)) => Knowledge::Error,
            (_, Some(_)) => Knowledge::Nothing,
            (Ok(Reply::Task(_)), _) => Knowledge::RunningTask,
            _ if exchange.origin == Origin::Final => Knowledge::FinalResult,
            _ => Knowledge::OtherResult,
        };
        // With a key, a result speaks for the job that an earlier attempt started.
        let settles = error.is_none() && (is_found || exchange.is_repeat);
        self.key_use.found_by_lookup |= is_found;
        self.key_use.settled_by_key |= settles && !is_found && exchange.origin == Origin::Final;
        if is_call {
            self.awaited.remove(&step);
            if error.is_some_and(can_follow_start) {
                self.uncertain.insert(step);
            }
        } else if known == Knowledge::Nothing || exchange.origin == Origin::Injected {
            // A poll of a task went wrong, and the task runs on.
            return;
        }
        if matches!(known, Knowledge::Error | Knowledge::OtherResult) {
            self.answered_with_error.insert(step);
        } else {
            self.answered_with_error.remove(&step);
        }
        let jobs = self.jobs.entry(step).or_default().values_mut();
        let newest = jobs.max_by_key(|job| job.attempt);
        if let Some(job) =
            newest.filter(|job| is_task || settles || job.attempt == exchange.attempt)
        {
            if settles {
                job.attempt = exchange.attempt;
            }
            job.known = known;
        }
    }

    /// A new process takes over from `ended`, and knows only what is in the journal.
    pub(super) fn restart(&mut self, ended: &Process, journal: Announcements) -> Checked {
        self.announced = journal;
        self.polling_since.clear();
        self.awaited.clear();
        for response in self.last_responses.values_mut() {
            response.is_recent = false;
        }
        if ended.has_crashed || ended.has_lost_records {
            for step in self.announced.unanswered() {
                self.uncertain.insert(step);
                // The journal may have a request that never left.
                self.first_tried.entry(step).or_insert(ended.started_at);
            }
        }
        for (step, jobs) in &mut self.jobs {
            let jobs = jobs.values_mut();
            for job in jobs.filter(|job| !self.announced.answered.contains(&job.attempt)) {
                let mut collectors = self.baseline.collectors.get(step).into_iter().flatten();
                let was_used = collectors.any(|step| self.last_responses.contains_key(step));
                if was_used && job.known == Knowledge::FinalResult && self.follows_baseline {
                    let detail = format!("the reply of step {step} was used before it was on disk");
                    return Invariant::NoForgottenJob.fail(detail);
                }
                job.known = Knowledge::Nothing;
            }
        }
        Ok(())
    }

    /// `--resend` permits a repeat of the last call of each of `steps` that is not done, and of
    /// each call that the server answered with an error.
    pub(super) fn allow_resend(&mut self, steps: impl Iterator<Item = StepId>) {
        self.may_resend = true;
        let steps = steps.chain(self.answered_with_error.iter().copied());
        for step in steps.filter(|step| !self.announced.done.contains(step)) {
            let jobs = self.jobs.entry(step).or_default();
            let newest = jobs.values().map(|job| job.attempt).max();
            jobs.retain(|_, job| Some(job.attempt) != newest);
        }
    }
}
