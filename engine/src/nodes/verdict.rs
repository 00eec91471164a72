//! Whether a reply to a call is a success, and if not, why.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;
use stepgraph_schema::model::{Call, MAX_DEPTH, Root};

use super::advised;
use crate::eval::{
    LazyJson, Scope, StoredValue, equal, excerpt, exists, parse_json, starts_like_json, text_of,
};
use crate::protocol::{content, job_id_of, large_call_value, mcp};
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::{Failure, FailureKind, LargeResult};

/// Where servers put their reason, in the order of preference.
const REASON_KEYS: [&str; 9] = [
    "errorMessage",
    "errorMsg",
    "error",
    "message",
    "msg",
    "reason",
    "error_message",
    "failure_reason",
    "detail",
];
const MAX_REASON: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// `retryWhen` holds.
    Again,
    /// The result has `isError`.
    ToolError,
    Refused,
    Accepted,
}

pub(super) fn judge<'a>(scope: Scope<'a>, call: &'a Call, reply: &'a Value) -> Verdict {
    let scope = scope.with_reply(Some(reply));
    let holds = |condition: &'a Option<_>| {
        condition
            .as_ref()
            .is_some_and(|condition| scope.holds(condition))
    };
    if holds(&call.retry_when) {
        Verdict::Again
    } else if mcp::is_error(reply) {
        Verdict::ToolError
    } else if holds(&call.fail_when) || reports_failure(call, reply, scope.rules) {
        Verdict::Refused
    } else {
        Verdict::Accepted
    }
}

/// The value of a large reply, if its outline is enough to accept it. Any other is parsed whole.
pub(super) fn accept_large(
    scope: Scope<'_>,
    call: &Call,
    result: &Arc<Value>,
) -> Option<StoredValue> {
    // A page is taken apart at once.
    if call.paginate.is_some() {
        return None;
    }
    accept_by_outline(scope, call, large_call_value(call, result)?)
}

/// The same for a result that came unparsed.
pub(super) fn accept_unparsed(
    scope: Scope<'_>,
    call: &Call,
    result: &LargeResult,
) -> Option<StoredValue> {
    accept_by_outline(scope, call, result.call_value()?)
}

fn accept_by_outline(scope: Scope<'_>, call: &Call, value: LazyJson) -> Option<StoredValue> {
    let value = StoredValue::from(value);
    let poll = call.poll.as_ref();
    let mut references = Vec::from_iter(poll.and_then(|poll| poll.field.as_ref()));
    let until = poll.and_then(|poll| poll.until.as_ref());
    for condition in call.fail_when.iter().chain(&call.retry_when).chain(until) {
        condition.visit(&mut |reference| references.push(reference));
    }
    references.retain(|reference| reference.root == Root::Reply);
    let is_enough = references
        .iter()
        .all(|read| value.is_in_outline(&read.path));
    (is_enough && judge(scope, call, value.outline()) == Verdict::Accepted).then_some(value)
}

fn reports_failure(call: &Call, reply: &Value, rules: &Rules) -> bool {
    let content = content(reply, rules);
    if is_too_deep_to_read(&content, rules) {
        return true;
    }
    match content["success"].as_bool() {
        _ if !call.check_success => false,
        Some(success) => !success,
        None => is_error_code(&content["errorCode"]),
    }
}

/// JSON that stayed text only for its depth. It must not pass for prose, with its fields unread.
fn is_too_deep_to_read(content: &Value, rules: &Rules) -> bool {
    let json = content.as_str().filter(|text| starts_like_json(text));
    json.is_some_and(|json| {
        serde_json::from_str::<IgnoredAny>(json).is_ok() && parse_json(json, rules).is_err()
    })
}

fn is_error_code(code: &Value) -> bool {
    exists(code) && !equal(code, &Value::from(0))
}

/// A failure that says `what` happened, and then why in the step's or the server's words.
pub(super) fn rejection(scope: Scope<'_>, call: &Call, reply: &Value, what: &str) -> Box<Failure> {
    let cause = format!("{what}: {}", reason(scope, call, reply));
    let mut failure = advised(
        FailureKind::Failed,
        cause,
        "Fix the problem that the server reports, then try again.",
    );
    failure.job_id = job_id_of(call, reply, scope.rules).map(|id| text_of(&id).into_owned());
    failure
}

/// A [`rejection`] that is the server's last word on the job.
pub(super) fn job_failure(
    scope: Scope<'_>,
    call: &Call,
    reply: &Value,
    what: &str,
) -> Box<Failure> {
    let mut failure = rejection(scope, call, reply, what);
    failure.origin = FailureOrigin::Job;
    failure
}

pub(super) fn reason(scope: Scope<'_>, call: &Call, reply: &Value) -> String {
    let scope = scope.with_reply(Some(reply));
    let own = call
        .fail_message
        .as_ref()
        .and_then(|message| scope.existing(message));
    let words = own.map_or_else(
        || server_message(reply, scope.rules),
        |message| text_of(&message).into_owned(),
    );
    excerpt(words.trim(), MAX_REASON).into_owned()
}

fn server_message(reply: &Value, rules: &Rules) -> String {
    let content = &*content(reply, rules);
    if is_too_deep_to_read(content, rules) {
        return format!(
            "its reply is JSON nested deeper than the limit of {MAX_DEPTH}, or has an unreadable value"
        );
    }
    let places = [
        content,
        &content["error"],
        &content["result"],
        &content["data"],
    ];
    let mut fields = places
        .into_iter()
        .flat_map(|place| REASON_KEYS.map(|key| &place[key]));
    let Some(words) = fields.find_map(|field| field.as_str().filter(|words| !words.is_empty()))
    else {
        let whole = [&reply["text"], content]
            .into_iter()
            .find(|value| exists(value));
        return whole.map_or("the reply gives no reason".into(), |whole| {
            text_of(whole).into_owned()
        });
    };
    match [&content["errorCode"], &content["code"]]
        .into_iter()
        .find(|code| is_error_code(code))
    {
        Some(code) => format!("{words} ({})", text_of(code)),
        None => words.to_owned(),
    }
}
