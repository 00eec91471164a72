//! `--fields`.

use std::cmp::Reverse;
use std::slice;

use serde_json::Value;

use super::rows::{self, entry};
use crate::terminal::console;

/// Keeps only `fields` in the part of `result` that has_field the most of them: its rows, its top
/// level or a pipeline's content. Gives that part's JSON pointer.
pub(super) fn keep(result: &mut Value, fields: &[String], wrapped: bool) -> Option<String> {
    let mut places: Vec<_> = rows::locate(result).into_iter().collect();
    places.push(String::new());
    if let Some(content) = result.pointer(rows::CONTENT).filter(|_| wrapped) {
        let inner = rows::locate(content).into_iter().chain([String::new()]);
        places.extend(inner.map(|inner| format!("{}{inner}", rows::CONTENT)));
    }
    let found = |place: &String| {
        let records = result.pointer(place).map_or(&[][..], records);
        fields
            .iter()
            .filter(|field| has_field(records, field))
            .count()
    };
    let best = places
        .into_iter()
        .min_by_key(|place| Reverse(found(place)))?;
    let part = result.pointer_mut(&best)?;
    warn_of_missing_fields(records(part), fields);
    match part {
        Value::Array(rows) => rows.iter_mut().for_each(|row| retain_fields(row, fields)),
        record => retain_fields(record, fields),
    }
    Some(best)
}

fn records(part: &Value) -> &[Value] {
    part.as_array().map_or(slice::from_ref(part), Vec::as_slice)
}

fn has_field(records: &[Value], field: &str) -> bool {
    records.iter().any(|record| entry(record, field).is_some())
}

fn warn_of_missing_fields(records: &[Value], fields: &[String]) {
    let Some(Value::Object(first)) = records.first() else {
        return;
    };
    for field in fields.iter().filter(|field| !has_field(records, field)) {
        let keys: Vec<_> = first.keys().take(20).map(String::as_str).collect();
        let keys = keys.join(", ");
        console::warn(format_args!(
            "--fields: there is no key `{field}` among {keys}"
        ));
    }
}

fn retain_fields(record: &mut Value, fields: &[String]) {
    if record.is_object() {
        let kept = fields.iter().filter_map(|field| entry(record, field));
        *record = kept
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
    }
}
