//! What follows a redirect, and what the machine is told about a call that was redirected.

use std::net::TcpListener;

use serde_json::json;
use stepgraph_engine::{Cause, Update};

use super::{Api, accepting, merged, requests, submit};
use crate::loopback::Loopback;
use crate::mcp::rig::assert_fault;

/// `/v1/jobs` redirects to `location`.
fn redirecting(status: u16, location: &str) -> Loopback {
    let location = location.to_owned();
    Loopback::start(
        move |seen, wire| match seen.target.starts_with("/v1/jobs?") {
            true => wire.reply(status, &[("Location", &location)], ""),
            false => wire.reply(200, &[], "{}"),
        },
    )
}

#[test]
fn a_submit_is_followed_by_a_get_or_moves_whole() {
    for (status, method) in [
        (301, "GET"),
        (302, "GET"),
        (303, "GET"),
        (307, "POST"),
        (308, "POST"),
    ] {
        let server = redirecting(status, "jobs/1");
        let response = Api::at(&server).response(submit());
        assert_eq!(
            requests(&server),
            ["POST /v1/jobs", &format!("{method} /v1/jobs/1")]
        );
        let (second, is_get) = (&server.seen()[1], method == "GET");
        assert_eq!(second.body.is_empty(), is_get);
        assert_eq!(second.header("content-type").is_none(), is_get);
        assert_eq!(response["redirected"] == true, is_get);
        assert_eq!(response["url"], server.url("/v1/jobs/1"));
    }
}

#[test]
fn an_unsafe_call_is_never_sent_twice() {
    let unsafe_get = json!({"url": "/jobs", "idempotent": false});
    for (step, status, location, cause) in [
        (&unsafe_get, 302, "/v1/jobs?again", Cause::Lost),
        (&unsafe_get, 303, "/v1/jobs", Cause::Lost),
        (&submit(), 301, "/v1/jobs/", Cause::Lost),
        (&submit(), 307, "/v1/jobs", Cause::Unusable),
    ] {
        let server = redirecting(status, location);
        assert_fault(Api::at(&server).send(step.clone()), cause, "redirects to");
        assert_eq!(server.seen().len(), 1);
    }
}

#[test]
fn a_body_does_not_follow_to_another_origin() {
    let other = accepting();
    let server = redirecting(307, &other.url("/jobs"));
    let api = Api::with(&server, json!({"origins": [other.url("")]}));
    assert_fault(api.send(submit()), Cause::Unusable, "another origin");
    assert!(other.seen().is_empty());
}

#[test]
fn any_failure_after_a_submits_303_leaves_a_doubt() {
    // It never accepts TLS: the handshake fails before any request is sent.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let broken = format!("https://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for location in [&broken, "ftp://files.test/a"] {
        let api = Api::at(&redirecting(303, location));
        assert_fault(api.send(submit()), Cause::Lost, "was redirected");
        assert_eq!(api.client.updates(), [Update::Connecting, Update::Sending]);
        let repeatable = merged(submit(), &json!({"idempotent": true}));
        assert_fault(api.send(repeatable), Cause::Lost, "was redirected");
        let fetch = api.send(json!({"url": "/jobs"})).unwrap_err();
        assert!(
            matches!(fetch.cause, Cause::NotSent | Cause::Unusable),
            "{fetch:?}"
        );
    }
}

#[test]
fn an_accepted_redirect_is_the_reply() {
    let server = redirecting(303, "/v1/jobs/1");
    let response = Api::at(&server).response(merged(submit(), &json!({"acceptStatus": [303]})));
    assert_eq!(response["headers"]["location"], "/v1/jobs/1");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_loop_ends() {
    let outcome = Api::at(&redirecting(302, "/v1/jobs")).send(json!({"url": "/jobs"}));
    assert_fault(outcome, Cause::Unusable, "probably a loop");
}
