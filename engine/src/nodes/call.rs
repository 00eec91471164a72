//! A call that is made once, and again only where that cannot do the work twice.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model;

use super::exchange::{Delivery, Exchange, Heard, arguments, patience};
use super::judge::{Verdict, judge, reason, rejection};
use super::retry::{CALL_ATTEMPTS, Strikes};
use super::{Context, Decision, Input, Next, Purpose, advised};
use crate::eval::call_value;
use crate::time::Millis;
use crate::{Failure, FailureKind, Fault};

const CALL_PATIENCE: Millis = Millis::seconds(3600);

pub(crate) struct Call {
    pub(super) exchange: Exchange,
    strikes: Strikes,
}

impl Call {
    pub(super) fn new(call: &model::Call) -> Self {
        let purpose = if call.idempotent {
            Purpose::Fetch
        } else {
            Purpose::Submit
        };
        Self {
            exchange: Exchange::new(purpose),
            strikes: Strikes::default(),
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: Input,
    ) -> Decision {
        self.handle_with(cx, call, input, |_| ())
    }

    /// `adjust` may change the arguments before they are sent.
    pub(super) fn handle_with(
        &mut self,
        cx: &mut Context<'_>,
        call: &model::Call,
        input: Input,
        adjust: impl FnOnce(&mut Value),
    ) -> Decision {
        let patience = patience(cx, CALL_PATIENCE);
        match self.exchange.handle(cx, call, patience, input) {
            Heard::Pending(next) => Ok(next),
            Heard::Idle { .. } => {
                let mut arguments = arguments(&cx.scope, call)?;
                adjust(&mut arguments);
                Ok(self
                    .exchange
                    .send(cx.now, call, Arc::new(arguments), patience))
            }
            Heard::Result(result) => self.answered(cx, call, call_value(&result)),
            Heard::Fault(fault) => self.faulted(cx, fault),
            Heard::TaskFailed(failure) => Err(failure),
        }
    }

    pub(super) fn reopen(&mut self, resend: bool) {
        self.exchange.reopen(resend);
        self.strikes = Strikes::default();
    }

    fn answered(&mut self, cx: &mut Context<'_>, call: &model::Call, reply: Value) -> Decision {
        match judge(cx.scope, call, &reply) {
            Verdict::Accepted => Ok(Next::Done(reply)),
            Verdict::ToolError | Verdict::Refused => {
                Err(rejection(cx.scope, call, &reply, "the tool failed"))
            }
            Verdict::Again => {
                self.exchange.reset();
                if self.strikes.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
                    let cause = reason(cx.scope, call, &reply);
                    Ok(self.strikes.pause(cx, cause, Millis(0)))
                } else {
                    Err(self.strikes.give_up(rejection(
                        cx.scope,
                        call,
                        &reply,
                        "`retryWhen` still holds",
                    )))
                }
            }
        }
    }

    fn faulted(&mut self, cx: &mut Context<'_>, fault: Fault) -> Decision {
        if self.exchange.delivery() == Delivery::InDoubt {
            return Err(doubt(&fault.message));
        }
        if !fault.is_passing() {
            return Err(fault.to_failure());
        }
        if self.strikes.allow_another(&cx.step.retry, CALL_ATTEMPTS) {
            let at_least = fault.requested_delay();
            Ok(self.strikes.pause(cx, fault.message, at_least))
        } else {
            Err(self.strikes.give_up(fault.to_failure()))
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
