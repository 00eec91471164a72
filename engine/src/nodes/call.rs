//! A call that is made once, and again only where that cannot do the work twice.

use serde_json::Value;
use stepgraph_schema::model::{self, Operation};

use super::exchange::{Delivery, Exchange, ExchangeOutcome, request_timeout};
use super::retry::{CALL_ATTEMPTS, RetryState};
use super::verdict::{Verdict, job_failure, judge, reason, rejection};
use super::{Context, Next, NodeInput, NodeResult, Purpose, Reopen, advised};
use crate::protocol::{call_failure, call_value};
use crate::time::Millis;
use crate::{Failure, FailureKind, Fault, Request};

const CALL_TIMEOUT: Millis = Millis::seconds(3600);

pub(crate) struct Call {
    pub(super) exchange: Exchange,
    retries: RetryState,
}

impl Call {
    pub(super) fn new(purpose: Purpose) -> Self {
        Self {
            exchange: Exchange::new(purpose),
            retries: RetryState::default(),
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
    ) -> NodeResult {
        self.handle_with(cx, call, input, |cx| cx.request(cx.scope, call))
    }

    /// `build` makes the request of each attempt.
    pub(super) fn handle_with(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
        build: impl FnOnce(&Context<'_>) -> Result<Request, Box<Failure>>,
    ) -> NodeResult {
        let timeout = request_timeout(cx, CALL_TIMEOUT);
        match self.exchange.handle(cx, call, timeout, input) {
            ExchangeOutcome::Pending(next) => Ok(next),
            ExchangeOutcome::Idle { .. } => Ok(self.exchange.send(cx.now, build(cx)?, timeout)),
            ExchangeOutcome::Result(result) => {
                self.answered(cx, call, call_value(call, &result, cx.scope.rules))
            }
            ExchangeOutcome::Fault(fault) => self.faulted(cx, call, fault),
            ExchangeOutcome::TaskFailed(failure) => Err(failure),
        }
    }

    pub(super) fn reopen(&mut self, purpose: Purpose, reopen: Reopen) {
        self.exchange.reopen(purpose, reopen);
        self.retries = RetryState::default();
    }

    fn answered(&mut self, cx: &mut Context<'_>, call: &model::Call, reply: Value) -> NodeResult {
        let what = match call.operation {
            Operation::Tool(_) => "the tool failed",
            Operation::Http(_) => "the call failed",
        };
        match judge(cx.scope, call, &reply) {
            Verdict::Accepted => Ok(Next::Done(reply)),
            Verdict::ToolError => Err(rejection(cx.scope, call, &reply, what)),
            Verdict::Refused => Err(job_failure(cx.scope, call, &reply, what)),
            Verdict::Again => {
                self.exchange.reset();
                if self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let cause = reason(cx.scope, call, &reply);
                    Ok(self.retries.pause(cx, cause, Millis(0)))
                } else {
                    Err(self.retries.give_up(rejection(
                        cx.scope,
                        call,
                        &reply,
                        "`retryWhen` still holds",
                    )))
                }
            }
        }
    }

    fn faulted(&mut self, cx: &mut Context<'_>, call: &model::Call, fault: Fault) -> NodeResult {
        if self.exchange.delivery() == Delivery::InDoubt {
            return Err(doubt(&fault.message));
        }
        if !fault.is_transient() {
            return Err(call_failure(call, &fault));
        }
        if self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
            let at_least = fault.requested_delay();
            Ok(self.retries.pause(cx, fault.message, at_least))
        } else {
            Err(self.retries.give_up(call_failure(call, &fault)))
        }
    }
}

/// The failure of a call that may or may not have run.
pub(crate) fn doubt(cause: &str) -> Box<Failure> {
    advised(
        FailureKind::Unknown,
        format!("the call may or may not have run, and was not sent again: {cause}"),
        "Find out from the server whether it ran. A call that is harmless to repeat can say `\"idempotent\": true`.",
    )
}
