//! Listing, inspecting, naming, detaching and cancelling runs, for tool calls and HTTP calls alike.

mod cancelling;
mod doubts;
mod listing;
mod logging;
mod named;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::rig::{
    Answer, EXPORT, Exited, FILE, HttpServer, Latch, ReceivedRequest, Running, Sandbox,
    export_command, export_envelope, wait_until, with,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Calls {
    Tools,
    Http,
}

const BOTH: [Calls; 2] = [Calls::Tools, Calls::Http];

/// What the server has been asked, and how it answers.
#[derive(Default)]
struct Jobs {
    /// Each request as `submit`, `status J0` or `stop J0`.
    log: Mutex<Vec<String>>,
    are_done: Latch,
    holds_submits: Latch,
    drops_submits: Latch,
    refuses_to_stop: Latch,
}

/// The usual pipeline with a `cancel`, on a server whose jobs go on until a test ends them.
struct Fixture {
    sandbox: Sandbox,
    server: HttpServer,
    jobs: Arc<Jobs>,
    envelope: Value,
}

impl Jobs {
    fn answer(&self, calls: Calls, request: &ReceivedRequest) -> Answer {
        let (name, id) = match (request.name.as_str(), calls) {
            ("GET", _) if request.path == "/report.csv" => return Answer::http(200, &[], FILE),
            (name, Calls::Tools) => (name, request.args()["jobId"].as_str()),
            ("POST", _) => ("submit", None),
            ("GET", _) => ("status", request.path.strip_prefix("/jobs/")),
            _ => ("stop", request.path.strip_prefix("/jobs/")),
        };
        let entry = id.map_or(name.to_owned(), |id| format!("{name} {id}"));
        self.log.lock().unwrap().push(entry);
        let content = match name {
            "submit" if self.holds_submits.is_open() => return Answer::HANG,
            "submit" if self.drops_submits.is_open() => return Answer::DROP,
            "submit" => json!({"jobId": format!("J{}", request.earlier)}),
            "stop" if self.refuses_to_stop.is_open() => return Answer::http(403, &[], "too late"),
            "status" if self.are_done.is_open() => {
                json!({"status": "SUCCESS", "url": request.link("/report.csv")})
            }
            _ => json!({"status": "RUNNING"}),
        };
        match calls {
            Calls::Tools => Answer::content(content),
            Calls::Http => Answer::http(200, &[], &content.to_string()),
        }
    }
}

impl Fixture {
    fn new(calls: Calls) -> Self {
        let jobs = Arc::<Jobs>::default();
        let shared = jobs.clone();
        let server = HttpServer::start(move |request| shared.answer(calls, request));
        let mut envelope = export_envelope(&server.url);
        let steps = &mut export_command(&mut envelope)["pipeline"];
        steps[1]["cancel"] = json!({"tool": "stop", "args": {"jobId": "$step.0.jobId"}});
        if calls == Calls::Http {
            let job = "/jobs/${step.0.jobId}";
            steps[0] = json!({"method": "POST", "url": "/jobs", "json": {"node": "$flag.node"}});
            steps[1] = json!({"url": job, "pollUntilField": "status", "pollUntilValue": "SUCCESS",
                "pollIntervalSec": 0.01, "cancel": {"method": "DELETE", "url": job}});
            envelope.as_object_mut().unwrap().remove("mcpServers");
            envelope["apis"] = json!({"jobs": {"url": server.url.trim_end_matches("/mcp")}});
        }
        Self {
            sandbox: Sandbox::with(&envelope),
            server,
            jobs,
            envelope,
        }
    }

    fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        change(export_command(&mut self.envelope));
        self.sandbox.write("e.json", self.envelope.to_string());
    }

    /// How many requests start with `entry`.
    fn count(&self, entry: &str) -> usize {
        let log = self.jobs.log.lock().unwrap();
        log.iter().filter(|seen| seen.starts_with(entry)).count()
    }

    fn export(&self, options: &[&str]) -> Exited {
        self.sandbox.run(with(EXPORT, options.iter().copied()))
    }

    /// Starts the command, and waits until the server has seen `entry`.
    fn spawn_until(&self, entry: &str, options: &[&str]) -> Running {
        let running = self.sandbox.spawn(with(EXPORT, options.iter().copied()));
        wait_until(entry, || self.count(entry) > 0);
        running
    }

    fn status(&self, run: &str) -> Value {
        let ran = self.sandbox.run(["status", run, "--format", "json"]);
        ran.exits(0).json()
    }
}

/// The values of `key` in a list of objects.
fn column(rows: &Value, key: &str) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[key].clone()).collect()
}
