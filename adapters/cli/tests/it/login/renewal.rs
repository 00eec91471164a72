//! Tokens that run out.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::provider::{OAuthServer, State};
use super::{call, done, logged_in};
use crate::rig::{Answer, EXPORT, FILE, Sandbox, export_envelope, job, wait_until};

/// A job that takes four polls. `expire` is called after the second.
fn slow_job(expire: fn(&mut State)) -> (OAuthServer, Sandbox) {
    let state = Arc::<Mutex<State>>::default();
    let shared = Arc::clone(&state);
    let script =
        move |request: &crate::rig::ReceivedRequest| match (request.name.as_str(), request.earlier)
        {
            ("status", earlier @ 0..3) => {
                if earlier == 1 {
                    expire(&mut shared.lock().unwrap());
                }
                Answer::content(json!({"status": "RUNNING"}))
            }
            _ => job(request),
        };
    let server = OAuthServer::with_token_hook(state, |_| {}, script);
    let sandbox = logged_in(&server);
    sandbox.write("e.json", export_envelope(&server.mcp.url).to_string());
    (server, sandbox)
}

#[test]
fn a_token_is_renewed_in_the_middle_of_a_poll() {
    let (server, sandbox) = slow_job(|state| state.access = None);
    let args = EXPORT.into_iter().chain(["--journal", "run.jsonl"]);
    sandbox.run(args).exits(0);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!(server.grants(), ["authorization_code", "refresh_token"]);
    assert_eq!(server.mcp.count("submit"), 1);
    let download = server.mcp.seen("GET").pop().unwrap();
    assert_eq!(
        (&*download.path, download.header("authorization")),
        ("/report.csv", None)
    );
    assert!(!sandbox.read("run.jsonl").contains("-token-"));
}

#[test]
fn a_poll_outlasts_an_outage_of_the_provider() {
    let (server, sandbox) = slow_job(|state| (state.access, state.outages) = (None, 2));
    sandbox.run(EXPORT).exits(0);
    assert_eq!(server.grants()[1..], ["refresh_token"; 3]);
}

#[test]
fn a_job_survives_a_revoked_login() {
    let (server, sandbox) = slow_job(|state| (state.access, state.refresh) = (None, None));
    let ran = sandbox.run(EXPORT).exits(4);
    ran.says("invalid_grant").says("`stepgraph login ");
    super::log_in(&sandbox, &[&server.mcp.url]).exits(0);
    sandbox.run(["resume", &sandbox.journal()]).exits(0);
    assert_eq!(server.mcp.count("submit"), 1);
}

#[test]
fn a_token_that_is_due_is_renewed_before_it_is_sent() {
    let server = OAuthServer::start(done);
    server.state().expires_in = Some(0);
    let sandbox = logged_in(&server);
    server.state().expires_in = Some(3600);
    call(&sandbox, &server).exits(0);
    let first = &server.mcp.seen("server/discover")[0];
    assert_eq!(first.header("authorization"), Some("Bearer access-token-2"));
    assert_eq!(server.grants().len(), 2);
}

#[test]
fn processes_that_renew_at_once_share_one_refresh() {
    const PROCESSES: usize = 3;
    let is_open = Arc::new(Mutex::new(false));
    let gate = Arc::clone(&is_open);
    let hold = move |request: &crate::rig::ReceivedRequest| {
        if request.form["grant_type"] == "refresh_token" {
            wait_until("the gate", || *gate.lock().unwrap());
        }
    };
    let server = OAuthServer::with_token_hook(Arc::default(), hold, done);
    let sandbox = logged_in(&server);
    server.state().access = None;
    let calls = [(); PROCESSES].map(|()| sandbox.spawn(["call", &server.mcp.url, "work"]));
    // Each has now read the same refresh token, and none has been given a new one.
    server.mcp.await_count("server/discover", PROCESSES);
    *is_open.lock().unwrap() = true;
    for running in calls {
        running.finish().exits(0);
    }
    assert_eq!(server.grants(), ["authorization_code", "refresh_token"]);
}
