//! Shows that the judge catches an engine that misbehaves.

use serde_json::{Value, json};
use stepgraph_schema::Envelope;

use super::invariant::Invariant;
use super::*;
use crate::Response;

fn simulation(steps: Value) -> Simulation {
    let flags = json!({"out": {"pipelineLocal": true}});
    let envelope = json!({"toolOverrides": {"job": {"flags": flags, "pipeline": steps}}});
    let envelope = Envelope::parse("e", envelope.to_string().as_bytes()).unwrap();
    let call = envelope.invoke(["job", "--out", "out/"], &()).unwrap();
    Simulation::new(&call.command, call.inputs)
}

fn script() -> Script {
    let done = json!({"s": "done", "url": "https://files.example/a.csv"});
    Script::new()
        .tool("submit", [Response::content(json!({"jobId": "J-17"}))])
        .tool("busy", [Response::content(json!({"s": "busy"}))])
        .tool("status", [Response::content(done)])
}

/// Runs the pipeline `actual` while the judge expects `declared`, which makes a sound engine look
/// like a faulty one. Some seed must then break `invariant`, and break it again when it is rerun.
#[track_caller]
fn assert_caught(declared: Value, actual: Value, invariant: Invariant) {
    let (declared, actual, script) = (simulation(declared), simulation(actual), script());
    let mut explorer = Explorer::new(&declared, &script).unwrap();
    let exploration = explorer.explore(0..20);
    assert!(exploration.passed(), "{exploration}");
    explorer.simulation = actual;
    explorer.simulate_lookups();
    let violation = |seed| explorer.run_seed(seed, None).violation;
    let breaks = |seed: &u64| violation(*seed).is_some_and(|found| found.invariant == invariant);
    let seed = (0..500).find(breaks).unwrap();
    assert!(breaks(&seed));
    assert_eq!(explorer.explore([seed]).failing_seed(), Some(seed));
}

fn poll(tool: &str) -> Value {
    json!({"tool": tool, "args": {"id": "$step.0.jobId"}, "pollUntilField": "s", "pollUntilValue": "done"})
}

fn with(mut step: Value, field: &str, value: impl Into<Value>) -> Value {
    step[field] = value.into();
    step
}

fn submit() -> Value {
    json!({"tool": "submit"})
}

fn download() -> Value {
    json!({"type": "download", "downloadURLField": "$step.1.url", "outputFlag": "out"})
}

#[test]
fn a_repeated_submit_is_caught() {
    let actual = json!([with(submit(), "idempotent", true)]);
    assert_caught(json!([submit()]), actual, Invariant::NoRepeat);
}

#[test]
fn a_poll_after_its_deadline_is_caught() {
    let steps = |seconds: u32| json!([submit(), with(poll("busy"), "pollTimeoutSec", seconds)]);
    assert_caught(steps(4), steps(5), Invariant::Deadline);
}

#[test]
fn a_step_that_runs_without_the_value_it_reads_is_caught() {
    let early = with(poll("status"), "args", json!({"id": "none"}));
    let actual = json!([submit(), with(early, "after", json!([]))]);
    let declared = json!([submit(), poll("status")]);
    assert_caught(declared, actual, Invariant::SameRequests);
}

#[test]
fn a_job_that_is_left_uncollected_is_caught() {
    let declared = json!([submit(), poll("status"), download()]);
    let actual = json!([submit(), poll("status")]);
    assert_caught(declared, actual, Invariant::NoForgottenJob);
}

#[test]
fn a_failure_that_no_resume_mends_is_caught() {
    let wrong_path = with(download(), "downloadURLField", "$step.1.link");
    let declared = json!([submit(), poll("status"), download()]);
    let actual = json!([submit(), poll("status"), wrong_path]);
    assert_caught(declared, actual, Invariant::NoDeadEnd);
}

#[test]
fn a_call_that_is_given_up_too_soon_is_caught() {
    let actual = json!([with(submit(), "timeoutSec", 1)]);
    assert_caught(json!([submit()]), actual, Invariant::NoNeedlessDoubt);
}

#[test]
fn a_missing_file_is_caught() {
    let unsaved = json!({"type": "download", "downloadURLField": "$step.1.url"});
    let declared = json!([submit(), poll("status"), download()]);
    let actual = json!([submit(), poll("status"), unsaved]);
    assert_caught(declared, actual, Invariant::WholeFiles);
}

fn keyed(valid: u32) -> Value {
    let key = json!({"arg": "key", "validSec": valid});
    json!([with(submit(), "idempotencyKey", key)])
}

fn searchable(settle: u32, resend: bool) -> Value {
    let lookup = json!({"keyArg": "tag", "tool": "list", "args": {"tag": "$key"},
                        "found": "$reply.jobs", "settleSec": settle, "resend": resend});
    json!([with(submit(), "lookup", lookup)])
}

#[test]
fn a_repeat_of_an_expired_key_is_caught() {
    assert_caught(keyed(5), keyed(86_400), Invariant::NoRepeat);
}

#[test]
fn a_doubt_that_a_valid_key_could_settle_is_caught() {
    assert_caught(keyed(86_400), keyed(1), Invariant::ExactlyOnce);
}

#[test]
fn a_resend_before_the_settling_time_is_caught() {
    assert_caught(
        searchable(30, true),
        searchable(29, true),
        Invariant::NoRepeat,
    );
}

#[test]
fn a_doubt_that_a_resend_could_settle_is_caught() {
    let (declared, actual) = (searchable(30, true), searchable(30, false));
    assert_caught(declared, actual, Invariant::ExactlyOnce);
}
