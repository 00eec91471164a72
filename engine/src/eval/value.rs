//! Small readings of JSON that several nodes share.

use std::borrow::Cow;

use serde_json::Value;

use crate::protocol::mcp;
use crate::rules::Rules;

/// What templates see of a `tools/call` result: `{content, text, raw}`.
pub fn current_call_value(raw: &Value) -> Value {
    mcp::call_value(raw, Rules::CURRENT)
}

/// Text as it is, anything else as compact JSON.
pub(crate) fn text_of(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => Cow::Borrowed(text),
        other => Cow::Owned(other.to_string()),
    }
}

/// The start of `text`, for a message.
pub(crate) fn excerpt(text: &str, most_chars: usize) -> Cow<'_, str> {
    match text
        .char_indices()
        .nth(most_chars)
        .and_then(|(end, _)| text.get(..end))
    {
        Some(start) => Cow::Owned(format!("{start}…")),
        None => Cow::Borrowed(text),
    }
}

pub(crate) fn deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => true,
        Value::Array(items) => items.iter().any(|item| deeper_than(item, levels - 1)),
        Value::Object(fields) => fields.values().any(|field| deeper_than(field, levels - 1)),
        _ => false,
    }
}
