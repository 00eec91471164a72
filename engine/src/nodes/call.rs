//! A call that is made once, and again only where that cannot do the work twice.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model;

use super::exchange::{Delivery, Exchange, ExchangeOutcome, arguments, request_timeout};
use super::retry::{CALL_ATTEMPTS, RetryState};
use super::verdict::{Verdict, job_failure, judge, reason, rejection};
use super::{Context, Next, NodeInput, NodeResult, Purpose, Reopen, advised};
use crate::protocol::mcp::call_value;
use crate::time::Millis;
use crate::{Failure, FailureKind, Fault};

const CALL_TIMEOUT: Millis = Millis::seconds(3600);

pub(crate) struct Call {
    pub(super) exchange: Exchange,
    retries: RetryState,
}

impl Call {
    pub(super) fn new(call: &model::Call) -> Self {
        Self {
            exchange: Exchange::new(Purpose::of(call)),
            retries: RetryState::default(),
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
    ) -> NodeResult {
        self.handle_with(cx, call, input, |_| ())
    }

    /// `adjust` may change the arguments before they are sent.
    pub(super) fn handle_with(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: NodeInput,
        adjust: impl FnOnce(&mut Value),
    ) -> NodeResult {
        let timeout = request_timeout(cx, CALL_TIMEOUT);
        match self.exchange.handle(cx, call, timeout, input) {
            ExchangeOutcome::Pending(next) => Ok(next),
            ExchangeOutcome::Idle { .. } => {
                let mut arguments = arguments(&cx.scope, call)?;
                adjust(&mut arguments);
                Ok(self
                    .exchange
                    .send(cx.now, call, Arc::new(arguments), timeout))
            }
            ExchangeOutcome::Result(result) => {
                self.answered(cx, call, call_value(&result, cx.scope.rules))
            }
            ExchangeOutcome::Fault(fault) => self.faulted(cx, fault),
            ExchangeOutcome::TaskFailed(failure) => Err(failure),
        }
    }

    pub(super) fn reopen(&mut self, call: &model::Call, reopen: Reopen) {
        self.exchange.reopen(call, reopen);
        self.retries = RetryState::default();
    }

    fn answered(&mut self, cx: &mut Context<'_>, call: &model::Call, reply: Value) -> NodeResult {
        match judge(cx.scope, call, &reply) {
            Verdict::Accepted => Ok(Next::Done(reply)),
            Verdict::ToolError => Err(rejection(cx.scope, call, &reply, "the tool failed")),
            Verdict::Refused => Err(job_failure(cx.scope, call, &reply, "the tool failed")),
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

    fn faulted(&mut self, cx: &mut Context<'_>, fault: Fault) -> NodeResult {
        if self.exchange.delivery() == Delivery::InDoubt {
            return Err(doubt(&fault.message));
        }
        if !fault.is_transient() {
            return Err(fault.to_failure());
        }
        if self.retries.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
            let at_least = fault.requested_delay();
            Ok(self.retries.pause(cx, fault.message, at_least))
        } else {
            Err(self.retries.give_up(fault.to_failure()))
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
