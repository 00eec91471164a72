//! Submitting a failed job again.

use serde_json::json;

use crate::rig::*;

#[test]
fn only_the_job_that_failed_is_submitted_again_and_with_a_new_key() {
    let poll = |submit: &str| {
        json!({"tool": "status", "args": {"id": format!("$step.{submit}.jobId")},
            "pollUntilField": "content.status", "pollUntilValue": "SUCCESS"})
    };
    let steps = json!([
        {"id": "draft", "tool": "draft"},
        poll("draft"),
        {"id": "final", "tool": "submit", "args": {"of": "$step.draft.jobId"}, "idempotencyKey": {"arg": "key"}},
        poll("final"),
    ]);
    let mut rig = Rig::steps(steps)
        .on("draft", [content(json!({"jobId": "D"}))])
        .on("submit", job_ids(2))
        .on("status", ["SUCCESS", "FAILED", "SUCCESS"].map(status));
    assert_eq!(rig.run().exit_code(), 1);
    assert_succeeds(&rig.resume(|resume| resume.restart_failed_jobs = true));

    let (submits, polls) = (rig.arguments("submit"), rig.arguments("status"));
    assert_eq!((rig.count("draft"), submits.len()), (1, 2));
    assert_eq!(submits[1]["of"], "D");
    assert_ne!(submits[0]["key"], submits[1]["key"]);
    assert_ne!(polls[1], polls[2]);
}

#[test]
fn the_other_items_of_a_for_each_keep_their_jobs() {
    let mut rig = Rig::steps(jobs(json!([1, 2, 3]), json!({"concurrency": 1})))
        .on("submit", job_ids(4))
        .on("status", ["SUCCESS", "FAILED", "SUCCESS"].map(status));
    assert_eq!(rig.run().exit_code(), 1);
    let report = rig.resume(|resume| resume.restart_failed_jobs = true);
    assert_succeeds(&report);
    assert_eq!((rig.count("submit"), report.files.len()), (4, 3));
}

#[test]
fn a_job_that_has_not_failed_is_left_alone() {
    let mut rig = Rig::new(export()).on("status", [status("doing")]);
    assert_eq!(rig.run().exit_code(), 124);
    let mut rig = rig.on("status", [status("SUCCESS")]);
    assert_succeeds(&rig.resume(|resume| resume.restart_failed_jobs = true));
    assert_eq!(rig.count("submit"), 1);
}
