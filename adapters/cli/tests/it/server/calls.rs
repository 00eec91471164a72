//! A served call from its start to its end.

use std::io::{self, Read, Write};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Client, assert_holds, failure_text};
use crate::rig::{
    Answer, FILE, HttpServer, Latch, Running, Sandbox, export_command, export_envelope, is_alive,
    job, stuck_once, wait_until,
};

fn running() -> Answer {
    Answer::content(json!({"status": "RUNNING"}))
}

/// A server whose jobs, named after their nodes, run until the latch opens. `quick` does not wait.
fn blocked_jobs() -> (HttpServer, Latch) {
    let released = Latch::default();
    let latch = released.clone();
    let server = HttpServer::start(move |request| match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": request.args()["node"]})),
        "status" if request.args()["jobId"] != "quick" && !latch.is_open() => running(),
        _ => job(request),
    });
    (server, released)
}

#[test]
fn polls_become_progress_for_a_client_that_asks() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "status" if request.earlier % 3 < 2 => running(),
        _ => job(request),
    });
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    let result = client.call("export", json!({}));
    assert_eq!(
        result["structuredContent"]["response"]["content"]["status"],
        "SUCCESS"
    );
    assert!(client.others.is_empty(), "{:?}", client.others);

    client.request(
        "tools/call",
        json!({"name": "export", "_meta": {"progressToken": "p"}}),
    );
    let reports: Vec<&Value> = client
        .others
        .iter()
        .map(|message| &message["params"])
        .collect();
    assert!(reports.iter().all(|report| report["progressToken"] == "p"));
    assert!(reports.is_sorted_by(|a, b| a["progress"].as_u64() < b["progress"].as_u64()));
    let polls = reports
        .iter()
        .filter(|report| report["message"].as_str().unwrap().contains("RUNNING"));
    assert_eq!(polls.count(), 2, "{reports:?}");
    assert!(sandbox.journals().is_empty());
}

#[test]
fn a_slow_call_holds_up_no_other() {
    let (server, released) = blocked_jobs();
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    let slow = client.begin_call("export", json!({"node": "slow"}));
    server.await_count("status", 1);
    client.call("export", json!({"node": "quick"}));
    assert!(client.others.is_empty());
    released.open();
    assert_eq!(client.answer(slow)["result"]["isError"], false);
    assert_eq!(sandbox.list("files").len(), 2);
}

#[test]
fn a_cancelled_call_gets_no_answer_and_can_be_resumed() {
    let (server, released) = blocked_jobs();
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    let id = client.begin_call("export", json!({"node": "slow"}));
    server.await_count("status", 1);
    client.cancel(id);
    released.open();

    // The journal is locked for as long as the call runs, and gone if it ran to its end.
    let journal = sandbox.journal();
    wait_until("the call to stop", || {
        sandbox.run(["resume", &journal]).code == Some(0)
    });
    assert_eq!(sandbox.read("files/report.csv"), FILE);
    assert_eq!(server.count("submit"), 1);
    let (ran, unasked) = client.close();
    ran.exits(0).says("job: slow").says("stepgraph resume");
    assert!(unasked.is_empty(), "{unasked:?}");
}

#[test]
fn a_failed_call_names_its_job_and_how_to_resume() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "status" if request.earlier == 0 => Answer::http(403, &[], "no"),
        _ => job(request),
    });
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    let id = client.begin_call("export", json!({"output": "q3.csv"}));
    let answer = client.answer(id);
    assert_eq!(
        answer["result"]["structuredContent"]["error"]["kind"],
        "auth"
    );
    let text = failure_text(&answer);
    assert_holds(&text, "job: J1");
    let resume = text
        .lines()
        .find_map(|line| line.split_once("stepgraph resume "));
    sandbox
        .shell(&format!("stepgraph resume {}", resume.unwrap().1))
        .exits(0);
    assert_eq!(sandbox.read("files/q3.csv"), FILE);
    assert_eq!(server.count("submit"), 1);
}

#[test]
fn the_end_of_input_stops_a_call_and_keeps_its_journal() {
    let (server, _) = blocked_jobs();
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::serving(&sandbox);
    client.begin_call("export", json!({"node": "slow"}));
    server.await_count("status", 1);
    let (ran, answers) = client.close();
    ran.exits(0);
    assert_holds(&failure_text(&answers[0]), &sandbox.journal());
}

