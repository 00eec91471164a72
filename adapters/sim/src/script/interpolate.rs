//! `${args.NAME}` and `${key}` in a scripted reply.

use serde_json::Value;

const PREFIX: &str = "${args.";
pub(crate) const KEY: &str = "${key}";

/// What a reply may quote of its request.
#[derive(Clone, Copy)]
pub(crate) struct Variables<'a> {
    pub(crate) arguments: &'a Value,
    /// The key that the step last sent.
    pub(crate) key: Option<&'a str>,
}

pub(super) fn text_has_placeholder(text: &str) -> bool {
    text.contains(PREFIX) || text.contains(KEY)
}

pub(super) fn has_placeholder(value: &Value) -> bool {
    match value {
        Value::String(text) => text_has_placeholder(text),
        Value::Array(items) => items.iter().any(has_placeholder),
        Value::Object(fields) => fields.values().any(has_placeholder),
        _ => false,
    }
}

pub(super) fn fill(value: &Value, variables: Variables<'_>) -> Value {
    match value {
        Value::String(text) => fill_text(text, variables).into(),
        Value::Array(items) => items.iter().map(|item| fill(item, variables)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.as_str(), fill(field, variables)))
            .collect(),
        other => other.clone(),
    }
}

/// A name that the call lacks stays as written, where it is easy to spot.
pub(super) fn fill_text(text: &str, variables: Variables<'_>) -> String {
    let text = text.replace(KEY, variables.key.unwrap_or(KEY));
    let mut pieces = text.split(PREFIX);
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let found = piece.split_once('}').and_then(|(path, rest)| {
            let pointer = format!("/{}", path.replace('.', "/"));
            Some((variables.arguments.pointer(&pointer)?, rest))
        });
        match found {
            Some((Value::String(argument), rest)) => filled.extend([argument, rest]),
            Some((argument, rest)) => filled.extend([&argument.to_string(), rest]),
            None => filled.extend([PREFIX, piece]),
        }
    }
    filled
}
