//! A call that is repeated until the job is done, has failed, or runs out of time.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::{self, Root};

use super::deadline::{Deadline, POLL_PATIENCE};
use super::exchange::{Exchange, Heard, arguments, patience};
use super::judge::{Verdict, judge, reason, rejection};
use super::pace::Pace;
use super::retry::{CALL_ATTEMPTS, Strikes};
use super::{Context, Decision, Input, Next, Purpose, advised};
use crate::eval::{Scope, call_value, equal, excerpt, sole, text_of};
use crate::time::Millis;
use crate::{Cause, Failure, FailureKind, Fault};

const LONGEST_STATUS: usize = 200;

pub(crate) struct Poll {
    exchange: Exchange,
    /// Set by the first poll.
    deadline: Option<Deadline>,
    pace: Pace,
    /// Kept from poll to poll, unless they read `$reply`.
    arguments: Option<Arc<Value>>,
    newest: Option<Seen>,
    /// What has gone wrong since the last sound reply.
    trouble: Option<String>,
    strikes: Strikes,
}

struct Seen {
    result: Arc<Value>,
    /// Set if the reply says that the job is still at work.
    status: Option<Arc<str>>,
}

impl Poll {
    pub(super) fn new() -> Self {
        Self {
            exchange: Exchange::new(Purpose::Look),
            deadline: None,
            pace: Pace::default(),
            arguments: None,
            newest: None,
            trouble: None,
            strikes: Strikes::default(),
        }
    }

    pub(super) fn reopen(&mut self) {
        *self = Self {
            // The step may have been corrected, so the same reply is judged afresh.
            newest: self.newest.take().map(|seen| Seen {
                status: None,
                ..seen
            }),
            ..Self::new()
        };
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        poll: &model::Poll,
        input: Input,
    ) -> Decision {
        let patience = patience(cx, POLL_PATIENCE);
        match self.exchange.handle(cx, call, patience, input) {
            Heard::Pending(next) => Ok(next),
            Heard::Idle { delayed } => {
                let deadline = self
                    .deadline
                    .get_or_insert_with(|| Deadline::at(cx.now + limit(cx, poll)));
                let Some(patience) = deadline.start_poll(cx.now, delayed, patience) else {
                    return Err(self.timed_out(cx, poll));
                };
                let arguments = self.arguments(cx.scope, call)?;
                Ok(self.exchange.send(cx.now, call, arguments, patience))
            }
            Heard::Result(result) => self.answered(cx, call, poll, result),
            Heard::Fault(fault) => self.faulted(cx, poll, &fault),
            Heard::TaskFailed(failure) => {
                self.exchange.reset();
                match failure.kind {
                    FailureKind::Timeout => self.go_again(cx, poll, failure.message, Millis(0)),
                    FailureKind::Failed => self.errored(cx, poll, failure),
                    _ => Err(failure),
                }
            }
        }
    }

    fn arguments(
        &mut self,
        scope: Scope<'_>,
        call: &model::Call,
    ) -> Result<Arc<Value>, Box<Failure>> {
        if let Some(kept) = &self.arguments {
            return Ok(kept.clone());
        }
        let reply = self.newest.as_ref().map(|seen| call_value(&seen.result));
        let arguments = Arc::new(arguments(&scope.with_reply(reply.as_ref()), call)?);
        let mut reads_reply = false;
        call.args
            .visit(&mut |reference| reads_reply |= reference.root == Root::Reply);
        self.arguments = (!reads_reply).then(|| arguments.clone());
        Ok(arguments)
    }

    fn answered(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        poll: &model::Poll,
        result: Arc<Value>,
    ) -> Decision {
        // Most replies repeat the one before, and so would their verdict.
        if let Some(Seen {
            result: before,
            status: Some(status),
        }) = &self.newest
            && *before == result
        {
            return self.wait(cx, poll, status.clone());
        }
        let value = call_value(&result);
        let scope = cx.scope.with_reply(Some(&value));
        let reject = |what: &str| rejection(scope, call, &value, what);
        let reading = match judge(cx.scope, call, &value) {
            Verdict::Again => Reading::Again(reason(scope, call, &value)),
            Verdict::ToolError => Reading::Error(reject("the tool failed")),
            Verdict::Refused => return Err(reject("the job failed")),
            Verdict::Accepted => match job_state(scope, poll) {
                JobState::Done => return Ok(Next::Done(value)),
                JobState::Failed => {
                    return Err(reject(&format!(
                        "the job ended as \"{}\"",
                        status(scope, poll, &value)
                    )));
                }
                JobState::Working => Reading::Working(status(scope, poll, &value)),
            },
        };
        let seen = self.newest.insert(Seen {
            result,
            status: None,
        });
        match reading {
            Reading::Working(status) => {
                seen.status = Some(status.clone());
                self.wait(cx, poll, status)
            }
            Reading::Again(cause) => {
                self.strikes.forgive();
                self.go_again(cx, poll, cause, Millis(0))
            }
            Reading::Error(failure) => self.errored(cx, poll, failure),
        }
    }

