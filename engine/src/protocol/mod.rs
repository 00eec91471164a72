//! What requests, replies and faults mean in each protocol.
//!
//! The nodes decide when to send and whether to try again. They learn the rest from here.

pub(crate) mod mcp;

use std::borrow::Cow;

use serde_json::Value;

use crate::eval::exists;
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::{Cause, Failure, FailureKind, Fault};

/// The keys of a call's value.
pub(crate) const CALL_KEYS: [&str; 3] = ["content", "text", "raw"];

/// What a fault says about the call that it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultClass {
    NotRun,
    /// The server answered that the call failed. It may have done part of its work.
    Answered,
    MayHaveRun,
}

impl Fault {
    /// The same request may well work later.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(
            self.cause,
            Cause::NotSent | Cause::Lost | Cause::Http(408 | 429 | 500..)
        )
    }

    pub(crate) fn class(&self, rules: &Rules) -> FaultClass {
        match self.cause {
            Cause::NotSent | Cause::Unusable | Cause::Auth => FaultClass::NotRun,
            // 408, 424 and the unregistered codes above 431 can come after a proxy passed it on.
            Cause::Http(400..=407 | 409..=423 | 425..=431) => FaultClass::NotRun,
            Cause::Rpc(code) if rules.rpc_codes_not_run.contains(&code) => FaultClass::NotRun,
            Cause::Rpc(_) | Cause::Failed => FaultClass::Answered,
            Cause::Http(_) | Cause::Lost | Cause::Protocol | Cause::File => FaultClass::MayHaveRun,
        }
    }

    /// The failure of a call about which there is no doubt.
    pub(crate) fn to_failure(&self) -> Box<Failure> {
        let (kind, advice) = match self.cause {
            Cause::Auth => (FailureKind::Auth, None),
            Cause::File => (FailureKind::Download, None),
            Cause::Http(status @ (401 | 403)) => (FailureKind::Auth, Some(status_advice(status))),
            Cause::Http(status) => (FailureKind::Server, Some(status_advice(status))),
            Cause::Rpc(code) => {
                let (kind, advice) = mcp::rpc_failure(code);
                (kind, Some(advice))
            }
            Cause::Failed => (FailureKind::Failed, Some(mcp::CHECK_THE_CALL)),
            _ => (FailureKind::Server, Some(CHECK_THE_SERVER)),
        };
        let mut failure = Failure::new(kind, &self.message);
        failure.advice = advice.map(str::to_owned);
        if self.cause == Cause::File {
            failure.origin = FailureOrigin::Local;
        }
        Box::new(failure)
    }
}

const CHECK_THE_SERVER: &str = "Check that the server is up and configured correctly.";

fn status_advice(status: u16) -> &'static str {
    match status {
        401 => "Check the server's credentials.",
        403 => "Check the server's credentials, and that they allow this call.",
        402 => "The server asks for payment. Check the account's credit or plan.",
        404 | 405 | 410 => "Check the server's URL.",
        407 => "Check the proxy's credentials.",
        413 | 414 | 431 => "The request is larger than the server takes. Send less in one call.",
        429 => {
            "The server limits its rate or quota. Wait a while, lower `concurrency`, or raise `retry.attempts`."
        }
        400..=407 | 409..=499 => "The server rejected the request. Check what the step sends.",
        _ => "The server or a gateway before it has trouble. Try again later.",
    }
}

/// The `content` of a call's value as verdicts read it: without a wrapper, if it has one.
pub(crate) fn content<'a>(value: &'a Value, rules: &Rules) -> Cow<'a, Value> {
    mcp::unwrapped_content(value, rules).unwrap_or(Cow::Borrowed(&value["content"]))
}

/// The job id that a call's value, or a for-each item, carries in one of the usual places.
pub(crate) fn job_id_in(value: &Value, rules: &Rules) -> Option<Value> {
    let find = |content: &Value| {
        let places = [&content["jobId"], &content["result"]["jobId"]];
        places.into_iter().find(|id| exists(id)).cloned()
    };
    find(value.get("content").unwrap_or(value))
        .or_else(|| find(&*mcp::unwrapped_content(value, rules)?))
}
