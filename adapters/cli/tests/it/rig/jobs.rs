//! The usual pipeline, and a server on which it goes well.

use serde_json::{Value, json};

use super::{Answer, Seen};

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
pub(crate) fn job(request: &Seen) -> Answer {
    match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": "J1"})),
        "status" => {
            Answer::content(json!({"status": "SUCCESS", "url": request.link("/report.csv")}))
        }
        "GET" => Answer::http(200, &[], FILE),
        other => panic!("unexpected request {other}"),
    }
}
