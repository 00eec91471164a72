//! What may be a credential in the HTTP calls of a recorded run.
//!
//! A journal has none of an API's own credentials, but it has those that a server hands out.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::Value;
use stepgraph_engine::HttpCall;
use stepgraph_schema::mask::DISTINCTIVE_LENGTH;
use stepgraph_schema::model::Root;
use stepgraph_schema::{Command, Inputs};

use crate::request_source::RequestSource;
use crate::servers::{replace_text, without_query};

/// A shorter text in a body or a path is more likely a word, such as a status.
const TOKEN_LENGTH: usize = 16;

/// Parts of a field's name, in lower case and without punctuation.
#[rustfmt::skip]
const SENSITIVE_NAMES: [&str; 11] = [
    "accesskey", "apikey", "authorization", "cookie", "credential", "password", "policy", "secret",
    "session", "signature", "token",
];

/// Texts to replace wherever they stand, so that what was equal stays equal.
#[derive(Debug, Default)]
pub(super) struct Credentials(BTreeSet<(Reverse<usize>, String)>);

impl Credentials {
    /// Adds the flags that go into the headers of HTTP calls. Secret ones are placeholders already.
    pub(super) fn add_header_flags(&mut self, command: &Command, inputs: &Inputs) {
        let calls = RequestSource::http_calls(command.pipeline());
        for http in calls.filter_map(|source| source.call.http()) {
            let values = http.headers.iter().map(|(_, value)| value);
            for template in values.chain(&http.header_object) {
                template.visit(&mut |reference| {
                    if let Root::Flag(name) = &reference.root
                        && !inputs.secrets.contains(name)
                        && let Some(value) = inputs.flags.get(name)
                    {
                        self.add_strings(value, DISTINCTIVE_LENGTH);
                    }
                });
            }
        }
    }

    /// Adds what `response` holds. Some APIs have a key in the path of their own URL.
    pub(super) fn add_response(&mut self, call: &HttpCall, response: &Value) {
        self.add_fields(&response["headers"], DISTINCTIVE_LENGTH);
        let body = response["body"].as_str().unwrap_or_default();
        self.add_fields(
            &serde_json::from_str(body).unwrap_or_default(),
            TOKEN_LENGTH,
        );
        let url = without_query(response["url"].as_str().unwrap_or_default());
        let api_url = url.strip_suffix(without_query(&call.url));
        for segment in api_url.unwrap_or_default().split('/').skip(3) {
            self.add(segment, TOKEN_LENGTH);
        }
    }

    /// Whether some text that is to be replaced stands in `value`.
    pub(super) fn occur_in(&self, value: &Value) -> bool {
        let mut masked = value.clone();
        self.mask(&mut masked);
        masked != *value
    }

    /// The longest goes first, since it may hold another.
    pub(super) fn mask(&self, value: &mut Value) {
        for (number, (_, text)) in self.0.iter().enumerate() {
            replace_text(value, text, &format!("masked-value-{}", number + 1));
        }
    }

    fn add_fields(&mut self, value: &Value, min_length: usize) {
        match value {
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_fields(item, min_length)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    match field {
                        Value::String(text) if is_sensitive(name) => self.add(text, min_length),
                        _ => self.add_fields(field, min_length),
                    }
                }
            }
            _ => {}
        }
    }

    fn add_strings(&mut self, value: &Value, min_length: usize) {
        match value {
            Value::String(text) => self.add(text, min_length),
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_strings(item, min_length)),
            Value::Object(fields) => fields
                .values()
                .for_each(|field| self.add_strings(field, min_length)),
            _ => {}
        }
    }

    /// A URL must stay one, and loses its query anyway.
    fn add(&mut self, text: &str, min_length: usize) {
        if text.len() >= min_length && !text.contains("://") {
            self.0.insert((Reverse(text.len()), text.to_owned()));
        }
    }
}

fn is_sensitive(name: &str) -> bool {
    let name = name.replace(['-', '_'], "").to_ascii_lowercase();
    name == "sig" || SENSITIVE_NAMES.iter().any(|part| name.contains(part))
}
