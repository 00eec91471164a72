//! The HTTP+SSE transport of 2024-11-05.

use std::time::Duration;

use serde_json::{Value, json};
use smol::channel::unbounded;
use stepgraph_engine::{Cause, Update};
use stepgraph_schema::{Endpoint, Server};

use super::rig::*;
use crate::loopback::Loopback;

/// Its tool `quit` closes the stream instead of replying.
fn legacy_server(endpoint: String) -> Loopback {
    let (replies, queue) = unbounded::<Option<Value>>();
    serve(move |x| {
        let result = match (x.method.as_str(), x.seen.target.as_str()) {
            ("GET", _) => {
                x.stream();
                x.wire
                    .write(format!("event: endpoint\ndata: {endpoint}\n\n"));
                while let Ok(Some(reply)) = queue.recv_blocking() {
                    x.event(&reply);
                }
                return;
            }
            (_, "/mcp") => return x.status(405),
            ("initialize", _) => Some(json!({"protocolVersion": "2024-11-05"})),
            ("tools/call", _) => (x.params()["name"] != "quit").then(done),
            _ => return x.status(202),
        };
        x.status(202);
        replies
            .send_blocking(result.map(|result| x.response(&result)))
            .unwrap();
    })
}

fn client_configured_for_sse(server: &Loopback) -> Client {
    let mut configured = Server::http(server.url("/mcp"));
    if let Endpoint::Http(endpoint) = &mut configured.endpoint {
        endpoint.sse = true;
    }
    Client::of(configured)
}

#[test]
fn it_is_detected_and_opened_again_after_its_stream_ends() {
    let server = legacy_server("/message?session=1".into());
    let client = Client::at(&server);
    assert_done(client.call("a"));
    assert_eq!(
        received(&server, "tools/call")[0].target,
        "/message?session=1"
    );
    assert_fault(client.call("quit"), Cause::Lost, "closed its stream");
    assert_done(client.call("a"));
    assert_eq!(received(&server, "GET").len(), 2);
}

#[test]
fn a_configuration_that_names_it_tries_it_first() {
    let old = legacy_server("message".into());
    assert_done(client_configured_for_sse(&old).call("a"));
    let expected = [
        "GET",
        "initialize",
        "notifications/initialized",
        "tools/call",
    ];
    assert_eq!(methods(&old), expected);

    let streamable = serve(|x| x.handshake());
    assert_done(client_configured_for_sse(&streamable).call("a"));
}

#[test]
fn an_endpoint_on_another_origin_is_refused() {
    let other = serve(|x| x.status(202));
    let server = legacy_server(other.url("/message"));
    assert_fault(
        Client::at(&server).call("a"),
        Cause::Unusable,
        "another origin",
    );
    assert_eq!(other.seen().len(), 0);
}

#[test]
fn after_a_pause_only_a_repeatable_call_reuses_a_connection() {
    let (legacy, streamable) = (legacy_server("message".into()), serve(|x| x.stateless()));
    for server in [legacy, streamable] {
        let client = Client::at(&server);
        let reconnects = |request| {
            std::thread::sleep(Duration::from_millis(250));
            client.updates();
            assert_done(client.send(request));
            client.updates().contains(&Update::Connecting)
        };
        assert!(reconnects(call("a")));
        // On a busy machine the idle connection may expire, so there are several tries.
        assert!((0..5).any(|_| !reconnects(repeatable_call("a"))));
        assert!(reconnects(call("a")));
    }
}
