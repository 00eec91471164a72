use serde_json::{Value, json};
use stepgraph_engine::Cause;

use crate::rig::*;

fn poll(tool: &str, after: Value) -> Value {
    json!({"tool": tool, "after": after, "pollUntilField": "status", "pollUntilValue": "SUCCESS"})
}

#[test]
fn a_slow_poll_holds_up_only_what_depends_on_it() {
    let steps = json!([
        poll("slow", json!([])),
        {"tool": "a", "after": []},
        {"tool": "b"},
        {"tool": "c", "after": [2], "args": {"x": "$step.0.url"}},
    ]);
    let quick = || [text("ok").after(1.0)];
    let mut rig = Rig::steps(steps)
        .on("slow", [status("SUCCESS").after(50.0)])
        .on("a", quick())
        .on("b", quick())
        .on("c", quick());
    assert_succeeds(&rig.run());
    assert_eq!(
        ["a", "b", "c"].map(|tool| rig.times(tool)),
        [[0.0], [1.0], [50.0]]
    );
}

#[test]
fn after_a_failure_calls_settle_polls_stop_and_nothing_starts() {
    let steps = json!([{"tool": "submit"}, {"tool": "next"}, poll("status", json!([])), {"tool": "bad", "after": []}]);
    let mut rig = Rig::steps(steps)
        .on("submit", [content(json!({"jobId": "J1"})).after(9.0)])
        .on("status", [silence(), status("SUCCESS")])
        .on("bad", [tool_error("boom").after(1.0)])
        .on("next", [text("ok")]);
    let report = rig.run();
    assert_fails(&report, 1, "step 3 (bad): the tool failed: boom");
    assert_eq!((report.elapsed.as_secs(), rig.count("next")), (9, 0));

    assert_eq!(rig.resume(|_| ()).exit_code(), 1);
    assert_eq!(
        ["submit", "next", "status", "bad"].map(|tool| rig.count(tool)),
        [1, 1, 2, 1]
    );
}

#[test]
fn a_tolerated_failure_counts_as_skipped_but_never_hides_a_doubt() {
    for (answer, exit) in [(tool_error("boom"), 0), (fault(Cause::Lost), 6)] {
        let steps = json!([{"tool": "a", "onError": "continue"}, {"tool": "submit", "args": {"x": {"$first": ["$step.0.x", "none"]}}}]);
        let mut rig = Rig::steps(steps).on("a", [answer]);
        let report = rig.run();
        assert_eq!(
            (report.exit_code(), report.other_failures.len()),
            (exit, usize::from(exit == 0))
        );
        assert_eq!(rig.arguments("submit"), [json!({"x": "none"})]);
    }
}

#[test]
fn reading_a_skipped_step_is_an_error() {
    let steps = json!([{"tool": "a", "when": {"value": 1, "equals": 2}}, {"tool": "submit", "args": {"x": "$step.0.x"}}]);
    assert_fails(&Rig::steps(steps).run(), 1, "that step was skipped");
}

#[test]
fn each_branch_keeps_its_own_job_id() {
    let download = |step: usize| json!({"type": "download", "after": [], "downloadURLField": format!("$step.{step}.url"), "outputFlag": "output"});
    let job = |id| content(json!({"jobId": id, "url": "https://files.test/a"}));
    let steps =
        json!([{"tool": "submit"}, {"tool": "submit", "after": []}, download(0), download(1)]);
    let downloads = &Rig::steps(steps)
        .on("submit", [job("A"), job("B")])
        .run()
        .result["downloads"];
    assert_eq!([&downloads[0]["jobId"], &downloads[1]["jobId"]], ["A", "B"]);
}
