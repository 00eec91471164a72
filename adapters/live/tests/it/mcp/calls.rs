//! What happens within a call in the 2026-07-28 revision, and the list of tools.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Map, Value, json};
use stepgraph_engine::{Cause, FileName, Reply, Request, Target, Update};
use stepgraph_live::{Answer, LiveTransport};
use stepgraph_schema::Server;

use super::rig::*;

#[test]
fn progress_in_a_stream_is_reported_as_text() {
    let server = serve_calls(|x| {
        let token = &x.params()["_meta"]["progressToken"];
        let params = json!({"progressToken": token, "progress": 1.5, "total": 4, "message": "Hm"});
        x.stream();
        x.wire.write(": keep-alive\n\ndata: not a message\n\n");
        x.event(&json!({"method": "notifications/progress", "params": params}));
        x.event(&x.response(&done()));
    });
    let client = Client::at(&server);
    assert_done(client.call("a"));
    let last = client.updates().pop();
    assert_eq!(last, Some(Update::Message("Hm (1.5/4)".into())));
}

#[test]
fn a_reply_counts_without_the_blank_line_and_without_the_streams_end() {
    let unterminated = serve_calls(|x| {
        x.stream();
        x.wire.write(format!("data: {}", x.response(&done())));
    });
    assert_done(Client::at(&unterminated).call("a"));
    let left_open = serve_calls(|x| {
        x.stream();
        x.event(&x.response(&done()));
        x.wire.wait_for_hang_up();
    });
    let client = Client::at(&left_open);
    assert_done(client.call("a"));
    assert_done(client.call("a"));
}

