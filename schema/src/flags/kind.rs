//! A flag's `type`: from text or JSON to a value of that type.

// Its public items cross only to the other stepgraph crates.
#![allow(missing_docs)]

use serde_json::{Number, Value};

use super::Flag;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlagKind {
    Text,
    Integer,
    Number,
    Bool,
    /// A list of texts.
    List,
    Json,
}

impl FlagKind {
    pub(crate) const NAMED: [(&str, Self); 11] = [
        ("string", Self::Text),
        ("int", Self::Integer),
        ("integer", Self::Integer),
        ("number", Self::Number),
        ("float", Self::Number),
        ("bool", Self::Bool),
        ("boolean", Self::Bool),
        ("stringSlice", Self::List),
        ("string_slice", Self::List),
        ("[]string", Self::List),
        ("json", Self::Json),
    ];

    /// Its name in JSON Schema. `json` has none, since it takes anything.
    pub fn json_type(self) -> Option<&'static str> {
        Some(match self {
            Self::Text => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Bool => "boolean",
            Self::List => "array",
            Self::Json => return None,
        })
    }

    fn wanted(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Integer => "a whole number",
            Self::Number => "a number",
            Self::Bool => "true or false",
            Self::List => "a list of texts, such as a,b",
            Self::Json => "JSON",
        }
    }

    /// `Err` says what the text should have been, and never repeats it.
    pub(crate) fn parse(self, text: &str) -> Result<Value, String> {
        let value = match self {
            Self::Text => Some(text.into()),
            Self::Integer => integer(text).map(Value::Number),
            Self::Number => number(text).map(Value::Number),
            Self::Bool => boolean(text).map(Value::Bool),
            Self::List => list(text),
            Self::Json => {
                return serde_json::from_str(text).map_err(|error| format!("JSON ({error})"));
            }
        };
        value.ok_or_else(|| self.wanted().to_owned())
    }
}

impl Flag {
    /// Converts a value that came as JSON to the flag's type.
    pub(crate) fn accept(&self, value: Value) -> Result<Value, String> {
        let whole = |number: &Number| number.as_f64().filter(|float| float.fract() == 0.0);
        match (self.kind, value) {
            (FlagKind::Json, value) => Ok(value),
            (kind, Value::String(text)) => kind.parse(&text),
            (FlagKind::Integer, Value::Number(number)) => {
                let exact = whole(&number).filter(|float| float.abs() < 1e15);
                let text = exact.map_or_else(|| number.to_string(), |float| float.to_string());
                self.kind.parse(&text)
            }
            (FlagKind::List, Value::Array(items)) => {
                let texts = items
                    .into_iter()
                    .map(|item| scalar_text(&item).map(Value::from));
                texts
                    .collect::<Option<_>>()
                    .ok_or_else(|| self.kind.wanted().to_owned())
            }
            (FlagKind::Text, value @ (Value::Array(_) | Value::Object(_))) if self.has_parts() => {
                Ok(value)
            }
            (kind, value) => kind.parse(&scalar_text(&value).ok_or(kind.wanted())?),
        }
    }
}

pub(super) fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// None if a digit would be lost.
fn integer(text: &str) -> Option<Number> {
    let text = text.trim();
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let plain = match digits.trim_start_matches('0') {
        "" => "0".to_owned(),
        digits if text.starts_with('-') => format!("-{digits}"),
        digits => digits.to_owned(),
    };
    plain
        .parse()
        .ok()
        .filter(|number: &Number| number.to_string() == plain)
}

fn number(text: &str) -> Option<Number> {
    integer(text)
        .or_else(|| text.trim().parse().ok())
        .or_else(|| Number::from_f64(text.trim().parse().ok()?))
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Items between commas, where double quotes keep a comma inside an item.
fn list(text: &str) -> Option<Value> {
    // Building a reader takes far longer than reading a short list, which matters in a batch.
    if !text.is_empty() && !text.contains(['"', '\r', '\n', '\u{feff}']) {
        return Some(text.split(',').map(str::trim).collect());
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let rows: Vec<_> = reader.records().collect::<Result<_, _>>().ok()?;
    Some(rows.iter().flatten().map(str::trim).collect())
}
