//! Streamable HTTP with a handshake: sessions, resumed streams and the server's own requests.

use serde_json::json;
use smol::channel::unbounded;
use stepgraph_engine::Cause;
use stepgraph_live::LiveTransport;
use stepgraph_schema::Server;

use super::rig::*;

#[test]
fn an_expired_session_did_not_run_the_call_and_is_renewed() {
    for status in [404, 400] {
        let first = First::default();
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" if first.time() => x.refuse(status, -32000, "No valid session ID"),
            _ => x.handshake(),
        });
        let client = Client::at(&server);
        assert_fault(client.call("a"), Cause::NotSent, "session has expired");
        assert_eq!(received(&server, "tools/call").len(), 1);
        assert_done(client.call("a"));
        let handshakes = received(&server, "initialize");
        assert_eq!(handshakes[1].header("mcp-session-id"), None);
        assert_eq!(received(&server, "server/discover").len(), 1);
    }
}

#[test]
fn a_tool_that_speaks_of_its_own_session_is_not_called_again() {
    let codes = [-32000, -32001, -32600, -32602, -32603];
    let cases = [200, 400, 404].map(|status| codes.map(|code| (status, code)));
    for (status, code) in cases.into_iter().flatten() {
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" => {
                let error = json!({"code": code, "message": "no such browser session"});
                let body = json!({"jsonrpc": "2.0", "id": x.message["id"], "error": error});
                x.wire.reply(status, &[], body.to_string());
            }
            _ => x.handshake(),
        });
        assert_fault(Client::at(&server).call("a"), Cause::Rpc(code), "browser");
    }
}

#[test]
fn a_result_under_an_error_status_leaves_the_call_in_doubt() {
    for status in [400, 404, 422] {
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" => x.wire.reply(status, &[], x.response(&done()).to_string()),
            _ => x.handshake(),
        });
        assert_fault(Client::at(&server).call("a"), Cause::Protocol, "done");
    }
}

#[test]
fn the_expiries_of_the_sdks_are_known_whatever_id_they_carry() {
    let no_session = "Bad Request: No valid session ID provided";
    for (status, code, message, id) in [
        (400, -32000, no_session, None),
        (400, -32000, no_session, Some(json!(null))),
        (404, -32001, "Session not found", Some(json!(null))),
        (
            404,
            -32600,
            "Session not found",
            Some(json!("server-error")),
        ),
    ] {
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" | "ping" => {
                let id = id.as_ref().unwrap_or(&x.message["id"]);
                let error = json!({"code": code, "message": message});
                let body = json!({"jsonrpc": "2.0", "id": id, "error": error});
                x.wire.reply(status, &[], body.to_string());
            }
            _ => x.handshake(),
        });
        assert_fault(Client::at(&server).call("a"), Cause::NotSent, "expired");
    }
}

#[test]
fn an_expiry_with_the_requests_id_renews_the_session_but_proves_nothing() {
    for (status, code, message) in [
        (404, -32001, "Session not found"),
        (404, -32602, "Unknown session"),
        (404, -32000, "Not Found"),
        (400, -32600, "Invalid session ID"),
    ] {
        for (request, cause) in [
            (repeatable_call("b"), Cause::Lost),
            (call("b"), Cause::Rpc(code)),
        ] {
            let server = serve(move |x| match x.params()["name"].as_str() {
                Some("b") => x.fail(status, code, message),
                _ => x.handshake(),
            });
            let client = Client::at(&server);
            assert_done(client.call("a"));
            assert_fault(client.send(request), cause, message);
            assert_done(client.call("a"));
            let is_renewed = status == 404 || cause == Cause::Lost;
            assert_eq!(
                received(&server, "initialize").len(),
                1 + usize::from(is_renewed)
            );
            assert_eq!(received(&server, "tools/call").len(), 3);
        }
    }
}

