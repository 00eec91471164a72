//! The parts of an envelope or configuration that a diagnostic must not quote.

use std::ops::Range;
use std::sync::Arc;

use crate::json::{Document, Format, Kind, Node};

/// Objects whose values are taken to be credentials.
#[rustfmt::skip]
const CREDENTIAL_MAPS: [&str; 8] = [
    "headers", "header", "http_headers", "env", "envs", "environment", "auth", "oauth",
];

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
            } else if is("headersHelper") || is("bearer_token") {
                spans.push(inside(entry.value));
            } else if is("apis") {
                let queries = entry
                    .value
                    .entries()
                    .filter_map(|api| api.value.get("query"));
                let values = queries.flat_map(Node::entries).map(|member| member.value);
                spans.extend(values.filter(|value| !is_reference(*value)).map(inside));
            } else if is("command")
                || ((is("args") || is("arguments"))
                    && object.get("command").or(object.get("path")).is_some())
            {
                spans.extend(
                    entry
                        .value
                        .items()
                        .filter(|arg| !is_reference(*arg))
                        .map(inside),
                );
            } else if entry.value.raw().starts_with("\"http") {
                let span = inside(entry.value);
                let written = document.text().get(span.clone()).unwrap_or_default();
                let query = written.find('?');
                spans.extend(query.map(|mark| span.start + mark + 1..span.end));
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
    match value.document.text().as_bytes().get(span.clone()) {
        Some([b'"', .., b'"'] | [b'\'', .., b'\'']) => span.start + 1..span.end - 1,
        _ => span,
    }
}

/// The value in the line at `offset` of YAML or TOML that could not be parsed, if it may be secret.
///
/// In YAML that is judged by the words of the line, and of the lines that it is indented under.
pub(crate) fn secret_in_line(document: &Document, offset: usize) -> Option<Range<usize>> {
    let text = document.text();
    let start = text.get(..offset)?.rfind('\n').map_or(0, |at| at + 1);
    let (before, rest) = text.split_at(start);
    let line = rest.lines().next()?;
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let mut limit = usize::MAX;
    let mut enclosing = [line]
        .into_iter()
        .chain(before.lines().rev())
        .filter(|line| {
            let is_content = !line.trim().is_empty() && !line.trim_start().starts_with('#');
            let encloses = is_content && indent(line) < limit;
            // A line that is indented with a tab could belong to any above it.
            if encloses && !line.trim_start_matches(' ').starts_with('\t') {
                limit = indent(line);
            }
            encloses
        });
    let names_secret = |line: &str| {
        let line = line.to_ascii_lowercase();
        let others = ["args", "query", "default", "?", "token", "key"];
        (CREDENTIAL_MAPS.iter().chain(&others)).any(|word| line.contains(word))
    };
    if Format::of(&document.name) != Format::Toml && !enclosing.any(names_secret) {
        return None;
    }
    let is_in_key = |letter: char| letter.is_alphanumeric() || "-_ \t".contains(letter);
    let after_key = line.trim_start_matches(is_in_key);
    let value = [": ", "= "]
        .iter()
        .find_map(|mark| after_key.strip_prefix(mark));
    let value = value.unwrap_or(line.trim_start());
    Some(start + line.len() - value.len()..start + line.len())
}
