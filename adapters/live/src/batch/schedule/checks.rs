//! The mistakes that would make a batch pay for a row again, or give it another row's job.

use std::collections::HashMap;

use serde_json::{Map, Value};
use stepgraph_engine::{Failure, RowState};
use stepgraph_schema::Rows;

use super::{Scan, Store};
use crate::batch::BatchOptions;
use crate::batch::ledger::{Header, no_such_row};
use crate::runner::invalid;

/// Under another command or identity, every row would pass for done, or for new.
pub(super) fn check_is_same_batch(
    words: &[String],
    stored: &Header,
    rows: &Rows,
    header: &Header,
    scan: &Scan,
    store: Store<'_>,
) -> Result<(), Failure> {
    let identity = |header: &Header| match &header.key_column {
        Some(column) => format!("the key column `{column}`"),
        None => format!("their cells in [{}]", header.identity_columns.join(", ")),
    };
    // A new column that is empty in the earlier rows leaves their keys as they were.
    let keeps_keys = stored.identity_columns == header.identity_columns
        || scan.leaving.is_empty()
            && (stored.identity_columns.iter()).all(|name| header.identity_columns.contains(name));
    let difference = if !scan.has_started_rows {
        return Ok(());
    } else if words != rows.command().words() {
        let (was, now) = (words.join(" "), rows.command().words().join(" "));
        format!("belongs to the command `{was}`, and not to `{now}`")
    } else if stored.key_column != header.key_column || !keeps_keys {
        let (was, now) = (identity(stored), identity(header));
        format!("identifies its rows by {was}, but this command identifies them by {now}")
    } else {
        return Ok(());
    };
    let (batch, other) = match store {
        Store::Ledger(path) => (format!("the ledger {}", path.display()), "ledger"),
        Store::Remote(id) => (format!("the batch `{id}`"), "batch id"),
    };
    Err(invalid(format!("{batch} {difference}")).advise(format!(
        "Run it as before, or name another {other} to submit every row anew. Nothing was sent."
    )))
}

/// A row as it would be after a spreadsheet had dropped the leading zeros of its numbers.
pub(super) fn without_leading_zeros(
    rows: &Rows,
    key: &str,
    input: &Map<String, Value>,
) -> Vec<String> {
    let strip = |text: &str| match text.bytes().all(|byte| byte.is_ascii_digit()) {
        true => text.trim_start_matches('0').to_owned(),
        false => text.to_owned(),
    };
    if rows.key_column().is_some() {
        return vec![strip(key)];
    }
    let cells = input.values().map(|cell| match cell {
        Value::String(text) => strip(text),
        other => strip(&other.to_string()),
    });
    let mut cells: Vec<_> = cells.collect();
    cells.sort();
    cells
}

/// Such a row would pass for a new one.
pub(super) fn check_leading_zeros(rows: &Rows, scan: &Scan) -> Result<(), Failure> {
    if scan.leaving.is_empty() {
        return Ok(());
    }
    let is_padded = |text: &str| text.len() > 1 && text.starts_with('0');
    let new = rows
        .iter()
        .zip(&scan.is_known)
        .filter(|(_, is_known)| !**is_known);
    for (row, _) in new {
        let input = row.input();
        let Some((key, earlier)) =
            (scan.leaving).get(&without_leading_zeros(rows, row.key(), &input))
        else {
            continue;
        };
        // Without a key, equal cells in other columns make another row.
        let padded = |cells: &Map<_, Value>| {
            cells
                .values()
                .filter_map(Value::as_str)
                .filter(|cell| is_padded(cell))
                .count()
        };
        if rows.key_column().is_some() || padded(earlier) != padded(&input) {
            let line = row.line();
            return Err(invalid(format!(
                "the row in line {line} differs only in leading zeros from the row `{key}`, \
                 which has been started and is gone"
            ))
            .advise(
                "A spreadsheet may have dropped them: format the column as text, and restore it. \
                 If the row is new, run the batch once without it. Nothing was sent.",
            ));
        }
    }
    Ok(())
}

/// Checks the rows that `options` name, and gives warnings of those that need nothing.
pub(super) fn check_named_rows(
    rows: &Rows,
    options: &BatchOptions,
    scan: &Scan,
) -> Result<Vec<String>, Failure> {
    let mut warnings = Vec::new();
    for key in options.named_keys() {
        let row = rows.position(key).and_then(|index| rows.get(index));
        let is_in_sheet = row.is_some_and(|row| row.key() == key);
        let state = scan.named.get(key).copied();
        let state = state.or(is_in_sheet.then_some(RowState::Pending));
        let state = state.ok_or_else(|| no_such_row(key))?;
        if options.named_keys().filter(|named| *named == key).count() > 1 {
            let message = format!("the row `{key}` can be redone, resent or adopted");
            return Err(invalid(message + ", but only one of these"));
        }
        let warning = match (options.redo.contains(key), state) {
            (true, _) if !is_in_sheet => {
                return Err(invalid(format!("the row `{key}` has left the sheet"))
                    .advise("Put it back in order to redo it."));
            }
            (true, _) if scan.redone.contains(key) => {
                "was redone when the batch last stopped, and is not redone a second time".into()
            }
            (true, RowState::Unknown) => {
                let message = format!("the row `{key}` is in doubt, so a redo could pay twice");
                return Err(invalid(message).advise("Resend or adopt it. Nothing was sent."));
            }
            (true, RowState::Running) => "is running, so it is continued and not redone".into(),
            (true, _) | (false, RowState::Unknown | RowState::Failed) => continue,
            (false, _) => format!("is {}, so it has no call to resend or adopt", state.name()),
        };
        warnings.push(format!("the row `{key}` {warning}"));
    }
    Ok(warnings)
}

/// The job id in a reply that is to be adopted, or else the whole reply.
pub(super) fn adopted_job(reply: &Value) -> String {
    match reply.get("jobId").or(reply.get("id")).unwrap_or(reply) {
        Value::String(id) => id.clone(),
        other => other.to_string(),
    }
}

/// Two rows with one job would both get its result, and lose the other job.
pub(super) fn check_adoptions(options: &BatchOptions, scan: &Scan) -> Result<(), Failure> {
    let mut adopters = HashMap::new();
    // An API whose jobs have no ids gives every row the same empty reply.
    let is_empty = |reply: &Value| reply.is_null() || reply.as_object().is_some_and(Map::is_empty);
    for (key, reply) in options.adopt.iter().filter(|(_, reply)| !is_empty(reply)) {
        let job = adopted_job(reply);
        let owner = scan.job_owners.get(&job).and_then(Option::as_ref);
        if let Some(other) = adopters.insert(job.clone(), key).or(owner) {
            let message = format!("the rows `{other}` and `{key}` cannot both have the job {job}");
            return Err(invalid(message).advise("Look each row's job up again. Nothing was sent."));
        }
    }
    Ok(())
}
