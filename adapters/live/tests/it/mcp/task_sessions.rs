//! Tasks that are bound to the session in which they began, as in both official SDKs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use serde_json::json;
use stepgraph_engine::{Cause, Fault, Reply, Request, Task};

use super::rig::*;
use crate::loopback::Loopback;

#[derive(Default)]
struct State {
    sessions: AtomicUsize,
    is_finished: AtomicBool,
    /// The status with which the first session is rejected, or 0.
    expiry: AtomicUsize,
    task_outlives_session: AtomicBool,
}

/// Numbers its sessions from 1. Its task belongs to the first.
fn task_server() -> (Loopback, Arc<State>) {
    let shared = Arc::<State>::default();
    let state = shared.clone();
    let server = serve(move |x| {
        let is_first = x.seen.header("mcp-session-id") == Some("1");
        let expiry = state.expiry.load(Ordering::SeqCst) as u16;
        let knows_task = is_first || state.task_outlives_session.load(Ordering::SeqCst);
        let status = if state.is_finished.load(Ordering::SeqCst) {
            "completed"
        } else {
            "working"
        };
        let task = json!({"taskId": "t", "status": status});
        match x.method.as_str() {
            "initialize" => {
                let id = (state.sessions.fetch_add(1, Ordering::SeqCst) + 1).to_string();
                let capabilities = json!({"tasks": {"requests": {"tools": {"call": {}}}}});
                let result = json!({"protocolVersion": "2025-11-25", "capabilities": capabilities});
                let body = x.response(&result).to_string();
                x.wire.reply(200, &[("Mcp-Session-Id", &id)], body);
            }
            _ if is_first && expiry != 0 => x.status(expiry),
            "tools/list" => x.result(
                &json!({"tools": [{"name": "a", "execution": {"taskSupport": "required"}}]}),
            ),
            "tools/call" => x.result(&json!({"task": task})),
            "tasks/get" if knows_task => x.result(&task),
            "tasks/get" => x.fail(200, -32602, "Task not found"),
            "tasks/result" | "resources/read" => x.result(&done()),
            "server/discover" | "GET" => x.status(405),
            _ => x.status(202),
        }
    });
    (server, shared)
}

#[track_caller]
fn expect_task(outcome: Result<Reply, Fault>) -> Task {
    match outcome {
        Ok(Reply::Task(task)) => task,
        other => panic!("{other:?}"),
    }
}

fn poll(task: &Task) -> Request {
    let mut request = Request::task(NAME, &task.id);
    if let Request::Task { session, .. } = &mut request {
        session.clone_from(&task.session);
    }
    request
}

/// Starts the task, and stops as a run does on a timeout or a signal.
fn start_and_stop(server: &Loopback) -> Task {
    let client = Client::at(server);
    let task = expect_task(client.call("a"));
    let task = expect_task(client.send(poll(&task)));
    client.close();
    task
}

#[test]
fn a_new_client_finishes_the_task_in_its_session_and_stays_there() {
    let (server, state) = task_server();
    let task = start_and_stop(&server);
    state.is_finished.store(true, Ordering::SeqCst);

    let resumed = Client::at(&server);
    assert_done(resumed.send(poll(&task)));
    assert_done(resumed.send(Request::resource(NAME, "a://b")));
    resumed.close();
    assert_eq!(received(&server, "initialize").len(), 1);
    // It may hold other tasks, which this client has not polled.
    assert_eq!(received(&server, "DELETE").len(), 0);
    let polls = received(&server, "tasks/get");
    assert_eq!(polls[1].header("mcp-protocol-version"), Some("2025-11-25"));
    let ids: Vec<_> = polls
        .iter()
        .map(|seen| message(seen)["id"].as_u64())
        .collect();
    assert!(ids[1] > ids[0], "{ids:?}");
}

#[test]
fn the_session_is_ended_once_its_tasks_have_finished() {
    let (server, state) = task_server();
    let client = Client::at(&server);
    let task = expect_task(client.call("a"));
    state.is_finished.store(true, Ordering::SeqCst);
    assert_done(client.send(poll(&task)));
    client.close();
    assert_eq!(received(&server, "DELETE").len(), 1);
}

#[test]
fn a_task_is_polled_in_its_own_session_while_another_is_in_use() {
    let (server, _) = task_server();
    let task = start_and_stop(&server);
    let resumed = Client::at(&server);
    assert_ne!(expect_task(resumed.call("a")).session, task.session);
    assert_eq!(expect_task(resumed.send(poll(&task))), task);
}

#[test]
fn after_its_session_a_task_is_sought_in_a_new_one_and_else_may_have_run() {
    for expiry in [404, 400, 410] {
        let (server, state) = task_server();
        let task = start_and_stop(&server);
        state.expiry.store(expiry, Ordering::SeqCst);
        let outcome = Client::at(&server).send(poll(&task));
        let fault = assert_fault(outcome, Cause::Failed, "may have run");
        assert!(!fault.message.contains("again"), "{fault}");

        state.task_outlives_session.store(true, Ordering::SeqCst);
        let found = expect_task(Client::at(&server).send(poll(&task)));
        assert_ne!(found.session, task.session);
        assert_eq!(received(&server, "tools/call").len(), 1);
    }
}

#[test]
fn an_outage_does_not_make_a_task_leave_its_session() {
    let (server, state) = task_server();
    let task = start_and_stop(&server);
    let resumed = Client::at(&server);
    state.expiry.store(503, Ordering::SeqCst);
    assert_fault(resumed.send(poll(&task)), Cause::Http(503), "503");
    state.expiry.store(0, Ordering::SeqCst);
    assert_eq!(expect_task(resumed.send(poll(&task))), task);
}
