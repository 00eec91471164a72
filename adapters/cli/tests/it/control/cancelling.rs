//! `cancel` and `--cancel-on`.

use std::thread;

use rustix::process::Signal;
use serde_json::json;

use super::{BOTH, Calls, Fixture};
use crate::rig::{Answer, EXPORT, HttpServer, Sandbox, export_envelope, wait_until, with};
use crate::server::client::Client;

#[test]
fn a_cancelled_run_is_continued_only_by_resume() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        fixture.export(&["--run-id", "a", "--detach"]).exits(75);
        let ran = fixture.sandbox.run(["cancel", "a", "-f", "json"]).exits(0);
        let job = json!({"step": "0", "jobId": "J0", "cancelled": true, "error": null});
        assert_eq!(
            ran.json(),
            json!({"runId": "a", "jobs": [job], "inDoubt": []})
        );
        assert_eq!(fixture.status("a")["state"], "cancelled");
        let requests = fixture.count("");
        fixture
            .sandbox
            .run(["cancel", "a"])
            .exits(0)
            .prints("no job to cancel");
        fixture
            .export(&["--run-id", "a"])
            .exits(1)
            .says("was cancelled");
        assert_eq!((fixture.count("stop J0"), fixture.count("")), (1, requests));
        fixture.jobs.are_done.open();
        fixture.sandbox.run(["resume", "a"]).exits(0);
        fixture
            .sandbox
            .run(["cancel", "a"])
            .exits(0)
            .prints("no job to cancel");
        assert_eq!(fixture.count("submit"), 1);
    }
}

#[test]
fn cancel_stops_the_run_that_is_going_and_no_other() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let first = fixture.spawn_until(
            "status J0",
            &[
                "--journal",
                "a.jsonl",
                "--poll-interval",
                "600",
                "--poll-timeout",
                "6000",
            ],
        );
        let second = fixture.spawn_until("status J1", &["--journal", "b.jsonl"]);
        fixture
            .sandbox
            .run(["cancel", "a.jsonl", "--typo"])
            .exits(2);
        assert_eq!(fixture.status("a.jsonl")["state"], "running");
        fixture
            .sandbox
            .run(["cancel", "a.jsonl"])
            .exits(0)
            .prints("cancelled: job J0");
        first.finish().exits(1).says("in order to be cancelled");
        fixture.jobs.are_done.open();
        second.finish().exits(0);
        assert_eq!((fixture.count("stop"), fixture.count("stop J0")), (1, 1));
        assert_eq!(
            fixture.sandbox.list(""),
            ["a.jsonl", "b.jsonl", "e.json", "out"]
        );
    }
}

#[test]
fn a_request_left_by_a_killed_cancel_stops_nothing() {
    let fixture = Fixture::new(Calls::Http);
    fixture.sandbox.write("a.jsonl.cancel", "");
    fixture
        .export(&["--journal", "a.jsonl", "--poll-timeout", "1.5"])
        .exits(124);
}

#[test]
fn jobs_that_cannot_be_cancelled_are_named() {
    for calls in BOTH {
        let mut fixture = Fixture::new(calls);
        fixture.jobs.refuses_to_stop.open();
        fixture.export(&["--run-id", "a", "--detach"]).exits(75);
        fixture
            .sandbox
            .run(["cancel", "a"])
            .exits(1)
            .prints("not cancelled: job J0")
            .prints("403");

        fixture.edit(|command| {
            _ = command["pipeline"][1]
                .as_object_mut()
                .unwrap()
                .remove("cancel")
        });
        fixture.export(&["--run-id", "b", "--detach"]).exits(75);
        fixture
            .sandbox
            .run(["cancel", "b"])
            .exits(1)
            .prints("not cancelled: job J1")
            .prints("has no `cancel` call");

        fixture.jobs.drops_submits.open();
        fixture.export(&["--run-id", "c"]).exits(6);
        fixture
            .sandbox
            .run(["cancel", "c"])
            .exits(1)
            .prints("is in doubt");
        assert_eq!(fixture.count("submit"), 3);
    }
}

