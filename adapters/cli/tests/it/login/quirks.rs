//! Providers that demand more than the standards do, or follow them loosely.

use serde_json::json;

use super::clients::log_in_as_client;
use super::provider::{CLIENT_SECRET, OAuthServer};
use super::{call, done, log_in, logged_in};
use crate::rig::Sandbox;

#[test]
fn the_client_id_goes_in_the_form_beside_basic_unless_it_is_refused() {
    for (forbidden, sent) in [(None, Some("ci")), (Some("client_id"), None)] {
        let (server, sandbox) = (OAuthServer::start(done), Sandbox::new());
        server.state().forbidden_field = forbidden;
        log_in_as_client(&sandbox, &server, CLIENT_SECRET, &[]).exits(0);
        let form = server.state().token_requests[0].form.clone();
        assert_eq!(form.get("client_id").map(String::as_str), sent);
    }
}

#[test]
fn registration_names_the_scopes_unless_that_is_refused() {
    for (forbidden, sent) in [(None, json!("read")), (Some("scope"), json!(null))] {
        let server = OAuthServer::start(done);
        server.state().forbidden_field = forbidden;
        logged_in(&server);
        assert_eq!(server.state().registrations[0]["scope"], sent);
        assert!(!server.state().authorization.contains_key("prompt"));
    }
}

#[test]
fn offline_access_is_asked_for_with_consent() {
    let server = OAuthServer::start(done);
    let offered = ("scopes_supported", json!(["read", "offline_access"]));
    server.state().metadata.push(offered);
    logged_in(&server);
    let state = server.state();
    assert_eq!(state.authorization["scope"], "read offline_access");
    assert_eq!(state.authorization["prompt"], "consent");
    assert_eq!(state.registrations[0]["scope"], "read offline_access");
}

#[test]
fn a_loose_token_response_is_read() {
    for (field, value, token_requests) in [
        ("expires_in", json!("3600"), 1),
        ("expires_in", json!(3599.5), 1),
        ("expires_in", json!(-1), 1),
        ("expires_in", json!("0"), 2),
        ("token_type", json!(null), 1),
        ("scope", json!(["read"]), 1),
    ] {
        let server = OAuthServer::start(done);
        server.state().token_fields.push((field, value));
        let sandbox = logged_in(&server);
        server.state().token_fields.clear();
        call(&sandbox, &server).exits(0);
        assert_eq!(server.grants().len(), token_requests, "{field}");
    }
}

#[test]
fn a_refusal_under_status_200_is_shown() {
    let server = OAuthServer::start(done);
    server.state().token_fields = vec![("access_token", json!("")), ("error", json!("bad_code"))];
    let ran = log_in(&Sandbox::new(), &[&server.mcp.url]);
    ran.exits(4).says("bad_code");
}

#[test]
fn loose_metadata_and_an_unquoted_challenge_are_read() {
    let server = OAuthServer::start(done);
    server.state().quote = Some("");
    server.state().metadata = vec![
        ("code_challenge_methods_supported", json!("plain S256")),
        ("revocation_endpoint", json!("")),
        ("client_id_metadata_document_supported", json!("false")),
    ];
    call(&logged_in(&server), &server).exits(0);
}
