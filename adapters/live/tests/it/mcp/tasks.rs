//! Both forms of tasks.

use std::time::Duration;

use serde_json::json;
use stepgraph_engine::{Cause, Reply};

use super::rig::*;
use crate::loopback::Loopback;

/// Its tasks are in the state that their id names.
fn stateless_server() -> Loopback {
    serve(|x| {
        let id = x.params()["taskId"].clone();
        let question = json!({"method": "elicitation/create", "params": {"message": "Sure?"}});
        match x.method.as_str() {
            "tools/call" => x.result(&json!({
                "resultType": "task", "taskId": "t", "status": "working", "pollIntervalMs": 1500,
            })),
            "tasks/get" if id == "gone" => x.refuse(400, -32602, "unknown task"),
            "tasks/get" => x.result(&json!({
                "taskId": id, "status": id, "statusMessage": "Busy", "result": done(),
                "error": {"code": -32603, "message": "quota"}, "inputRequests": {"k": question},
            })),
            "tasks/update" => x.result(&json!({})),
            _ => x.stateless(),
        }
    })
}

#[test]
fn a_call_may_become_a_task() {
    let server = stateless_server();
    let task = Reply::task("t", "working", Some(Duration::from_millis(1500)));
    assert_eq!(Client::at(&server).call("a"), Ok(task));
    let meta = message(&received(&server, "tools/call")[0])["params"]["_meta"].take();
    let extensions = &meta["io.modelcontextprotocol/clientCapabilities"]["extensions"];
    assert_eq!(extensions, &json!({"io.modelcontextprotocol/tasks": {}}));
}

#[test]
fn a_fresh_connection_polls_a_task_in_one_request() {
    let server = stateless_server();
    let client = Client::at(&server);
    assert_eq!(
        client.poll_task("working"),
        Ok(Reply::task("working", "Busy", None))
    );
    assert_done(client.poll_task("completed"));
    assert_eq!(
        methods(&server),
        ["server/discover", "tasks/get", "tasks/get"]
    );
    assert_eq!(server.seen()[1].header("mcp-name"), Some("working"));

    assert_fault(client.poll_task("failed"), Cause::Failed, "quota");
    assert_fault(
        client.poll_task("cancelled"),
        Cause::Failed,
        "was cancelled",
    );
    assert_fault(client.poll_task("gone"), Cause::Failed, "has expired");
}

#[test]
fn a_tasks_question_is_answered_once() {
    let server = stateless_server();
    let client = Client::at(&server);
    for _ in 0..3 {
        assert!(matches!(
            client.poll_task("input_required"),
            Ok(Reply::Task(_))
        ));
    }
    let updates = received(&server, "tasks/update");
    assert_eq!(updates.len(), 1);
    let answers = &message(&updates[0])["params"]["inputResponses"];
    assert_eq!(answers, &json!({"k": {"action": "decline"}}));
}

/// Its tools support tasks as their name says, and its tasks are in the state that their id names.
fn handshake_server() -> Loopback {
    serve(|x| {
        let id = x.params()["taskId"].clone();
        let tool = |name| json!({"name": name, "execution": {"taskSupport": name}});
        let tools = ["required", "optional", "forbidden"].map(tool);
        match x.method.as_str() {
            "tools/list" => x.result(&json!({"tools": tools})),
            "tools/call" if x.params()["task"].is_object() => x.result(&json!({
                "task": {"taskId": "t", "status": "working", "pollInterval": 500},
            })),
            "tasks/get" => x.result(&json!({"taskId": id, "status": id})),
            "tasks/result" if id == "failed" => x.refuse(200, -32603, "quota"),
            "tasks/result" => x.result(&done()),
            _ => x.handshake_with(&json!({"tasks": {"requests": {"tools": {"call": {}}}}})),
        }
    })
}

/// Journals store the session in this form.
fn working_in_session(interval: Option<Duration>, id: &str) -> Reply {
    let mut reply = Reply::task(id, "working", interval);
    if let Reply::Task(task) = &mut reply {
        task.session = Some("2025-11-25 s-1".into());
    }
    reply
}

#[test]
fn the_older_form_is_asked_for_where_a_tool_supports_it() {
    let server = handshake_server();
    let client = Client::at(&server);
    let task = working_in_session(Some(Duration::from_millis(500)), "t");
    assert_eq!(client.call("required"), Ok(task.clone()));
    assert_eq!(client.call("optional"), Ok(task));
    assert_done(client.call("forbidden"));
    assert_eq!(received(&server, "tools/list").len(), 1);
}

#[test]
fn the_older_form_fetches_the_outcome_once_there_is_one() {
    let server = handshake_server();
    let client = Client::at(&server);
    assert_eq!(
        client.poll_task("working"),
        Ok(working_in_session(None, "working"))
    );
    assert_eq!(received(&server, "tasks/result").len(), 0);
    assert_done(client.poll_task("completed"));
    assert_done(client.poll_task("input_required"));
    assert_fault(client.poll_task("failed"), Cause::Failed, "quota");
}

#[test]
fn a_failed_tasks_reason_is_shown_wherever_it_is() {
    const REASON: &str = "out of credit";
    let result = |is_error, text: &str| json!({"isError": is_error, "content": [{"type": "text", "text": text}]});
    let vague = json!({"code": -32603, "message": "Internal error"});
    let tasks = [
        json!({"status": "failed", "statusMessage": REASON, "error": vague}),
        json!({"status": "failed", "statusMessage": REASON, "result": {"isError": true}}),
        json!({"status": "failed", "statusMessage": REASON, "result": result(true, "Failed")}),
        json!({"status": "completed", "statusMessage": REASON, "result": result(true, "")}),
        json!({"status": "failed", "result": result(true, REASON)}),
        json!({"status": "failed", "statusMessage": "Failed", "result": result(false, REASON)}),
        json!({"status": "failed", "statusMessage": REASON, "result": result(true, REASON)}),
        json!({"status": "failed", "result": {"structuredContent": {"why": REASON}}}),
    ];
    for (task, is_stateless) in tasks.iter().flat_map(|task| [(task, true), (task, false)]) {
        let mut status = task.clone();
        let (result, error) = (status["result"].clone(), status["error"].clone());
        if !is_stateless {
            status
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key.starts_with("status"));
        }
        let server = serve(move |x| match x.method.as_str() {
            "tasks/get" => x.result(&status),
            "tasks/result" if result.is_null() => x.error(200, &error),
            "tasks/result" => x.result(&result),
            _ if is_stateless => x.stateless(),
            _ => x.handshake(),
        });
        let shown = match Client::at(&server).poll_task("t") {
            Ok(Reply::Result(result)) if result["isError"] == true => result.to_string(),
            outcome => assert_fault(outcome, Cause::Failed, "failed").message,
        };
        assert_eq!(shown.matches(REASON).count(), 1, "{task}: {shown}");
    }
}
