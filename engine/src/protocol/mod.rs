//! What requests, replies and faults mean in each protocol.
//!
//! The nodes decide when to send and whether to try again. They learn the rest from here.

mod arguments;
pub(crate) mod http;
mod large_result;
pub(crate) mod mcp;

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use stepgraph_schema::model::{Call, Operation, Template};

use crate::eval::{LazyJson, Scope, exists, text_of};
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::{Cause, Failure, FailureKind, Fault, Request, StepId};
pub use large_result::LargeResult;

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
            Cause::NotSent | Cause::Unusable | Cause::Auth | Cause::Upload => FaultClass::NotRun,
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
            Cause::Upload => (FailureKind::Download, Some(CHECK_THE_UPLOAD)),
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
        match self.cause {
            Cause::File => failure.origin = FailureOrigin::Local,
            Cause::Http(status) => failure.http_status = Some(status),
            _ => {}
        }
        Box::new(failure)
    }
}

/// The request of `call`, which the step `id` makes. `list` is the template of its for-each.
pub(crate) fn request<'a>(
    scope: &Scope<'a>,
    call: &'a Call,
    id: StepId,
    list: Option<&'a Template>,
) -> Result<Request, Box<Failure>> {
    Ok(match &call.operation {
        Operation::Tool(tool) => Request::Call(mcp::request(scope, tool)?),
        Operation::Http(call) => Request::Http(Arc::new(http::build(scope, call, id, list)?)),
    })
}

/// What stands in for a lost reply: a job that a lookup found, or that the user named.
pub(crate) struct Adopted {
    pub(crate) content: Value,
    pub(crate) headers: Value,
    /// What a relative URL in it is resolved against.
    pub(crate) url: Value,
}

impl Adopted {
    /// `given` is the content, and `raw.headers` in it are the headers.
    pub(crate) fn from_user(mut given: Value) -> Self {
        let headers = given.pointer_mut("/raw/headers").map(Value::take);
        if let (Some(_), Value::Object(fields)) = (&headers, &mut given) {
            fields.retain(|name, _| name != "raw");
        }
        Self {
            content: given,
            headers: headers.unwrap_or_default(),
            url: Value::Null,
        }
    }

    /// The value of `call`, as if this had been its reply.
    pub(crate) fn into_value(self, call: &Call) -> Value {
        let text = text_of(&self.content).into_owned();
        let headers = self.headers.as_object().into_iter().flatten();
        let headers = headers.map(|(name, value)| (name.to_ascii_lowercase(), value.clone()));
        let headers: Map<_, _> = headers.collect();
        // To an envelope, 200 may mean that the reply holds the result and not a job.
        let status = if headers.contains_key("location") {
            202
        } else {
            200
        };
        let raw = match call.operation {
            Operation::Tool(_) => json!({"content": [{"type": "text", "text": text}]}),
            Operation::Http(_) => json!({"status": status, "headers": headers, "url": self.url}),
        };
        json!({"content": self.content, "text": text, "raw": raw})
    }
}

/// What templates see of a call's result: `{content, text, raw}`.
pub(crate) fn call_value(call: &Call, result: &Value, rules: &Rules) -> Value {
    match call.operation {
        Operation::Tool(_) => mcp::call_value(result, rules),
        Operation::Http(_) => http::call_value(result, rules),
    }
}

/// The same value without parsing or copying its text, if that is large.
pub(crate) fn large_call_value(call: &Call, result: &Arc<Value>) -> Option<LazyJson> {
    match call.operation {
        Operation::Tool(_) => mcp::large_call_value(result),
        Operation::Http(_) => http::large_call_value(result),
    }
}

/// The id of the job that `call` started or reports on, if its value has one in a usual place.
pub(crate) fn job_id_of(call: &Call, value: &Value, rules: &Rules) -> Option<Value> {
    match call.operation {
        Operation::Tool(_) => job_id_in(value, rules),
        // Most resources have an `id`, so only what a submit gives is taken for a job's.
        Operation::Http(_) if call.idempotent || call.poll.is_some() => None,
        Operation::Http(_) => http::job_id(value),
    }
}

/// The failure of `call` about which there is no doubt.
pub(crate) fn call_failure(call: &Call, fault: &Fault) -> Box<Failure> {
    let mut failure = fault.to_failure();
    match (&call.operation, fault.cause) {
        // From an API this is its answer. From an MCP server it is the transport that failed.
        (Operation::Http(_), Cause::Http(400 | 402 | 404..=407 | 409..500)) => {
            failure.kind = FailureKind::Failed;
        }
        (Operation::Http(_), Cause::Failed) => failure.advice = None,
        _ => {}
    }
    failure
}

const CHECK_THE_UPLOAD: &str =
    "Put the file back as it was, or resume with --resend to send it as it is now.";
const CHECK_THE_SERVER: &str = "Check that the server is up and configured correctly.";

fn status_advice(status: u16) -> &'static str {
    match status {
        401 => "Check the server's credentials.",
        403 => "Check the server's credentials, and that they allow this call.",
        402 => "The server asks for payment. Check the account's credit or plan.",
        404 | 405 | 410 => "Check the URL, and any method or id that goes with it.",
        407 => "Check the proxy's credentials.",
        413 | 414 | 431 => "The request is larger than the server takes. Send less in one call.",
        429 => {
            "The server limits its rate or quota. Check the quota, wait a while, or set a lower `rateLimit`."
        }
        400..=407 | 409..=499 => "The server rejected the request. Check what the step sends.",
        _ => "The server, or a gateway in front of it, has a problem. Try again later.",
    }
}

/// The `content` of a call's value as verdicts read it: without a wrapper, if it has one.
pub(crate) fn content<'a>(value: &'a Value, rules: &Rules) -> Cow<'a, Value> {
    mcp::unwrapped_content(value, rules).unwrap_or(Cow::Borrowed(&value["content"]))
}

/// Whether `content` reports an error, as some servers do under a status of 200.
pub(crate) fn has_error(content: &Value) -> bool {
    let is_set = |value: &Value| match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => exists(other) && *other != false && *other != 0,
    };
    content["ok"] == false || is_set(&content["error"]) || is_set(&content["errors"])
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
