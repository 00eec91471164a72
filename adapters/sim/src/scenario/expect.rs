//! What a scenario expects, and how a run differs from it.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::RowState;
use stepgraph_schema::json::{Entry, Fields, Node, Unknown};
use stepgraph_schema::{Diagnostics, closest, printable};

use super::replies::read_code;
use super::{Outcome, read_object, scalar_text};
use crate::timeline::Seconds;

pub(super) const FIELDS: [&str; 14] = [
    "exit",
    "elapsedSec",
    "calls",
    "args",
    "downloads",
    "files",
    "jobs",
    "cancelled",
    "result",
    "errorContains",
    "maxElapsedSec",
    "maxRefused",
    "rows",
    "rowStates",
];

#[derive(Clone, Debug)]
pub(super) enum Expectation {
    Exit(u8),
    Elapsed(Duration),
    Calls(String, u64),
    Arguments(String, Value),
    Downloads(u64),
    Files(Vec<String>),
    Jobs(Vec<String>),
    Cancelled(Vec<String>),
    Result(Value),
    Error(String),
    MaxElapsed(Duration),
    MaxRefused(u64),
    Rows(RowState, u64),
    RowState(String, RowState),
}

/// One way in which a run was not as expected.
#[derive(Clone, Debug)]
pub(super) struct Difference {
    field: String,
    expected: String,
    actual: String,
}

/// `tools` are the tools and HTTP calls that the command or the script names.
pub(super) fn read(
    node: Node<'_>,
    scenario: &Fields<'_>,
    tools: &BTreeSet<&str>,
    report: &mut Diagnostics,
) -> Vec<Expectation> {
    let errors = report.errors();
    let Some(fields) = node.fields(&FIELDS, Unknown::Error, report) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    if let Some(exit) = fields.get("exit") {
        all.extend(read_code(exit, 0..=u8::MAX, "an exit code", report).map(Expectation::Exit));
    }
    if let Some(elapsed) = fields.get("elapsedSec") {
        all.extend(elapsed.seconds(report).map(Expectation::Elapsed));
    }
    for Entry { name, value, .. } in by_tool(&fields, "calls", tools, report) {
        all.extend(
            value
                .count(0, report)
                .map(|count| Expectation::Calls(name.into(), count)),
        );
    }
    for Entry { name, value, .. } in by_tool(&fields, "args", tools, report) {
        all.extend(
            read_object(value, report).map(|args| Expectation::Arguments(name.into(), args)),
        );
    }
    if let Some(downloads) = fields.get("downloads") {
        all.extend(downloads.count(0, report).map(Expectation::Downloads));
    }
    if let Some(files) = fields.get("files") {
        all.push(Expectation::Files(files.texts(report)));
    }
    if let Some(ids) = fields.get("jobs") {
        all.push(Expectation::Jobs(read_job_ids(ids, report)));
    }
    if let Some(ids) = fields.get("cancelled") {
        all.push(Expectation::Cancelled(read_job_ids(ids, report)));
    }
    if let Some(result) = fields.written("result") {
        all.push(Expectation::Result(result.value(report)));
    }
    if let Some(texts) = fields.get("errorContains") {
        all.extend(texts.texts(report).into_iter().map(Expectation::Error));
    }
    all.extend(read_batch_fields(&fields, scenario, report));
    if all.is_empty() && report.errors() == errors {
        report
            .error(node, "this scenario expects nothing")
            .help("say how the run must end, such as \"exit\": 0");
    }
    all
}

/// The expectations on rows, refusals and the longest time.
fn read_batch_fields(
    fields: &Fields<'_>,
    scenario: &Fields<'_>,
    report: &mut Diagnostics,
) -> Vec<Expectation> {
    for (name, needed) in [
        ("rows", "rows"),
        ("rowStates", "rows"),
        ("maxRefused", "throttle"),
    ] {
        if let Some(node) = fields.get(name).filter(|_| scenario.get(needed).is_none()) {
            report.error(node, format!("`{name}` needs a scenario with `{needed}`"));
        }
    }
    let mut all = Vec::new();
    if let Some(time) = fields.get("maxElapsedSec") {
        all.extend(time.seconds(report).map(Expectation::MaxElapsed));
    }
    if let Some(count) = fields.get("maxRefused") {
        all.extend(count.count(0, report).map(Expectation::MaxRefused));
    }
    let states: Vec<_> = RowState::ALL
        .iter()
        .map(|state| (state.name(), *state))
        .collect();
    for entry in fields
        .get("rows")
        .map(|node| node.map(report))
        .unwrap_or_default()
    {
        let expected = entry
            .key
            .choice(&states, report)
            .zip(entry.value.count(0, report));
        all.extend(expected.map(|(state, count)| Expectation::Rows(state, count)));
    }
    for entry in fields
        .get("rowStates")
        .map(|node| node.map(report))
        .unwrap_or_default()
    {
        let state = entry.value.choice(&states, report);
        all.extend(state.map(|state| Expectation::RowState(entry.name.into(), state)));
    }
    all
}

fn read_job_ids(node: Node<'_>, report: &mut Diagnostics) -> Vec<String> {
    let ids = node.one_or_many().into_iter();
    ids.filter_map(|id| scalar_text(id, report)).collect()
}

