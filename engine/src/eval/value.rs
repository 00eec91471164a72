//! A call's value, and small readings of JSON that several nodes share.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{exists, parse_server_json};

pub(super) const CALL_KEYS: [&str; 3] = ["content", "text", "raw"];

/// What templates see of a `tools/call` result: `{content, text, raw}`.
pub fn call_value(raw: &Value) -> Value {
    let blocks = raw["content"].as_array().map_or(&[][..], Vec::as_slice);
    let texts: Vec<&str> = blocks
        .iter()
        .filter_map(|block| block["text"].as_str())
        .collect();
    let text = raw["content"]
        .as_str()
        .map_or_else(|| texts.join("\n"), str::to_owned);
    let content = match (&raw["content"], raw.get("structuredContent")) {
        (own @ Value::Object(_), _) => own.clone(),
        (_, Some(structured)) if !structured.is_null() => structured.clone(),
        _ => json_in(blocks).unwrap_or_else(|| Value::String(text.clone())),
    };
    let values = [content, Value::String(text), raw.clone()];
    Value::Object(
        CALL_KEYS
            .map(String::from)
            .into_iter()
            .zip(values)
            .collect::<Map<_, _>>(),
    )
}

fn json_in(blocks: &[Value]) -> Option<Value> {
    let mut parsed: Vec<Value> = blocks
        .iter()
        .filter_map(|block| {
            block["text"]
                .as_str()
                .or_else(|| block["resource"]["text"].as_str())
        })
        .filter(|text| text.trim_start().starts_with(['{', '[']))
        .filter_map(|text| parse_server_json(text).ok())
        .collect();
    if parsed.len() > 1 {
        Some(Value::Array(parsed))
    } else {
        parsed.pop()
    }
}

/// The job id that a call's value carries in one of the usual places.
pub(crate) fn job_id_in(value: &Value) -> Option<&Value> {
    let content = value.get("content").unwrap_or(value);
    [&content["jobId"], &content["result"]["jobId"]]
        .into_iter()
        .find(|id| exists(id))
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
