use std::time::Duration;

use serde_json::json;
use stepgraph_schema::model::{Action, Root, StepRef};

use crate::support::*;

#[test]
fn a_poll_has_the_defaults_of_the_original_format() {
    let steps = steps(json!([
        {"tool": "t", "pollUntilField": "content.status", "pollUntilValue": "OK", "pollIntervalSec": -1, "pollTimeoutSec": 0},
        {"tool": "t", "pollUntilField": "$reply.busy", "pollUntilValue": false, "pollIntervalSec": [0.25, "5"], "pollFailValues": []},
    ]));
    let poll = call(&steps[0]).poll.as_ref().unwrap();
    assert_eq!(
        poll.field.as_ref().unwrap().path.keys,
        ["content", "status"]
    );
    assert_eq!(
        (&*poll.intervals, poll.timeout),
        (&[Duration::from_secs(2)][..], Duration::from_secs(300))
    );
    assert!(poll.fail_values.contains(&json!("timed-out")));
    let poll = call(&steps[1]).poll.as_ref().unwrap();
    assert_eq!(poll.done_values, [json!(false)]);
    assert_eq!(
        poll.intervals,
        [Duration::from_millis(250), Duration::from_secs(5)]
    );
    assert!(poll.fail_values.is_empty());
}

#[test]
fn fields_that_a_program_left_empty_are_ignored() {
    let steps = steps(json!([
        {"type": "", "tool": "t", "args": null, "pollUntilField": "", "pollUntilValue": "", "pollIntervalSec": 0, "outputFlag": ""},
        {"type": "download", "tool": "", "args": {}, "downloadUrlField": "$step.0.url", "outputFlag": ""},
    ]));
    assert!(call(&steps[0]).poll.is_none());
    assert!(
        matches!(&steps[1].action, Action::Download(download) if download.output_flag.is_none())
    );
}

#[test]
fn a_for_each_names_siblings_by_id_and_the_top_level_by_index() {
    let steps = steps(json!([
        {"tool": "list"},
        {"forEach": "$step.0.items", "timeoutSec": 9, "retry": {"attempts": 7}, "steps": [
            {"id": "submit", "tool": "t", "timeoutSec": 1},
            {"tool": "t", "after": ["submit", 0], "args": {"a": ["$step.submit.id", "$step.0.x", "$item", "$index"]}},
        ]},
    ]));
    let Action::ForEach(each) = &steps[1].action else {
        panic!()
    };
    let mut roots = Vec::new();
    call(&each.steps[1])
        .tool()
        .unwrap()
        .args
        .visit(&mut |reference| roots.push(reference.root.clone()));
    assert_eq!(
        roots,
        [
            Root::Step(StepRef::Sibling(0)),
            Root::Step(StepRef::Top(0)),
            Root::Item,
            Root::Index
        ]
    );
    assert_eq!(
        each.steps[1].after,
        Some(vec![StepRef::Top(0), StepRef::Sibling(0)])
    );
    let settings = each
        .steps
        .iter()
        .map(|step| (step.timeout.unwrap().as_secs(), step.retry.attempts));
    assert_eq!(settings.collect::<Vec<_>>(), [(1, Some(7)), (9, Some(7))]);
    assert_eq!(each.concurrency, 4);
}

