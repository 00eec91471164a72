//! Scenarios with rows.

use serde_json::{Value, json};

use crate::rate_limits::{batch, step};
use crate::{assert_contains, assert_passes, export_scenario, parse};

fn exports() -> Value {
    let mut scenario = export_scenario();
    scenario["argv"] = json!(["export", "--output", "out/{id}.csv"]);
    scenario["rows"] =
        json!([{"id": "a", "node": "n1"}, {"id": "b", "node": "n2"}, {"id": "c", "node": "n3"}]);
    scenario["key"] = "id".into();
    scenario
}

fn verdict(scenario: &Value) -> String {
    parse(scenario).unwrap().check().to_string()
}

#[test]
fn each_row_goes_through_the_replies_by_itself() {
    let mut scenario = exports();
    scenario["jobs"] = 2.into();
    scenario["expect"] = json!({
        "exit": 0, "elapsedSec": 8, "rows": {"done": 3, "failed": 0}, "calls": {"status": 9},
        "files": ["out/a.csv", "out/b.csv", "out/c.csv"],
    });
    assert_passes(&scenario);
}

#[test]
fn the_rows_states_decide_the_exit_code() {
    let mut scenario = batch(json!({}));
    (scenario["rows"], scenario["jobs"]) = (3.into(), 1.into());
    let usual = scenario["requests"]["submit"][0].clone();
    for (mut reply, state, exit) in [
        (json!({"http": 400}), "failed", 1),
        (json!({"drop": true}), "unknown", 6),
        (json!({"http": 401}), "pending", 4),
    ] {
        reply["args"] = json!({"json.row": "2"});
        scenario["requests"]["submit"] = json!([reply, usual]);
        scenario["expect"] = json!({"exit": exit, "rowStates": {"1": "done", "2": state}, "errorContains": "row 2: "});
        assert_passes(&scenario);
    }
    scenario["requests"]["submit"] = json!([{"http": 400}]);
    scenario["maxFailures"] = 2.into();
    scenario["expect"] = json!({"exit": 1, "rows": {"failed": 2, "pending": 1}});
    assert_passes(&scenario);
}

#[test]
fn unmet_expectations_on_a_batch_are_shown() {
    let mut scenario = batch(json!({"rate": "2/s"}));
    scenario["rows"] = 5.into();
    scenario["expect"] = json!({
        "rows": {"done": 4}, "rowStates": {"1": "failed", "9": "done"}, "maxRefused": 1, "maxElapsedSec": 1,
    });
    let shown = [
        ", 5 done; ",
        "requests refused",
        "rows.done: expected 4, actual 5",
        "rowStates.1: expected failed, actual done",
        "rowStates.9: expected done, actual no such row",
        "maxRefused: expected at most 1, actual ",
        "maxElapsedSec: expected at most 1 s, actual ",
    ];
    assert_contains(&verdict(&scenario), &shown);
}

#[test]
fn a_bad_row_is_exit_2_before_any_call() {
    let mut scenario = exports();
    scenario["rows"][2]["id"] = "a".into();
    scenario["expect"] = json!({"exit": 2, "calls": {"submit": 0}});
    assert_passes(&scenario);
}

#[test]
fn fields_that_would_have_no_effect_are_errors() {
    for (field, value, message) in [
        ("jobs", json!(2), "`jobs` is for a batch"),
        ("rate", json!("fast"), "this is not a rate"),
        ("rows", json!(100_001), "at most 100000 rows"),
        ("rows", json!("missing.csv"), "cannot read"),
        ("throttle", json!({"burst": 5}), "add a `rate`"),
        ("throttle", json!({"maxJobs": 5}), "add `jobSec`"),
        (
            "expect",
            json!({"maxRefused": 0}),
            "needs a scenario with `throttle`",
        ),
        (
            "expect",
            json!({"rows": {"failed": 0}}),
            "needs a scenario with `rows`",
        ),
    ] {
        let mut scenario = export_scenario();
        scenario[field] = value;
        assert_contains(&parse(&scenario).unwrap_err(), &[message]);
    }
}

#[test]
fn no_job_starts_twice_or_is_forgotten_under_faults() {
    let lookup = json!({"keyArg": "tag", "url": "/jobs", "found": "$reply.data", "resend": true, "settleSec": 2});
    let guards = [
        ("idempotent", json!(false), true),
        (
            "idempotencyKey",
            json!({"header": "Idempotency-Key"}),
            false,
        ),
        ("lookup", lookup, false),
    ];
    for (field, guard, leaves_doubts) in guards {
        let mut scenario = batch(json!({"rate": "3/s", "maxJobs": 3, "jobSec": 2}));
        (scenario["rows"], scenario["jobs"]) = (8.into(), 5.into());
        step(&mut scenario, 0)[field] = guard;
        let exploration = parse(&scenario).unwrap().explore(0..40).unwrap().unwrap();
        let summary = exploration.to_string();
        assert!(exploration.passed(), "{summary}");
        assert!(
            !summary.contains("resumed: 0") && !summary.contains("left the script"),
            "{summary}"
        );
        assert_eq!(summary.contains("exit 6"), leaves_doubts, "{summary}");
    }
}

#[test]
fn a_timeline_names_the_rows() {
    let (scenario, mut lines) = (parse(&exports()).unwrap(), String::new());
    assert!(scenario.trace(|line| lines.extend([line, "\n"])).passed());
    assert_contains(&lines, &["\nb              4 s  step 1   done\n"]);
    scenario
        .trace_faults(0, |line| lines.extend([line, "\n"]))
        .unwrap();
    assert_contains(&lines, &["EXIT"]);
}
