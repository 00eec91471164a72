//! A server whose jobs run until a test lets them end.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::client::Client;
use crate::rig::{
    Answer, HttpServer, Latch, Sandbox, export_command, export_envelope, job, wait_until,
};

pub(super) struct SlowJobs {
    pub(super) server: HttpServer,
    pub(super) sandbox: Sandbox,
    /// Ends every job.
    pub(super) done: Latch,
}

impl SlowJobs {
    /// Jobs are named J0, J1 and so on, and can be cancelled.
    pub(super) fn new() -> Self {
        Self::with(|_| ())
    }

    /// `change` edits the command.
    pub(super) fn with(change: impl FnOnce(&mut Value)) -> Self {
        let done = Latch::default();
        let latch = done.clone();
        let server = HttpServer::start(move |request| match request.name.as_str() {
            "submit" if request.args()["node"] == "lost" => Answer::DROP,
            "submit" => Answer::content(json!({"jobId": format!("J{}", request.earlier)})),
            "status" if !latch.is_open() => Answer::content(json!({"status": "RUNNING"})),
            "status" if request.args()["node"] == "bad" => {
                Answer::content(json!({"status": "FAILED"}))
            }
            "stop" => Answer::content(json!({})),
            _ => job(request),
        });
        let mut envelope = export_envelope(&server.url);
        let command = export_command(&mut envelope);
        let poll = &mut command["pipeline"][1];
        poll["args"]["node"] = json!("$flag.node");
        poll["pollIntervalSec"] = json!(0.05);
        poll["cancel"] = json!({"tool": "stop", "args": {"jobId": "$step.0.content.jobId"}});
        command["result"] = json!({"job": "$step.0.content.jobId"});
        change(command);
        Self {
            server,
            sandbox: Sandbox::with(&envelope),
            done,
        }
    }

    pub(super) fn serve(&self) -> Client {
        Client::serving(&self.sandbox)
    }

    pub(super) fn serve_with_wait(&self, envelope: &str) -> Client {
        let args = ["serve", "--wait", "0.05", "--output-dir", "files", envelope];
        Client::connect(&self.sandbox, &args)
    }

    pub(super) fn submits(&self) -> usize {
        self.server.count("submit")
    }

    /// Waits for a poll of the job that comes after this moment.
    pub(super) fn await_poll(&self, job: &str) {
        let before = self.server.count("status");
        wait_until("a poll", || {
            let polls = self.server.seen("status");
            (polls[before..].iter()).any(|poll| poll.args()["jobId"] == job)
        });
    }

    /// The ids of the jobs that the server was told to stop.
    pub(super) fn stopped(&self) -> Vec<Value> {
        let stops = self.server.seen("stop").into_iter();
        stops.map(|stop| stop.args()["jobId"].clone()).collect()
    }

    /// Makes every journal and record look as if it was last written `minutes` ago.
    pub(super) fn age_state(&self, minutes: u64) {
        let then = SystemTime::now() - Duration::from_secs(minutes * 60);
        for folder in ["stepgraph/journals", "stepgraph/served"] {
            let folder = self.sandbox.state().join(folder);
            for name in self.sandbox.list(&folder) {
                let file = File::open(folder.join(name)).unwrap();
                file.set_modified(then).unwrap();
            }
        }
    }
}

/// The job that a result of the command names.
#[track_caller]
pub(super) fn job_of(result: &Value) -> &str {
    let job = result["structuredContent"]["job"].as_str();
    job.unwrap_or_else(|| panic!("no job in {result}"))
}
