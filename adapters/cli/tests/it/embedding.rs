//! The live adapters inside a tokio host. These tests are here because the real servers are.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Driver, Machine, Plan, Recording, Report, Resume};
use stepgraph_live::{JournalFile, LiveTransport, SmolClock};
use stepgraph_schema::{Envelope, Server};
use tokio::runtime::{Builder, Runtime};

use crate::rig::{
    Answer, FILE, HttpServer, ReceivedRequest, Sandbox, export_envelope, is_alive, job, wait_until,
};

/// The whole run as one future, which owns its transport.
fn export(envelope: &Value, sandbox: &Sandbox) -> impl Future<Output = Report> + Send + use<> {
    let envelope = Envelope::parse("e.json", envelope.to_string().as_bytes()).unwrap();
    let call = envelope
        .invoke(["export", "--output", "out/"], &())
        .unwrap();
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, 1).unwrap();
    let mut journal = JournalFile::create(sandbox.path("run.jsonl")).unwrap();
    let transport = LiveTransport::new()
        .server("jobs", envelope.server("jobs", &()).unwrap())
        .base_dir(sandbox.path(""));
    async move {
        let report = Driver::new(&SmolClock::new(), &transport)
            .journal(&mut journal)
            .run(machine.journaled(Value::Null))
            .await;
        transport.close().await;
        report
    }
}

fn tokio() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

/// Runs `run` as a tokio task, and drops it once `reached` holds.
fn abort_when(run: impl Future<Output = Report> + Send + 'static, reached: impl Fn() -> bool) {
    tokio().block_on(async {
        let task = tokio::spawn(run);
        while !reached() {
            assert!(!task.is_finished(), "{:?}", task.await);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        task.abort();
        assert!(task.await.unwrap_err().is_cancelled());
    });
}

#[test]
fn a_pipeline_runs_as_a_tokio_task() {
    let server = HttpServer::start(|request: &ReceivedRequest| {
        match (request.name.as_str(), request.earlier) {
            ("status", 0 | 1) => Answer::content(json!({"status": "RUNNING"})),
            _ => job(request),
        }
    });
    let (sandbox, runtime) = (Sandbox::new(), tokio());
    let task = runtime.spawn(export(&export_envelope(&server.url), &sandbox));
    assert_eq!(runtime.block_on(task).unwrap().failure, None);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!(server.count("status"), 3);
}

#[test]
fn dropping_the_future_during_a_download_leaves_no_file() {
    let server = HttpServer::start(|request: &ReceivedRequest| match request.name.as_str() {
        "GET" => Answer::Bytes(Answer::response(200, &[], 1000, "only the start")),
        _ => job(request),
    });
    let sandbox = Sandbox::new();
    let run = export(&export_envelope(&server.url), &sandbox);
    abort_when(run, || {
        server.count("GET") > 0 && !sandbox.list("out").is_empty()
    });
    wait_until("the partial file to go", || sandbox.list("out").is_empty());
    assert_eq!(server.count("submit"), 1);
}

#[test]
fn dropping_the_future_leaves_no_child() {
    let sandbox = Sandbox::new();
    let mut envelope = export_envelope("");
    let deaf = "echo $$ > pid.new; mv pid.new pid; exec sleep 600";
    envelope["mcpServers"]["jobs"] =
        json!({"command": "sh", "args": ["-c", deaf], "cwd": sandbox.path("")});
    abort_when(export(&envelope, &sandbox), || sandbox.path("pid").exists());
    let pid = sandbox.read("pid");
    wait_until("the server to end", || !is_alive(pid.trim()));
}

#[test]
fn a_dropped_run_is_resumed_from_its_journal_with_one_submit() {
    let server = HttpServer::start(|request: &ReceivedRequest| {
        match (request.name.as_str(), request.earlier) {
            ("status", 0) => Answer::HANG,
            _ => job(request),
        }
    });
    let sandbox = Sandbox::new();
    let run = export(&export_envelope(&server.url), &sandbox);
    abort_when(run, || server.count("status") > 0);

    // A child that another test is just starting holds the lock too, until its exec.
    let mut journal = None;
    wait_until("the journal to be free", || {
        journal = JournalFile::open(sandbox.path("run.jsonl")).ok();
        journal.is_some()
    });
    let mut journal = journal.unwrap();
    let recording = Recording::read(journal.reader().unwrap()).unwrap();
    let replayed = recording.replay(|_, _| ()).unwrap();
    journal.truncate(replayed.intact_len()).unwrap();
    let machine = replayed.resume(Resume::default()).unwrap();
    let transport = LiveTransport::new().server("jobs", Server::http(&server.url));
    let (clock, transport) = (SmolClock::new(), transport.base_dir(sandbox.path("")));
    let driver = Driver::new(&clock, &transport).journal(&mut journal);
    assert_eq!(tokio().block_on(driver.run(machine)).failure, None);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!(server.count("submit"), 1);
}
