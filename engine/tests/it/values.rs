use serde_json::{Value, json};
use stepgraph_engine::{FailureKind, Report};

use crate::rig::*;

/// What a second step sends as `template`, after the first was given `answer`.
fn sent(answer: Answer, template: Value) -> Result<Value, Box<Report>> {
    let steps = json!([{"tool": "a", "id": "first"}, {"tool": "submit", "args": {"x": template}}]);
    let mut rig = Rig::steps(steps).on("a", [answer]);
    let report = rig.run();
    rig.arguments("submit")
        .first()
        .map(|arguments| arguments["x"].clone())
        .ok_or(Box::new(report))
}

#[test]
fn content_is_the_first_form_that_the_result_has() {
    let block = |text| json!({"type": "text", "text": text});
    let cases = [
        (
            json!({"content": {"a": 1}, "structuredContent": {"a": 2}}),
            json!({"a": 1}),
        ),
        (
            json!({"content": [block("{}")], "structuredContent": [2]}),
            json!([2]),
        ),
        (
            json!({"content": [block("prose"), block("[3]")]}),
            json!([3]),
        ),
        (
            json!({"content": [block("{\"a\":1}"), block("{\"a\":2}")]}),
            json!([{"a": 1}, {"a": 2}]),
        ),
        (
            json!({"content": [{"type": "resource", "resource": {"text": "{\"a\":4}"}}]}),
            json!({"a": 4}),
        ),
        (
            json!({"content": [block("42"), block("{oops")]}),
            json!("42\n{oops"),
        ),
    ];
    for (result, expected) in cases {
        assert_eq!(sent(raw(result), json!("$step.0.content")), Ok(expected));
    }
}

#[test]
fn templates_keep_types_and_never_evaluate_twice() {
    let reply = json!({"n": 42, "id": 9_007_199_254_740_993_u64, "zeros": "007", "name": "a b/é", "again": "$step.0.n",
        "rows": [{"id": 1, "ok": true}, {"id": 2, "ok": false}], "none": [], "empty": "", "json": "[1]"});
    let cases = [
        (json!("$step.0.content.n"), json!(42)),
        (
            json!(["$step.first.id", {"z": "$step.0.zeros"}]),
            json!([9_007_199_254_740_993_u64, {"z": "007"}]),
        ),
        (json!("$step.0.again"), json!("$step.0.n")),
        (json!("$step.0.rows.1.id"), json!(2)),
        (json!("$step.0.rows[*].id"), json!([1, 2])),
        (json!("$step.0.rows[?@.ok == true].id"), json!([1])),
        (json!("$step.0.rows[?@.id > 5]"), json!([])),
        (json!("$step.0.none[*].id"), json!([])),
        (json!("$step.0.raw.content[0].type"), json!("text")),
        (
            json!("${step.0.n}/${step.0.name|url} ${HOME}"),
            json!("42/a%20b%2F%C3%A9 ${HOME}"),
        ),
        (
            json!({"$first": ["$step.0.nope", "$step.0.empty", "$step.0.none[*]", "$step.0.n"]}),
            json!(42),
        ),
        (
            json!({"$match": "\\w", "in": "$step.0.name", "all": true}),
            json!(["a", "b", "é"]),
        ),
        (json!({"$parse": "$step.0.json"}), json!([1])),
        (json!({"$literal": "$step.0.n"}), json!("$step.0.n")),
        (json!({"$gt": "$5.00"}), json!({"$gt": "$5.00"})),
    ];
    for (template, expected) in cases {
        assert_eq!(
            sent(content(reply.clone()), template.clone()),
            Ok(expected),
            "{template}"
        );
    }
}

#[test]
fn what_is_missing_is_named_and_never_sent() {
    let cases = [
        (
            json!("$step.0.content.cuont"),
            "no `cuont` in an object with the keys count, none, rows",
        ),
        (
            json!("$step.0.rows[?@.url].ulr"),
            "an object with the keys url",
        ),
        (json!("n=${step.0.cuont}"), "keys count"),
        (json!("n=${step.0.none}"), "is null"),
        (
            json!("$step.0.rows[*].ulr"),
            "nothing matches in an object with the keys url",
        ),
        (
            json!({"$match": "x+y", "in": "$step.0.count"}),
            "finds nothing in \"42\"",
        ),
        (json!({"$parse": "$step.0.rows.0.url"}), "found no JSON"),
    ];
    for (template, words) in cases {
        let reply = content(json!({"count": 42, "none": null, "rows": [{"url": "u"}]}));
        assert_fails(&sent(reply, template).unwrap_err(), 1, words);
    }
}

