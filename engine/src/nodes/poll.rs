//! A call that is repeated until the job is done, has failed, or runs out of time.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::{self, Action, Root};

use super::deadline::{Deadline, POLL_REQUEST_TIMEOUT};
use super::exchange::{Exchange, ExchangeOutcome, request_timeout};
use super::intervals::Intervals;
use super::poll_status::{advice_for_final_state, status};
use super::retry::{CALL_ATTEMPTS, RetryState};
use super::verdict::{
    Verdict, accept_large, accept_unparsed, job_failure, judge, reason, rejection,
};
use super::{Context, Next, NodeInput, NodeResult, Purpose, advised};
use crate::calendar::Timestamp;
use crate::eval::{Scope, StoredValue, equal, unwrap_single};
use crate::protocol::{FaultClass, call_failure, call_value, content, http};
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault, Request};

const ALLOW_MORE_TIME: &str = "The job may still be running. Allow more time with --poll-timeout.";
const CHECK_THE_FIELD: &str = "If `pollUntilField` is wrong, correct it and resume with --reload. \
                               Otherwise allow more time with --poll-timeout.";

pub(crate) struct Poll {
    exchange: Exchange,
    /// Set by the first poll.
    deadline: Option<Deadline>,
    /// Kept across resumes, so that a detached run stops tolerating a 404.
    first_poll: Option<Timestamp>,
    intervals: Intervals,
    /// Kept from poll to poll, unless it reads `$reply`.
    request: Option<Request>,
    newest: Option<LastReply>,
    /// What has gone wrong since the last good reply.
    last_error: Option<String>,
    retries: RetryState,
}

struct LastReply {
    result: Arc<Value>,
    /// Set if the reply says that the job is still at work.
    status: Option<Arc<str>>,
}

impl Poll {
    pub(super) fn new() -> Self {
        Self {
            exchange: Exchange::new(Purpose::Poll),
            deadline: None,
            first_poll: None,
            intervals: Intervals::default(),
            request: None,
            newest: None,
            last_error: None,
            retries: RetryState::default(),
        }
    }

    pub(super) fn reopen(&mut self) {
        *self = Self {
            // The step may have been corrected, so the same reply is judged afresh.
            newest: self.newest.take().map(|seen| LastReply {
                status: None,
                ..seen
            }),
            first_poll: self.first_poll,
            ..Self::new()
        };
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        poll: &model::Poll,
        input: NodeInput,
    ) -> NodeResult {
        let timeout = request_timeout(cx, POLL_REQUEST_TIMEOUT);
        match self.exchange.handle(cx, call, timeout, input) {
            ExchangeOutcome::Pending(next) => Ok(next),
            ExchangeOutcome::Idle { delayed } => {
                if let Some(next) =
                    cx.await_call_permit(call, Purpose::Poll, || self.request(cx, call))?
                {
                    return Ok(next);
                }
                if let Some(deadline) = &mut self.deadline {
                    deadline.postpone(cx.permit_wait());
                }
                let deadline = self.deadline.get_or_insert_with(|| {
                    let first = *self.first_poll.get_or_insert(cx.calendar.stamp(cx.now));
                    let earlier = cx.calendar.age(first, cx.now).unwrap_or_default();
                    Deadline::new(cx.now, cx.now + limit(cx, poll)).first_polled(earlier)
                });
                let Some(timeout) = deadline.start_poll(cx.now, delayed, timeout) else {
                    return Err(self.timed_out(cx, poll));
                };
                let request = self.request(cx, call)?;
                Ok(self.exchange.send(cx.now, request, timeout))
            }
            ExchangeOutcome::Result(result) => self.answered(cx, call, poll, result),
            ExchangeOutcome::LargeResult(large) => match accept_unparsed(cx.scope, call, &large) {
                Some(value) if is_done(cx.scope, poll, &value) => Ok(Next::Done(value)),
                _ => self.answered(cx, call, poll, large.to_value().into()),
            },
            ExchangeOutcome::Fault(fault) => self.faulted(cx, call, poll, &fault),
            ExchangeOutcome::TaskFailed(failure) => {
                self.exchange.reset();
                match failure.kind {
                    FailureKind::Timeout => self.retry(cx, poll, failure.message, Millis(0)),
                    FailureKind::Failed => self.handle_error(cx, poll, failure),
                    _ => Err(failure),
                }
            }
        }
    }

