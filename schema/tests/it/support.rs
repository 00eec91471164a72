use std::io;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stepgraph_schema::model::{Action, Call, Step};
use stepgraph_schema::{Command, Diagnostics, Envelope, Host};

/// Variables and files by name. The time is 2026-03-01 23:30 UTC, in a zone 8 hours ahead.
pub(crate) struct FakeHost<'a>(pub(crate) &'a [(&'a str, &'a str)]);

impl Host for FakeHost<'_> {
    fn var(&self, name: &str) -> Option<String> {
        let found = self.0.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| (*value).to_owned())
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        Ok(self.var(path).ok_or(io::ErrorKind::NotFound)?.into_bytes())
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        Some((
            SystemTime::UNIX_EPOCH + Duration::from_secs(1_772_407_800),
            8 * 3600,
        ))
    }
}

pub(crate) fn parse(text: impl ToString) -> Result<Envelope, Diagnostics> {
    Envelope::parse("e.json", text.to_string().as_bytes())
}

/// An envelope whose one command is `go`.
pub(crate) fn with_command(command: Value) -> Envelope {
    parse(json!({"toolOverrides": {"go": command}})).unwrap()
}

/// A command with these steps, and the flags `node`, `out`, `spec` (JSON) and `count` (a number).
pub(crate) fn with_steps(steps: Value) -> Envelope {
    let flags = json!({"nodeId": {"alias": "node"}, "out": {}, "spec": {"type": "json"}, "count": {"type": "int"}});
    with_command(json!({"flags": flags, "pipeline": steps}))
}

pub(crate) fn steps(steps: Value) -> Vec<Step> {
    only_command(&with_steps(steps)).pipeline().steps.clone()
}

pub(crate) fn only_command(envelope: &Envelope) -> Command {
    envelope.command(&[]).unwrap()
}

pub(crate) fn call(step: &Step) -> &Call {
    match &step.action {
        Action::Call(call) => call,
        other => panic!("not a call: {other:?}"),
    }
}

#[track_caller]
pub(crate) fn assert_has(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}

/// These steps have exactly one error, which says `wanted`.
#[track_caller]
pub(crate) fn assert_refused(steps: Value, wanted: &str) {
    let report = with_steps(steps).command(&[]).unwrap_err();
    assert_eq!(report.errors(), 1, "{report}");
    let error = report.iter().find(|found| found.is_error()).unwrap();
    assert_has(
        format!("{}; {}", error.message(), error.help().unwrap_or_default()),
        wanted,
    );
}

/// What the plain command that `line` names would send.
#[track_caller]
pub(crate) fn sent(envelope: &Envelope, line: &str) -> Value {
    let invocation = envelope.invoke(line.split_whitespace(), &FakeHost(&[]));
    invocation.unwrap().inputs.arguments.into()
}

/// The text of the error or answer that `line` gets.
#[track_caller]
pub(crate) fn refusal(envelope: &Envelope, line: &str) -> String {
    envelope
        .invoke(line.split_whitespace(), &())
        .unwrap_err()
        .to_string()
}
