use serde_json::json;
use stepgraph_engine::{Cause, Update};

use crate::rig::*;

#[test]
fn a_submit_that_may_have_run_is_never_sent_again() {
    let causes = [
        Cause::Lost,
        Cause::Protocol,
        Cause::Http(500),
        Cause::Http(503),
        Cause::Http(408),
        Cause::Http(499),
    ];
    for answer in causes.map(fault).into_iter().chain([silence()]) {
        let mut rig =
            Rig::new(export_with(0, json!({"retry": {"attempts": 9}}))).on("submit", [answer]);
        assert_fails(&rig.run(), 6, "may or may not have run");
        let report = rig.resume(|_| ());
        assert_eq!(
            (
                report.exit_code(),
                report.in_doubt.len(),
                rig.count("submit")
            ),
            (6, 1, 1)
        );
        assert!(report.failure.unwrap().needs_resend);
    }
}

#[test]
fn resend_repeats_a_call_in_doubt() {
    let mut rig = Rig::new(export()).on(
        "submit",
        [fault(Cause::Lost), content(json!({"jobId": "J2"}))],
    );
    rig.run();
    assert_succeeds(&rig.resume(|resume| resume.resend = true));
    assert_eq!(rig.arguments("status"), [json!({"id": "J2"})]);
}

#[test]
fn a_call_that_surely_did_not_run_gets_three_attempts() {
    for (answer, times) in [
        (fault(Cause::NotSent), [0.0, 0.5, 1.5]),
        (busy(7), [0.0, 7.0, 14.0]),
    ] {
        let mut rig = Rig::new(export()).on("submit", [answer]);
        let report = rig.run();
        assert_fails(&report, 3, "after 3 attempts");
        assert_eq!(rig.times("submit"), times);
        assert!(!report.failure.unwrap().needs_resend);
    }
}

#[test]
fn an_idempotent_call_survives_a_lost_reply_with_its_own_delays() {
    let retry = json!({"attempts": 4, "delaySec": 1, "factor": 3, "maxDelaySec": 5});
    let mut rig = Rig::new(export_with(0, json!({"idempotent": true, "retry": retry})))
        .on("submit", [fault(Cause::Lost)]);
    assert_eq!(rig.run().exit_code(), 3);
    assert_eq!(rig.times("submit"), [0.0, 1.0, 4.0, 9.0]);
}

#[test]
fn retry_when_repeats_a_submit_that_the_server_turned_down() {
    let turned_down = || content(json!({"success": false, "code": "TIMEOUT_ERROR"}));
    let answers = || {
        [
            turned_down(),
            turned_down(),
            content(json!({"jobId": "J1"})),
        ]
    };
    let command = export_with(
        0,
        json!({"retryWhen": {"value": "$reply.code", "equals": "TIMEOUT_ERROR"}}),
    );
    let mut rig = Rig::new(command).on("submit", answers());
    assert_eq!((rig.run().exit_code(), rig.count("submit")), (0, 3));

    let mut rig = Rig::new(export()).on("submit", answers());
    assert_fails(&rig.run(), 1, "TIMEOUT_ERROR");
    assert_eq!((rig.count("submit"), rig.count("status")), (1, 0));
}

#[test]
fn a_call_that_answered_with_a_failure_is_not_repeated_by_a_resume() {
    for answer in [tool_error("boom"), fault(Cause::Rpc(-32603))] {
        let mut rig = Rig::new(export()).on("submit", [answer]);
        let first = rig.run();
        assert_eq!((first.exit_code(), first.in_doubt.len()), (1, 0));
        assert_eq!(rig.resume(|_| ()).failure, first.failure);
        assert_eq!((rig.count("submit"), rig.count("status")), (1, 0));
    }
}

#[test]
fn faults_that_will_not_pass_end_the_run_at_once() {
    for (cause, exit, sent) in [
        (Cause::Unusable, 3, false),
        (Cause::Auth, 4, false),
        (Cause::Http(404), 3, true),
    ] {
        let mut rig = Rig::new(export()).on("submit", [fault(cause)]);
        let report = rig.run();
        assert_eq!(
            (report.exit_code(), report.sent, rig.count("submit")),
            (exit, sent, 1)
        );
    }
}

#[test]
fn a_signal_leaves_doubt_only_about_a_call_that_had_left() {
    let connecting = silence().reporting(Update::Connecting);
    for (answer, doubts) in [
        (connecting.clone(), 0),
        (connecting.reporting(Update::Sending), 1),
    ] {
        let mut rig = Rig::new(export()).on("submit", [answer, content(json!({"jobId": "J1"}))]);
        rig.stop_at = Some(1.0);
        let report = rig.run();
        assert_eq!((report.exit_code(), report.in_doubt.len()), (130, doubts));
        assert_eq!(rig.resume(|_| ()).in_doubt.len(), doubts);
        assert_eq!(rig.count("submit"), 2 - doubts);
    }
}

#[test]
fn a_crash_while_connecting_leaves_doubt() {
    let mut rig = Rig::new(export()).on("submit", [silence().reporting(Update::Connecting)]);
    rig.stop_at = Some(1.0);
    rig.run();
    rig.crash_after(2);
    assert_eq!(
        (rig.resume(|_| ()).exit_code(), rig.count("submit")),
        (6, 1)
    );
}

#[test]
fn the_timeout_option_replaces_a_calls_own() {
    let command = export_with(0, json!({"timeoutSec": 100}));
    let elapsed = |argv| {
        Rig::with_flags(command.clone(), argv)
            .on("submit", [silence()])
            .run()
            .elapsed
            .as_secs()
    };
    assert_eq!((elapsed(&[]), elapsed(&["--timeout", "7"])), (100, 7));
}

#[test]
fn no_error_code_that_a_tool_can_relay_lets_a_resume_submit_again() {
    for code in [-32700, -32600, -32601, -32602, -32000] {
        let mut rig = Rig::new(export()).on("submit", [fault(Cause::Rpc(code))]);
        assert!(rig.run().failure.unwrap().needs_resend, "{code}");
        rig.resume(|_| ());
        assert_eq!(rig.count("submit"), 1, "{code}");
        rig.resume(|resume| resume.resend = true);
        assert_eq!(rig.count("submit"), 2, "{code}");
    }
}

#[test]
fn the_advice_fits_the_status() {
    for (status, words) in [
        (402, "payment"),
        (429, "rate"),
        (404, "URL"),
        (413, "larger"),
    ] {
        let mut rig = Rig::new(export()).on("submit", [fault(Cause::Http(status))]);
        let advice = rig.run().failure.unwrap().advice.unwrap();
        assert!(advice.contains(words), "{status}: {advice}");
    }
}