    fn request(&mut self, cx: &Context<'_>, call: &model::Call) -> Result<Request, Box<Failure>> {
        if let Some(kept) = &self.request {
            return Ok(kept.clone());
        }
        let newest = self.newest.as_ref();
        let reply = newest.map(|last| call_value(call, &last.result, cx.scope.rules));
        let request = cx.request(cx.scope.with_reply(reply.as_ref()), call)?;
        let mut reads_reply = false;
        for template in call.templates() {
            template.visit(&mut |reference| reads_reply |= reference.root == Root::Reply);
        }
        self.request = (!reads_reply).then(|| request.clone());
        Ok(request)
    }

    fn answered(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        poll: &model::Poll,
        result: Arc<Value>,
    ) -> NodeResult {
        let retry_after = call.http().and_then(|_| http::retry_after(&result));
        let retry_after = retry_after.map_or(Millis(0), Millis::from);
        // Most replies repeat the one before, and so would their verdict.
        if let Some(LastReply {
            result: before,
            status: Some(status),
        }) = &self.newest
            && *before == result
        {
            return self.wait(cx, poll, status.clone(), retry_after);
        }
        if let Some(value) = accept_large(cx.scope, call, &result)
            && is_done(cx.scope, poll, &value)
        {
            return Ok(Next::Done(value));
        }
        let value = call_value(call, &result, cx.scope.rules);
        let scope = cx.scope.with_reply(Some(&value));
        let reject = |what: &str| rejection(scope, call, &value, what);
        let fail = |what: &str| job_failure(scope, call, &value, what);
        let reading = match judge(cx.scope, call, &value) {
            Verdict::Again => Reading::Again(reason(scope, call, &value)),
            Verdict::ToolError => Reading::Error(reject("the tool failed")),
            Verdict::Refused => return Err(fail("the job failed")),
            Verdict::Accepted => match job_state(scope, poll) {
                JobState::Done => return Ok(Next::Done(value.into())),
                JobState::Failed => {
                    return Err(fail(&format!(
                        "the job ended as \"{}\"",
                        status(scope, poll, &value)
                    )));
                }
                JobState::Working if is_unreadable(scope, poll, &value) => {
                    Reading::Error(reject("the reply looks like JSON, and is not"))
                }
                JobState::Working => Reading::Working(status(scope, poll, &value)),
            },
        };
        let seen = self.newest.insert(LastReply {
            result,
            status: None,
        });
        match reading {
            Reading::Working(status) => {
                seen.status = Some(status.clone());
                self.wait(cx, poll, status, retry_after)
            }
            Reading::Again(cause) => {
                self.retries.reset_count();
                self.retry(cx, poll, cause, retry_after)
            }
            Reading::Error(failure) => self.handle_error(cx, poll, failure),
        }
    }

    fn faulted(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        poll: &model::Poll,
        fault: &Fault,
    ) -> NodeResult {
        if let Some(next) =
            (self.deadline.as_mut()).and_then(|end| end.retry_if_forgiven(cx, fault))
        {
            return Ok(next);
        }
        let deadline = self.deadline.as_ref();
        if deadline.is_some_and(|deadline| deadline.tolerates(cx, fault)) {
            // The deadline bounds the wait, so an API's is obeyed in full.
            let retry_after = match (call.http(), fault.retry_after) {
                (Some(_), Some(delay)) => delay.into(),
                _ => fault.requested_delay(),
            };
            self.retry(cx, poll, fault.message.clone(), retry_after)
        } else if fault.class(cx.scope.rules) == FaultClass::Answered
            && fault.cause != Cause::Failed
        {
            self.handle_error(cx, poll, fault.to_failure())
        } else {
            Err(call_failure(call, fault))
        }
    }

