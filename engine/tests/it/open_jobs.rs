//! The jobs that a report names as still on their server.

use serde_json::json;
use stepgraph_engine::{Cause, Reply};

use crate::rig::*;

#[test]
fn a_job_is_open_until_it_is_collected_or_has_failed() {
    for (name, answer, expected) in [
        ("status", status("doing"), vec!["J1"]),
        ("status", tool_error("try later"), vec!["J1"]),
        (GET, fault(Cause::Http(500)), vec!["J1"]),
        ("status", status("FAILED"), vec![]),
        (GET, file(), vec![]),
        ("submit", fault(Cause::NotSent), vec![]),
    ] {
        assert_eq!(
            open_jobs(&Rig::new(export()).on(name, [answer]).run()),
            expected
        );
    }
}

#[test]
fn a_failure_names_the_other_items_jobs() {
    let states = ["SUCCESS", "doing", "doing", "FAILED"].map(status);
    let mut rig = Rig::steps(jobs(json!([1, 2, 3, 4]), json!({})))
        .on("submit", job_ids(4))
        .on(
            "status",
            states
                .into_iter()
                .zip([0.0, 0.0, 0.0, 1.0])
                .map(|(state, delay)| state.after(delay)),
        );
    assert_eq!(open_jobs(&rig.run()), ["J1", "J2"]);
}

#[test]
fn the_id_may_have_any_name_or_be_a_tasks() {
    let mut rig = Rig::new(export_with(1, json!({"args": {"id": "$step.0.task_id"}})))
        .on("submit", [content(json!({"task_id": 77}))])
        .on("status", [status("doing")]);
    assert_eq!(open_jobs(&rig.run()), ["77"]);

    let working = || [Answer::of(Some(Ok(Reply::task("T1", "working", None))))];
    let mut rig = Rig::new(export())
        .on("submit", working())
        .on(TASK, working());
    assert_eq!(open_jobs(&rig.run()), ["T1"]);
}

