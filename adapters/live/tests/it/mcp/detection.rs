//! Finding the revision over HTTP, with no more round trips than it takes.

use futures_util::future::join_all;
use serde_json::json;
use stepgraph_engine::{Cause, Update};
use stepgraph_schema::Server;

use super::rig::*;

#[test]
fn a_stateless_server_is_probed_and_listed_once() {
    let server = serve(|x| x.stateless());
    let client = Client::at(&server);
    assert_done(client.call("a"));
    let connect = [Update::Connecting, Update::Sending];
    // A call may also wait for a connection of its own.
    let updates = client.updates();
    assert!(updates == connect || updates.chunks(2).eq([&connect; 2]));
    assert_done(client.call("é"));
    let updates = client.updates();
    assert!(updates.is_empty() || updates == connect);
    client.close();

    let expected = ["server/discover", "tools/list", "tools/call", "tools/call"];
    assert_eq!(methods(&server), expected);
    let call = &received(&server, "tools/call")[1];
    assert_eq!(call.header("mcp-protocol-version"), Some("2026-07-28"));
    assert_eq!(call.header("mcp-method"), Some("tools/call"));
    assert_eq!(call.header("mcp-name"), Some("=?base64?w6k=?="));
    let meta = &message(call)["params"]["_meta"];
    assert_eq!(
        meta["io.modelcontextprotocol/protocolVersion"],
        "2026-07-28"
    );
}

#[test]
fn an_older_server_gets_a_handshake_and_a_delete() {
    let server = serve(|x| x.handshake());
    let client = Client::at(&server);
    assert_done(client.call("a"));
    client.close();

    let expected = "server/discover initialize notifications/initialized GET tools/call DELETE";
    assert_eq!(methods(&server).join(" "), expected);
    let call = &received(&server, "tools/call")[0];
    assert_eq!(call.header("mcp-protocol-version"), Some("2025-11-25"));
    assert!(!String::from_utf8_lossy(&call.body).contains("io.modelcontextprotocol"));
}

#[test]
fn any_refusal_of_the_probe_leads_to_the_handshake() {
    let refusals: [fn(&mut Exchange<'_>); 6] = [
        |x| x.result(&json!({})),
        |x| x.refuse(200, -32601, "Method not found"),
        |x| x.wire.reply(422, &[], "Unexpected message"),
        |x| x.status(202),
        |x| x.status(500),
        |x| x.wire.hang_up(),
    ];
    for refuse in refusals {
        let server = serve(move |x| match x.method.as_str() {
            "server/discover" => refuse(x),
            _ => x.handshake(),
        });
        assert_done(Client::at(&server).call("a"));
        assert_eq!(received(&server, "initialize").len(), 1);
    }
}

#[test]
fn the_revision_that_a_refusal_offers_is_used() {
    let offering = |supported: &'static str| {
        serve(move |x| match x.method.as_str() {
            "server/discover" => {
                x.error(
                    400,
                    &json!({"code": -32022, "data": {"supported": [supported]}}),
                );
            }
            _ => x.handshake(),
        })
    };
    let server = offering("2025-03-26");
    assert_done(Client::at(&server).call("a"));
    let call = &received(&server, "tools/call")[0];
    assert_eq!(call.header("mcp-protocol-version"), Some("2025-03-26"));

    let server = offering("2099-01-01");
    assert_fault(Client::at(&server).call("a"), Cause::Unusable, "2099-01-01");
    assert_eq!(methods(&server), ["server/discover"]);
}

#[test]
fn a_pinned_revision_is_not_probed_for() {
    for (pin, first) in [
        ("2026-07-28", "tools/list"),
        ("2025-06-18", "initialize"),
        ("none", "tools/call"),
    ] {
        let server = serve(move |x| match pin {
            "2025-06-18" => x.handshake(),
            _ => x.stateless(),
        });
        let mut pinned = Server::http(server.url("/mcp"));
        pinned.protocol = Some(pin.into());
        assert_done(Client::of(pinned.clone()).call("a"));
        assert_eq!(methods(&server)[0], first);

        pinned.protocol = Some("2025".into());
        assert_fault(Client::of(pinned).call("a"), Cause::Unusable, "2025-11-25");
    }
}

#[test]
fn a_gateway_that_knows_only_calls_gets_them_without_metadata() {
    let refusals: [fn(&mut Exchange<'_>); 7] = [
        |x| x.refuse(200, -32601, "Method not found"),
        |x| x.refuse(500, -32601, "Method not found"),
        |x| x.refuse(200, -32602, "unknown tool"),
        |x| x.result(&json!({"content": {}})),
        |x| x.status(404),
        |x| x.status(501),
        |x| match x.method.as_str() {
            "GET" => x.wire.hang_up(),
            _ => x.refuse(200, -32602, "unknown tool"),
        },
    ];
    for refuse in refusals {
        let server = serve(move |x| match x.method.as_str() {
            "tools/call" => x.result(&done()),
            _ => refuse(x),
        });
        let client = Client::of(Server::http(server.url("/mcp?key=a%2Fb")));
        assert_done(client.call("a"));
        assert_done(client.call("a"));
        assert_eq!(received(&server, "initialize").len(), 1);
        let call = &received(&server, "tools/call")[0];
        assert_eq!(call.target, "/mcp?key=a%2Fb");
        assert_eq!(
            message(call)["params"],
            json!({"name": "a", "arguments": {}})
        );
    }
}

#[test]
fn a_refused_handshake_is_named_when_the_call_fails_too() {
    let server = serve(|x| match x.method.as_str() {
        "initialize" => x.refuse(200, -32001, "the plan has run out"),
        _ => x.handshake(),
    });
    let client = Client::at(&server);
    assert_fault(client.call("a"), Cause::Rpc(-32000), "the plan has run out");
    client.call("a").unwrap_err();
    assert_eq!(received(&server, "initialize").len(), 2);
}

#[test]
fn a_web_page_is_sent_no_call() {
    let server = serve(|x| x.wire.reply(200, &[("Content-Type", "text/html")], "<p>Hi"));
    assert_fault(Client::at(&server).call("a"), Cause::Unusable, "a web page");
    assert_eq!(received(&server, "tools/call").len(), 0);
}

#[test]
fn a_redirect_of_the_handshake_is_remembered() {
    let server = serve(|x| match x.seen.target.as_str() {
        "/mcp" => x.wire.reply(307, &[("Location", "/mcp/")], ""),
        _ => x.handshake(),
    });
    assert_done(Client::at(&server).call("a"));
    assert_eq!(received(&server, "tools/call").len(), 1);
}

#[test]
fn requests_share_a_connection_attempt_even_if_the_first_is_dropped() {
    let (release, released) = smol::channel::bounded::<()>(1);
    let server = serve(move |x| {
        released.recv_blocking().ok();
        x.stateless();
    });
    let client = Client::at(&server);
    client.drop_call_when("a", || !server.seen().is_empty());
    assert_eq!(client.updates(), [Update::Connecting]);
    drop(release);

    let calls = (0..128).map(|_| client.begin(call("a")));
    finish(join_all(calls)).into_iter().for_each(assert_done);
    assert_eq!(received(&server, "server/discover").len(), 1);
    assert_eq!(received(&server, "tools/list").len(), 1);
    assert_eq!(received(&server, "tools/call").len(), 128);
}
