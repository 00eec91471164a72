//! Batches, end to end.

mod control;
mod editing;
mod failures;
mod ledger;
mod results;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::rig::{Answer, Exited, HttpServer, ReceivedRequest, Running, Sandbox, wait_until, with};

const BATCH: [&str; 9] = [
    "batch",
    "--rows",
    "rows.csv",
    "--key",
    "id",
    "e.json",
    "render",
    "--output",
    "out/{id}.txt",
];
const LEDGER: &str = "rows.stepgraph";

/// What the server does with the jobs of one prompt.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Works,
    Fails,
    IsRefused(u16),
    IsNotAnswered,
    LosesItsReply,
    LosesItsFile,
}

#[derive(Default)]
struct Jobs {
    /// A prompt that is not here succeeds at its first poll.
    fates: Mutex<BTreeMap<String, Fate>>,
    /// The prompt of each job, whose id is `J` and its place.
    started: Mutex<Vec<String>>,
    cancelled: Mutex<Vec<String>>,
}

impl Jobs {
    fn fate(&self, prompt: &str) -> Option<Fate> {
        let fates = self.fates.lock().unwrap();
        fates.get(prompt).or(fates.get("*")).copied()
    }

    fn answer(&self, request: &ReceivedRequest) -> Answer {
        let ok = |body: Value| Answer::http(200, &[], &body.to_string());
        if request.name == "POST" {
            let prompt = request.body["prompt"].as_str().unwrap();
            if let Some(Fate::IsRefused(status)) = self.fate(prompt) {
                return Answer::http(status, &[], r#"{"error": "not this one"}"#);
            }
            let mut started = self.started.lock().unwrap();
            started.push(prompt.to_owned());
            return match self.fate(prompt) {
                Some(Fate::IsNotAnswered) => Answer::HANG,
                Some(Fate::LosesItsReply) => Answer::DROP,
                _ => ok(json!({"id": format!("J{}", started.len() - 1)})),
            };
        }
        let (place, number) = request.path.split_once("/J").unwrap();
        let Some(prompt) = (self.started.lock().unwrap())
            .get(number.parse::<usize>().unwrap())
            .cloned()
        else {
            return Answer::http(400, &[], "no such job");
        };
        match (request.name.as_str(), place, self.fate(&prompt)) {
            ("DELETE", ..) => {
                self.cancelled.lock().unwrap().push(prompt);
                ok(json!({}))
            }
            (_, "/files", Some(Fate::LosesItsFile)) => Answer::http(500, &[], ""),
            (_, "/files", _) => Answer::http(200, &[], &prompt),
            (.., Some(Fate::Works)) => ok(json!({"status": "running"})),
            (.., Some(Fate::Fails)) => ok(json!({"status": "failed"})),
            _ => ok(json!({"status": "done", "url": request.link(&format!("/files/J{number}"))})),
        }
    }
}

fn envelope(url: &str) -> Value {
    let job = "/jobs/${step.submit.id}";
    json!({
        "apis": {"api": {"url": url}},
        "toolOverrides": {"render": {
            "flags": {"prompt": {"required": true}, "output": {}, "pass": {"secret": true}},
            "pipeline": [
                {"id": "submit", "method": "POST", "url": "/jobs",
                 "json": {"prompt": "$flag.prompt", "pass": "$flag.pass"}},
                {"id": "wait", "url": job, "pollUntilField": "status", "pollUntilValue": "done",
                 "pollIntervalSec": 0.02, "cancel": {"method": "DELETE", "url": job}},
                {"type": "download", "url": "$step.wait.url", "outputFlag": "output",
                 "retry": {"attempts": 1}},
            ],
        }},
    })
}

struct Fixture {
    sandbox: Sandbox,
    server: HttpServer,
    jobs: Arc<Jobs>,
}

impl Fixture {
    /// A sheet with a row for each letter, whose key and prompt it is.
    fn new(letters: &str) -> Self {
        let jobs = Arc::<Jobs>::default();
        let shared = jobs.clone();
        let server = HttpServer::start(move |request| shared.answer(request));
        let sandbox = Sandbox::with(&envelope(server.url.trim_end_matches("/mcp")));
        let fixture = Self {
            sandbox,
            server,
            jobs,
        };
        fixture.write_rows(letters);
        fixture
    }

    fn write_rows(&self, letters: &str) {
        let rows = letters.chars().map(|letter| format!("{letter},{letter}\n"));
        (self.sandbox).write(
            "rows.csv",
            format!("id,prompt\n{}", String::from_iter(rows)),
        );
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut envelope: Value = serde_json::from_str(&self.sandbox.read("e.json")).unwrap();
        change(&mut envelope["toolOverrides"]["render"]);
        self.sandbox.write("e.json", envelope.to_string());
    }

    /// Replaces all fates. `*` stands for every prompt.
    fn set(&self, fates: &[(&str, Fate)]) {
        let fates = fates.iter().map(|(prompt, fate)| ((*prompt).into(), *fate));
        *self.jobs.fates.lock().unwrap() = fates.collect();
    }

    fn batch(&self, options: &[&str]) -> Exited {
        self.sandbox.run(with(BATCH, options.iter().copied()))
    }

    /// Starts the batch, and waits until the ledger has `count` jobs.
    fn spawn_until_jobs(&self, count: usize, options: &[&str]) -> Running {
        let running = self.sandbox.spawn(with(BATCH, options.iter().copied()));
        wait_until("the jobs to be recorded", || {
            let status = self.sandbox.run(["status", LEDGER, "--format", "json"]);
            status.stdout.matches(r#""jobId": "J"#).count() >= count
        });
        running
    }

    /// The prompts of all jobs so far, sorted and joined.
    fn started(&self) -> String {
        let mut started = self.jobs.started.lock().unwrap().clone();
        started.sort();
        started.concat()
    }

    fn status(&self) -> Exited {
        let status = self.sandbox.run(["status", LEDGER, "--format", "json"]);
        status.exits(0)
    }
}

/// Each row's key and state, as in "a done, b failed".
fn states(ran: &Exited) -> String {
    let rows = ran.json();
    let state = |row: &Value| format!("{} {}", row["key"], row["state"]).replace('"', "");
    Vec::from_iter(rows.as_array().unwrap().iter().map(state)).join(", ")
}