#[test]
fn jobs_are_followed_into_a_later_for_each() {
    let replies = ["A", "B", "C"].map(|id| content(json!({"task": id})));
    let mut rig = Rig::steps(json!([
        {"forEach": [1, 2, 3], "tool": "submit"},
        {"forEach": "$step.0", "concurrency": 1, "tool": "status", "args": {"id": "$item.task"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
    ]))
    .on("submit", replies)
    .on("status", [status("SUCCESS"), status("doing")]);
    assert_eq!(open_jobs(&rig.run()), ["B", "C"]);
}

#[test]
fn a_stopped_run_names_the_jobs_that_only_its_result_would_show() {
    let mut rig = Rig::steps(json!([{"forEach": [1, 2, 3], "concurrency": 1, "tool": "submit"}]))
        .on("submit", job_ids(2).chain([fault(Cause::Http(402))]));
    assert_eq!(open_jobs(&rig.run()), ["J0", "J1"]);
}

#[test]
fn a_job_is_open_while_a_poll_has_its_id_from_a_saved_file() {
    let mut rig = Rig::steps(json!([
        {"tool": "submit"},
        {"tool": "log", "args": {"id": "$step.0.jobId"}},
        {"type": "save", "value": "a note", "outputFlag": "output"},
        {"tool": "status", "args": {"id": "$step.2.jobId"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
    ]))
    .on("log", [content(json!({}))])
    .on("status", [status("doing")]);
    assert_eq!(open_jobs(&rig.run()), ["J1"]);
}

#[test]
fn a_job_is_open_while_a_poll_has_its_id_from_the_commands_job_id() {
    let pipeline = json!([
        {"tool": "submit"},
        {"type": "save", "value": "a note", "outputFlag": "output"},
        {"tool": "reserve", "idempotent": true},
        {"tool": "status", "args": {"id": "$step.1.jobId", "slot": "$step.2.slot"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS", "onError": "continue"},
    ]);
    let mut tolerant = pipeline.clone();
    tolerant[2]["onError"] = json!("continue");
    // In the second, the poll cannot start, since the step before it has failed.
    for (pipeline, reserved) in [
        (pipeline, content(json!({"slot": 1}))),
        (tolerant, tool_error("no slot")),
    ] {
        let mut rig = Rig::new(json!({"pipeline": pipeline, "jobId": "$step.0.ticket"}))
            .on("submit", [content(json!({"ticket": "T7"}))])
            .on("reserve", [reserved])
            .on("status", [status("doing")]);
        let report = rig.run();
        assert_eq!((report.exit_code(), report.is_resumable()), (0, true));
        assert_eq!(open_jobs(&report), ["T7"]);
    }
}

#[test]
fn the_job_of_a_fallback_is_open_although_the_first_choice_failed() {
    let mut rig = Rig::steps(json!([
        {"tool": "primary", "onError": "continue"},
        {"tool": "submit", "when": {"value": "$step.0", "exists": false}},
        {"tool": "status", "args": {"id": {"$first": ["$step.0.jobId", "$step.1.jobId"]}},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS", "onError": "continue"},
    ]))
    .on("primary", [tool_error("no capacity")])
    .on("status", [status("doing")]);
    let report = rig.run();
    assert_eq!((report.exit_code(), report.is_resumable()), (0, true));
    assert_eq!(open_jobs(&report), ["J1"]);
}

#[test]
fn a_job_is_open_when_another_submit_keeps_its_poll_from_starting() {
    let mut rig = Rig::steps(json!([
        {"tool": "submit"},
        {"tool": "reserve"},
        {"tool": "status", "args": {"id": "$step.0.jobId", "slot": "$step.1.slot"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
    ]))
    .on("reserve", [tool_error("no slot")]);
    assert_eq!(open_jobs(&rig.run()), ["J1"]);
}

#[test]
fn a_job_that_failed_is_not_open_for_a_later_call_that_reads_only_its_submit() {
    let mut command = export();
    command["pipeline"][2] =
        json!({"tool": "result", "args": {"id": "$step.0.jobId"}, "idempotent": true});
    for (state, expected) in [("FAILED", vec![]), ("doing", vec!["J1"])] {
        let mut rig = Rig::new(command.clone()).on("status", [status(state)]);
        assert_eq!(open_jobs(&rig.run()), expected);
    }
}

#[test]
fn a_job_is_open_when_its_item_fails_at_another_step_and_so_never_reaches_its_poll() {
    let mut rig = Rig::steps(json!([
        {"forEach": [1], "onError": "continue",
         "steps": [{"tool": "log"}, {"tool": "submit", "after": []}]},
        {"forEach": "$step.0", "tool": "status", "args": {"id": "$item.jobId"},
         "pollUntilField": "status", "pollUntilValue": "SUCCESS"},
    ]))
    .on("log", [tool_error("no").after(1.0)]);
    let report = rig.run();
    assert_eq!((report.exit_code(), open_jobs(&report)), (0, vec!["J1"]));
}

#[test]
fn a_job_that_was_seen_to_fail_is_open_again_once_it_is_seen_running() {
    let mut rig = Rig::new(export()).on("status", [status("FAILED")]);
    assert!(rig.run().jobs.is_empty());
    let mut rig = rig.on("status", [status("doing")]);
    let report = rig.resume(|resume| resume.policy.detach = true);
    assert_eq!(open_jobs(&report), ["J1"]);
}

#[test]
fn a_failed_job_is_named_by_the_id_that_its_poll_sent() {
    let mut rig = Rig::new(export_with(1, json!({"args": {"id": "$step.0.QueryId"}})))
        .on("submit", [content(json!({"QueryId": "Q7"}))])
        .on("status", [status("FAILED")]);
    assert_eq!(job_of(&rig.run()), Some("Q7"));
}
