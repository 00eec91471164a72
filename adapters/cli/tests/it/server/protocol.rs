//! The protocol code that both servers share.

use serde_json::{Value, json};

use super::client::Client;
use crate::rig::Sandbox;

fn meta(revision: &str) -> Value {
    json!({"_meta": {
        "io.modelcontextprotocol/protocolVersion": revision,
        "io.modelcontextprotocol/clientCapabilities": {},
    }})
}

#[test]
fn a_stateless_client_needs_no_handshake() {
    let sandbox = Sandbox::new();
    let mut client = Client::start(&sandbox, &["demo-server"]);
    let found = client.request("server/discover", meta("2026-07-28"));
    assert_eq!(found["result"]["supportedVersions"][0], "2026-07-28");
    let listed = client.request("tools/list", meta("2026-07-28"));
    assert_eq!(listed["result"]["resultType"], "complete");
    assert_eq!(listed["result"]["cacheScope"], "private");
    assert_eq!(listed["result"]["tools"][0]["name"], "submit_export_job");
}

#[test]
fn a_request_of_no_known_revision_is_refused() {
    let sandbox = Sandbox::new();
    let mut client = Client::start(&sandbox, &["demo-server"]);
    let error = client.request("tools/list", meta("2031-01-01"))["error"].take();
    assert_eq!(error["code"], -32022);
    assert_eq!(error["data"]["requested"], "2031-01-01");
    assert_eq!(error["data"]["supported"][0], "2026-07-28");
    let bare = client.request("tools/list", json!({}));
    assert_eq!(bare["error"]["code"], -32602);
}

#[test]
fn the_handshake_echoes_a_known_revision_and_else_offers_the_newest() {
    let sandbox = Sandbox::new();
    for (asked, agreed) in [("2024-11-05", "2024-11-05"), ("1999-01-01", "2025-11-25")] {
        let mut client = Client::start(&sandbox, &["demo-server"]);
        assert_eq!(client.initialize(asked)["protocolVersion"], agreed);
        let listed = client.request("tools/list", json!({}));
        assert_eq!(listed["result"].as_object().unwrap().len(), 1, "{listed}");
    }
}

#[test]
fn bad_messages_get_errors_and_the_server_goes_on() {
    let sandbox = Sandbox::new();
    let mut client = Client::connect(&sandbox, &["demo-server"]);
    let too_long = vec![b' '; 33 << 20];
    let lines: [(&[u8], i32); 9] = [
        (b"{", -32700),
        (b"\xff", -32700),
        (&too_long, -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (br#"{"id": null, "method": "ping"}"#, -32600),
        (br#"{"id": "a", "method": "prompts/list"}"#, -32601),
        (
            br#"{"id": "a", "method": "tools/call", "params": 7}"#,
            -32602,
        ),
        (
            br#"{"id": "a", "method": "tools/call", "params": {"name": "x"}}"#,
            -32602,
        ),
    ];
    for (line, code) in lines {
        client.write(line);
        assert_eq!(client.receive()["error"]["code"], code);
    }
    client.write(r#"{"method": "notifications/unheard-of"}"#);
    client.write("\r");
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    let (ran, unasked) = client.close();
    ran.exits(0);
    assert!(unasked.is_empty(), "{unasked:?}");
}

#[test]
fn requests_sent_just_before_the_input_ends_are_answered() {
    let sandbox = Sandbox::new();
    let mut client = Client::start(&sandbox, &["demo-server"]);
    client.write(r#"[{"id": 1, "method": "initialize"}, {"id": 2, "method": "tools/list"}]"#);
    let (_, answers) = client.close();
    assert_eq!(answers.len(), 2);
    assert!(answers[1]["result"]["tools"].is_array(), "{answers:?}");
}
