//! `headersHelper`, for an API and for an MCP server.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::json;
use stepgraph_engine::{Cause, Request, Update};
use stepgraph_live::LiveTransport;
use stepgraph_schema::Server;
use tempfile::NamedTempFile;

use super::{Api, accepting, requests, submit};
use crate::loopback::{Loopback, ReceivedRequest};
use crate::mcp::rig::{Client, assert_fault, finish, serve};

/// A helper whose token ends in the number of its runs, and a server's idea of that number.
#[derive(Clone)]
struct Tokens {
    runs: Arc<NamedTempFile>,
    valid: Arc<AtomicUsize>,
}

impl Tokens {
    fn new() -> Self {
        Self {
            runs: Arc::new(NamedTempFile::new().unwrap()),
            valid: Arc::new(1.into()),
        }
    }

    fn helper(&self) -> String {
        let runs = self.runs.path().display();
        format!(
            r#"echo >> '{runs}'; printf '{{"Authorization": "Bearer minted-%d"}}' $(wc -l < '{runs}')"#
        )
    }

    fn runs(&self) -> usize {
        fs::read(&*self.runs).unwrap().len()
    }

    fn require(&self, number: usize) {
        self.valid.store(number, Ordering::SeqCst);
    }

    fn accepts(&self, seen: &ReceivedRequest) -> bool {
        let valid = format!("Bearer minted-{}", self.valid.load(Ordering::SeqCst));
        seen.header("authorization") == Some(&valid)
    }

    fn api(&self) -> (Loopback, Api) {
        let tokens = self.clone();
        let server = Loopback::start(move |seen, wire| match tokens.accepts(seen) {
            true if seen.target.starts_with("/v1/see?") => {
                tokens.valid.fetch_add(1, Ordering::SeqCst);
                wire.reply(303, &[("Location", "/v1/other")], "");
            }
            accepts => {
                let status = if accepts { 200 } else { 401 };
                wire.reply(
                    status,
                    &[],
                    seen.header("authorization").unwrap_or_default(),
                );
            }
        });
        let api = Api::with(&server, json!({"headersHelper": self.helper()}));
        (server, api)
    }
}

#[test]
fn concurrent_calls_share_one_run_and_one_renewal() {
    let tokens = Tokens::new();
    let (server, api) = tokens.api();
    assert_eq!(tokens.runs(), 0);
    for (runs, sent) in [(1, 8), (2, 24)] {
        tokens.require(runs);
        let calls = (0..8).map(|_| api.client.begin(api.request(&submit())));
        for reply in finish(join_all(calls)) {
            let shown = format!("{:?}", reply.unwrap());
            assert!(
                shown.contains("Number(200)") && !shown.contains("minted"),
                "{shown}"
            );
        }
        assert_eq!(tokens.runs(), runs);
        assert!(server.seen().len() <= sent);
    }
}

#[test]
fn a_refused_call_is_sent_only_once_more() {
    let tokens = Tokens::new();
    let (server, api) = tokens.api();
    tokens.require(0);
    let response = api.response(submit());
    assert_eq!(
        (&response["status"], &response["body"]),
        (&json!(401), &json!("***"))
    );
    assert_eq!((tokens.runs(), server.seen().len()), (2, 2));
}

#[test]
fn a_401_after_a_redirect_repeats_the_get_and_not_the_submit() {
    let (server, api) = Tokens::new().api();
    assert_eq!(
        api.response(json!({"method": "POST", "url": "/see"}))["status"],
        200
    );
    assert_eq!(
        requests(&server),
        ["POST /v1/see", "GET /v1/other", "GET /v1/other"]
    );
}

#[test]
fn a_helpers_failure_sends_nothing_and_shows_no_output() {
    for (helper, problem) in [
        ("echo s3cret; echo s3cret >&2; exit 3", "exit status: 3"),
        ("echo s3cret", "must print a JSON object"),
        (r#"echo '{"A": ["s3cret"]}'"#, "not a string"),
        (r#"printf %s '{"A": "s3cret\nB: 1"}'"#, "cannot be sent"),
        ("yes s3cret", "more than 64 KiB"),
    ] {
        let server = accepting();
        let api = Api::with(&server, json!({"headersHelper": helper}));
        let fault = assert_fault(api.send(submit()), Cause::Auth, problem);
        assert!(!fault.message.contains("s3cret") && server.seen().is_empty());
        assert_eq!(api.client.updates()[0], Update::Connecting);
    }
}

#[test]
fn another_origin_does_not_start_the_helper() {
    let tokens = Tokens::new();
    let foreign = Loopback::start(|_, wire| wire.reply(401, &[], ""));
    tokens.api().1.response(json!({"url": foreign.url("/")}));
    assert_eq!((tokens.runs(), foreign.seen().len()), (0, 1));
}

#[test]
fn an_mcp_servers_token_is_renewed_too() {
    let tokens = Tokens::new();
    let gate = tokens.clone();
    let loopback = serve(move |x| match x.method.as_str() {
        _ if !gate.accepts(x.seen) => {
            x.wire
                .reply(401, &[], x.seen.header("authorization").unwrap())
        }
        "tools/call" => x.result(&json!({"content": []})),
        _ => x.stateless(),
    });
    let mut server = Server::http(loopback.url("/mcp"));
    server.headers_helper = Some(tokens.helper());
    let client = Client::with(LiveTransport::new().server("s", server));
    let call = || client.send(Request::call("s", "tool", json!({})));
    for runs in [1, 2] {
        tokens.require(runs);
        call().unwrap();
        assert_eq!(tokens.runs(), runs);
    }
    tokens.require(0);
    assert!(
        !assert_fault(call(), Cause::Auth, "401")
            .message
            .contains("minted")
    );
}
