//! The demo job, and the examples that run it.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use crate::rig::{Exited, Running, Sandbox, wait_until};

const EXAMPLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../examples/sheet-export.json"
);

fn export<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&["run", EXAMPLE, "export", "--output", "out/"], flags].concat()
}

#[test]
fn the_example_saves_the_sheet_and_leaves_no_journal() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(export(&["--node", "Q3, März", "--poll-interval", "0.01"]));
    ran.exits(0).prints("jobId: job-");
    let sheet = sandbox.read("out/Q3, März.csv");
    assert!(
        sheet.starts_with("sheet,month,orders,revenue\n\"Q3, März\",1,"),
        "{sheet}"
    );
    assert_eq!(sheet.lines().count(), 13);
    assert!(sandbox.journals().is_empty());
}

#[test]
fn the_job_fails_or_never_ends_on_request() {
    let sandbox = Sandbox::new();
    let failing = export(&["--node", "n1", "--outcome", "fail", "--polls", "1"]);
    sandbox.run(failing).exits(1).says("the export failed");
    let endless = export(&[
        "--node",
        "n1",
        "--outcome",
        "never",
        "--poll-timeout",
        "0.1",
    ]);
    sandbox.run(endless).exits(124);
}

#[test]
fn an_interrupted_export_resumes_on_a_restarted_server() {
    let sandbox = Sandbox::new();
    let slowly = ["--node", "n1", "--journal", "j", "--poll-interval", "200"];
    let running = sandbox.spawn(export(&slowly));
    wait_until("the job's id", || {
        sandbox.path("j").exists() && sandbox.read("j").contains("-s3-n1")
    });
    running
        .stop(Signal::INT)
        .exits(130)
        .says("stepgraph resume");
    sandbox
        .run(["resume", "--poll-interval", "0.01", "j"])
        .exits(0);
    assert_eq!(sandbox.list("out"), ["n1.csv"]);
}

#[test]
fn bad_arguments_are_named() {
    let sandbox = Sandbox::new();
    let mut client = Client::connect(&sandbox, &["demo-server"]);
    for (tool, arguments, named) in [
        ("submit_export_job", json!({}), "nodeId"),
        ("submit_export_job", json!({"nodeId": ""}), "nodeId"),
        (
            "submit_export_job",
            json!({"nodeId": "n", "outcome": "x"}),
            "never",
        ),
        (
            "submit_export_job",
            json!({"nodeId": "n", "exportFormat": "pdf"}),
            "csv",
        ),
        ("query_export_job", json!({"jobId": "J1"}), "no job `J1`"),
    ] {
        assert_holds(&client.refusal(tool, arguments), named);
    }
}

fn example(name: &str) -> String {
    EXAMPLE.replace("sheet-export.json", name)
}

/// `demo-server --http` on a free port.
struct RestApi {
    sandbox: Sandbox,
    url: String,
    _server: Running,
}

impl RestApi {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        let server = sandbox.spawn(["demo-server", "--http", "0"]);
        server.await_stderr("Ctrl-C");
        let message = server.stderr();
        let url = message.split([' ', ';']).find(|word| word.contains("://"));
        Self {
            sandbox,
            url: url.unwrap().to_owned(),
            _server: server,
        }
    }

    fn export(&self, flags: &[&str]) -> Exited {
        let envelope = example("demo-api.jsonc");
        let run = ["run", "--poll-interval", "0.01", &envelope, "export"];
        let mut command = self.sandbox.command([&run, flags].concat());
        Exited::of(command.env("DEMO_API_URL", &self.url))
    }

    /// Runs a pipeline of one HTTP call, which prints the call's value.
    fn run(&self, call: Value) -> Exited {
        let command = json!({"pipeline": [call], "result": "$step.0"});
        let envelope =
            json!({"apis": {"demo": {"url": self.url}}, "toolOverrides": {"send": command}});
        self.sandbox.write("call.json", envelope.to_string());
        self.sandbox.run(["run", "--format", "json", "call.json"])
    }

    /// The call's value, also for a refusal.
    fn send(&self, mut call: Value) -> Value {
        call["acceptStatus"] = json!([400, 404, 413, 422]);
        self.run(call).exits(0).json()
    }

    fn submit(&self, headers: Value, body: Value) -> Value {
        self.send(json!({"method": "POST", "url": "/jobs", "headers": headers, "json": body}))
    }

    fn jobs(&self, query: Value) -> Vec<Value> {
        let listed = self.send(json!({"url": "/jobs", "query": query}));
        listed["content"]["data"].as_array().unwrap().clone()
    }
}