#[test]
fn failure_markers_in_content() {
    let cases = [
        (json!({"errorCode": 0, "success": true}), None),
        (json!({"errorCode": "E1", "success": true}), None),
        (json!({"errorCode": "0"}), None),
        (json!({"errorCode": ""}), None),
        (
            json!({"errorCode": 7, "errorMessage": "no access"}),
            Some("no access (7)"),
        ),
        (
            json!({"success": false, "error": {"message": "bad node"}}),
            Some("bad node"),
        ),
    ];
    for (reply, words) in cases {
        match (sent(content(reply), json!(1)), words) {
            (Err(report), Some(words)) => assert_fails(&report, 1, words),
            (outcome, words) => assert!(outcome.is_ok() && words.is_none(), "{outcome:?}"),
        }
    }
}

#[test]
fn conditions_compare_as_text_and_by_value() {
    let reply = json!({"s": "Done", "n": 2.0, "big": 9_007_199_254_740_993_u64, "yes": true, "nil": null, "total": "10"});
    let cases = [
        (json!({"value": "$step.0.s", "equals": "DONE"}), true),
        (json!({"value": "$step.0.n", "in": [1, "2"]}), true),
        (
            json!({"value": "$step.0.big", "equals": 9_007_199_254_740_992_u64}),
            false,
        ),
        (json!({"value": "$step.0.yes", "equals": "TRUE"}), true),
        (json!({"value": "$step.0.nil", "exists": true}), false),
        (json!({"value": "$step.0.nope", "exists": false}), true),
        (json!({"value": "$step.0.nope", "lt": 1}), false),
        (json!({"value": "$step.0.n", "lt": "$step.0.total"}), true),
        (json!({"not": {"value": "$step.0.nope", "equals": 1}}), true),
        (
            json!({"all": [{"value": "$step.0.n", "gte": 2}, {"value": "$step.0.s", "matches": "^d"}]}),
            false,
        ),
        (
            json!({"any": [{"value": "$step.0.n", "gt": 2}, {"value": "$step.0.n", "lte": 2}]}),
            true,
        ),
    ];
    for (when, expected) in cases {
        let mut rig = Rig::steps(json!([{"tool": "a"}, {"tool": "submit", "when": when}]))
            .on("a", [content(reply.clone())]);
        assert_succeeds(&rig.run());
        assert_eq!(rig.count("submit") == 1, expected, "{when}");
    }
}

#[test]
fn an_unset_flag_is_left_out_but_cannot_leave_a_hole_in_text() {
    let command = |late: Value| json!({"flags": {"name": {}}, "pipeline": [{"tool": "submit"}, {"tool": "status", "args": late}]});
    let mut rig = Rig::new(command(json!({"a": "$flag.name", "b": ["$flag.name", 1]})));
    rig.run();
    assert_eq!(rig.arguments("status"), [json!({"b": [1]})]);

    let failure = Rig::new(command(json!({"a": "${step.0.jobId} for ${flag.name}"})))
        .machine()
        .unwrap_err();
    assert_eq!(failure.kind, FailureKind::Invalid);
    assert!(failure.message.contains("--name"), "{failure}");
}

#[test]
fn a_command_can_name_its_result_and_job() {
    let mut command = export_with(1, json!({"args": {}}));
    command["result"] = json!({"file": "$step.2.output", "job": "$step.2.jobId"});
    command["jobId"] = json!({"$match": "Task (\\d+)", "in": "$step.0.text"});
    let report = Rig::new(command)
        .on("submit", [text("Task 12 began")])
        .run();
    assert_eq!(report.result, json!({"file": "out/a.csv", "job": "12"}));
}

#[test]
fn arguments_past_the_depth_limit_are_not_sent() {
    let nest = |inner: Value| (0..100).fold(inner, |value, _| json!([value]));
    let report = sent(content(nest(json!(1))), nest(json!("$step.0.content"))).unwrap_err();
    assert_fails(&report, 1, "nested deeper than the limit of 128");
}

#[test]
fn json_text_past_the_depth_limit_does_not_pass_for_prose() {
    let deep = text(&("[".repeat(200) + &"]".repeat(200)));
    assert_fails(
        &sent(deep, json!(1)).unwrap_err(),
        1,
        "nested deeper than the limit of 128",
    );
}

#[test]
fn json_text_with_half_an_emoji_is_still_read() {
    let cut = text(r#"{"jobId": "J1", "title": "cut \ud83d"}"#);
    assert_eq!(sent(cut, json!("$step.0.jobId")), Ok(json!("J1")));
}
