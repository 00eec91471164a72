//! The fields that make a scenario a batch, and those of its throttling servers.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::time::Duration;

use stepgraph_engine::BatchPolicy;
use stepgraph_schema::json::{Fields, Kind, Node, Unknown};
use stepgraph_schema::{Diagnostics, Rate, Sheet};

use super::host::{self, ScenarioHost};
use crate::throttle::Throttle;

pub(super) const THROTTLE_FIELDS: [&str; 7] = [
    "rate",
    "burst",
    "fixedWindow",
    "changes",
    "retryAfter",
    "maxJobs",
    "jobSec",
];
pub(super) const CHANGE_FIELDS: [&str; 2] = ["atSec", "rate"];
const MAX_NUMBERED_ROWS: u64 = 100_000;

/// The sheet that `rows` gives: a file, a list of objects, or so many numbered rows.
pub(super) fn read_sheet(
    rows: Node<'_>,
    fields: &Fields<'_>,
    host: &ScenarioHost,
    report: &mut Diagnostics,
) -> Option<Sheet> {
    let sheet = match rows.kind() {
        Kind::List => Sheet::new("rows.json", rows.value(report).to_string().into_bytes()),
        Kind::Number => {
            let count = rows.count(1, report)?;
            if count > MAX_NUMBERED_ROWS {
                report.error(
                    rows,
                    format!("a scenario numbers at most {MAX_NUMBERED_ROWS} rows"),
                );
                return None;
            }
            let mut text = String::new();
            for row in 1..=count {
                let _ = writeln!(text, r#"{{"row": "{row}"}}"#);
            }
            Sheet::new("rows.jsonl", text.into_bytes()).key("row")
        }
        _ => {
            let (path, bytes) = host::read_named(rows, &host.folder, report)?;
            Sheet::new(&path, bytes)
        }
    };
    Some(match fields.get("key") {
        Some(key) => sheet.key(&key.text(report)?),
        None => sheet,
    })
}

pub(super) fn read_policy(fields: &Fields<'_>, report: &mut Diagnostics) -> BatchPolicy {
    let needs_rows = ["key", "jobs", "maxFailures"]
        .into_iter()
        .filter(|_| fields.get("rows").is_none());
    for (name, node) in needs_rows.filter_map(|name| Some((name, fields.get(name)?))) {
        report
            .error(node, format!("`{name}` is for a batch"))
            .help("add `rows`");
    }
    let mut count = |name| NonZeroUsize::new(fields.get(name)?.count(1, report)?.try_into().ok()?);
    let mut policy = BatchPolicy::default();
    policy.jobs = count("jobs").unwrap_or(policy.jobs);
    policy.max_failures = count("maxFailures");
    policy
}

pub(super) fn read_rate(node: Node<'_>, report: &mut Diagnostics) -> Option<Rate> {
    let parsed = node.text(report)?.parse::<Rate>();
    parsed
        .map_err(|cause| {
            report
                .error(node, "this is not a rate")
                .help(cause.to_string())
        })
        .ok()
}

pub(super) fn read_throttle(node: Node<'_>, report: &mut Diagnostics) -> Option<Throttle> {
    let fields = node.fields(&THROTTLE_FIELDS, Unknown::Error, report)?;
    let mut rates = BTreeMap::new();
    rates.extend(
        fields
            .get("rate")
            .and_then(|rate| Some((Duration::ZERO, read_rate(rate, report)?))),
    );
    for change in fields
        .get("changes")
        .map(|list| list.list(report))
        .unwrap_or_default()
    {
        rates.extend(read_change(change, report));
    }
    let mut flag = |name| fields.get(name).and_then(|flag| flag.boolean(report)) == Some(true);
    let throttle = Throttle {
        has_fixed_window: flag("fixedWindow"),
        sends_retry_after: flag("retryAfter"),
        burst: fields.get("burst").and_then(|size| size.count(1, report)),
        max_jobs: fields.get("maxJobs").and_then(|cap| cap.count(1, report)),
        job_time: fields.get("jobSec").and_then(|time| time.seconds(report)),
        rates,
    };
    let has_rate = fields.get("rate").or(fields.get("changes")).is_some();
    for (name, is_in_vain, help) in [
        ("burst", !has_rate, "add a `rate`"),
        ("fixedWindow", !has_rate, "add a `rate`"),
        (
            "burst",
            throttle.has_fixed_window,
            "a fixed window has no bucket; remove one of the two",
        ),
        (
            "maxJobs",
            fields.get("jobSec").is_none(),
            "add `jobSec`, the time for which a job holds its place",
        ),
    ] {
        if let Some(node) = fields.get(name).filter(|_| is_in_vain) {
            report
                .error(node, format!("`{name}` would have no effect"))
                .help(help);
        }
    }
    Some(throttle)
}

fn read_change(node: Node<'_>, report: &mut Diagnostics) -> Option<(Duration, Rate)> {
    let fields = node.fields(&CHANGE_FIELDS, Unknown::Error, report)?;
    let time = fields.require("atSec", report)?.seconds(report)?;
    Some((time, read_rate(fields.require("rate", report)?, report)?))
}
