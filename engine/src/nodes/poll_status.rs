//! A polled job's status, in words for the user. Nothing here decides what the machine does.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::Poll;

use crate::eval::{Scope, excerpt, text_of};
use crate::protocol::content;

const MAX_STATUS: usize = 200;

/// Where a reply may say how its job is doing, the likeliest first.
const STATUS_KEYS: [&str; 4] = ["status", "state", "message", "text"];

#[rustfmt::skip]
const DONE_WORDS: [&str; 10] = [
    "success", "successful", "succeeded", "succeed", "complete", "completed", "done", "finished",
    "ready", "ended",
];
#[rustfmt::skip]
const FAILED_WORDS: [&str; 13] = [
    "failed", "failure", "fail", "error", "errored", "cancelled", "canceled", "aborted", "expired",
    "rejected", "terminated", "killed", "dismissed",
];

/// The polled field, or for an `until` the likeliest word on how the job is doing.
pub(super) fn status(scope: Scope<'_>, poll: &Poll, reply: &Value) -> Arc<str> {
    let content = &*content(reply, scope.rules);
    let words = match &poll.field {
        // Some servers leave the field out until the end, and a wrong path looks the same.
        Some(field) => match scope.with_reply(Some(reply)).read(field) {
            Ok(value) => text_of(&value).into_owned(),
            Err(missing) => format!("waiting, since {missing}"),
        },
        None => {
            let mut values = STATUS_KEYS.iter().filter_map(|key| content.get(key));
            let text = values.find(|value| value.as_str().is_some_and(|text| !text.is_empty()));
            text_of(text.or(content.get("status")).unwrap_or(content)).into_owned()
        }
    };
    excerpt(&words, MAX_STATUS).into()
}

/// Advice for a poll that timed out on a `status` that sounds final, where more time cannot help.
pub(super) fn advice_for_final_state(poll: &Poll, status: &str) -> Option<String> {
    // States such as JOB_STATE_SUCCEEDED have a prefix. Other prefixes change the meaning: NOT_READY.
    let lowercase = status.to_lowercase();
    let last_word = match lowercase.rsplit_once(['_', '.']) {
        Some((prefix, word)) if prefix.ends_with("state") || prefix.ends_with("status") => word,
        _ => &lowercase,
    };
    let has_field = poll.field.is_some();
    if DONE_WORDS.contains(&last_word) {
        let field = if has_field { "pollUntilValue" } else { "until" };
        return Some(format!(
            "\"{status}\" sounds like a job that is done, but `{field}` does not accept it. \
             Correct `{field}` and resume with --reload."
        ));
    }
    let field = if has_field {
        "pollFailValues"
    } else {
        "failWhen"
    };
    FAILED_WORDS.contains(&last_word).then(|| {
        format!(
            "\"{status}\" sounds like a job that has failed, so more time is unlikely to help. \
             Add it to `{field}`."
        )
    })
}
