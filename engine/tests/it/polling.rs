use serde_json::json;
use stepgraph_engine::Cause;

use crate::rig::*;

#[test]
fn the_awaited_status_matches_in_any_letter_case() {
    let mut rig = Rig::new(export()).on("status", [status("doing"), status("success")]);
    let report = rig.run();
    assert_eq!(
        (rig.times("status"), rig.times(GET)),
        (vec![0.0, 2.0], vec![2.0])
    );
    let url = "https://files.test/a.csv";
    let download = json!({"success": true, "jobId": "J1", "downloadUrl": url, "output": "out/a.csv", "size": 10});
    let expected = json!({"response": {"content": {"status": "success", "url": url}}, "downloads": [download]});
    assert_eq!(report.result, expected);
}

#[test]
fn a_failed_job_stops_with_its_message_and_id() {
    let failed = content(json!({"status": "FAILED", "message": "quota exceeded"}));
    let report = Rig::new(export())
        .on("status", [status("RUNNING"), failed])
        .run();
    assert_fails(
        &report,
        1,
        "step 1 (status): the job ended as \"FAILED\": quota exceeded",
    );
    assert_eq!((report.elapsed.as_secs(), job_of(&report)), (2, Some("J1")));
}

#[test]
fn own_failure_states_replace_the_default_ones() {
    let command = export_with(
        1,
        json!({"pollFailValues": ["dead"], "failMessage": "it is ${reply.status}"}),
    );
    let mut rig = Rig::new(command).on("status", [status("error"), status("DEAD")]);
    assert_fails(&rig.run(), 1, "it is DEAD");
    assert_eq!(rig.count("status"), 2);
}

#[test]
fn polls_survive_transient_errors_and_obey_retry_after() {
    let answers = [
        status("RUNNING"),
        fault(Cause::Http(503)),
        busy(7),
        status("SUCCESS"),
    ];
    let mut rig = Rig::new(export()).on("status", answers);
    assert_succeeds(&rig.run());
    assert_eq!(
        (rig.count("submit"), rig.times("status")),
        (1, vec![0.0, 2.0, 4.0, 11.0])
    );
}

#[test]
fn a_refused_poll_stops_at_once() {
    let report = Rig::new(export())
        .on("status", [status("RUNNING"), fault(Cause::Http(403))])
        .run();
    assert_eq!((report.exit_code(), report.elapsed.as_secs()), (4, 2));
}

#[test]
fn retry_after_counts_for_five_minutes_at_most_and_is_not_cut_short_by_the_deadline() {
    let mut rig = Rig::with_flags(export(), &["--poll-timeout", "500"]).on("status", [busy(9000)]);
    let report = rig.run();
    assert_fails(&report, 124, "HTTP 429");
    assert_eq!(
        (rig.times("status"), report.elapsed.as_secs()),
        (vec![0.0, 300.0], 500)
    );
}

#[test]
fn a_slow_job_times_out_at_the_deadline_unless_given_longer() {
    let slow = || std::iter::repeat_n(status("doing"), 450).chain([status("SUCCESS")]);
    let mut rig = Rig::new(export()).on("status", slow());
    let report = rig.run();
    assert_fails(
        &report,
        124,
        "not done within 300 s; its last status was \"doing\"",
    );
    assert_eq!(
        (
            rig.count("status"),
            report.elapsed.as_secs(),
            job_of(&report)
        ),
        (151, 300, Some("J1"))
    );

    let report = Rig::with_flags(export(), &["--poll-timeout", "1200"])
        .on("status", slow())
        .run();
    assert_eq!((report.exit_code(), report.elapsed.as_secs()), (0, 900));
}

#[test]
fn intervals_count_from_the_reply_and_the_last_poll_goes_at_the_deadline() {
    let command = export_with(1, json!({"pollIntervalSec": [0.5, 3], "pollTimeoutSec": 8}));
    let mut rig = Rig::new(command).on("status", [status("doing").after(1.0)]);
    assert_eq!(rig.run().elapsed.as_secs(), 9);
    assert_eq!(rig.times("status"), [0.0, 1.5, 5.5, 8.0]);
}

#[test]
fn a_poll_in_flight_at_the_deadline_has_five_seconds_more() {
    for (delay, exit) in [(15.0, 0), (15.001, 124)] {
        let command = export_with(1, json!({"pollTimeoutSec": 10}));
        let report = Rig::new(command)
            .on("status", [status("SUCCESS").after(delay)])
            .run();
        assert_eq!((report.exit_code(), report.elapsed.as_secs()), (exit, 15));
    }
}

#[test]
fn a_hung_poll_is_replaced_and_its_late_reply_ignored() {
    let answers = [status("FAILED").after(61.0), status("SUCCESS")];
    let mut rig = Rig::new(export()).on("status", answers);
    assert_succeeds(&rig.run());
    assert_eq!(rig.times("status"), [0.0, 62.0]);
}

#[test]
fn only_the_third_tool_error_in_a_row_fails_a_poll() {
    let boom = || tool_error("boom");
    let mut rig = Rig::new(export()).on("status", [boom(), boom(), status("doing"), boom()]);
    assert_fails(&rig.run(), 1, "boom");
    assert_eq!(rig.count("status"), 6);
}

