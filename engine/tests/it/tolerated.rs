//! Steps that fail under `onError: continue`, and what a resume does about them.

use serde_json::{Value, json};
use stepgraph_engine::Cause;

use crate::rig::*;

fn poll(id: &str) -> Value {
    json!({"id": "wait", "tool": "status", "args": {"id": id}, "pollTimeoutSec": 1,
           "pollUntilField": "status", "pollUntilValue": "SUCCESS"})
}

#[test]
fn jobs_that_timed_out_are_listed_and_a_resume_fetches_them() {
    let mut rig = Rig::steps(jobs(json!([1, 2, 3]), json!({"onError": "continue"})))
        .on("submit", job_ids(3))
        .on("status", [status("doing")]);
    let report = rig.run();
    assert_eq!((report.exit_code(), report.is_resumable()), (0, true));
    assert_eq!(open_jobs(&report), ["J0", "J1", "J2"]);
    let failure = &report.result["failures"][2];
    assert_eq!(
        [&failure["kind"], &failure["jobId"], &failure["item"]],
        [&json!("timeout"), &json!("J2"), &json!(2)]
    );

    let mut rig = rig.on("status", [status("SUCCESS")]);
    let report = rig.resume(|_| ());
    assert_eq!(
        (
            report.files.len(),
            report.is_resumable(),
            rig.count("submit")
        ),
        (3, false, 3)
    );
    assert_eq!(report.result.get("failures"), None);
}

#[test]
fn a_job_that_failed_leaves_nothing_to_resume() {
    let mut rig = Rig::steps(jobs(json!([1]), json!({"onError": "continue"})))
        .on("status", [status("FAILED")]);
    let report = rig.run();
    assert_eq!((report.exit_code(), report.is_resumable()), (0, false));
    assert_eq!(report.result["response"]["content"], json!(null));
    rig.resume(|_| ());
    assert_eq!(rig.count("status"), 1);
}

#[test]
fn a_recovered_job_reaches_the_later_steps_that_read_the_list() {
    let mut rig = Rig::steps(json!([
        {"forEach": [1, 2], "concurrency": 1, "onError": "continue",
         "steps": [{"id": "job", "tool": "submit"}, poll("$step.job.jobId")]},
        {"forEach": "$step.0", "type": "download", "downloadURLField": "$item.url", "outputFlag": "output"},
        {"type": "save", "value": "$step.0[*].url", "as": "jsonl", "outputFlag": "output"},
    ]))
    .on("submit", job_ids(2))
    .on("status", [status("doing"), status("doing"), link("https://f.test/b"), status("doing")]);
    assert_eq!(open_jobs(&rig.run()), ["J0"]);
    assert_eq!(open_jobs(&rig.resume(|_| ())), ["J0"]);
    assert_eq!((rig.count(GET), rig.count(SAVE)), (1, 1));

    let mut rig = rig.on("status", [link("https://f.test/a")]);
    assert!(!rig.resume(|_| ()).is_resumable());
    let urls: Vec<_> = rig.downloads().iter().map(|get| &get.url).collect();
    assert_eq!(urls, ["https://f.test/b", "https://f.test/a"]);
    let again = rig.saves()[1];
    assert_eq!(
        &*again.bytes,
        b"\"https://f.test/a\"\n\"https://f.test/b\"\n"
    );
    assert_eq!(again.target.output, "out/a.csv");
}

#[test]
fn a_step_that_was_skipped_for_lack_of_the_job_runs_once_it_is_there() {
    let mut command = export_with(2, json!({"when": {"value": "$step.1.url", "exists": true}}));
    command["pipeline"][1]["onError"] = json!("continue");
    let mut rig = Rig::new(command).on("status", [status("doing")]);
    assert_eq!(open_jobs(&rig.run()), ["J1"]);
    let mut rig = rig.on("status", [status("SUCCESS")]);
    assert_eq!(rig.resume(|_| ()).files.len(), 1);
}

#[test]
fn a_submit_whose_fallback_has_run_is_not_sent_after_all() {
    let mut rig = Rig::steps(json!([
        {"tool": "first", "onError": "continue"},
        {"tool": "submit", "when": {"value": "$step.0.jobId", "exists": false}},
        poll("$step.1.jobId"),
    ]))
    .on("first", [fault(Cause::Http(402))])
    .on("status", [status("doing")]);
    assert_eq!(rig.run().exit_code(), 124);
    rig.resume(|_| ());
    assert_eq!((rig.count("first"), rig.count("submit")), (1, 1));
}

#[test]
fn an_item_is_left_out_if_any_of_its_steps_failed() {
    let mut rig = Rig::steps(json!([
        {"forEach": [1, 2], "concurrency": 1, "onError": "continue",
         "steps": [{"tool": "check"}, {"tool": "name", "after": []}]},
        {"tool": "submit", "args": {"names": "$step.0[*].text"}},
    ]))
    .on("check", [tool_error("no"), text("ok")])
    .on("name", [text("bad"), text("good")]);
    rig.run();
    assert_eq!(rig.arguments("submit"), [json!({"names": ["good"]})]);
}

