use std::time::Duration;

use serde_json::json;
use stepgraph_engine::{Cause, Reply};

use crate::rig::*;

fn working(interval: Option<u64>) -> Answer {
    Answer::of(Some(Ok(Reply::task(
        "t1",
        "working",
        interval.map(Duration::from_secs),
    ))))
}

#[test]
fn a_task_is_polled_at_the_servers_latest_interval_through_transient_errors() {
    let looks = [
        working(Some(5)),
        fault(Cause::Lost),
        content(json!({"jobId": "J9"})),
    ];
    let mut rig = Rig::new(export())
        .on("submit", [working(Some(1))])
        .on(TASK, looks);
    assert_succeeds(&rig.run());
    assert_eq!(
        (rig.count("submit"), rig.times(TASK)),
        (1, vec![1.0, 6.0, 11.0])
    );
    assert_eq!(rig.arguments("status"), [json!({"id": "J9"})]);
}

#[test]
fn a_task_that_outlasts_its_call_is_resumed_without_a_second_call() {
    let mut rig = Rig::new(export_with(0, json!({"timeoutSec": 5})))
        .on("submit", [working(None)])
        .on(TASK, [working(None)]);
    let report = rig.run();
    assert_eq!(
        (report.exit_code(), job_of(&report), rig.times(TASK)),
        (124, Some("t1"), vec![2.0, 4.0, 5.0])
    );

    let mut rig = rig.on(TASK, [working(None), content(json!({"jobId": "J9"}))]);
    assert_succeeds(&rig.resume(|resume| resume.resend = true));
    assert_eq!(rig.count("submit"), 1);
}

#[test]
fn a_failed_task_is_called_again_only_with_resend() {
    let mut rig = Rig::new(export())
        .on("submit", [working(None)])
        .on(TASK, [fault(Cause::Failed)]);
    assert!(rig.run().failure.unwrap().needs_resend);
    assert_eq!(
        (rig.resume(|_| ()).exit_code(), rig.count("submit")),
        (1, 1)
    );
    rig.resume(|resume| resume.resend = true);
    assert_eq!(rig.count("submit"), 2);
}

#[test]
fn a_poll_may_be_answered_by_a_task() {
    let mut rig = Rig::new(export())
        .on("status", [working(Some(1))])
        .on(TASK, [status("doing"), status("SUCCESS")]);
    assert_succeeds(&rig.run());
    assert_eq!(
        (rig.times("status"), rig.times(TASK)),
        (vec![0.0, 3.0], vec![1.0, 4.0])
    );
}
