//! Adopting, resending, detaching, cancelling, and a run's status.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Event, Recording, Reply, Report, Signal, StepId, StepState};

use crate::rig::*;

fn step(id: &str) -> StepId {
    StepId::parse(id).unwrap()
}

fn three_jobs(fields: Value) -> Rig {
    let mut steps = jobs(json!(["a", "b", "c"]), fields);
    steps[0]["steps"][1]["cancel"] = json!({"tool": "stop", "args": {"id": "$step.job.jobId"}});
    Rig::steps(steps)
        .on("submit", job_ids(3))
        .on("status", [status("doing")])
        .on("stop", [text("ok")])
}

fn cancelled(report: &Report) -> Vec<&str> {
    report
        .cancelled
        .iter()
        .filter_map(|job| job.id.as_deref())
        .collect()
}

fn states(rig: &Rig) -> Vec<StepState> {
    let recording = Recording::read(rig.journal.as_slice()).unwrap();
    let status = recording.replay(|_, _| ()).unwrap().status();
    status.steps.iter().map(|step| step.state).collect()
}

#[test]
fn doubts_are_settled_one_by_one() {
    for on_error in ["fail", "continue"] {
        let mut rig = Rig::steps(jobs(json!(["a", "b", "c"]), json!({"onError": on_error})))
            .on("submit", [fault(Cause::Lost)]);
        assert_eq!(
            rig.run().doubts[1].request.split_once(' ').unwrap().0,
            "submit"
        );
        let mut rig = rig.on("submit", job_ids(1));
        let report = rig.resume(|resume| {
            resume
                .adopt
                .insert(step("0[0].0"), json!({"jobId": "adopted"}));
            resume.resend_steps.insert(step("0[2].0"));
        });
        assert_eq!(
            (report.in_doubt, report.files.len()),
            (vec![step("0[1].0")], 2)
        );
        assert_eq!(
            rig.arguments("status"),
            [json!({"id": "adopted"}), json!({"id": "J0"})]
        );
        assert_eq!(rig.count("submit"), 4);
    }
}

#[test]
fn a_mistyped_reply_can_be_adopted_again_until_it_has_been_used() {
    let nested = jobs(json!(["a"]), json!({"onError": "continue"}));
    for (steps, id) in [(export()["pipeline"].clone(), "0"), (nested, "0[0].0")] {
        let replies = [status("FAILED"), status("SUCCESS")];
        let mut rig = Rig::steps(steps)
            .on("submit", [fault(Cause::Lost)])
            .on("status", replies);
        rig.run();
        let mut adopt = |reply| rig.resume(|resume| _ = resume.adopt.insert(step(id), reply));
        assert!(adopt(json!({"id": "J7"})).files.is_empty());
        assert!(adopt(json!({"jobId": "J8"})).files.is_empty());
        assert_eq!(adopt(json!({"jobId": "J7"})).files.len(), 1);
        assert_eq!(
            (rig.arguments("status"), rig.count("submit")),
            (vec![json!({"id": "J8"}), json!({"id": "J7"})], 1)
        );
        let refusal = rig.refused_resume(|resume| _ = resume.adopt.insert(step(id), json!({})));
        assert!(refusal.contains("is not in doubt"), "{refusal}");
    }
}

#[test]
fn a_detached_run_finds_out_that_its_job_has_gone() {
    let mut rig = Rig::new(export()).on("status", [fault(Cause::Http(404))]);
    rig.policy.detach = true;
    let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    rig.events.push((0.0, Event::SystemTime(at(100))));
    assert_eq!(rig.run().exit_code(), 75);
    let mut exit_code_at = |seconds| rig.resume(|r| r.now = Some(at(seconds))).exit_code();
    assert_eq!(exit_code_at(105), 75);
    assert_ne!(exit_code_at(111), 75);
}

#[test]
fn a_refusal_under_status_200_cancels_nothing() {
    let page = response(
        200,
        &[("Content-Type", "text/html")],
        "<html>Sign in</html>",
    );
    for (answer, expected) in [
        (ok(json!({"error": "cannot cancel"})), 0),
        (page, 0),
        (ok(json!({"status": "canceled", "error": "by the user"})), 1),
    ] {
        let mut rig = cancellable(json!({"url": "/ping"})).on("HTTP DELETE", [answer]);
        assert_eq!(rig.run().cancelled.len(), expected);
    }
}