    /// Servers report their own transient errors as tool errors, so a few in a row are tolerated.
    fn handle_error(
        &mut self,
        cx: &mut Context<'_>,
        poll: &model::Poll,
        failure: Box<Failure>,
    ) -> NodeResult {
        if self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
            self.retry(cx, poll, failure.message, Millis(0))
        } else {
            Err(self.retries.give_up(failure))
        }
    }

    fn wait(
        &mut self,
        cx: &mut Context<'_>,
        poll: &model::Poll,
        status: Arc<str>,
        retry_after: Millis,
    ) -> NodeResult {
        self.last_error = None;
        self.retries = RetryState::default();
        let interval = self.intervals.next_interval(cx, poll);
        let moment = self.next_poll(cx, poll, interval, retry_after)?;
        Ok(cx.poll_at(moment, status))
    }

    fn retry(
        &mut self,
        cx: &mut Context<'_>,
        poll: &model::Poll,
        cause: String,
        retry_after: Millis,
    ) -> NodeResult {
        self.last_error = Some(cause.clone());
        let interval = match cx.step.retry.delay {
            Some(_) => self.retries.next_delay(&cx.step.retry).max(Millis(1)),
            None => self.intervals.next_interval(cx, poll),
        };
        let moment = self.next_poll(cx, poll, interval, retry_after)?;
        Ok(cx.retry_at(moment, cause))
    }

    fn next_poll(
        &mut self,
        cx: &Context<'_>,
        poll: &model::Poll,
        interval: Millis,
        retry_after: Millis,
    ) -> Result<Millis, Box<Failure>> {
        let moment = self
            .deadline
            .as_mut()
            .and_then(|deadline| deadline.next_poll(cx.now, interval, retry_after));
        moment.ok_or_else(|| self.timed_out(cx, poll))
    }

    fn timed_out(&self, cx: &Context<'_>, poll: &model::Poll) -> Box<Failure> {
        let mut advice = ALLOW_MORE_TIME.to_owned();
        let mut parts = vec![format!("the job was not done within {}", limit(cx, poll))];
        if let Some(LastReply {
            result,
            status: Some(status),
        }) = &self.newest
            && let Action::Call(call) = &cx.step.action
        {
            let reply = call_value(call, result, cx.scope.rules);
            let scope = cx.scope.with_reply(Some(&reply));
            parts.push(match poll.field.as_ref().map(|field| scope.read(field)) {
                Some(Err(missing)) => {
                    advice = CHECK_THE_FIELD.to_owned();
                    format!("in the last reply, {missing}")
                }
                _ => {
                    advice = advice_for_final_state(poll, status).unwrap_or(advice);
                    format!("its last status was \"{status}\"")
                }
            });
        }
        parts.extend(
            self.last_error
                .as_ref()
                .map(|last_error| format!("the last poll went wrong: {last_error}")),
        );
        advised(FailureKind::Timeout, parts.join("; "), &advice)
    }
}

/// A reply after which polling goes on.
enum Reading {
    Working(Arc<str>),
    Again(String),
    Error(Box<Failure>),
}

enum JobState {
    Working,
    Done,
    Failed,
}

fn job_state<'a>(scope: Scope<'a>, poll: &'a model::Poll) -> JobState {
    let field = poll.field.as_ref().and_then(|field| scope.read(field).ok());
    let among = |values: &[Value]| {
        field.as_ref().is_some_and(|field| {
            values
                .iter()
                .any(|value| equal(unwrap_single(field), value))
        })
    };
    if among(&poll.done_values) || poll.until.as_ref().is_some_and(|until| scope.holds(until)) {
        JobState::Done
    } else if among(&poll.fail_values) {
        JobState::Failed
    } else {
        JobState::Working
    }
}

/// Whether the reply is broken JSON, in which no path of the poll can ever find anything.
fn is_unreadable<'a>(scope: Scope<'a>, poll: &'a model::Poll, reply: &Value) -> bool {
    let content = content(reply, scope.rules);
    // Prose may start with `[INFO]`.
    let opens_json = |text: &str| {
        let text = text.trim_start();
        let rest = text.strip_prefix('[').map_or(text, str::trim_start);
        rest.starts_with('{') || (rest.len() < text.len() && rest.starts_with(['[', '"', '\'']))
    };
    if !scope.rules.reads_loose_json || !content.as_str().is_some_and(opens_json) {
        return false;
    }
    let mut references = Vec::from_iter(&poll.field);
    if let Some(until) = &poll.until {
        until.visit(&mut |reference| references.push(reference));
    }
    references.retain(|reference| reference.root == Root::Reply);
    !references.is_empty() && references.iter().all(|path| scope.read(path).is_err())
}

fn limit(cx: &Context<'_>, poll: &model::Poll) -> Millis {
    cx.scope
        .inputs
        .timing
        .poll_timeout
        .unwrap_or(poll.timeout)
        .into()
}

/// Whether the outline of a large reply shows that the job is done.
fn is_done(scope: Scope<'_>, poll: &model::Poll, reply: &StoredValue) -> bool {
    let scope = scope.with_reply(Some(reply.outline()));
    matches!(job_state(scope, poll), JobState::Done)
}
