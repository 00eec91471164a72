//! The envelope for an HTTP API. Nothing is known of its paths, so the usual ones stand in.

use serde_json::json;

use super::mcp::{DOWNLOAD_COMMENT, FILE_URL, OUTPUT_HELP, STATES_COMMENT, TIMING_COMMENT};
use super::{Commented, Draft};

pub(super) fn draft(api: Commented) -> Draft {
    let flags = json!({
        "input": {"required": true, "description": "What the job works on"},
        "output": {"description": OUTPUT_HELP},
    });
    let submit =
        json!({"id": "submit", "method": "POST", "url": "/jobs", "json": {"input": "$flag.input"}});
    let wait = json!({
        "id": "wait", "url": "/jobs/${step.submit.id}",
        "pollUntilField": "status", "pollUntilValue": "succeeded",
        "pollIntervalSec": 2, "pollTimeoutSec": 300,
    });
    let download = json!({"type": "download", "url": "$step.wait.url", "outputFlag": "output"});
    let steps = [
        Commented::from(submit).note(
            "Starts the job. Change the path and the body to those of your API.\n\
             If the API drops repeats, add \"idempotencyKey\": {\"header\": \"Idempotency-Key\"}.",
        ),
        Commented::from(wait)
            .note("Asks until the job is done. `step.submit.id` is the `id` in the submit's reply.")
            .comment("pollUntilField", STATES_COMMENT)
            .comment("pollIntervalSec", TIMING_COMMENT),
        Commented::from(download).note(DOWNLOAD_COMMENT),
    ];
    let mut command = Commented::from(json!({
        "description": "Submit a job, wait for it and download its file",
        "flags": flags,
    }));
    command.insert("pipeline", Commented::list(steps));
    let script = json!({
        "requests": {
            "submit": [{"http": 202, "content": {"id": "J1"}}],
            "wait": [
                {"content": {"status": "running"}, "times": 2},
                {"content": {"status": "succeeded", "url": FILE_URL}},
            ],
        },
        "expect": {"exit": 0, "calls": {"submit": 1, "wait": 3}, "files": ["out/result.bin"]},
    });
    Draft {
        server: Commented::object([("apis", Commented::object([("main", api)]))]),
        command,
        argv: ["--input=example", "--output=out/"]
            .map(String::from)
            .into(),
        script: Commented::from(script).comment(
            "requests",
            "The replies to each step, in order. Replace them with real ones.",
        ),
    }
}
