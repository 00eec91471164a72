//! The parts of an envelope or configuration that a diagnostic must not quote.

use std::ops::Range;
use std::sync::Arc;

use crate::json::{Document, Kind, Node};

/// Objects whose values are taken to be credentials.
const CREDENTIAL_MAPS: [&str; 4] = ["headers", "env", "auth", "oauth"];

/// The spans of servers' headers, variables and arguments, URL queries and secret flags' defaults.
pub(crate) fn secret_spans(document: &Arc<Document>) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    for object in document.nodes().filter(|node| node.kind() == Kind::Object) {
        let secret = object.get("secret").is_some_and(|node| !node.is_blank());
        for entry in object.entries() {
            let is = |name: &str| entry.name.eq_ignore_ascii_case(name);
            if secret && (is("default") || is("transformArgs")) {
                spans.push(inside(entry.value));
            } else if CREDENTIAL_MAPS.into_iter().any(is) {
                match entry.value.kind() {
                    Kind::Object => {
                        let values = entry.value.entries().map(|member| member.value);
                        spans.extend(values.filter(|value| !is_reference(*value)).map(inside));
                    }
                    _ => spans.push(inside(entry.value)),
                }
            } else if is("headersHelper") {
                spans.push(inside(entry.value));
            } else if is("apis") {
                let queries = entry
                    .value
                    .entries()
                    .filter_map(|api| api.value.get("query"));
                let values = queries.flat_map(Node::entries).map(|member| member.value);
                spans.extend(values.filter(|value| !is_reference(*value)).map(inside));
            } else if is("args") && object.get("command").is_some() {
                spans.extend(
                    entry
                        .value
                        .items()
                        .filter(|arg| !is_reference(*arg))
                        .map(inside),
                );
            } else if entry.value.raw().starts_with("\"http") {
                let span = inside(entry.value);
                let query = entry.value.raw().find('?');
                spans.extend(query.map(|mark| span.start + mark..span.end));
            }
        }
    }
    spans.sort_by_key(|span| span.start);
    spans
}

/// Whether `value` only says where a credential comes from, as `"Bearer ${TOKEN}"` does.
fn is_reference(value: Node<'_>) -> bool {
    let text = value.raw().trim_matches('"').trim_start_matches("Bearer ");
    let variable = text
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    match variable {
        Some(name) => !name.contains('}') && !name.contains(":-"),
        None => text.starts_with("$flag.") || text.starts_with("$step."),
    }
}

/// The span of `value` without its quotes.
fn inside(value: Node<'_>) -> Range<usize> {
    let span = value.span();
    match value.as_str() {
        Some(_) => span.start + 1..span.end - 1,
        None => span,
    }
}
