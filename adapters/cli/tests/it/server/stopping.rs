//! A served call that stops early, or gives up on its jobs, loses none of them.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::client::{Client, assert_holds};
use crate::rig::{
    Answer, FILE, HttpServer, Latch, Sandbox, export_envelope, fixture, job, numbered_job,
    stuck_once, tolerant_envelope, wait_until,
};

/// A server that answers nothing before the latch opens.
fn slow_server() -> (HttpServer, Latch) {
    let latch = Latch::default();
    let gate = latch.clone();
    let server = HttpServer::start(move |request| {
        gate.wait();
        job(request)
    });
    (server, latch)
}

#[test]
fn a_submit_in_flight_is_answered_when_the_client_cancels_or_leaves_or_a_signal_comes() {
    for cause in ["cancel", "leave", "signal"] {
        let (server, latch) = slow_server();
        let sandbox = Sandbox::with(&export_envelope(&server.url));
        let mut client = Client::serving(&sandbox);
        let id = client.begin_call("export", json!({}));
        server.await_count("submit", 1);
        match cause {
            "cancel" => client.cancel(id),
            "signal" => client.process().signal(Signal::TERM),
            _ => {}
        }
        let process = client.disconnect();
        // Long enough for a server that does not drain to give the submit up.
        sleep(Duration::from_millis(300));
        latch.open();
        let ran = process.finish().says("J1");
        assert!(!ran.stderr.contains("in doubt"), "{cause}: {ran:?}");

        sandbox.run(["resume", &sandbox.journal()]).exits(0);
        assert_eq!(sandbox.read("files/report.csv"), FILE);
        assert_eq!(server.count("submit"), 1);
    }
}

#[test]
fn the_result_of_a_cancelled_call_goes_to_the_log() {
    let (server, latch) = slow_server();
    let envelope =
        json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": {"submit": {}}});
    let sandbox = Sandbox::with(&envelope);
    let mut client = Client::serving(&sandbox);
    let id = client.begin_call("submit", json!({}));
    server.await_count("submit", 1);
    client.cancel(id);
    latch.open();
    client.close().0.exits(0).says("J1");
}

#[test]
fn a_second_signal_stops_the_calls_without_waiting() {
    let (server, sandbox) = fixture(stuck_once("submit"));
    let mut client = Client::serving(&sandbox);
    client.begin_call("export", json!({}));
    server.await_count("submit", 1);
    let process = client.disconnect();
    wait_until("the call to stop", || {
        process.signal(Signal::TERM);
        process.stderr().contains("in doubt")
    });
    // A drain that runs out of time has no such record.
    assert!(
        sandbox
            .read(sandbox.journal())
            .contains(r#""event":"terminate""#)
    );
}

#[test]
fn a_call_that_gives_up_on_its_jobs_names_them_and_a_resume_collects_them() {
    let latch = Latch::default();
    let is_done = latch.clone();
    let server = HttpServer::start(move |request| match request.name.as_str() {
        "status" if !is_done.is_open() => Answer::content(json!({"status": "RUNNING"})),
        _ => numbered_job(request),
    });
    let mut envelope = tolerant_envelope(&server.url, 2);
    envelope["toolOverrides"]["export"]["pipeline"][0]["steps"][1]["pollTimeoutSec"] = json!(0.05);
    let sandbox = Sandbox::with(&envelope);
    let result = Client::serving(&sandbox).call("export", json!({}));

    let resume = format!("stepgraph resume {}", sandbox.journal());
    let structured = &result["structuredContent"];
    assert_eq!(structured["resume"], resume);
    assert_eq!(
        structured["jobs"],
        json!([{"step": "0[0].0", "jobId": "J0."}, {"step": "0[1].0", "jobId": "J1."}])
    );
    for part in ["J0.", "J1.", &resume] {
        assert_holds(result["content"][1]["text"].as_str().unwrap(), part);
    }
    latch.open();
    sandbox
        .shell(&format!("{resume} --poll-timeout 600"))
        .exits(0);
    assert_eq!(
        (server.count("submit"), sandbox.list("files").len()),
        (2, 2)
    );
}