    fn faulted(&mut self, cx: &mut Context<'_>, poll: &model::Poll, fault: &Fault) -> Decision {
        if fault.is_passing() {
            self.go_again(cx, poll, fault.message.clone(), fault.requested_delay())
        } else if fault.is_answer() && fault.cause != Cause::Failed {
            self.errored(cx, poll, fault.to_failure())
        } else {
            Err(fault.to_failure())
        }
    }

    /// Servers report their own upstream hiccups as tool errors, so a few in a row are borne.
    fn errored(
        &mut self,
        cx: &mut Context<'_>,
        poll: &model::Poll,
        failure: Box<Failure>,
    ) -> Decision {
        if self.strikes.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
            self.go_again(cx, poll, failure.message, Millis(0))
        } else {
            Err(self.strikes.give_up(failure))
        }
    }

    fn wait(&mut self, cx: &mut Context<'_>, poll: &model::Poll, status: Arc<str>) -> Decision {
        self.trouble = None;
        self.strikes = Strikes::default();
        let interval = self.pace.next_interval(cx, poll);
        let moment = self.next_poll(cx, poll, interval, Millis(0))?;
        Ok(cx.poll_at(moment, status))
    }

    fn go_again(
        &mut self,
        cx: &mut Context<'_>,
        poll: &model::Poll,
        cause: String,
        quiet: Millis,
    ) -> Decision {
        self.trouble = Some(cause.clone());
        let interval = match cx.step.retry.delay {
            Some(_) => self.strikes.next_delay(&cx.step.retry).max(Millis(1)),
            None => self.pace.next_interval(cx, poll),
        };
        let moment = self.next_poll(cx, poll, interval, quiet)?;
        Ok(cx.retry_at(moment, cause))
    }

    fn next_poll(
        &mut self,
        cx: &Context<'_>,
        poll: &model::Poll,
        interval: Millis,
        quiet: Millis,
    ) -> Result<Millis, Box<Failure>> {
        let moment = self
            .deadline
            .as_mut()
            .and_then(|deadline| deadline.next_poll(cx.now, interval, quiet));
        moment.ok_or_else(|| self.timed_out(cx, poll))
    }

    fn timed_out(&self, cx: &Context<'_>, poll: &model::Poll) -> Box<Failure> {
        let mut advice = "The job may still be running. Allow more time with --poll-timeout.";
        let mut parts = vec![format!("the job was not done within {}", limit(cx, poll))];
        if let Some(Seen {
            result,
            status: Some(status),
        }) = &self.newest
        {
            let reply = call_value(result);
            let scope = cx.scope.with_reply(Some(&reply));
            parts.push(match poll.field.as_ref().map(|field| scope.read(field)) {
                Some(Err(absent)) => {
advice = "If `pollUntilField` is wrong, correct it and resume with --reload. Otherwise allow more time with --poll-timeout.";
format!("in the last reply, {absent}") }
                _ => format!("its last status was \"{status}\""),
            });
        }
        parts.extend(
            self.trouble
                .as_ref()
                .map(|trouble| format!("the last poll went wrong: {trouble}")),
        );
        advised(FailureKind::Timeout, parts.join("; "), advice)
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
        field
            .as_ref()
            .is_some_and(|field| values.iter().any(|value| equal(sole(field), value)))
    };
    if among(&poll.done_values) || poll.until.as_ref().is_some_and(|until| scope.holds(until)) {
        JobState::Done
    } else if among(&poll.fail_values) {
        JobState::Failed
    } else {
        JobState::Working
    }
}

/// The polled field, or for an `until` the likeliest word on how the job is doing.
fn status(scope: Scope<'_>, poll: &model::Poll, reply: &Value) -> Arc<str> {
    let content = &reply["content"];
    let words = match &poll.field {
        Some(field) => scope
            .with_reply(Some(reply))
            .read(field)
            .map(|value| text_of(&value).into_owned())
            .unwrap_or_default(),
        None => text_of(content.get("status").unwrap_or(content)).into_owned(),
    };
    excerpt(&words, LONGEST_STATUS).into()
}

fn limit(cx: &Context<'_>, poll: &model::Poll) -> Millis {
    cx.scope
        .inputs
        .timing
        .poll_timeout
        .unwrap_or(poll.timeout)
        .into()
}
