//! A batch's results as a sheet: the input's columns, the outcome, and the keys of the `result`.

use std::collections::HashSet;

use serde_json::Value;
use stepgraph_live::{Ledger, RowResult};

use crate::error::Error;
use crate::output::Shape;
use crate::terminal::text;

enum Source {
    Input(String),
    Key,
    State,
    JobId,
    Files,
    Error,
    ResultKey(String),
    /// A result that is not an object.
    Result,
}

/// Each column's name, and where its cells come from.
pub(super) struct Columns(Vec<(String, Source)>);

impl Columns {
    /// With `fields`, only those columns, among which may be `key`.
    pub(super) fn of(ledger: &Ledger, fields: &[String]) -> Result<Self, Error> {
        let own = [
            ("state", Source::State),
            ("jobId", Source::JobId),
            ("files", Source::Files),
            ("error", Source::Error),
        ];
        let mut taken: HashSet<_> = own.iter().map(|(name, _)| name.to_lowercase()).collect();
        // Two columns of one name would make the sheet unreadable for most programs.
        let mut unique = |name: &str, prefix: &str| match taken.insert(name.to_lowercase()) {
            true => name.to_owned(),
            false => format!("{prefix}.{name}"),
        };
        let inputs = ledger.columns().iter();
        let inputs = inputs.map(|name| (unique(name, "input"), Source::Input(name.clone())));
        let mut columns: Vec<_> = inputs.collect();
        columns.extend(own.map(|(name, source)| (name.to_owned(), source)));
        for key in result_keys(ledger)? {
            columns.push(match key {
                Some(key) => (unique(&key, "result"), Source::ResultKey(key)),
                None => (unique("result", "result"), Source::Result),
            });
        }
        if !fields.is_empty() {
            columns.insert(0, (unique("key", "row"), Source::Key));
            let place = |name: &str| {
                fields
                    .iter()
                    .position(|field| field.eq_ignore_ascii_case(name))
            };
            columns.retain(|(name, _)| place(name).is_some());
            columns.sort_by_key(|(name, _)| place(name));
        }
        Ok(Self(columns))
    }

    pub(super) fn header(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn cells(&self, row: &RowResult) -> Vec<String> {
        let shown = |value: Option<&Value>| {
            let value = value.filter(|value| !value.is_null());
            value.map(|value| text::from_value(value).into_owned())
        };
        let cell = |(_, source): &(_, Source)| match source {
            Source::Input(name) => shown(row.input.get(name)),
            Source::Key => Some(row.key.clone()),
            Source::State => Some(row.state.name().to_owned()),
            Source::JobId => row.job_id.clone(),
            Source::Files => Some(row.files.join("; ")),
            Source::Error => row.error.clone(),
            Source::ResultKey(key) => shown(row.result.get(key)),
            Source::Result => shown(Some(&row.result).filter(|result| !result.is_object())),
        };
        (self.0.iter().map(cell).map(Option::unwrap_or_default)).collect()
    }
}

/// In the order of their first appearance. `None` stands for the results that are not objects.
fn result_keys(ledger: &Ledger) -> Result<Vec<Option<String>>, Error> {
    let (mut keys, mut known) = (Vec::new(), HashSet::new());
    if Shape::of(ledger.plan().command()).wrapped {
        return Ok(keys);
    }
    for row in ledger.rows() {
        let found: Vec<_> = match row?.result {
            Value::Null => continue,
            Value::Object(fields) => fields.into_iter().map(|(key, _)| Some(key)).collect(),
            _ => vec![None],
        };
        keys.extend(found.into_iter().filter(|key| known.insert(key.clone())));
    }
    Ok(keys)
}