/// Refuses a misspelt tool, which would be called 0 times whatever the pipeline does.
fn by_tool<'a>(
    fields: &Fields<'a>,
    name: &str,
    tools: &BTreeSet<&str>,
    report: &mut Diagnostics,
) -> Vec<Entry<'a>> {
    let entries = fields
        .get(name)
        .map_or_else(Vec::new, |node| node.map(report));
    for entry in entries.iter().filter(|entry| !tools.contains(&*entry.name)) {
        let similar = tools
            .iter()
            .filter(|tool| tool.len().abs_diff(entry.name.len()) < 3);
        if let Some(meant) = closest(&entry.name, similar.copied()) {
            report
                .error(entry.key, "neither the command nor `tools` has this tool")
                .suggest(&entry.name, [meant]);
        }
    }
    entries
}

impl Expectation {
    pub(super) fn compare(&self, outcome: &Outcome, found: &mut Vec<Difference>) {
        let traffic = &outcome.traffic;
        let mut differ = |field: &str, expected: &dyn fmt::Display, actual: &dyn fmt::Display| {
            let (expected, actual) = (expected.to_string(), actual.to_string());
            if expected != actual {
                found.push(Difference::new(field, expected, actual));
            }
        };
        match self {
            Self::Exit(exit) => differ("exit", exit, &outcome.exit),
            Self::Elapsed(time) => differ("elapsedSec", &Seconds(*time), &Seconds(outcome.elapsed)),
            Self::MaxElapsed(most) if outcome.elapsed > *most => {
                let expected = format!("at most {}", Seconds(*most));
                differ("maxElapsedSec", &expected, &Seconds(outcome.elapsed));
            }
            Self::MaxRefused(most) if traffic.refused > *most => {
                differ("maxRefused", &format!("at most {most}"), &traffic.refused);
            }
            Self::MaxElapsed(_) | Self::MaxRefused(_) => {}
            Self::Rows(state, count) => {
                differ(
                    &format!("rows.{}", state.name()),
                    count,
                    &outcome.rows_in(*state),
                );
            }
            Self::RowState(key, state) => {
                let row = outcome.rows.iter().find(|(own, _)| own == key);
                let actual = row.map_or("no such row", |(_, state)| state.name());
                differ(&format!("rowStates.{key}"), &state.name(), &actual);
            }
            Self::Calls(tool, count) => {
                differ(&format!("calls.{tool}"), count, &traffic.calls(tool));
            }
            Self::Downloads(count) => differ("downloads", count, &traffic.downloads()),
            Self::Files(files) => compare_lists("files", files, &outcome.files, found),
            Self::Jobs(ids) => compare_lists("jobs", ids, &outcome.jobs, found),
            Self::Cancelled(ids) => compare_lists("cancelled", ids, &outcome.cancelled, found),
            Self::Arguments(tool, arguments) => {
                let actual = traffic.first_arguments(tool);
                compare_json(&format!("args.{tool}"), Some(arguments), actual, found);
            }
            Self::Result(result) => {
                compare_json("result", Some(result), outcome.result.as_ref(), found);
            }
            Self::Error(text) => match &outcome.error {
                Some(error) if error.contains(text) => {}
                Some(_) => differ(
                    "errorContains",
                    &format_args!("{text:?}"),
                    &"not in the error",
                ),
                None => differ("errorContains", &format_args!("{text:?}"), &"no error"),
            },
        }
    }
}

fn compare_lists(field: &str, expected: &[String], actual: &[String], found: &mut Vec<Difference>) {
    compare_json(field, Some(&expected.into()), Some(&actual.into()), found);
}

/// Names the smallest parts that differ.
fn compare_json(
    path: &str,
    expected: Option<&Value>,
    actual: Option<&Value>,
    found: &mut Vec<Difference>,
) {
    match (expected, actual) {
        (Some(Value::Object(expected)), Some(Value::Object(actual))) => {
            for key in expected
                .keys()
                .chain(actual.keys())
                .collect::<BTreeSet<_>>()
            {
                compare_json(
                    &format!("{path}.{key}"),
                    expected.get(key),
                    actual.get(key),
                    found,
                );
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(actual))) => {
            for index in 0..expected.len().max(actual.len()) {
                let path = format!("{path}[{index}]");
                compare_json(&path, expected.get(index), actual.get(index), found);
            }
        }
        // 2.0 is 2, but two long integers differ even if they round to the same float.
        (Some(Value::Number(expected)), Some(Value::Number(actual)))
            if (expected.is_f64() || actual.is_f64()) && expected.as_f64() == actual.as_f64() => {}
        _ if expected == actual => {}
        _ => {
            let show = |value: Option<&Value>| value.map_or("nothing".into(), Value::to_string);
            found.push(Difference::new(path, show(expected), show(actual)));
        }
    }
}

impl Difference {
    fn new(field: &str, expected: String, actual: String) -> Self {
        Self {
            field: field.into(),
            expected,
            actual,
        }
    }

    /// Passes both values through `mask`.
    pub(super) fn mask(&mut self, mask: impl Fn(&str) -> String) {
        self.expected = mask(&self.expected);
        self.actual = mask(&self.actual);
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [field, expected, actual] =
            [&self.field, &self.expected, &self.actual].map(|text| printable(text));
        if expected.len() + actual.len() < 60 {
            write!(out, "{field}: expected {expected}, actual {actual}")
        } else {
            write!(out, "{field}:\n  expected {expected}\n  actual   {actual}")
        }
    }
}