#[test]
fn cancel_takes_a_cancel_call_that_was_added_later() {
    let mut fixture = Fixture::new(Calls::Tools);
    let whole = fixture.envelope.to_string();
    fixture.edit(|command| {
        _ = command["pipeline"][1]
            .as_object_mut()
            .unwrap()
            .remove("cancel")
    });
    fixture.export(&["--run-id", "a", "--detach"]).exits(75);
    fixture.sandbox.write("e.json", whole);
    fixture.sandbox.run(["cancel", "a", "--reload"]).exits(0);
    assert_eq!(fixture.count("stop J0"), 1);
}

#[test]
fn jobs_are_cancelled_on_the_endings_that_are_listed() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let time_out = |list| fixture.export(&["--poll-timeout", "0.05", "--cancel-on", list]);
        time_out("never").exits(2);
        time_out("interrupt,failure").exits(124);
        assert_eq!(fixture.count("stop"), 0);
        time_out("timeout").exits(124).says("cancelled: job J1");
        let running = fixture.spawn_until("status J2", &["--cancel-on", "interrupt"]);
        running
            .stop(Signal::TERM)
            .exits(143)
            .says("cancelled: job J2");
        assert_eq!(fixture.count("stop"), 2);
    }
}

#[test]
fn a_task_is_cancelled_in_both_forms_and_in_its_own_session() {
    for protocol in ["2026-07-28", "2025-11-25"] {
        let task = json!({"resultType": "task", "taskId": "T1", "status": "working"});
        let tools = json!([{"name": "submit", "execution": {"taskSupport": "required"}}]);
        let server = HttpServer::listing(tools, move |request| match request.name.as_str() {
            "initialize" => {
                let capabilities = json!({"tasks": {"requests": {"tools": {"call": {}}}}});
                let result = json!({"protocolVersion": protocol, "capabilities": capabilities});
                let body = json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result});
                let session = format!("Mcp-Session-Id: s{}", request.earlier);
                Answer::http(
                    200,
                    &["Content-Type: application/json", &session],
                    &body.to_string(),
                )
            }
            "submit" if protocol == "2025-11-25" => Answer::Result(json!({"task": task})),
            "submit" | "tasks/get" => Answer::Result(task.clone()),
            "tasks/cancel" => Answer::Result(json!({})),
            "GET" => Answer::http(405, &[], ""),
            _ => Answer::http(202, &[], ""),
        });
        let mut envelope = export_envelope(&server.url);
        envelope["mcpServers"]["jobs"]["protocol"] = protocol.into();
        let sandbox = Sandbox::with(&envelope);
        sandbox
            .run(with(EXPORT, ["--run-id", "a", "--detach"]))
            .exits(75);
        sandbox
            .run(["cancel", "a"])
            .exits(0)
            .prints("cancelled: job T1");
        let cancels = server.seen("tasks/cancel");
        assert_eq!(
            (cancels.len(), &cancels[0].body["params"]["taskId"]),
            (1, &json!("T1"))
        );
        let session = (protocol == "2025-11-25").then_some("s0");
        assert_eq!(cancels[0].header("mcp-session-id"), session);
    }
}

#[test]
fn a_process_that_waits_for_the_run_does_not_take_it_from_cancel() {
    let fixture = Fixture::new(Calls::Http);
    let first = fixture.spawn_until("status", &["--run-id", "a"]);
    let second = fixture.sandbox.spawn(with(EXPORT, ["--run-id", "a"]));
    second.await_stderr("Waiting for");
    fixture.sandbox.run(["cancel", "a"]).exits(0);
    first.finish().exits(1);
    second.finish().exits(1).says("the run `a` was cancelled");
    assert_eq!((fixture.count("submit"), fixture.count("stop")), (1, 1));
}

#[test]
fn serve_outlives_the_cancelling_of_one_of_its_runs() {
    let fixture = Fixture::new(Calls::Tools);
    let mut client = Client::serving(&fixture.sandbox);
    thread::scope(|scope| {
        let call = scope.spawn(|| client.refusal("export", json!({})));
        wait_until("a poll", || fixture.count("status") > 0);
        fixture
            .sandbox
            .run(["cancel", &fixture.sandbox.journal()])
            .exits(0);
        assert!(call.join().unwrap().contains("cancelled"));
    });
    fixture.jobs.are_done.open();
    client.call("export", json!({"node": "n2"}));
    assert_eq!(
        (fixture.count("stop J0"), fixture.count("status J1")),
        (1, 1)
    );
}
