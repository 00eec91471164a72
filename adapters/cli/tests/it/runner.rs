//! `Runner`, as an embedder uses it. These tests are here because the scripted servers are.

use serde_json::json;
use stepgraph_engine::{FailureKind, Plan, Resume, Signal};
use stepgraph_live::{Journal, JournalStore, LiveTransport, Run, RunOptions, Runner, StoredRun};
use stepgraph_schema::{Envelope, Inputs, Server};

use crate::rig::{Answer, FILE, HttpServer, Sandbox, export_envelope, job, stuck_once, wait_until};

struct Fixture {
    server: HttpServer,
    sandbox: Sandbox,
    store: JournalStore,
    runner: Runner,
}

impl Fixture {
    fn new(server: HttpServer) -> Self {
        let sandbox = Sandbox::new();
        let store = JournalStore::in_directory(sandbox.path("journals"));
        let transport = LiveTransport::new()
            .server("jobs", Server::http(&server.url))
            .base_dir(sandbox.path(""));
        let runner = Runner::new(transport).store(store.clone());
        Self {
            server,
            sandbox,
            store,
            runner,
        }
    }

    fn export(&self, output: &str) -> (Plan, Inputs) {
        let source = export_envelope(&self.server.url).to_string();
        let envelope = Envelope::parse("e.json", source.as_bytes()).unwrap();
        let call = envelope
            .invoke(["export", "--output", output], &())
            .unwrap();
        (Plan::compile(&call.command), call.inputs)
    }

    fn start(&self, output: &str, options: &RunOptions) -> Run<'_> {
        let (plan, inputs) = self.export(output);
        self.runner.start(&plan, inputs, options).unwrap()
    }

    /// A child that another test is just starting shares the journal's lock until its exec.
    fn open_stored_run(&self) -> StoredRun {
        let mut stored = None;
        wait_until("the journal's lock", || {
            stored = StoredRun::open(self.store.list()[0].path()).ok();
            stored.is_some()
        });
        stored.unwrap()
    }
}

async fn interrupt_when(condition: impl Fn() -> bool) -> Signal {
    while !condition() {
        smol::Timer::after(std::time::Duration::from_millis(5)).await;
    }
    Signal::Interrupt
}

fn with_journal(journal: Journal) -> RunOptions {
    let mut options = RunOptions::default();
    options.journal = journal;
    options
}

#[test]
fn a_stopped_run_is_found_in_the_store_and_resumed() {
    let fixture = Fixture::new(HttpServer::start(stuck_once("status")));
    let mut options = RunOptions::default();
    options.host = json!({"row": 7});
    let run = fixture.start("out/", &options);
    let run = run.stop_on(interrupt_when(|| fixture.server.count("status") == 1));
    assert_eq!(smol::block_on(run.execute()).finish().exit_code(), 130);

    let count_runs = |output| {
        let (plan, inputs) = fixture.export(output);
        fixture.store.find(plan.command(), &inputs).count()
    };
    assert_eq!((count_runs("out/"), count_runs("other/")), (1, 0));
    let stored = fixture.open_stored_run();
    assert_eq!(stored.host(), &options.host);
    let run = fixture.runner.resume(stored, Resume::default()).unwrap();
    assert_eq!(smol::block_on(run.execute()).finish().failure, None);
    assert_eq!(fixture.sandbox.read("out/report.csv"), FILE);
    assert_eq!((fixture.server.count("submit"), count_runs("out/")), (1, 0));
}

#[test]
fn a_result_that_was_not_delivered_is_given_again_without_a_request() {
    let fixture = Fixture::new(HttpServer::start(job));
    let ended = smol::block_on(fixture.start("out/", &RunOptions::default()).execute());
    let first = ended.report().clone();
    drop(ended);

    let stored = fixture.open_stored_run();
    assert!(stored.is_complete());
    let without_servers = Runner::new(LiveTransport::new()).store(fixture.store.clone());
    let run = without_servers.resume(stored, Resume::default()).unwrap();
    assert_eq!(smol::block_on(run.execute()).finish(), first);
    assert!(fixture.store.list().is_empty());
}

#[test]
fn a_run_does_not_start_without_its_servers_or_its_journal() {
    let fixture = Fixture::new(HttpServer::start(job));
    let (plan, inputs) = fixture.export("out/");
    let refusal = |runner: &Runner, journal| {
        let failure = runner
            .start(&plan, inputs.clone(), &with_journal(journal))
            .unwrap_err();
        assert_eq!(failure.kind, FailureKind::Invalid);
        failure.message
    };
    let without_servers = Runner::new(LiveTransport::new());
    assert!(refusal(&without_servers, Journal::None).contains("`jobs`"));
    let output = Journal::File(fixture.sandbox.path("out"));
    assert!(refusal(&fixture.runner, output).contains("where an output goes"));

    fixture.sandbox.write("journals", "a file in the way");
    assert!(refusal(&fixture.runner, Journal::Store).contains("journals"));
    let run = fixture.start("out/", &with_journal(Journal::StoreIfPossible));
    assert!(run.journal_path().is_none() && run.journal_error().is_some());
}

#[test]
fn a_run_that_is_never_executed_leaves_no_journal() {
    let fixture = Fixture::new(HttpServer::start(job));
    let run = fixture.start("out/", &RunOptions::default());
    assert!(fixture.store.list()[0].is_running());
    drop(run);
    assert!(fixture.store.list().is_empty());
}

#[test]
fn only_a_run_that_can_be_resumed_keeps_its_partial_file() {
    let fixture = Fixture::new(HttpServer::start(|request| match request.name.as_str() {
        "GET" => Answer::Bytes(Answer::response(200, &["ETag: \"v1\""], 10, "0123")),
        _ => job(request),
    }));
    let list = |folder| fixture.sandbox.list(folder);
    for (output, journal) in [("kept/", Journal::Store), ("removed/", Journal::None)] {
        let run = fixture.start(output, &with_journal(journal));
        let run = run.stop_on(interrupt_when(|| !list(output).is_empty()));
        assert_eq!(smol::block_on(run.execute()).finish().exit_code(), 130);
    }
    assert!(!list("kept/").is_empty());
    assert_eq!(list("removed/"), [""; 0]);
}
