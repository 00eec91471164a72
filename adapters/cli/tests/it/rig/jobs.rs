//! The usual pipeline, and a server on which it goes well.

use serde_json::{Value, json};

use super::{Answer, HttpServer, ReceivedRequest, Sandbox};

/// Runs the usual pipeline.
pub(crate) const EXPORT: [&str; 5] = ["run", "e.json", "export", "--output", "out/"];

/// What the usual job produces, as `report.csv`.
pub(crate) const FILE: &str = "id,total\n1,42\n";

/// Submit, poll and download.
pub(crate) fn export_envelope(url: &str) -> Value {
    json!({
        "mcpServers": {"jobs": {"url": url}},
        "toolOverrides": {"export": {
            "flags": {"node": {"default": "n1"}, "output": {"pipelineLocal": true}},
            "pipeline": [
                {"tool": "submit", "args": {"node": "$flag.node"}},
                {"tool": "status", "args": {"jobId": "$step.0.content.jobId"},
                 "pollUntilField": "content.status", "pollUntilValue": "SUCCESS",
                 "pollIntervalSec": 0.01},
                {"type": "download", "downloadURLField": "$step.1.content.url",
                 "outputFlag": "output", "retry": {"delaySec": 0.01}},
            ],
        }},
    })
}

/// The command in an [`export_envelope`], for a test to change.
pub(crate) fn export_command(envelope: &mut Value) -> &mut Value {
    &mut envelope["toolOverrides"]["export"]
}

/// Answers for a job that is done at the first poll.
pub(crate) fn job(request: &ReceivedRequest) -> Answer {
    match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": "J1"})),
        "status" => {
            Answer::content(json!({"status": "SUCCESS", "url": request.link("/report.csv")}))
        }
        "GET" => Answer::http(200, &[], FILE),
        other => panic!("unexpected request {other}"),
    }
}

/// Like [`job`], but the first request called `name` is never answered.
pub(crate) fn stuck_once(name: &'static str) -> impl Fn(&ReceivedRequest) -> Answer {
    move |request| match request.earlier {
        0 if request.name == name => Answer::HANG,
        _ => job(request),
    }
}

/// The usual pipeline for each number below `count`.
pub(crate) fn for_each_envelope(url: &str, count: usize) -> Value {
    let mut envelope = export_envelope(url);
    let command = export_command(&mut envelope);
    let mut steps = command["pipeline"].take();
    (steps[0]["id"], steps[1]["id"]) = (json!("submit"), json!("poll"));
    steps[0]["args"]["node"] = json!("$item");
    steps[1]["args"]["jobId"] = json!("$step.submit.jobId");
    steps[2]["downloadURLField"] = json!("$step.poll.url");
    let items: Vec<_> = (0..count).collect();
    command["pipeline"] = json!([{"forEach": items, "concurrency": 16, "steps": steps}]);
    envelope
}

/// A [`for_each_envelope`] that goes on after an item fails.
pub(crate) fn tolerant_envelope(url: &str, count: usize) -> Value {
    let mut envelope = for_each_envelope(url, count);
    export_command(&mut envelope)["pipeline"][0]["onError"] = json!("continue");
    envelope
}

/// Like [`job`], but item 7 is the job `J7.`. The dot keeps one id from being part of another.
pub(crate) fn numbered_job(request: &ReceivedRequest) -> Answer {
    match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": format!("J{}.", request.args()["node"])})),
        _ => job(request),
    }
}

/// A server that follows `script`, and a sandbox with the usual pipeline on it.
pub(crate) fn fixture(
    script: impl Fn(&ReceivedRequest) -> Answer + Send + Sync + 'static,
) -> (HttpServer, Sandbox) {
    let server = HttpServer::start(script);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    (server, sandbox)
}

/// One command line of two parts.
pub(crate) fn with<'a>(
    args: impl IntoIterator<Item = &'a str>,
    more: impl IntoIterator<Item = &'a str>,
) -> Vec<&'a str> {
    args.into_iter().chain(more).collect()
}