#[test]
#[rustfmt::skip]
fn wrong_fields_are_refused_with_their_cause() {
    let done = json!({"value": "$reply.done", "exists": true});
    let pages = json!({"arg": "cursor", "items": "$reply.items"});
    let url = "$step.0.url";
    for (step, wanted) in [
        (json!({}), "`tool` is missing"),
        (json!({"tool": "$flag.node"}), "takes a fixed name"),
        (json!({"tool": "t", "poll_interval_sec": 1}), "did you mean `pollIntervalSec`?"),
        (json!({"type": "dowload"}), "did you mean `download`?"),
        (json!({"tool": "t", "args": [1]}), "must give an object"),
        (json!({"tool": "t", "pollTimeoutSec": 5}), "does not apply to a plain call"),
        (json!({"tool": "t", "pollUntilField": "s"}), "no value to wait for"),
        (json!({"tool": "t", "pollUntilField": "$step.0.s", "pollUntilValue": 1}), "own reply"),
        (json!({"tool": "t", "pollUntilField": "s", "pollUntilValue": "ok", "pollFailValues": ["OK"]}), "both done and failed"),
        (json!({"tool": "t", "until": done, "pollUntilValue": "x"}), "needs `pollUntilField`"),
        (json!({"tool": "t", "until": done, "paginate": pages}), "does not apply to a poll"),
        (json!({"tool": "t", "until": done, "idempotent": false}), "a poll repeats its call"),
        (json!({"tool": "t", "until": done, "pollIntervalSec": "2s"}), "without a unit"),
        (json!({"tool": "t", "until": done, "pollTimeoutSec": 1e30}), "1,000,000,000 seconds"),
        (json!({"tool": "t", "until": done, "pollBackoff": {"jitter": 2}}), "from 0 to 1"),
        (json!({"tool": "t", "paginate": {"arg": "c", "items": "rows"}}), "write \"$reply.rows\""),
        (json!({"tool": "t", "retry": {"attempts": 0}}), "at least 1"),
        (json!({"tool": "t", "retry": {"factor": 0.5}}), "less than 1"),
        (json!({"tool": "t", "timeoutSec": 0}), "at least 0.001"),
        (json!({"tool": "t", "id": "first"}), "another step has the id"),
        (json!({"tool": "t", "id": "7"}), "cannot be a step's id"),
        (json!({"tool": "t", "after": [1]}), "not an earlier step"),
        (json!({"tool": "t", "concurrency": 2}), "needs `forEach`"),
        (json!({"steps": [{"tool": "t"}]}), "needs `forEach`"),
        (json!({"steps": []}), "`steps` is empty"),
        (json!({"forEach": [1], "steps": [{"tool": "t", "forEach": [2]}]}), "inside a for-each"),
        (json!({"forEach": [1], "tool": "t", "when": {"value": "$item", "exists": true}}), "no `$item` here"),
        (json!({"downloadURLField": url}), "\"type\": \"download\""),
        (json!({"type": "download", "downloadURLField": "content.url"}), "neither a reference nor"),
        (json!({"type": "download", "downloadURLField": url, "outputFlag": "otu"}), "did you mean `out`?"),
        (json!({"type": "download", "downloadURLField": url, "outputFlag": "count"}), "cannot hold a path"),
        (json!({"type": "download", "downloadURLField": url, "headers": {"A B": "c"}}), "not a header name"),
        (json!({"type": "download", "downloadURLField": url, "headers": {"A": "b\r\nC: d"}}), "line break"),
        (json!({"type": "save", "value": "$step.0"}), "`outputFlag` is missing"),
    ] {
        assert_refused(json!([{"id": "first", "tool": "t"}, step]), wanted);
    }
}

#[test]
fn wrong_conditions_are_refused_with_their_cause() {
    let value = "$flag.node";
    for (condition, wanted) in [
        (json!("$flag.node"), "expected a condition"),
        (json!({"value": value}), "has no test"),
        (
            json!({"value": value, "equal": 1}),
            "did you mean `equals`?",
        ),
        (
            json!({"value": value, "gt": 1, "lt": 5}),
            "both `gt` and `lt`",
        ),
        (json!({"value": value, "in": "a"}), "takes a list"),
        (json!({"value": value, "gt": "many"}), "not a number"),
        (json!({"value": value, "matches": "("}), "unclosed group"),
        (
            json!({"not": {"value": value, "equals": "$flag.nope"}}),
            "no flag `nope`",
        ),
        (json!({"any": []}), "at least one condition"),
        (json!({"exists": true}), "`value` is missing"),
    ] {
        assert_refused(json!([{"tool": "t", "when": condition}]), wanted);
    }
}

#[test]
fn until_without_fail_when_is_only_a_warning() {
    let report =
        with_steps(json!([{"tool": "t", "until": {"value": "$reply.url", "exists": true}}]))
            .check();
    assert_eq!((report.errors(), report.warnings()), (0, 1));
    assert_has(report, "without `failWhen`");
}

#[test]
fn a_result_reads_top_level_steps_only() {
    let with_result = |result: &str| {
        let each = json!({"id": "all", "forEach": [1], "steps": [{"id": "inner", "tool": "t"}]});
        with_command(json!({"pipeline": [each], "result": result})).command(&[])
    };
    assert!(
        with_result("$step.all")
            .unwrap()
            .pipeline()
            .result
            .is_some()
    );
    assert_has(
        with_result("$step.inner").unwrap_err(),
        "there is no step `inner`",
    );
}

#[test]
fn steps_under_a_misspelt_pipeline_do_not_become_a_plain_call() {
    let report = with_command(json!({"pipline": [{"tool": "t"}]}))
        .command(&[])
        .unwrap_err();
    assert_has(report, "call this field `pipeline`");
}
