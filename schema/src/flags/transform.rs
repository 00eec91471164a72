//! A flag's `transform`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::FlagKind;
use super::kind::{boolean, scalar_text};
use super::read::lenient_choice;
use crate::host::read_text;
use crate::json::Fields;
use crate::{Diagnostics, Host};

/// Below this, a number could as well be seconds.
const MIN_MILLIS: i64 = 1_000_000_000_000;

#[derive(Clone)]
pub(super) enum Transform {
    IsoToMillis,
    CsvToArray,
    JsonOrYaml,
    Json,
    EnumMap {
        choices: Vec<(String, Value)>,
        fallback: Option<Value>,
    },
    FileRead,
    FileBase64,
    InvertBool,
    ToInt64,
}

impl Transform {
    pub(super) fn read(fields: &Fields<'_>, report: &mut Diagnostics) -> Option<Self> {
        let (mut choices, mut fallback) = (Vec::new(), None);
        for entry in fields.map("transformArgs", report) {
            let value = entry.value.value(report);
            match &*entry.name {
                "_default" => fallback = Some(value),
                word => choices.push((word.to_owned(), value)),
            }
        }
        let named = [
            ("iso8601_to_millis", Self::IsoToMillis),
            ("csv_to_array", Self::CsvToArray),
            ("json_parse", Self::JsonOrYaml),
            ("json_parse_strict", Self::Json),
            ("enum_map", Self::EnumMap { choices, fallback }),
            ("file_read", Self::FileRead),
            ("file_base64", Self::FileBase64),
            ("invert_bool", Self::InvertBool),
            ("string_to_int64", Self::ToInt64),
        ];
        lenient_choice(fields, "transform", &named, report)
    }

    pub(super) fn json_type(&self) -> Option<&'static str> {
        match self {
            Self::IsoToMillis | Self::ToInt64 => Some("integer"),
            Self::CsvToArray => Some("array"),
            Self::FileRead | Self::FileBase64 => Some("string"),
            Self::InvertBool => Some("boolean"),
            Self::JsonOrYaml | Self::Json | Self::EnumMap { .. } => None,
        }
    }

    /// What an unset flag gives.
    pub(super) fn fallback(&self) -> Option<Value> {
        match self {
            Self::EnumMap { fallback, .. } => fallback.clone(),
            _ => None,
        }
    }

    /// `Err` says what the value should have been, and never repeats it.
    ///
    /// A list or an object is already what the transform would make, and is left alone.
    pub(super) fn apply(&self, value: Value, host: &dyn Host) -> Result<Value, String> {
        let Some(text) = scalar_text(&value) else {
            return Ok(value);
        };
        match self {
            Self::IsoToMillis => millis(text.trim()).map(Value::from).ok_or_else(|| {
                "a time such as 2026-03-01, \"2026-03-01 09:30:00\" (UTC) or \
                 2026-03-01T09:30:00+08:00"
                    .to_owned()
            }),
            Self::CsvToArray => Ok(match serde_json::from_str(&text) {
                Ok(list @ Value::Array(_)) => list,
                _ => text
                    .split(',')
                    .map(str::trim)
                    .filter(|item| !item.is_empty())
                    .collect(),
            }),
            Self::Json => FlagKind::Json.parse(&text),
            Self::JsonOrYaml => FlagKind::Json.parse(&text).or_else(|wanted| {
                yaml_serde::from_str(&text).map_err(|_| format!("YAML or {wanted}"))
            }),
            Self::EnumMap { choices, fallback } => {
                let by_word = choices.iter().find(|(word, _)| *word == text);
                let by_value = || choices.iter().find(|(_, mapped)| *mapped == value);
                let mapped = by_word.or_else(by_value).map(|(_, mapped)| mapped);
                Ok(mapped.or(fallback.as_ref()).cloned().unwrap_or(value))
            }
            Self::FileRead => read_text(host, &text)
                .map(Value::from)
                .map_err(|cause| format!("a file that can be read ({cause})")),
            Self::FileBase64 => host
                .read(&text)
                .map(|bytes| STANDARD.encode(bytes).into())
                .map_err(|cause| format!("a file that can be read ({cause})")),
            Self::InvertBool => Ok((!boolean(&text).ok_or("true or false")?).into()),
            Self::ToInt64 => match text.trim().parse::<i64>() {
                Ok(number) if number != 0 => Ok(number.into()),
                _ => Err("a 64-bit whole number other than 0".to_owned()),
            },
        }
    }
}

fn millis(text: &str) -> Option<i64> {
    if let Ok(number) = text.parse::<i64>() {
        return (number > MIN_MILLIS).then_some(number);
    }
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    Some(
        text.parse::<Timestamp>()
            .ok()
            .or_else(in_utc)?
            .as_millisecond(),
    )
}
