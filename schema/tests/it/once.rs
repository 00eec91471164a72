use serde_json::{Value, json};
use stepgraph_schema::Command;
use stepgraph_schema::model::Template;

use crate::support::*;

fn with_lookup(lookup: Value) -> Value {
    json!([{"tool": "submit", "lookup": lookup}])
}

#[test]
fn mistakes_in_keys_lookups_and_cancel_calls_are_named() {
    for (step, wanted) in [
        (
            json!({"tool": "t", "idempotencyKey": {"header": "K"}}),
            "only in an argument",
        ),
        (
            json!({"url": "/a", "idempotencyKey": {"header": "K", "arg": "k"}}),
            "exactly one of",
        ),
        (
            json!({"tool": "t", "idempotent": true, "idempotencyKey": {"arg": "k"}}),
            "remove `idempotent`",
        ),
        (
            json!({"method": "POST", "url": "/a", "headers": {"Idempotency-Key": "$key"}}),
            "only be read inside `lookup`",
        ),
        (
            json!({"method": "POST", "url": "/a", "json": {"tag": "job-${key}"}}),
            "only be read inside `lookup`",
        ),
        (
            json!({"tool": "t", "cancel": {"tool": "stop"}}),
            "belongs on the poll",
        ),
        (
            json!({"tool": "t", "lookup": {"tool": "l", "args": {"k": "$key"}, "found": "$reply.job"}}),
            "never sent",
        ),
        (
            json!({"tool": "t", "lookup": {"keyArg": "k", "tool": "l", "args": {"k": "$key"}}}),
            "`found` is missing",
        ),
        (
            json!({"tool": "t", "lookup": {"keyArg": "k", "tool": "l", "found": "$reply.jobs[$key]"}}),
            "only be used in a filter",
        ),
    ] {
        assert_refused(json!([step]), wanted);
    }
}

#[test]
fn a_lookup_that_ignores_its_key_gets_a_warning() {
    for (found, warnings) in [
        ("$reply.jobs[0]", 1),
        ("$reply.jobs[?@.tag == $key]", 0),
        ("$reply.jobs[?@.tag == '$key']", 0),
    ] {
        let lookup = json!({"keyArg": "tag", "tool": "list", "found": found});
        let report = with_steps(with_lookup(lookup)).check();
        assert_eq!(
            (report.errors(), report.warnings()),
            (0, warnings),
            "{report}"
        );
    }
}

#[test]
fn outside_a_lookup_the_key_is_plain_text() {
    let read = steps(json!([{"tool": "t", "args": {"a": "$key", "b": "x ${key}"}}]));
    assert!(matches!(
        call(&read[0]).tool().unwrap().args,
        Template::Literal(_)
    ));
}

#[test]
fn a_lookups_headers_stay_out_of_a_journal_and_come_back() {
    let lookup = json!({"keyArg": "tag", "url": "/jobs", "headers": {"X-Key": "hunter2 ${key}"}, "found": "$reply.job"});
    let command = only_command(&with_steps(
        json!([{"method": "POST", "url": "/jobs", "lookup": lookup}]),
    ));
    let definition = command.definition();
    assert!(!definition.to_string().contains("hunter2"));
    let recorded = Command::from_definition(&definition).unwrap();
    assert!(recorded.has_step_headers());
    assert_has(
        format!("{:?}", recorded.with_headers_of(&command).unwrap()),
        "hunter2",
    );
}
