//! Declaring a rate limit, and pacing real requests.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::rig::{Answer, EXPORT, HttpServer, Sandbox, export_command, export_envelope, job, with};

fn limited(url: &str, rate: &str) -> (Value, String) {
    let mut envelope = export_envelope(url);
    let servers = envelope["mcpServers"].as_object_mut().unwrap();
    let (name, server) = servers.iter_mut().next().unwrap();
    server["rateLimit"] = rate.into();
    let name = name.clone();
    (envelope, name)
}

#[test]
fn a_dry_run_shows_the_limit_and_the_poll_delay() {
    let (mut envelope, name) = limited("http://127.0.0.1:1/mcp", "30/min");
    export_command(&mut envelope)["pipeline"][1]["pollDelaySec"] = 45.into();
    let sandbox = Sandbox::with(&envelope);
    let shown = sandbox.run(with(EXPORT, ["--dry-run"])).exits(0).json();
    assert_eq!(shown["rateLimits"], json!({&name: "30/min"}));
    assert_eq!(shown["steps"][1]["pollDelaySec"], 45);
    let shown = sandbox
        .run(with(EXPORT, ["--dry-run", "--rate", "5/s"]))
        .exits(0)
        .json();
    assert_eq!(shown["rateLimits"], json!({&name: "5/s"}));
    sandbox
        .run(with(EXPORT, ["--rate", "0.5/s"]))
        .exits(2)
        .says("30/min");
}

#[test]
fn the_option_overrides_the_declared_limit() {
    let server = HttpServer::start(job);
    let sandbox = Sandbox::with(&limited(&server.url, "1/h").0);
    let started = Instant::now();
    sandbox.run(with(EXPORT, ["--rate", "2/s"])).exits(0);
    assert!(started.elapsed() >= Duration::from_millis(500));
}

#[test]
fn items_outlast_more_refusals_than_they_have_attempts_and_the_journal_replays() {
    let server = HttpServer::start(|request| match (request.name.as_str(), request.earlier) {
        ("submit", 0..=7) => Answer::http(429, &[], ""),
        _ => job(request),
    });
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["pipeline"] = json!([{"forEach": [1, 2], "tool": "submit"}]);
    let sandbox = Sandbox::with(&envelope);
    sandbox
        .run(with(EXPORT, ["--journal", "run.jsonl"]))
        .exits(0);
    assert_eq!(server.count("submit"), 10);
    sandbox
        .run(["replay", "--scenario", "refused.json", "run.jsonl"])
        .exits(0);
}