#[test]
fn a_timeout_shows_a_misspelt_field() {
    let report = Rig::new(export_with(1, json!({"pollUntilField": "content.staus"}))).run();
    assert_fails(
        &report,
        124,
        "there is no `staus` in an object with the keys status, url",
    );
}

#[test]
fn backoff_grows_to_its_cap_and_the_override_replaces_it() {
    let command = export_with(
        1,
        json!({"pollBackoff": {"factor": 2, "maxSec": 10, "jitter": 0}, "pollTimeoutSec": 40}),
    );
    let mut rig = Rig::new(command.clone()).on("status", [status("doing")]);
    rig.run();
    assert_eq!(rig.times("status"), [0.0, 2.0, 6.0, 14.0, 24.0, 34.0, 40.0]);

    let mut rig =
        Rig::with_flags(command, &["--poll-interval", "15"]).on("status", [status("doing")]);
    rig.run();
    assert_eq!(rig.times("status"), [0.0, 15.0, 30.0, 40.0]);
}

#[test]
fn jitter_depends_on_the_seed_alone_and_stays_in_its_band() {
    let times = |seed| {
        let command = export_with(
            1,
            json!({"pollIntervalSec": 10, "pollBackoff": {"factor": 1, "jitter": 0.2}}),
        );
        let mut rig = Rig::new(command).on("status", [status("doing")]);
        rig.seed = seed;
        rig.run();
        rig.times("status")
    };
    assert_eq!(times(1), times(1));
    assert_ne!(times(1), times(2));
    assert!(
        times(1)[..20]
            .windows(2)
            .all(|pair| (8.0..=12.0).contains(&(pair[1] - pair[0])))
    );
}

#[test]
fn conditions_judge_prose_and_arguments_follow_the_newest_reply() {
    let says = |pattern| json!({"value": "$reply.text", "matches": pattern});
    let mut rig = Rig::steps(json!([{
        "tool": "status",
        "args": {"id": {"$first": [{"$match": "id (\\d+)", "in": "$reply.text"}, "1"]}},
        "until": says("^Success"), "retryWhen": says("^Failed to query"), "failWhen": says("(?i)failed"),
    }]))
    .on("status", [text("moved to id 2"), text("Failed to query: 503"), text("it FAILED")]);
    assert_fails(&rig.run(), 1, "it FAILED");
    assert_eq!(
        rig.arguments("status"),
        [json!({"id": "1"}), json!({"id": "2"}), json!({"id": "1"})]
    );
}

#[test]
fn a_status_can_be_picked_out_of_a_list() {
    let jobs = |state| {
        content(
            json!({"url": "https://f.test/a", "jobs": [{"id": "J0", "s": "FAILED"}, {"id": "J1", "s": state}]}),
        )
    };
    for (state, exit) in [("SUCCESS", 0), ("FAILED", 1)] {
        let command = export_with(1, json!({"pollUntilField": "jobs[?@.id=='J1'].s"}));
        assert_eq!(
            Rig::new(command)
                .on("status", [jobs(state)])
                .run()
                .exit_code(),
            exit
        );
    }
}

#[test]
fn a_job_may_be_unknown_for_its_first_ten_seconds() {
    let not_found = || fault(Cause::Http(404));
    let mut rig = Rig::new(export()).on("status", [not_found(), not_found(), status("SUCCESS")]);
    assert_succeeds(&rig.run());

    let mut rig = Rig::new(export()).on("status", [not_found()]);
    assert_fails(&rig.run(), 3, "404");
    assert_eq!(rig.times("status"), [0.0, 2.0, 4.0, 6.0, 8.0, 10.0]);
}

#[test]
fn a_timeout_on_a_final_status_suspects_the_envelope_and_not_the_time() {
    for (last, suspect) in [
        ("completed", "Correct `pollUntilValue`"),
        ("JOB_STATE_SUCCEEDED", "Correct `pollUntilValue`"),
        ("Rejected", "Add it to `pollFailValues`"),
        ("NOT_READY", "Allow more time"),
    ] {
        let report = Rig::new(export()).on("status", [status(last)]).run();
        assert_fails(&report, 124, last);
        let advice = report.failure.unwrap().advice.unwrap();
        assert!(advice.contains(suspect), "{advice}");
    }
}

#[test]
fn the_status_of_a_reply_in_prose_is_its_text() {
    // As the Python SDK sends a tool's `TextContent`.
    let block = json!({"type": "text", "text": "Still processing", "annotations": null});
    let reply = raw(json!({"content": [block], "structuredContent": block}));
    let until = json!({"value": "$reply.text", "matches": "^Success"});
    let mut rig = Rig::steps(json!([{"tool": "status", "until": until}])).on("status", [reply]);
    assert_fails(&rig.run(), 124, "its last status was \"Still processing\"");
}

#[test]
fn a_polled_field_that_is_missing_shows_in_the_first_status() {
    let mut rig = Rig::new(export()).on("status", [content(json!({"job": {"status": "SUCCESS"}}))]);
    rig.run();
    let first = rig.notices.iter().find_map(|notice| match notice {
        stepgraph_engine::Notice::Waiting { status, .. } => Some(status),
        _ => None,
    });
    assert!(first.unwrap().contains("status is missing"), "{first:?}");
}