#[test]
fn numbers_go_and_come_as_serde_json_holds_them() {
    let text = r#"{"a":9007199254740993,"b":18446744073709551617,"c":"007"}"#;
    let numbers: Value = serde_json::from_str(text).unwrap();
    let server = serve_calls(move |x| {
        let body = format!(r#"{{"id":{},"result":{text}}}"#, x.message["id"]);
        x.wire.reply(200, &[], body);
    });
    let reply = Client::at(&server).send(Request::call(NAME, "a", numbers.clone()));
    assert_eq!(reply, Ok(Reply::result(numbers.clone())));
    let sent = received(&server, "tools/call").remove(0).body;
    assert!(
        String::from_utf8(sent)
            .unwrap()
            .contains(&numbers.to_string())
    );
}

#[test]
fn dropping_a_call_closes_its_response() {
    let closed = Arc::new(AtomicBool::new(false));
    let flag = closed.clone();
    let server = serve_calls(move |x| {
        x.wire.wait_for_hang_up();
        flag.store(true, Ordering::SeqCst);
    });
    let client = Client::at(&server);
    client.drop_call_when("a", || !received(&server, "tools/call").is_empty());
    finish(until(|| closed.load(Ordering::SeqCst)));
    client.close();
    assert_eq!(methods(&server).last().unwrap(), "tools/call");
}

fn tool(name: &str, header: &str) -> Value {
    let region = json!({"type": "string", "x-mcp-header": header});
    json!({"name": name, "inputSchema": {"properties": {"region": region}}})
}

#[test]
fn header_params_are_sent_and_a_changed_one_is_picked_up() {
    let first = First::default();
    let server = serve(move |x| match x.method.as_str() {
        "tools/list" => {
            let header = if first.time() { "Old" } else { "New" };
            x.result(&json!({"tools": [tool("a", header)]}));
        }
        "tools/call" if x.seen.header("mcp-param-new") != Some("eu") => {
            x.refuse(400, -32020, "header mismatch");
        }
        _ => x.stateless(),
    });
    let client = Client::at(&server);
    assert_done(client.send(Request::call(NAME, "a", json!({"region": "eu"}))));
    let calls = received(&server, "tools/call");
    assert_eq!(calls.len(), 2);
    assert_eq!(calls[0].header("mcp-param-old"), Some("eu"));

    assert_fault(client.call("a"), Cause::Rpc(-32020), "header mismatch");
    assert_eq!(received(&server, "tools/call").len(), 3);
}

#[test]
fn every_page_is_listed_but_no_tool_with_an_invalid_header_param() {
    let server = serve(
        |x| match (x.method.as_str(), x.params()["cursor"].as_str()) {
            ("tools/list", None) => x.result(&json!({"tools": [tool("a", "A")], "nextCursor": ""})),
            ("tools/list", _) => x.result(&json!({"tools": [tool("b", "B"), tool("c", "C D")]})),
            _ => x.stateless(),
        },
    );
    let client = Client::at(&server);
    let list = finish(client.transport.list_tools(NAME)).unwrap();
    assert_eq!(list.tools, [tool("a", "A"), tool("b", "B")]);
    assert!(list.warnings[0].contains("`c`"), "{list:?}");
    assert_fault(client.call("c"), Cause::Unusable, "x-mcp-header");
    assert_eq!(
        methods(&server),
        ["server/discover", "tools/list", "tools/list"]
    );
}

#[test]
fn an_endless_list_is_an_error_that_does_not_stop_calls() {
    let server = serve(|x| match x.method.as_str() {
        "tools/list" => x.result(&json!({"tools": [], "nextCursor": "again"})),
        _ => x.stateless(),
    });
    let client = Client::at(&server);
    let fault = finish(client.transport.list_tools(NAME)).unwrap_err();
    assert!(fault.message.contains("same cursor"), "{fault}");
    assert_done(client.call("a"));
}

#[test]
fn questions_go_to_the_hook_and_the_answers_into_a_new_round() {
    let server = serve_calls(|x| {
        let fields = json!({"name": {"type": "string"}, "size": {"default": 3}});
        let schema = json!({"properties": fields, "required": ["name"]});
        let params = json!({"message": "Name?", "requestedSchema": schema});
        let asked = json!({"k": {"method": "elicitation/create", "params": params}});
        let asking =
            json!({"resultType": "input_required", "inputRequests": asked, "requestState": "s"});
        let answered = x.params().get("inputResponses").is_some();
        x.result(&if answered { done() } else { asking });
    });
    let last_round = || message(&received(&server, "tools/call").pop().unwrap())["params"].take();

    let unattended = Client::at(&server);
    assert_done(unattended.call("a"));
    assert_eq!(
        last_round()["inputResponses"],
        json!({"k": {"action": "decline"}})
    );
    assert_eq!(
        unattended.warnings(),
        ["server `s`: declined its question: Name?"]
    );

    let transport = LiveTransport::new()
        .server(NAME, Server::http(server.url("/mcp")))
        .on_elicit(|q| async {
            Answer::Accept(Map::from_iter([("name".into(), q.message.into())]))
        });
    assert_done(Client::with(transport).call("a"));
    let content = &last_round()["inputResponses"]["k"]["content"];
    assert_eq!(content, &json!({"name": "Name?", "size": 3}));
    assert_eq!(last_round()["requestState"], "s");
}

#[test]
fn rounds_are_limited_and_so_is_what_can_be_asked() {
    let server = serve_calls(|x| {
        let method = x.params()["name"].clone();
        x.result(
            &json!({"resultType": "input_required", "inputRequests": {"k": {"method": method}}}),
        );
    });
    let client = Client::at(&server);
    assert_fault(
        client.call("elicitation/create"),
        Cause::Failed,
        "10 rounds",
    );
    assert_eq!(received(&server, "tools/call").len(), 11);
    assert_fault(client.call("roots/list"), Cause::Failed, "`roots/list`");
}

#[test]
fn a_resource_is_read_without_listing_tools() {
    let contents = || json!({"contents": [{"uri": "a://b", "text": "c"}]});
    let server = serve(move |x| match x.seen.header("mcp-name") {
        Some("a://b") => x.result(&contents()),
        _ => x.stateless(),
    });
    let reply = Client::at(&server).send(Request::resource(NAME, "a://b"));
    assert_eq!(reply, Ok(Reply::result(contents())));
    assert_eq!(methods(&server), ["server/discover", "resources/read"]);
}

#[test]
fn a_call_can_be_spawned_on_tokio() {
    let server = serve(|x| x.handshake());
    let client = Client::at(&server);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let task = runtime.spawn(async move {
        let outcome = client.begin(call("a")).await;
        client.transport.close().await;
        outcome
    });
    assert_done(runtime.block_on(task).unwrap());
}

#[test]
fn a_setting_counts_though_the_transport_was_used_before() {
    let folder = tempfile::tempdir().unwrap();
    let target = Target::new("a".into(), FileName::Chosen("a".into()), None, "k".into());
    let server = serve(|x| x.stateless());
    let transport = Client::at(&server).transport.base_dir(folder.path());
    transport.check_output(&target).unwrap();
    finish(transport.list_tools(NAME)).unwrap();

    let later = folder.path().join("later");
    let client = Client::with(
        transport
            .base_dir(&later)
            .on_elicit(|_| async { Answer::Cancel }),
    );
    client.send(Request::save(b"x"[..].into(), target)).unwrap();
    assert!(later.join("a").exists());
    assert_done(client.call("a"));
    assert_eq!(received(&server, "server/discover").len(), 2);
}

#[test]
fn pythons_nan_is_read_as_null_in_a_body_and_in_an_event() {
    for (media_type, start) in [("application/json", ""), ("text/event-stream", "data: ")] {
        let server = serve_calls(move |x| {
            let reply = format!(
                r#"{{"id":{},"result":{{"a":NaN,"b":Infinity}}}}"#,
                x.message["id"]
            );
            x.wire.reply(
                200,
                &[("Content-Type", media_type)],
                format!("{start}{reply}\n\n"),
            );
        });
        let expected = Reply::result(json!({"a": null, "b": null}));
        assert_eq!(Client::at(&server).call("a"), Ok(expected));
    }
}
