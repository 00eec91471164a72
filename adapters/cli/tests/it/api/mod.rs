//! Pipelines of HTTP calls, end to end.

mod credentials;
mod pipelines;
mod uploads;

use serde_json::{Value, json};

use crate::rig::{Answer, Exited, HttpServer, ReceivedRequest, Sandbox};

const TOKEN: &str = "s3cret-token";
const KEY: &str = "s3cret-query";
const RENDER: [&str; 5] = ["run", "e.json", "go", "--output", "out.txt"];

fn origin(server: &HttpServer) -> &str {
    server.url.trim_end_matches("/mcp")
}

fn ok(body: Value) -> Answer {
    Answer::http(200, &[], &body.to_string())
}

/// An API whose links repeat the key that it was called with.
fn rest_job(request: &ReceivedRequest) -> Answer {
    let link = |path| {
        request.link(&format!(
            "{path}?key={}",
            request.form.get("key").map_or("", |key| key)
        ))
    };
    match request.path.split('?').next().unwrap() {
        "/v1/jobs" => ok(json!({"id": "J1", "self": link("/v1/jobs/J1")})),
        "/v1/jobs/J1" => ok(json!({"status": "done", "file": link("/files/a")})),
        "/files/a" => Answer::http(200, &[], "the file"),
        _ => Answer::http(404, &[], ""),
    }
}

/// The command `go` with `pipeline`, on an API at `server`.
fn envelope(server: &HttpServer, flags: Value, pipeline: Value) -> Value {
    let api = json!({
        "url": format!("{}/v1", origin(server)),
        "headers": {"Authorization": format!("Bearer {TOKEN}")},
        "query": {"key": KEY},
    });
    json!({"apis": {"api": api}, "toolOverrides": {"go": {"flags": flags, "pipeline": pipeline}}})
}

/// Submits, polls and downloads, for [`rest_job`].
fn render_envelope(server: &HttpServer) -> Value {
    let pipeline = json!([
        {"method": "POST", "url": "/jobs", "json": {"n": 1}},
        {"url": "$step.0.self", "pollUntilField": "status", "pollUntilValue": "done"},
        {"type": "download", "url": "$step.1.file", "outputFlag": "output"},
    ]);
    envelope(server, json!({"output": {}}), pipeline)
}

#[track_caller]
fn assert_no_secret(sandbox: &Sandbox, ran: &Exited) {
    let journals = sandbox
        .journals()
        .into_iter()
        .map(|path| sandbox.read(path));
    for text in journals.chain([format!("{ran:?}")]) {
        assert!(!text.contains("s3cret"), "{text}");
    }
}
