//! Replies that are too long or too deep.

use serde_json::json;
use stepgraph_engine::{Cause, Reply};

use super::rig::*;
use super::stdio::ShellServer;

const SIZE: &str = "limit of 128 MiB";

#[test]
fn an_endless_event_or_body_is_cut_off() {
    for (media_type, start, more) in [
        ("application/json", "\"", "x"),
        ("text/event-stream", "data: ", "x"),
        ("text/event-stream", "", "\ndata: "),
    ] {
        let server = serve_calls(move |x| {
            let piece = format!("{more}{}", "x".repeat(1 << 16));
            x.wire.stream(200, &[("Content-Type", media_type)]);
            x.wire.write(start);
            while x.wire.write(&piece) {}
        });
        assert_fault(Client::at(&server).call("a"), Cause::Failed, SIZE);
    }
}

#[test]
fn an_endless_line_is_cut_off() {
    let script = ShellServer::new("call() { cat /dev/zero; }; serve");
    assert_fault(script.client.call("a"), Cause::Failed, SIZE);
    let at_the_start = ShellServer::new("cat /dev/zero");
    assert_fault(at_the_start.client.call("a"), Cause::Unusable, SIZE);
}

#[test]
fn a_reply_larger_than_any_buffer_arrives_whole() {
    let large = || json!({"text": "é".repeat(1 << 20)});
    let server = serve_calls(move |x| {
        x.stream();
        x.event(&x.response(&large()));
    });
    assert!(Client::at(&server).call("a") == Ok(Reply::result(large())));
}

#[test]
fn a_reply_that_is_too_deep_fails_only_its_own_call() {
    let (open, close) = ("[".repeat(200), "]".repeat(200));
    let script = ShellServer::new(&format!(
        "call() {{ case $line in *deep*) result '{open}{close}';; *) finish;; esac; }}; serve"
    ));
    assert_fault(script.client.call("deep"), Cause::Failed, "128 deep");
    assert_done(script.client.call("a"));
}
