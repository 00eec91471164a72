//! Sheets, and the binding of their rows to flags.

mod binding;
mod files;
mod identity;
mod properties;
mod reading;
mod workbooks;
mod workers;

use serde_json::{Value, json};
use stepgraph_schema::{Envelope, Rows, Sheet, UsageError};

use crate::support::*;

const HOST: FakeHost<'_> = FakeHost(&[("a.txt", "A"), ("b.txt", "B"), ("in/a.txt", "in A")]);

fn envelope() -> Envelope {
    with_command(json!({
        "flags": {
            "prompt": {"required": true}, "aspectRatio": {"aliases": ["ar"]}, "count": {"type": "int"},
            "scale": {"type": "number"}, "hd": {"type": "bool"}, "tags": {"type": "stringSlice"},
            "spec": {"type": "json"}, "at": {"transform": "iso8601_to_millis"}, "token": {"secret": true},
            "script": {"transform": "file_read"}, "output": {},
        },
        "pipeline": [
            {"tool": "draw", "args": {"prompt": "$flag.prompt"}},
            {"type": "download", "downloadURLField": "$step.0.url", "outputFlag": "output"},
        ],
    }))
}

fn sheet(content: impl AsRef<[u8]>) -> Sheet {
    Sheet::new("rows", content.as_ref().to_vec())
}

fn invoke(sheet: Sheet, argv: &[&str]) -> Result<Rows, UsageError> {
    envelope().invoke_rows(argv, sheet, &HOST)
}

#[track_caller]
fn rows(content: impl AsRef<[u8]>) -> Rows {
    invoke(sheet(content), &[]).unwrap()
}

#[track_caller]
fn refused(sheet: Sheet, argv: &[&str]) -> String {
    let error = invoke(sheet, argv).unwrap_err();
    assert_eq!(error.exit_code(), 2);
    error.to_string()
}

#[track_caller]
fn assert_sheet_refused(content: impl AsRef<[u8]>, wanted: &str) {
    assert_has(refused(sheet(content), &[]), wanted);
}

/// Each row's bound flags.
fn flags(rows: &Rows) -> Value {
    let each = rows.iter().map(|row| row.inputs(&HOST).unwrap().flags);
    each.collect()
}

fn keys(rows: &Rows) -> Vec<&str> {
    rows.iter().map(|row| row.key()).collect()
}

fn identities(rows: &Rows) -> Vec<(&str, &str)> {
    rows.iter().map(|row| (row.key(), row.digest())).collect()
}
