//! A fault reports correctly whether the call may have run, and shows no credentials.

use std::time::Duration;

use serde_json::json;
use stepgraph_engine::Cause;
use stepgraph_live::LiveTransport;
use stepgraph_schema::{Endpoint, Server};

use super::rig::*;

type BadResponse = fn(&mut Exchange<'_>);

/// Each with the expected cause if it answers the call, and if it answers an earlier request.
const BAD_RESPONSES: [(BadResponse, Cause, Cause); 9] = [
    (|x| x.wire.hang_up(), Cause::Lost, Cause::NotSent),
    (|x| x.stream(), Cause::Lost, Cause::NotSent),
    (|x| x.status(503), Cause::Http(503), Cause::NotSent),
    (|x| x.status(520), Cause::Http(520), Cause::NotSent),
    (
        |x| x.refuse(502, -32000, "upstream"),
        Cause::Http(502),
        Cause::NotSent,
    ),
    (
        |x| x.refuse(429, -32000, "slow down"),
        Cause::Http(429),
        Cause::Http(429),
    ),
    (|x| x.status(402), Cause::Http(402), Cause::Http(402)),
    (|x| x.status(401), Cause::Auth, Cause::Auth),
    (|x| x.refuse(403, -32000, "no"), Cause::Auth, Cause::Auth),
];

#[test]
fn a_call_is_posted_once_whatever_comes_back() {
    let only_for_calls: [(BadResponse, Cause); 7] = [
        (|x| x.refuse(200, -32602, "bad"), Cause::Rpc(-32602)),
        (|x| x.refuse(400, -32602, "bad"), Cause::Rpc(-32602)),
        (
            |x| x.wire.reply(400, &[], r#"{"error":"bad"}"#),
            Cause::Http(400),
        ),
        (
            |x| x.wire.reply(303, &[("Location", "/mcp")], ""),
            Cause::Http(303),
        ),
        (|x| x.status(202), Cause::Protocol),
        (
            |x| x.wire.reply(200, &[], r#"{"jsonrpc":"2.0","result":None}"#),
            Cause::Protocol,
        ),
        (
            |x| x.result(&json!({"resultType": "novel"})),
            Cause::Protocol,
        ),
    ];
    let general = BAD_RESPONSES.map(|(respond, cause, _)| (respond, cause));
    for (respond, cause) in general.into_iter().chain(only_for_calls) {
        let server = serve_calls(respond);
        assert_fault(Client::at(&server).call("a"), cause, "server `s`");
        assert_eq!(received(&server, "tools/call").len(), 1);
    }
}

#[test]
fn a_fault_before_the_call_leaves_no_doubt() {
    for stage in ["server/discover", "tools/list", "initialize"] {
        for (respond, _, cause) in BAD_RESPONSES {
            let server = serve(move |x| match (x.method.as_str(), stage) {
                ("initialize", _) => respond(x),
                (method, _) if method == stage => respond(x),
                (_, "initialize") => x.handshake(),
                _ => x.stateless(),
            });
            assert_fault(Client::at(&server).call("a"), cause, "while");
            assert_eq!(received(&server, "tools/call").len(), 0);
        }
    }
}

#[test]
fn a_failed_connection_attempt_keeps_retry_after_and_is_not_cached() {
    let first = First::default();
    let server = serve(move |x| match first.time() {
        true => x.wire.reply(429, &[("Retry-After", "7")], ""),
        false => x.stateless(),
    });
    let client = Client::at(&server);
    let fault = assert_fault(client.call("a"), Cause::Http(429), "429");
    assert_eq!(fault.retry_after, Some(Duration::from_secs(7)));
    assert_done(client.call("a"));
}

#[test]
fn a_refusal_in_a_later_round_does_not_mean_that_nothing_ran() {
    let server = serve_calls(|x| match x.params().get("requestState") {
        None => x.result(&json!({"resultType": "input_required", "requestState": "half"})),
        Some(_) => x.status(429),
    });
    assert_fault(Client::at(&server).call("a"), Cause::Lost, "429");
}

#[test]
fn what_cannot_work_as_configured_is_unusable() {
    let client = Client::of(Server::http("example/mcp?key=0123456789"));
    let fault = assert_fault(client.call("a"), Cause::Unusable, "http://");
    assert!(!fault.message.contains("0123456789"));
    let unknown = Client::with(LiveTransport::new());
    assert_fault(unknown.call("a"), Cause::Unusable, "no server is named `s`");
}

#[test]
fn echoed_credentials_are_masked() {
    fn echo(x: &Exchange<'_>) -> String {
        let token = x.seen.header("authorization").unwrap();
        format!("echo {token} / {} / {}", &token[7..], x.seen.target)
    }
    let echoes: [BadResponse; 4] = [
        |x| x.wire.reply(403, &[], echo(x)),
        |x| x.refuse(200, -32602, &echo(x)),
        |x| x.error(400, &json!({"code": 1, "data": {"why": echo(x)}})),
        // The excerpt ends inside the token.
        |x| x.wire.reply(500, &[], "x".repeat(281) + &echo(x)),
    ];
    for respond in echoes {
        let server = serve_calls(respond);
        let mut configured = Server::http(server.url("/hush0123456789abcdef012345/mcp?k=hush%2F1"));
        if let Endpoint::Http(endpoint) = &mut configured.endpoint {
            endpoint.headers = vec![("Authorization".into(), "Bearer hush-token".into())];
        }
        let fault = Client::of(configured).call("a").unwrap_err();
        assert!(fault.message.contains("echo ***"), "{fault}");
        assert!(!fault.message.contains("hush"), "{fault}");
    }
}

#[test]
fn a_wrong_url_is_named_once() {
    let server = serve(|x| x.wire.reply(404, &[], "Not Found"));
    let (origin, url) = (server.url(""), server.url("/typo"));
    let transport = LiveTransport::new().server(&origin, Server::http(&url));
    let fault = finish(transport.list_tools(&origin)).unwrap_err();
    let expected = format!("{url} answered HTTP 404 Not Found; check the server's URL");
    assert_eq!(fault.message, expected);
}

#[test]
fn a_urls_password_is_masked_in_an_echoed_basic_header() {
    let server = serve(|x| {
        let echo = format!("bad {}.", x.seen.header("authorization").unwrap());
        x.wire.reply(401, &[], echo);
    });
    let url = server.url("/mcp").replace("//", "//me:p%40ssword@");
    let outcome = Client::of(Server::http(url)).call("a");
    assert_fault(outcome, Cause::Auth, "bad Basic ***.");
}

#[test]
fn a_call_does_not_follow_a_redirect_to_another_origin() {
    for status in [307, 308] {
        let other = serve(|x| x.stateless());
        let away = other.url("/mcp");
        let server = serve_calls(move |x| x.wire.reply(status, &[("Location", &away)], ""));
        let outcome = Client::at(&server).call("a");
        assert_fault(outcome, Cause::Unusable, &other.url("/mcp"));
        assert_eq!(other.seen().len(), 0);
    }
}

#[test]
fn a_refusal_shows_the_servers_words() {
    const HTML: (&str, &str) = ("Content-Type", "text/html; charset=utf-8");
    const PAGE: &str = "<style>p {}</style><h1>Sorry</h1>\n<p>No credit left</p>";
    let refusals: [fn(&mut Exchange<'_>, u16); 5] = [
        |x, status| x.wire.reply(status, &[], r#"{"detail":"No credit left"}"#),
        |x, status| x.wire.reply(status, &[HTML], "No credit left"),
        |x, status| x.wire.reply(status, &[HTML], PAGE),
        |x, status| x.refuse(status, -32000, "No credit left"),
        |x, status| x.fail(status, -32000, "No credit left"),
    ];
    for status in [402, 403, 429, 503] {
        for refuse in refusals {
            for server in [
                serve(move |x| refuse(x, status)),
                serve_calls(move |x| refuse(x, status)),
            ] {
                let message = Client::at(&server).call("a").unwrap_err().message;
                assert!(message.contains(&format!("HTTP {status}")), "{message}");
                assert!(
                    message.contains("No credit left") && !message.contains("p {}"),
                    "{message}"
                );
            }
        }
    }
}

#[test]
fn a_polls_404_outside_a_session_keeps_its_status_whatever_its_body() {
    let refusals: [BadResponse; 4] = [
        |x| x.wire.reply(404, &[], "no such job"),
        |x| x.refuse(404, -32000, "no such job"),
        |x| x.fail(404, -32602, "no such job"),
        |x| x.fail(404, -32601, "no such job"),
    ];
    for refuse in refusals {
        let outcome = Client::at(&serve_calls(refuse)).send(repeatable_call("a"));
        assert_fault(outcome, Cause::Http(404), "no such job");
    }
}
