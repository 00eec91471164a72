//! The simulator as its users see it, and the engine's properties under faults.

#![cfg(test)]

mod batches;
mod exploring;
mod generate;
mod http;
mod long_run;
mod properties;
mod rate_limits;
mod recorded;
mod recorded_http;
mod scenarios;
mod simulating;

use serde_json::{Value, json};
use stepgraph_sim::Scenario;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// Reads `json` as if it were a file among the fixtures.
fn parse(json: &Value) -> Result<Scenario, String> {
    let path = format!("{FIXTURES}/inline.json");
    Scenario::parse(path, json.to_string().as_bytes()).map_err(|errors| errors.to_string())
}

/// The usual export, which is done at its third poll.
fn export_scenario() -> Value {
    json!({
        "envelope": "export.json",
        "argv": ["export", "--node", "n1", "--output", "out/"],
        "tools": {
            "submit": [{"content": {"jobId": "J1"}}],
            "status": [
                {"content": {"status": "RUNNING"}, "times": 2},
                {"content": {"status": "SUCCESS", "url": "https://files.example/a.csv?sig=S1GN"}},
            ],
        },
        "expect": {"exit": 0},
    })
}

/// A scenario around `steps`, whose command has `--out out/`.
fn with_steps(steps: Value, tools: Value, expect: Value) -> Value {
    let flags = json!({"out": {"pipelineLocal": true}});
    json!({
        "envelope": {"toolOverrides": {"job": {"flags": flags, "pipeline": steps}}},
        "argv": ["job", "--out", "out/"],
        "tools": tools,
        "expect": expect,
    })
}

/// Like [`with_steps`], for the HTTP calls of one API.
fn with_requests(steps: Value, requests: Value, expect: Value) -> Value {
    let mut scenario = with_steps(steps, json!({}), expect);
    scenario["envelope"]["apis"] = json!({"api": {"url": "https://api.example/v1"}});
    scenario["requests"] = requests;
    scenario
}

#[track_caller]
fn assert_passes(json: &Value) {
    let verdict = parse(json)
        .unwrap_or_else(|errors| panic!("{errors}"))
        .check();
    assert!(verdict.passed(), "{verdict}");
}

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