#[test]
fn the_http_example_needs_nothing_started() {
    let (sandbox, envelope) = (Sandbox::new(), example("http-export.json"));
    let run = ["run", "--poll-interval", "0.01", &envelope, "export"];
    let flags = ["--sheet", "Q3, März?", "--output", "q3.csv"];
    sandbox.run([&run[..], &flags].concat()).exits(0);
    assert!(sandbox.read("q3.csv").contains("\n\"Q3, März?\",12,"));
    assert!(sandbox.journals().is_empty());
}

#[test]
fn a_rest_job_succeeds_or_fails_on_request() {
    let api = RestApi::start();
    api.export(&["--sheet", "q3", "--output", "out/"]).exits(0);
    assert_eq!(api.sandbox.list("out"), ["q3.csv"]);
    let failed = api.export(&["--sheet", "q4", "--outcome", "fail"]);
    failed.exits(1).says("the export failed");
    let refused = api.export(&["--sheet", "q4", "--outcome", "soon"]);
    refused.exits(1).says("HTTP 400").says("`never`");
    let statuses = api.jobs(json!({})).into_iter();
    let statuses: Vec<_> = statuses.map(|mut job| job["status"].take()).collect();
    assert_eq!(statuses, ["succeeded", "failed"]);
}

#[test]
fn a_repeated_key_starts_no_second_job() {
    let api = RestApi::start();
    let submit = |key, sheet| api.submit(json!({"Idempotency-Key": key}), json!({"sheet": sheet}));
    let first = submit("k1", "a");
    assert_eq!(submit("k1", "a")["content"], first["content"]);
    assert_eq!(submit("k1", "b")["raw"]["status"], 422);
    assert_ne!(submit("k2", "a")["content"]["id"], first["content"]["id"]);
    assert_eq!(api.jobs(json!({})).len(), 2);
}

#[test]
fn the_rest_example_survives_a_lost_reply_with_one_job() {
    let api = RestApi::start();
    api.export(&["--sheet", "q3", "--drop-reply"]).exits(0);
    assert_eq!(api.jobs(json!({})).len(), 1);

    let submit =
        json!({"method": "POST", "url": "/jobs", "json": {"sheet": "s", "dropReply": true}});
    api.run(submit).exits(6);
    assert_eq!(api.jobs(json!({})).len(), 2);
}

#[test]
fn a_job_is_found_by_its_tag_and_cancelled_only_while_it_runs() {
    let api = RestApi::start();
    for (tag, polls, after_cancel) in [("a b", 1, "cancelled"), ("c", 0, "succeeded")] {
        let submitted = api.submit(json!({}), json!({"sheet": "s", "tag": tag, "polls": polls}));
        let path = submitted["raw"]["headers"]["location"].as_str().unwrap();
        api.send(json!({"method": "POST", "url": format!("{path}/cancel")}));
        let polled = api.send(json!({"url": path}))["content"].take();
        assert_eq!(polled["status"], after_cancel);
        assert_eq!(api.jobs(json!({"tag": tag})), [polled]);
    }
}

#[test]
fn bad_requests_and_a_busy_port_are_named() {
    let api = RestApi::start();
    let long = json!({"sheet": "s".repeat(70_000)});
    for (reply, status, named) in [
        (api.submit(json!({}), json!({"sheet": ""})), 400, "sheet"),
        (api.submit(json!({}), long), 413, "65536 bytes"),
        (api.send(json!({"url": "/jobs/J1"})), 404, "no job `J1`"),
        (api.send(json!({"url": "/tasks"})), 404, "POST /jobs"),
    ] {
        assert_eq!(reply["raw"]["status"], status);
        assert_holds(reply["content"]["detail"].as_str().unwrap(), named);
    }
    let (_, port) = api.url.rsplit_once(':').unwrap();
    let second = api.sandbox.run(["demo-server", "--http", port]);
    second.exits(3).says("another port");
}
