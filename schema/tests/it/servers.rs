use std::path::Path;

use serde_json::{Value, json};
use stepgraph_schema::{Endpoint, McpConfig, Server, ServerError};

use crate::support::*;

const HOST: FakeHost<'_> = FakeHost(&[
    ("TOKEN", "t${X}\n"),
    ("EMPTY", ""),
    ("BROKEN", "a\nb"),
    ("HOME", "/home/u"),
    ("STEPGRAPH", "/bin/sg"),
    ("ENVELOPE_DIR", "/envelopes"),
    ("STEPGRAPH_INPUT_API_KEY", "k"),
    (
        "/p/.env",
        "# note\r\nexport A='a b'\r\nB=$b # why\r\nC=1\r\n",
    ),
]);

fn declared(server: Value) -> Result<Server, ServerError> {
    let envelope =
        parse(json!({"mcpServers": {"s": server, "broken": 1}, "toolOverrides": {"go": {}}}));
    envelope.unwrap().server("s", &HOST)
}

fn configured(file: &str, config: Value, name: &str) -> Result<Server, ServerError> {
    let config = McpConfig::parse(file, config.to_string().as_bytes(), Path::new("/p/sub"));
    config.unwrap().server(name, &HOST)
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs
        .iter()
        .map(|(name, value)| ((*name).into(), (*value).into()))
        .collect()
}

#[test]
fn variables_expand_once() {
    let args = json!([
        "${ENVELOPE_DIR}/x",
        "${EMPTY:-a}",
        "${NO:-${HOME}}",
        "${EMPTY}",
        "${1} $HOME ${",
        8080
    ]);
    let expected = Server::stdio(
        "/bin/sg",
        ["/envelopes/x", "a", "/home/u", "", "${1} $HOME ${", "8080"],
    );
    assert_eq!(
        declared(json!({"command": "${STEPGRAPH}", "args": args})).unwrap(),
        expected
    );

    let server = declared(json!({"type": "sse", "url": "https://h", "protocol": "2024-11-05", "headers": {"A": "Bearer ${TOKEN}"}})).unwrap();
    let Endpoint::Http(http) = server.endpoint else {
        panic!()
    };
    assert_eq!(
        (http.headers, http.sse),
        (pairs(&[("A", "Bearer t${X}")]), true)
    );
    assert_eq!(server.protocol.as_deref(), Some("2024-11-05"));
}

#[test]
fn a_wrong_server_is_an_error_only_when_it_is_needed() {
    for (server, wanted) in [
        (
            json!({"url": "http://h/${NOPE}"}),
            "the variable `NOPE` is not set",
        ),
        (json!({"url": "example.com"}), "not an http or https URL"),
        (
            json!({"url": "http://h", "headers": {"A": "${BROKEN}"}}),
            "line break",
        ),
        (json!({"url": "http://h", "command": "c"}), "both"),
        (
            json!({"url": "http://h", "protocol": "2025-06-19"}),
            "did you mean `2025-06-18`?",
        ),
        (json!({"command": "c", "args": "a b"}), "expected a list"),
        (json!({}), "neither"),
    ] {
        let error = declared(server).unwrap_err();
        assert!(!error.is_unknown());
        assert_has(error, wanted);
    }
    let unset =
        parse(json!({"mcpServers": {"s": {"url": "${NOPE}"}}, "toolOverrides": {"go": {}}}))
            .unwrap();
    assert!(unset.check().is_empty());
    assert!(unset.server("t", &()).unwrap_err().is_unknown());
}

#[test]
fn each_editor_has_its_own_place_for_servers() {
    let servers = json!({"s": {"command": "npx", "args": ["-y", "pkg"], "disabled": false, "autoApprove": []}});
    for config in [
        json!({"mcpServers": servers, "globalShortcut": ""}),
        json!({"servers": servers, "inputs": []}),
        json!({"mcp": {"servers": servers}, "editor.fontSize": 12}),
        json!({"mcp.servers": servers}),
        json!({"mcpServers": {"s": {"command": "npx -y pkg"}}}),
        json!({"mcpServers": {"s": {"command": "global"}}, "projects": {
            "/p": {"mcpServers": servers}, "/p/su": {"mcpServers": {"s": {"command": "elsewhere"}}}}}),
    ] {
        assert_eq!(
            configured("/home/u/c.json", config, "s").unwrap(),
            Server::stdio("npx", ["-y", "pkg"])
        );
    }
    assert_has(
        McpConfig::parse("c.json", b"{}", Path::new("/")).unwrap_err(),
        "declares no MCP server",
    );
}

#[test]
fn half_an_emoji_elsewhere_in_a_config_does_no_harm() {
    let text = br#"{"history": ["\ud83d"], "mcpServers": {"s": {"url": "http://h"}}}"#;
    let config = McpConfig::parse("c.json", text, Path::new("/")).unwrap();
    assert_eq!(config.server("s", &()).unwrap(), Server::http("http://h"));
}

#[test]
fn the_variables_of_editors_expand() {
    let config = json!({"inputs": [{"id": "region", "default": "eu"}], "servers": {
        "s": {"command": "${workspaceFolder}${/}run", "envFile": "${workspaceFolder}/.env",
              "args": ["${env:HOME}", "${userHome}", "${workspaceFolderBasename}", "${input:api-key}", "${input:region}"],
              "env": {"C": 2, "D": null}},
        "asks": {"url": "http://h/${input:other}"}}});
    let server = configured("/p/.vscode/mcp.json", config.clone(), "s").unwrap();
    let Endpoint::Stdio(stdio) = server.endpoint else {
        panic!()
    };
    assert_eq!(
        (&*stdio.command, stdio.cwd.as_deref()),
        ("/p/run", Some(Path::new("/p")))
    );
    assert_eq!(stdio.args, ["/home/u", "/home/u", "p", "k", "eu"]);
    assert_eq!(stdio.env, pairs(&[("A", "a b"), ("B", "$b"), ("C", "2")]));
    assert_has(
        configured("c.json", config, "asks").unwrap_err(),
        "STEPGRAPH_INPUT_OTHER",
    );
}
