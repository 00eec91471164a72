//! Servers from the configurations of editors, as their processes and users see them.

use serde_json::json;

use crate::rig::{Answer, HttpServer, Sandbox};

#[test]
fn a_null_in_vs_code_unsets_a_variable_and_ignored_fields_are_named() {
    let script = "echo x$GONE $KEPT >seen; exec stepgraph demo-server";
    let server = json!({"command": "sh", "args": ["-c", script], "env": {"GONE": null}, "sandboxEnabled": true});
    let sandbox = Sandbox::new();
    sandbox.write(
        ".vscode/mcp.json",
        json!({"servers": {"s": server}}).to_string(),
    );
    let listed = sandbox.shell("GONE=1 KEPT=2 stepgraph tools s --mcp-config .vscode/mcp.json");
    listed.exits(0).says("`sandboxEnabled` is ignored");
    assert_eq!(sandbox.read("seen"), "x 2\n");
}

#[test]
fn a_headers_helper_is_used() {
    let server = HttpServer::start(|_| Answer::content(json!({})));
    let config = json!({"s": {"url": server.url, "headersHelper": r#"echo '{"X-Key": "k"}'"#}});
    let sandbox = Sandbox::new();
    sandbox.write(".mcp.json", config.to_string());
    sandbox
        .shell("stepgraph call s t --mcp-config .mcp.json")
        .exits(0);
    assert_eq!(server.seen("t")[0].header("x-key"), Some("k"));
}
