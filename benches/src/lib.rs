//! The envelopes that the benchmarks run. Each has the command `job`.

use serde_json::{Map, Value, json};

/// An envelope whose `job` is `steps`, on the server at `url`.
pub fn envelope(url: &str, steps: Value) -> Value {
    let flags =
        json!({"name": {"default": "a"}, "output": {"pipelineLocal": true, "default": "out/"}});
    json!({"mcpServers": {"bench": {"url": url}}, "toolOverrides": {"job": {"flags": flags, "pipeline": steps}}})
}

/// Submit `name`, poll until done, download.
pub fn three_steps(name: &str) -> Value {
    json!([
        {"id": "start", "tool": "submit", "args": {"name": name}},
        {"id": "wait", "tool": "status", "args": {"jobId": "$step.start.content.jobId"},
         "pollUntilField": "content.status", "pollUntilValue": "SUCCESS"},
        {"type": "download", "downloadURLField": "$step.wait.content.downloadUrl", "outputFlag": "output"},
    ])
}

/// An envelope whose `job` is `steps`, on the HTTP API at `url`.
pub fn api_envelope(url: &str, steps: Value) -> Value {
    let flags = json!({"input": {}, "output": {}});
    json!({"apis": {"bench": {"url": url}}, "toolOverrides": {"job": {"flags": flags, "pipeline": steps}}})
}

/// Submit, poll and download with plain HTTP calls.
pub fn three_requests() -> Value {
    json!([
        {"id": "start", "method": "POST", "url": "/jobs", "json": {"name": "a"}},
        {"id": "wait", "url": "/jobs/${step.start.id}", "pollUntilField": "status", "pollUntilValue": "done"},
        {"type": "download", "url": "$step.wait.url", "outputFlag": "output"},
    ])
}

/// The three steps for each of `count` items, all at once.
pub fn many_jobs(count: usize) -> Value {
    let items: Vec<_> = (0..count).map(|item| item.to_string()).collect();
    json!([{"forEach": items, "concurrency": count, "steps": three_steps("$item")}])
}

/// `count` calls, each of which reads the one before.
pub fn chain(count: usize) -> Value {
    let call = |index: usize| match index.checked_sub(1) {
        Some(before) => {
            json!({"tool": "submit", "args": {"name": format!("$step.{before}.jobId")}})
        }
        None => json!({"tool": "submit", "args": {"name": "a"}}),
    };
    (0..count).map(call).collect()
}

/// `envelope` with copies of its `job` before it, to `count` commands in all.
pub fn catalogue(envelope: &Value, count: usize) -> Value {
    let job = &envelope["toolOverrides"]["job"];
    let names = (1..count)
        .map(|number| format!("other_{number}"))
        .chain(["job".to_owned()]);
    let commands: Map<_, _> = names.map(|name| (name, job.clone())).collect();
    json!({"mcpServers": envelope["mcpServers"], "toolOverrides": commands})
}