/// A submit, a step `between`, and a poll that never ends. Any failure cancels the job.
fn cancellable(between: Value) -> Rig {
    let job = "/jobs/${step.0.id}";
    let poll = json!({"url": job, "pollUntilField": "status", "pollUntilValue": "done",
                      "cancel": {"method": "DELETE", "url": job}});
    let mut rig = Rig::steps(json!([{"method": "POST", "url": "/jobs"}, between, poll]))
        .on("HTTP POST", [ok(json!({"id": "J1"}))])
        .on("HTTP GET", [ok(json!({"status": "running"}))])
        .on("HTTP DELETE", [response(204, &[], "")]);
    (rig.policy.cancel_on_timeout, rig.policy.cancel_on_failure) = (true, true);
    rig
}

#[test]
fn a_job_is_cancelled_although_a_step_before_its_poll_has_failed() {
    let upload = json!({"method": "PUT", "url": "/jobs/${step.0.id}/input", "idempotent": true});
    let mut rig = cancellable(upload).on("HTTP PUT", [response(400, &[], "no")]);
    let report = rig.run();
    assert_eq!((cancelled(&report), report.jobs.len()), (vec!["J1"], 0));
}

#[test]
fn an_adopted_reply_may_have_headers() {
    let steps =
        json!([{"method": "POST", "url": "/jobs"}, {"url": "$step.0.raw.headers.location"}]);
    let mut rig = Rig::steps(steps)
        .on("HTTP POST", [fault(Cause::Lost)])
        .on("HTTP GET", [ok(json!({}))]);
    rig.run();
    let given = json!({"raw": {"headers": {"Location": "https://api.test/jobs/7"}}});
    assert_succeeds(&rig.resume(|resume| _ = resume.adopt.insert(step("0"), given)));
    assert_eq!(rig.http_calls("GET")[0].url, "https://api.test/jobs/7");
}

#[test]
fn a_step_that_is_not_in_doubt_is_refused() {
    let mut rig = Rig::new(export()).on("submit", [fault(Cause::Lost)]);
    rig.run();
    for id in ["1", "9", "0[4].2"] {
        let refusal = rig.refused_resume(|resume| _ = resume.adopt.insert(step(id), json!({})));
        assert_eq!(refusal, format!("step {id} is not in doubt; choose from 0"));
    }
}

#[test]
fn a_detached_run_does_what_it_can_and_leaves_its_jobs_running() {
    let mut rig = three_jobs(json!({"concurrency": 2}));
    rig.policy.detach = true;
    rig.policy.cancel_on_failure = true;
    let report = rig.run();
    assert_eq!(
        (
            report.exit_code(),
            open_jobs(&report),
            report.elapsed.as_secs()
        ),
        (75, vec!["J0", "J1"], 0)
    );
    let mut rig = rig.on("status", [status("SUCCESS"), status("doing")]);
    let report = rig.resume(|_| ());
    assert_eq!(
        (report.exit_code(), open_jobs(&report), report.files.len()),
        (75, vec!["J1", "J2"], 1)
    );
    let mut rig = rig.on("status", [status("SUCCESS")]);
    assert_eq!(
        (
            rig.resume(|_| ()).files.len(),
            rig.count("submit"),
            rig.count("stop")
        ),
        (3, 3, 0)
    );
}

#[test]
fn a_detached_run_waits_out_only_a_short_pause() {
    for (pause, exit) in [(3, 0), (60, 75)] {
        let mut rig = Rig::new(export()).on("submit", [busy(pause)].into_iter().chain(job_ids(1)));
        rig.policy.detach = true;
        assert_eq!(rig.run().exit_code(), exit);
    }
}

