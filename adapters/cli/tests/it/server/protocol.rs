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

#[test]
fn a_batch_is_answered_with_one_array_in_the_revision_that_has_batches() {
    let sandbox = Sandbox::new();
    let mut client = Client::start(&sandbox, &["demo-server"]);
    client.initialize("2025-03-26");
    client.write(r#"[{"method": "notifications/initialized"}]"#);
    client.write(
        r#"[{"id": "a", "method": "ping"}, {"method": "x"}, 7, {"id": "b", "method": "x"}]"#,
    );
    let (_, answers) = client.close();
    let [Value::Array(batch)] = &answers[..] else {
        panic!("{answers:?}");
    };
    let summary = |answer: &Value| json!([answer["id"], answer["error"]["code"]]);
    assert_eq!(
        batch.iter().map(summary).collect::<Value>(),
        json!([["a", null], [null, -32600], ["b", -32601]])
    );
}

#[test]
fn an_unknown_id_is_null_only_in_the_older_revisions() {
    let sandbox = Sandbox::new();
    for (revision, id) in [
        (Some("2025-06-18"), Some(&Value::Null)),
        (Some("2025-11-25"), None),
        (None, None),
    ] {
        let mut client = Client::start(&sandbox, &["demo-server"]);
        revision.map(|revision| client.initialize(revision));
        let not_a_number = r#"{"id": 1, "method": "ping", "params": {"a": NaN}}"#;
        for line in ["{", "7", "[]", not_a_number] {
            client.write(line);
            let answer = client.receive();
            assert!(answer["error"].is_object(), "{answer}");
            assert_eq!(answer.get("id"), id, "{revision:?} {line}");
        }
    }
}

fn serving(commands: &Value) -> Sandbox {
    let servers = json!({"s": {"command": "${STEPGRAPH}", "args": ["demo-server"]}});
    Sandbox::with(&json!({"mcpServers": servers, "toolOverrides": commands}))
}

#[test]
fn every_list_refuses_an_unknown_cursor() {
    let sandbox = serving(&json!({"work": {}}));
    let mut client = Client::serving(&sandbox);
    for method in ["tools/list", "resources/list", "resources/templates/list"] {
        for cursor in ["page-2", ""] {
            let answer = client.request(method, json!({"cursor": cursor}));
            assert_eq!(answer["error"]["code"], -32602, "{answer}");
        }
        assert!(client.request(method, json!({"cursor": null}))["result"].is_object());
    }
}

#[test]
fn long_tool_names_are_cut_to_128_characters_and_stay_apart() {
    let stem = "a".repeat(128);
    let command = |end: &str| {
        let step = json!({"tool": "submit_export_job", "args": {"nodeId": "n"}});
        json!({"cliName": format!("{stem}{end}"), "pipeline": [step]})
    };
    let sandbox = serving(&json!({"x": command(""), "y": command("b"), "z": command("c")}));
    let mut client = Client::serving(&sandbox);
    let tools = client.tools();
    assert_eq!(tools.len(), 3);
    assert!(tools.iter().any(|tool| tool["name"] == stem));
    for tool in tools {
        let name = tool["name"].as_str().unwrap();
        assert_eq!(name.len(), 128);
        client.call(name, json!({}));
    }
}
