//! Reads JSON fields in the loose forms that real providers send. An empty or null one is absent.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A JSON document, with or without a byte order mark.
pub(super) fn parse<T: for<'de> Deserialize<'de>>(body: &[u8]) -> Option<T> {
    serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body)).ok()
}

/// A string, or a number in its place.
pub(super) fn text<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(text_of(&Value::deserialize(field)?))
}

/// A list of strings, or one string that separates them with spaces.
pub(super) fn list<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Vec<String>>, D::Error> {
    Ok(match Value::deserialize(field)? {
        Value::Array(items) => Some(items.iter().filter_map(text_of).collect()),
        other => text_of(&other).map(|text| text.split_whitespace().map(Into::into).collect()),
    })
}

/// `true`, with or without quotes.
pub(super) fn flag<'de, D: Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(field)?;
    Ok(value == true || value == "true")
}

pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