#[test]
fn cancel_stops_the_open_jobs_and_names_those_that_it_cannot() {
    let mut rig = three_jobs(json!({"concurrency": 2})).on(
        "stop",
        [fault(Cause::Lost), tool_error("too late"), text("ok")],
    );
    rig.run();
    assert_eq!(rig.count("stop"), 0);
    let report = rig.resume(|resume| resume.cancel = true);
    assert_eq!(
        (cancelled(&report), open_jobs(&report)),
        (vec!["J0"], vec!["J1"])
    );
    assert!(
        report.other_failures[0]
            .message
            .contains("could not be cancelled: the tool failed: too late")
    );
    assert_eq!(
        (states(&rig)[1], rig.count("submit")),
        (StepState::Cancelled, 2)
    );
}

#[test]
fn jobs_are_cancelled_only_on_what_the_policy_names() {
    let mut rig = three_jobs(json!({}));
    rig.policy.cancel_on_interrupt = true;
    rig.policy.cancel_on_failure = true;
    assert_eq!((rig.run().exit_code(), rig.count("stop")), (124, 0));

    for (fields, exit) in [(json!({}), 124), (json!({"onError": "continue"}), 0)] {
        let mut rig = three_jobs(fields);
        rig.policy.cancel_on_timeout = true;
        let report = rig.run();
        assert_eq!(
            (report.exit_code(), cancelled(&report), report.jobs.len()),
            (exit, vec!["J0", "J1", "J2"], 0)
        );
    }

    let mut rig = three_jobs(json!({})).on(
        "status",
        [status("doing"), status("doing"), status("FAILED")],
    );
    rig.policy.cancel_on_failure = true;
    assert_eq!(cancelled(&rig.run()), ["J0", "J1"]);
}

#[test]
fn a_drain_cancels_the_job_whose_id_has_just_come_and_a_stop_cuts_that_short() {
    for (stop_at, expected) in [(None, 3), (Some(3.0), 0)] {
        let mut rig = three_jobs(json!({}))
            .on("submit", job_ids(3).map(|answer| answer.after(2.0)))
            .on("stop", [text("ok").after(2.0)]);
        rig.policy.cancel_on_interrupt = true;
        rig.events.push((1.0, Event::Drain(Signal::Interrupt)));
        rig.stop_at = stop_at;
        let report = rig.run();
        assert_eq!(
            (
                report.exit_code(),
                cancelled(&report).len(),
                report.jobs.len()
            ),
            (130, expected, 3 - expected)
        );
        assert_eq!((rig.count("stop"), rig.count("status")), (3, 0));
    }
}

#[test]
fn a_task_needs_no_cancel_call_and_is_never_started_again() {
    let working = || [Answer::of(Some(Ok(Reply::task("T1", "working", None))))];
    let mut rig = Rig::new(export())
        .on("submit", working())
        .on(TASK, working())
        .on("CANCEL", [raw(json!({}))]);
    rig.policy.cancel_on_timeout = true;
    assert_eq!(cancelled(&rig.run()), ["T1"]);
    let mut rig = rig.on(TASK, [fault(Cause::Failed)]);
    assert_eq!(
        (rig.resume(|_| ()).exit_code(), rig.count("submit")),
        (1, 1)
    );
}

#[test]
fn the_status_of_a_run_is_known_at_any_record() {
    use StepState::{Done, Pending, Running, Unknown};
    for (records, expected) in [
        (1, [Unknown, Pending, Pending]),
        (2, [Done, Running, Pending]),
        (4, [Done; 3]),
    ] {
        let mut rig = Rig::new(export());
        rig.run();
        rig.crash_after(records);
        assert_eq!(states(&rig), expected);
    }
}

#[test]
fn an_adopted_location_stands_for_an_accepted_job() {
    for (given, status) in [
        (json!({"raw": {"headers": {"Location": "/jobs/7"}}}), 202),
        (json!({"id": 7}), 200),
    ] {
        let submit = json!({"method": "POST", "url": "https://api.test/jobs"});
        let mut rig = Rig::new(json!({"pipeline": [submit], "result": "$step.0.raw.status"}))
            .on("HTTP POST", [fault(Cause::Lost)]);
        assert_eq!(rig.run().exit_code(), 6);
        let report = rig.resume(|resume| _ = resume.adopt.insert(step("0"), given));
        assert_eq!(report.result, status);
    }
}