#[test]
fn a_safe_call_is_asked_again_if_the_run_cannot_do_without_its_value() {
    let mut rig = Rig::steps(json!([
        {"tool": "find", "idempotent": true, "onError": "continue"},
        {"tool": "submit", "args": {"node": "$step.0.node"}},
    ]))
    .on(
        "find",
        [tool_error("try later"), content(json!({"node": "n1"}))],
    );
    assert_eq!(rig.run().exit_code(), 1);
    assert_eq!(rig.resume(|_| ()).exit_code(), 0);
    assert_eq!((rig.count("find"), rig.count("submit")), (2, 1));
}

#[test]
fn a_rejected_submit_is_sent_again_if_one_reader_had_a_fallback_and_another_has_none() {
    let mut rig = Rig::steps(json!([
        {"tool": "submit", "onError": "continue"},
        {"tool": "log", "args": {"id": {"$first": ["$step.0.jobId", "none"]}}},
        poll("$step.0.jobId"),
    ]))
    .on(
        "submit",
        [fault(Cause::Http(400)), content(json!({"jobId": "J1"}))],
    )
    .on("log", [content(json!({}))]);
    assert_eq!(rig.run().exit_code(), 1);
    assert_eq!(rig.resume(|_| ()).exit_code(), 0);
    assert_eq!((rig.count("submit"), rig.count("log")), (2, 1));
}

#[test]
fn a_rejected_submit_is_sent_again_for_a_reader_that_has_not_started() {
    let mut rig = Rig::steps(json!([
        {"tool": "submit", "onError": "continue"},
        {"tool": "log", "args": {"id": {"$first": ["$step.0.jobId", "none"]}}},
        poll("$step.0.jobId"),
    ]))
    .on(
        "submit",
        [fault(Cause::Http(400)), content(json!({"jobId": "J1"}))],
    )
    .on("log", [fault(Cause::Http(400)), content(json!({}))]);
    assert_eq!(rig.run().exit_code(), 3);
    assert_eq!(rig.resume(|_| ()).exit_code(), 0);
}

#[test]
fn a_rejected_step_is_tried_again_for_a_reader_whose_condition_holds() {
    for (exists, submits) in [(true, 2), (false, 1)] {
        let mut reader = poll("$step.1.jobId");
        reader["when"] = json!({"value": "$step.0.go", "exists": exists});
        let mut rig = Rig::steps(json!([
            {"tool": "check", "idempotent": true},
            {"tool": "submit", "idempotent": true, "onError": "continue"},
            {"tool": "log", "idempotent": true},
            reader,
        ]))
        .on("check", [content(json!({"go": 1}))])
        .on(
            "submit",
            [tool_error("no"), content(json!({"jobId": "J1"}))],
        )
        .on("log", [fault(Cause::Http(400)), content(json!({}))]);
        assert_eq!(rig.run().exit_code(), 3);
        assert_eq!(rig.resume(|_| ()).exit_code(), 0);
        assert_eq!(rig.count("submit"), submits);
    }
}

#[test]
fn a_rejected_submit_is_sent_again_for_a_for_each_that_has_not_started() {
    for (items, submits) in [(json!([1]), 2), (json!([]), 1)] {
        let mut rig = Rig::steps(json!([
            {"tool": "submit", "onError": "continue"},
            {"tool": "log", "args": {"id": {"$first": ["$step.0.jobId", "none"]}}},
            {"forEach": items, "steps": [poll("$step.0.jobId")]},
        ]))
        .on(
            "submit",
            [fault(Cause::Http(400)), content(json!({"jobId": "J1"}))],
        )
        .on("log", [fault(Cause::Http(400)), content(json!({}))]);
        assert_eq!(rig.run().exit_code(), 3);
        assert_eq!(rig.resume(|_| ()).exit_code(), 0);
        assert_eq!(rig.count("submit"), submits);
    }
}

#[test]
fn a_file_that_a_resume_writes_again_is_no_new_item_for_a_later_for_each() {
    let value = json!({"$first": ["$step.0.note", "none"]});
    let saved = |size| Answer::of(Some(Ok(stepgraph_engine::Reply::file("out/0.json", size))));
    let mut rig = Rig::steps(json!([
        {"tool": "log", "idempotent": true, "onError": "continue", "retry": {"attempts": 1}},
        {"forEach": [1], "type": "save", "value": value, "outputFlag": "output"},
        {"forEach": "$step.1", "tool": "submit", "args": {"file": "$item.output"}},
    ]))
    .on(
        "log",
        [
            fault(Cause::Lost),
            content(json!({"note": "a longer note"})),
        ],
    )
    .on(SAVE, [saved(6), saved(15)]);
    assert!(rig.run().is_resumable());
    assert_succeeds(&rig.resume(|_| ()));
    assert_eq!((rig.saves().len(), rig.count("submit")), (2, 1));
}
