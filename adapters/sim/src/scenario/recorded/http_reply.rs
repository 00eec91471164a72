//! The response to a recorded HTTP call, written as a scenario's reply.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stepgraph_schema::Command;

use super::credentials::Credentials;
use super::exchange_log::Style;

/// The headers that the engine reads by itself.
const ENGINE_HEADERS: [&str; 3] = ["location", "retry-after", "retry-after-ms"];

/// The names of the response headers that a run of `command` reads. A scenario keeps no others.
pub(super) fn headers_read_by(command: &Command) -> BTreeSet<String> {
    let definition = command
        .definition()
        .as_str()
        .unwrap_or_default()
        .to_ascii_lowercase();
    let names = definition.split("raw.headers").skip(1).filter_map(|rest| {
        let name = rest.trim_start_matches(['.', '[', '\'', '"', '\\']);
        name.split(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter))
            .next()
    });
    names.chain(ENGINE_HEADERS).map(str::to_owned).collect()
}

pub(super) fn response_json(
    response: &Value,
    style: Style,
    read_headers: &BTreeSet<String>,
    credentials: &Credentials,
) -> Value {
    let mut reply = json!({});
    let body = response["body"].as_str().unwrap_or_default();
    if response["status"] != 200 || body.is_empty() {
        reply["http"] = response["status"].clone();
    }
    let headers = &response["headers"];
    // A `Retry-After` that is a date is read against the server's `Date`.
    let needs_date = headers["retry-after"]
        .as_str()
        .is_some_and(|wait| wait.contains(':'));
    for (name, value) in headers.as_object().into_iter().flatten() {
        if read_headers.contains(name) || (needs_date && name == "date") {
            reply["headers"][name] = value.clone();
        }
    }
    match serde_json::from_str(body) {
        // In text, JSON's escapes could hide a credential from the masking.
        Ok(json @ (Value::Object(_) | Value::Array(_)))
            if style != Style::Exact || credentials.occur_in(&json) =>
        {
            reply["content"] = json;
        }
        _ if body.is_empty() => {}
        _ => reply["text"] = body.into(),
    }
    if response["redirected"] == true {
        reply["redirected"] = true.into();
    }
    if style != Style::Short {
        reply["responseUrl"] = response["url"].clone();
    }
    reply
}