#[test]
fn calls_share_one_child_and_a_signal_ends_it() {
    let script = "echo $$ >>pids; exec stepgraph demo-server";
    let sandbox = Sandbox::with(&json!({
        "mcpServers": {"demo": {"command": "sh", "args": ["-c", script]}},
        "toolOverrides": {
            "submit_export_job": {"cliName": "submit", "flags": {"nodeId": {"alias": "node"}}},
            "query_export_job": {"cliName": "query", "flags": {"jobId": {"alias": "job"}}},
        },
    }));
    let mut client = Client::serving(&sandbox);
    let id = client.call("submit", json!({"node": "n1"}))["structuredContent"]["jobId"].take();
    let status = client.call("query", json!({"job": id}))["structuredContent"].take();
    assert_eq!(status, json!({"status": "PROCESSING"}));
    client.stop(Signal::TERM).exits(143);
    let pids = sandbox.read("pids");
    assert_eq!(pids.lines().count(), 1);
    assert!(!is_alive(pids.trim()));
}

#[test]
fn a_call_past_the_limit_is_refused_unsent() {
    let server = HttpServer::start(|_| Answer::HANG);
    let envelope = json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": {"wait": {}}});
    let sandbox = Sandbox::with(&envelope);
    let mut client = Client::serving(&sandbox);
    let ids: Vec<_> = (0..128)
        .map(|_| client.begin_call("wait", json!({})))
        .collect();
    assert_holds(&client.refusal("wait", json!({})), "128 calls");
    assert_eq!(client.close().1.len(), ids.len());
}

#[test]
fn a_signal_ends_a_server_whose_client_does_not_read() {
    let server = HttpServer::start(|_| {
        Answer::content(json!({"more than a pipe holds": "x".repeat(1 << 20)}))
    });
    let envelope = json!({"mcpServers": {"s": {"url": server.url}}, "toolOverrides": {"big": {}}});
    let sandbox = Sandbox::with(&envelope);
    let (stdin, mut input) = io::pipe().unwrap();
    let (mut output, stdout) = io::pipe().unwrap();
    let process = Running::start_with(&mut sandbox.command(["serve", "e.json"]), |command| {
        command.stdin(stdin).stdout(stdout);
    });
    let call = json!({"id": 2, "method": "tools/call", "params": {"name": "big"}});
    writeln!(
        input,
        "{}\n{call}",
        json!({"id": 1, "method": "initialize"})
    )
    .unwrap();
    output.read_exact(&mut [0; 4096]).unwrap();
    process.stop(Signal::TERM).exits(143);
}

#[test]
fn a_download_header_that_cannot_be_sent_is_refused_before_the_submit() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["pipeline"][2]["headers"] = json!({"X-User": "José"});
    let sandbox = Sandbox::with(&envelope);
    let text = Client::serving(&sandbox).refusal("export", json!({}));
    assert_holds(&text, "X-User");
    assert!(server.is_untouched());
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn a_call_that_repeats_an_unfinished_run_of_the_command_line_names_it_in_the_log() {
    let server = HttpServer::start(stuck_once("status"));
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let output = format!(
        "{}/files/",
        sandbox.path("").canonicalize().unwrap().display()
    );
    let run = sandbox.spawn(["run", "e.json", "export", "--output", &output]);
    server.await_count("status", 1);
    run.stop(Signal::KILL);

    let mut client = Client::serving(&sandbox);
    client.call("export", json!({}));
    let (ran, _) = client.close();
    ran.says("same command and flags").says(&sandbox.journal());
    assert_eq!(server.count("submit"), 2);
}

#[test]
fn a_call_whose_journal_fills_the_disk_fails_and_keeps_it() {
    let server = HttpServer::start(|_| {
        Answer::content(json!({"jobId": "J1", "filler": "x".repeat(200_000)}))
    });
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let mut client = Client::spawn(sandbox.script("ulimit -f 100; exec stepgraph serve e.json"));
    client.initialize("2025-11-25");
    let text = client.refusal("export", json!({}));
    assert_holds(&text, "J1");
    assert_holds(&text, &sandbox.journal());
    assert_eq!(server.count("status"), 0);
}

#[test]
fn verbose_shows_the_requests_without_secrets() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    let command = export_command(&mut envelope);
    command["flags"]["key"] = json!({"secret": true, "envDefault": "KEY"});
    command["pipeline"][0]["args"]["key"] = json!("$flag.key");
    let sandbox = Sandbox::with(&envelope);
    let mut client = Client::spawn(sandbox.script("KEY=top-secret exec stepgraph serve -v e.json"));
    client.initialize("2025-11-25");
    client.call("export", json!({}));
    let ran = client.close().0.says(r#"submit {"node":"n1","key":"#);
    assert!(!ran.stderr.contains("top-secret"), "{ran:?}");
}
