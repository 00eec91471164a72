//! Reading scenarios, and comparing runs with them.

use serde_json::{Value, json};
use stepgraph_sim::Scenario;

use crate::{FIXTURES, assert_contains, assert_passes, export_scenario, parse, with_steps};

fn export_with(field: &str, value: Value) -> Value {
    let mut scenario = export_scenario();
    scenario[field] = value;
    scenario
}

#[test]
fn the_first_release_of_the_format_still_passes() {
    let verdict = Scenario::load(format!("{FIXTURES}/scenario-v1.json"))
        .unwrap()
        .check();
    assert!(verdict.passed(), "{verdict}");
}

#[test]
fn every_expectation_can_fail_and_shows_the_actual_value() {
    for (expect, shown) in [
        (json!({"exit": 1}), "exit: expected 1, actual 0"),
        (
            json!({"elapsedSec": 4.001}),
            "elapsedSec: expected 4.001 s, actual 4 s",
        ),
        (
            json!({"calls": {"status": 2}}),
            "calls.status: expected 2, actual 3",
        ),
        (
            json!({"args": {"status": {}}}),
            r#"args.status.jobId: expected nothing, actual "J1""#,
        ),
        (json!({"downloads": 0}), "downloads: expected 0, actual 1"),
        (
            json!({"files": ["b.csv"]}),
            r#"files[0]: expected "b.csv", actual "out/a.csv""#,
        ),
        (json!({"result": null}), "expected null"),
        (
            json!({"errorContains": "quota"}),
            r#"expected "quota", actual no error"#,
        ),
    ] {
        let verdict = parse(&export_with("expect", expect)).unwrap().check();
        assert!(!verdict.passed());
        assert_contains(&verdict.to_string(), &[shown]);
    }
}

#[test]
fn long_integers_are_compared_digit_by_digit() {
    let steps = json!([{"tool": "t", "args": {"id": 9_007_199_254_740_993_u64, "n": 2}}]);
    for (id, equal) in [
        (9_007_199_254_740_993_u64, true),
        (9_007_199_254_740_992, false),
    ] {
        let expect = json!({"args": {"t": {"id": id, "n": 2.0}}});
        let scenario = with_steps(steps.clone(), json!({"t": {"text": "ok"}}), expect);
        assert_eq!(parse(&scenario).unwrap().check().passed(), equal);
    }
}

#[test]
fn mistakes_are_named_before_anything_runs() {
    let reply = |reply: Value| export_with("tools", json!({"submit": [reply]}));
    for (scenario, said) in [
        (export_with("expect", json!({})), "expects nothing"),
        (
            export_with("expect", json!({"calls": {}})),
            "expects nothing",
        ),
        (export_with("expect", Value::Null), "`expect` is missing"),
        (
            export_with("expect", json!({"exti": 0})),
            "did you mean `exit`",
        ),
        (
            export_with("expect", json!({"calls": {"sumbit": 0}})),
            "did you mean `submit`",
        ),
        (
            export_with("download", json!([])),
            "did you mean `downloads`",
        ),
        (export_with("envelope", json!("gone.json")), "cannot read"),
        (
            export_with("argv", json!("export --node n1")),
            "expected a list",
        ),
        (export_with("now", json!("noon")), "not a date"),
        (
            export_with("downloads", json!([{"text": "x"}])),
            "no reply for `downloads`",
        ),
        (
            reply(json!({"text": "x", "drop": true})),
            "both `text` and `drop`",
        ),
        (reply(json!({"times": 2})), "does not say what happens"),
        (reply(json!({"text": "x", "times": 0})), "at least 1"),
        (reply(json!({"http": 200})), "not an HTTP error status"),
        (reply(json!({"drop": false})), "can only be true"),
        (
            reply(json!({"drop": true, "retryAfterSec": 1})),
            "no meaning beside `drop`",
        ),
        (reply(json!({"task": {}})), "`id` is missing"),
        (json!({"toolOverrides": {}}), "not a scenario"),
    ] {
        assert_contains(&parse(&scenario).unwrap_err(), &[said, "inline.json"]);
    }
}

#[test]
fn a_refusal_of_the_flags_can_be_expected() {
    let mut scenario = export_with("argv", json!(["export"]));
    assert_contains(
        &parse(&scenario).unwrap().check().to_string(),
        &["actual 2", "--node"],
    );
    scenario["expect"] = json!({"exit": 2, "errorContains": "--node", "calls": {"submit": 0}});
    assert_passes(&scenario);
}

#[test]
fn a_missing_reply_fails_even_if_the_exit_code_fits() {
    let mut scenario = export_with("tools", json!({}));
    scenario["expect"] = json!({"exit": 3});
    let verdict = parse(&scenario).unwrap().check();
    assert!(!verdict.passed());
    assert_contains(
        &verdict.to_string(),
        &["a call of `submit`", "under `tools`"],
    );
}

#[test]
fn a_task_can_fail_with_its_message() {
    let expect = json!({"exit": 1, "errorContains": "out of credit"});
    let mut scenario = with_steps(
        json!([{"tool": "t"}]),
        json!({"t": {"task": {"id": 1}}}),
        expect,
    );
    scenario["tasks"] = json!({"1": {"task": {"status": "failed", "message": "out of credit"}}});
    assert_passes(&scenario);
}

#[test]
fn files_that_want_one_name_get_numbers() {
    let download = json!({"type": "download", "downloadURLField": "https://h.example/a.csv", "outputFlag": "out"});
    let expect = json!({"files": ["out/a.csv", "out/a-1.csv", "out/a-2.csv"]});
    assert_passes(&with_steps(
        json!([download, download, download]),
        json!({}),
        expect,
    ));
}

#[test]
fn flags_read_the_scenarios_date_and_no_secret_is_shown() {
    let mut scenario = with_steps(
        json!([{"tool": "t", "args": {"day": "$flag.day", "key": "$flag.key"}}]),
        json!({"t": {"text": "ok"}}),
        json!({"args": {"t": {}}}),
    );
    let flags = &mut scenario["envelope"]["toolOverrides"]["job"]["flags"];
    flags["day"] = json!({"runtimeDefault": "$today"});
    flags["key"] = json!({"envDefault": "KEY", "secret": true});
    scenario["env"] = json!({"KEY": "hunter2"});
    scenario["now"] = json!("2031-05-06T23:30:00-05:00");
    let shown = parse(&scenario).unwrap().check().to_string();
    assert_contains(
        &shown,
        &[
            "2031-05-06",
            r#"args.t.key: expected nothing, actual "***""#,
        ],
    );
}