#[test]
fn a_tools_own_404_is_final_in_the_next_session() {
    let server = serve(|x| match x.params()["name"].as_str() {
        Some("b") => x.fail(404, -32000, "no such job"),
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    assert_done(client.call("a"));
    assert_fault(client.send(repeatable_call("b")), Cause::Lost, "expired");
    assert_fault(
        client.send(repeatable_call("b")),
        Cause::Rpc(-32000),
        "no such job",
    );
}

#[test]
fn a_server_without_a_route_for_get_keeps_its_session() {
    let server = serve(|x| match x.method.as_str() {
        "GET" => x.wire.reply(404, &[], "Cannot GET /mcp"),
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    for _ in 0..3 {
        assert_done(client.call("a"));
    }
    assert_eq!(received(&server, "initialize").len(), 1);
}

/// A server that breaks off each call's stream inside its second event.
fn server_cutting_streams(
    resume: impl Fn(&mut Exchange<'_>) + Send + Sync + 'static,
) -> crate::loopback::Loopback {
    serve(
        move |x| match (x.method.as_str(), x.seen.header("last-event-id")) {
            ("tools/call", _) => {
                let id = x.message["id"].clone();
                x.stream();
                x.wire.write(format!(
                    "id: {id}\nretry: 1\ndata:\n\nid: cut\ndata: {{\"jsonrpc\":"
                ));
                x.wire.hang_up();
            }
            ("GET", Some(_)) => resume(x),
            _ => x.handshake(),
        },
    )
}

#[test]
fn a_broken_stream_is_resumed_without_a_second_post() {
    let first = First::default();
    let server = server_cutting_streams(move |x| {
        if first.time() {
            return x.status(503);
        }
        let id = x.seen.header("last-event-id");
        x.stream();
        x.event(&json!({"id": id, "result": done()}));
    });
    assert_done(Client::at(&server).call("a"));
    assert_eq!(received(&server, "tools/call").len(), 1);
}

#[test]
fn a_stream_that_cannot_be_resumed_leaves_the_call_in_doubt() {
    for status in [401, 404, 405, 429] {
        let server = server_cutting_streams(move |x| x.status(status));
        assert_fault(
            Client::at(&server).call("a"),
            Cause::Lost,
            "could not be resumed",
        );
        assert_eq!(received(&server, "tools/call").len(), 1);
    }
}

#[test]
fn the_servers_requests_are_answered_during_a_call() {
    let (answers, answered) = unbounded();
    let server = serve(move |x| match x.method.as_str() {
        "tools/call" => {
            let schema = json!({"properties": {"size": {"default": 3}}});
            x.stream();
            // Its ids are its own, and may equal ours.
            for method in ["ping", "roots/list", "elicitation/create"] {
                let params = json!({"requestedSchema": schema});
                x.event(&json!({"id": x.message["id"], "method": method, "params": params}));
                answered.recv_blocking().unwrap();
            }
            x.event(&x.response(&done()));
        }
        "answer" => {
            x.handshake();
            answers.send_blocking(()).unwrap();
        }
        _ => x.handshake(),
    });
    assert_done(Client::at(&server).call("a"));
    let answers: Vec<_> = received(&server, "answer").iter().map(message).collect();
    assert_eq!(answers[0]["result"], json!({}));
    assert_eq!(answers[1]["error"]["code"], -32601);
    assert_eq!(answers[2]["result"]["content"], json!({"size": 3}));
}

#[test]
fn the_get_stream_is_answered_and_reopened_when_needed() {
    let server = serve(|x| match x.method.as_str() {
        "GET" => {
            x.stream();
            x.event(&json!({"id": "p", "method": "ping"}));
        }
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    finish(until(|| {
        assert_done(client.call("a"));
        received(&server, "answer").len() >= 2
    }));
    assert_eq!(message(&received(&server, "answer")[0])["id"], "p");
}

#[test]
fn a_dropped_call_is_cancelled_before_the_session_ends() {
    let server = serve(|x| match x.method.as_str() {
        "tools/call" | "DELETE" => x.wire.wait_for_hang_up(),
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    client.drop_call_when("a", || !received(&server, "tools/call").is_empty());
    client.close();
    drop(client);

    finish(until(|| {
        !received(&server, "notifications/cancelled").is_empty()
    }));
    let cancellation = message(&received(&server, "notifications/cancelled")[0]);
    let call = message(&received(&server, "tools/call")[0]);
    assert_eq!(cancellation["params"]["requestId"], call["id"]);
}

#[test]
fn a_session_that_answers_nothing_any_more_is_replaced() {
    let server = serve(|x| match x.method.as_str() {
        "tools/call" if x.params()["name"] == "mute" => x.stream(),
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    for _ in 0..3 {
        assert_fault(client.call("mute"), Cause::Lost, "ended before the reply");
    }
    assert_eq!(received(&server, "initialize").len(), 1);
    assert_done(client.call("a"));
    assert_eq!(received(&server, "initialize").len(), 2);
}

#[test]
fn a_question_that_the_server_withdraws_is_dropped() {
    let (open, closed) = unbounded::<()>();
    let open = std::sync::Mutex::new(Some(open));
    let heard = closed.clone();
    let server = serve(move |x| match x.method.as_str() {
        "tools/call" => {
            x.stream();
            x.event(&json!({"id": "q", "method": "elicitation/create"}));
            heard.recv_blocking().unwrap();
            x.event(&json!({"method": "notifications/cancelled", "params": {"requestId": "q"}}));
            x.event(&x.response(&done()));
        }
        _ => x.handshake(),
    });
    let transport = LiveTransport::new().server(NAME, Server::http(server.url("/mcp")));
    let client = Client::with(transport.on_elicit(move |_| {
        let open = open.lock().unwrap().take().unwrap();
        async move {
            open.send(()).await.unwrap();
            std::future::pending().await
        }
    }));
    assert_done(client.call("a"));
    finish(closed.recv()).unwrap_err();
}
