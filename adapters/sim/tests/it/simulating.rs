//! The virtual clock and scripts, from Rust.

use std::future::pending;
use std::time::Duration;

use serde_json::json;
use stepgraph_engine::Clock;
use stepgraph_schema::Envelope;
use stepgraph_sim::{Response, Script, SimError, Simulation, VirtualClock};

use crate::{assert_contains, assert_passes, with_steps};

fn export(flags: &[&str]) -> Simulation {
    let envelope = Envelope::parse("e", include_bytes!("../fixtures/export.json")).unwrap();
    let argv = [&["export", "--node", "n1", "--output", "out/"], flags].concat();
    let call = envelope.invoke(argv, &()).unwrap();
    Simulation::new(&call.command, call.inputs)
}

fn submitted() -> Script {
    Script::new().tool("submit", [Response::content(json!({"jobId": "J1"}))])
}

fn running() -> Response {
    Response::content(json!({"status": "RUNNING"}))
}

fn done() -> Response {
    Response::content(json!({"status": "SUCCESS", "url": "https://files.example/a.csv"}))
}

#[test]
fn a_day_of_polling_makes_43_201_polls() {
    let script = submitted().tool("status", [running()]);
    let run = export(&["--poll-timeout", "86400"]).run(&script).unwrap();
    assert_eq!(run.report.exit_code(), 124);
    assert_eq!(run.report.elapsed, Duration::from_secs(86_400));
    assert_eq!(run.traffic.calls("status"), 43_201);
}

#[test]
fn waiting_for_nothing_is_an_error() {
    let clock = VirtualClock::new();
    let stuck = clock.block_on(async {
        clock.sleep_until(Duration::from_secs(9)).await;
        pending::<()>().await;
    });
    assert!(matches!(stuck, Err(SimError::Stuck { at, .. }) if at.as_secs() == 9));
}

#[test]
fn a_dropped_sleep_does_not_move_time() {
    let clock = VirtualClock::new();
    let stuck = clock.block_on(std::future::poll_fn(|context| {
        std::pin::pin!(clock.sleep_until(Duration::from_secs(9))).poll(context)
    }));
    assert!(matches!(stuck, Err(SimError::Stuck { at, .. }) if at.is_zero()));
}

#[test]
fn a_reply_at_the_last_moment_wins_and_a_later_one_does_not() {
    for (millis, exit) in [(10_000, 0), (10_001, 6)] {
        let submit = Response::content(json!({"jobId": "J1"})).after(Duration::from_millis(millis));
        let script = Script::new()
            .tool("submit", [submit])
            .tool("status", [done()]);
        let run = export(&["--timeout", "10"]).run(&script).unwrap();
        assert_eq!(run.report.exit_code(), exit);
    }
}

#[test]
fn a_slow_download_is_not_stalled_and_a_hanging_one_is() {
    let slow = Response::file(5000, Some("b.csv")).after(Duration::from_secs(600));
    let script = submitted().tool("status", [done()]);
    let run = export(&[])
        .run(&script.downloads([Response::hang(), slow]))
        .unwrap();
    assert_eq!(run.report.files, ["out/b.csv"]);
    assert_eq!(run.report.elapsed, Duration::from_millis(660_500));
    assert_eq!(run.traffic.downloads(), 2);
}

#[test]
fn an_unscripted_tool_is_an_error_of_the_test() {
    let script = submitted().tool("statsu", [done()]);
    let error = export(&[]).run(&script).unwrap_err();
    assert_contains(&error.to_string(), &["`status`", "is `statsu` misspelt"]);
}

#[test]
fn an_interrupt_ends_the_run_at_its_time() {
    let simulation = export(&[]).interrupt_at(Duration::from_secs(5));
    let run = simulation
        .run(&submitted().tool("status", [running()]))
        .unwrap();
    assert_eq!(
        (run.report.exit_code(), run.traffic.calls("status")),
        (130, 3)
    );
}

#[test]
fn a_timeline_keeps_a_servers_text_on_its_line() {
    let unprintable = Response::content("a\n\u{1b}[2J");
    let mut lines = Vec::new();
    let script = submitted().tool("status", [Response::http(503, None), unprintable, done()]);
    export(&[])
        .trace(&script, |line| lines.push(line.to_owned()))
        .unwrap();
    assert!(!lines.concat().contains(char::is_control));
    let expected = [
        r#"0 s  step 0   > submit {"nodeId":"n1"}"#,
        "< HTTP 503",
        "< out/a.csv, 1000 bytes",
    ];
    assert_contains(&lines.join("\n"), &expected);
}

#[test]
fn each_of_a_thousand_items_goes_through_its_own_replies() {
    let steps = json!([{"forEach": (0..1000).collect::<Vec<_>>(), "concurrency": 100, "steps": [
        {"id": "job", "tool": "submit", "args": {"n": "$item"}},
        {"tool": "status", "args": {"job": "$step.job.id"},
         "pollUntilField": "status", "pollUntilValue": "done"},
    ]}]);
    let tools = json!({
        "submit": {"content": {"id": "job-${args.n}"}},
        "status": [
            {"args": {"job": "*"}, "content": {"status": "busy"}, "times": 2},
            {"args": {"job": "*"}, "content": {"status": "done"}},
            {"args": {"job": "job-7"}, "content": {"status": "done"}},
        ],
    });
    assert_passes(&with_steps(
        steps,
        tools,
        json!({"exit": 0, "calls": {"submit": 1000, "status": 2998}}),
    ));
}
