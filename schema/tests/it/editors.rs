use std::path::Path;

use serde_json::json;
use stepgraph_schema::{Diagnostics, Endpoint, McpConfig, Server, StdioEndpoint};

use crate::support::*;

const HOST: FakeHost<'_> = FakeHost(&[
    ("HOME", "/home/u"),
    ("PATH", "/bin"),
    ("KEY", "k"),
    ("/home/u/key", "f\n"),
    (
        "/home/u/.env",
        r##"A="{\"a\": \"#1\"}" # note
B='it's'
C="C:\dir\"
D="d" # the "d"
GONE=1"##,
    ),
]);

fn read(file: &str, text: impl ToString) -> Result<McpConfig, Diagnostics> {
    McpConfig::parse(file, text.to_string().as_bytes(), Path::new("/p"))
}

fn server(file: &str, text: impl ToString) -> Server {
    read(file, text).unwrap().server("s", &HOST).unwrap()
}

fn stdio(file: &str, text: impl ToString) -> StdioEndpoint {
    match server(file, text).endpoint {
        Endpoint::Stdio(stdio) => stdio,
        other => panic!("{other:?}"),
    }
}

fn headers(file: &str, text: impl ToString) -> Vec<String> {
    match server(file, text).endpoint {
        Endpoint::Http(http) => joined(&http.headers),
        other => panic!("{other:?}"),
    }
}

fn joined(pairs: &[(String, String)]) -> Vec<String> {
    let pairs = pairs.iter().map(|(name, value)| format!("{name}={value}"));
    let mut lines: Vec<_> = pairs.collect();
    lines.sort();
    lines
}

#[test]
fn each_program_describes_the_same_server_its_own_way() {
    let (args, env) = (json!(["-p", "80"]), json!({"A": "k"}));
    let usual = json!({"command": "run", "args": args, "env": env});
    let nested = json!({"command": {"path": "run", "args": args, "env": env}, "settings": {}});
    let local =
        json!({"type": "local", "command": ["run", "-p", "80"], "environment": {"A": "{env:KEY}"}});
    let toml = "model = 'm'\n[mcp_servers.s]\ncommand = 'run'\nargs = ['-p', 8_0]\n\
                startup_timeout_sec = 1.5\n[mcp_servers.s.env]\nA = 'k'";
    for (file, text) in [
        (".mcp.json", json!({"$schema": "x", "s": usual}).to_string()),
        (
            "settings.json",
            json!({"context_servers": {"s": usual}}).to_string(),
        ),
        (
            "settings.json",
            json!({"context_servers": {"s": nested}}).to_string(),
        ),
        ("opencode.json", json!({"mcp": {"s": local}}).to_string()),
        ("config.toml", toml.to_owned()),
    ] {
        assert!(read(file, &text).unwrap().warnings("s").is_empty());
        let stdio = stdio(file, &text);
        assert_eq!(stdio.command, "run", "{text}");
        assert_eq!(stdio.args, ["-p", "80"], "{text}");
        assert_eq!(joined(&stdio.env), ["A=k"], "{text}");
    }
}

#[test]
fn codex_and_opencode_take_headers_from_variables_and_files() {
    let toml = "[mcp_servers.s]\nurl = 'https://h'\nbearer_token_env_var = 'KEY'\n\
                http_headers = {A = '${a}', B = 'old'}\nenv_http_headers = {B = 'KEY', C = 'UNSET'}";
    assert_eq!(
        headers("c.toml", toml),
        ["A=${a}", "Authorization=Bearer k", "B=k"]
    );
    let unset = read("c.toml", toml).unwrap().server("s", &());
    assert_has(unset.unwrap_err(), "c.toml:3:24");
    let remote =
        json!({"type": "remote", "url": "https://h", "headers": {"A": "{file:~/key} {x}"}});
    assert_eq!(
        headers("o.json", json!({"mcp": {"s": remote}})),
        ["A=f {x}"]
    );
}

#[test]
fn errors_in_toml_have_their_line_and_hide_its_value() {
    let broken = read("c.toml", "[mcp_servers.s.env]\nA = hush")
        .unwrap_err()
        .to_string();
    assert_has(&broken, "c.toml:2:5");
    let wrong = "[mcp_servers]\ns = {url = 'h', http_headers = {A = 'hush'}}";
    let wrong = read("c.toml", wrong)
        .unwrap()
        .server("s", &HOST)
        .unwrap_err();
    assert_has(&wrong, "c.toml:2:12");
    assert!(!format!("{broken}{wrong}").contains("hush"));
}

#[test]
fn the_home_folder_and_local_variables_expand_only_in_an_editors_file() {
    let args = ["~", "a~/b", "~x", "${localEnv:KEY}", "${localEnv:NO:d}"];
    let declared = json!({"s": {"command": "~/run", "args": args, "cwd": "~/w"}});
    let stdio = stdio("c.json", json!({"mcpServers": declared}));
    assert_eq!(stdio.command, "/home/u/run");
    assert_eq!(stdio.args, ["/home/u", "a~/b", "~x", "k", "d"]);
    assert_eq!(stdio.cwd.unwrap(), Path::new("/home/u/w"));

    let envelope = parse(json!({"mcpServers": declared, "commands": {"go": {}}})).unwrap();
    let Endpoint::Stdio(literal) = envelope.server("s", &HOST).unwrap().endpoint else {
        panic!()
    };
    assert_eq!(literal.args, args);
}

#[test]
fn vs_code_appends_to_the_path_and_keeps_quoted_values_whole() {
    let declared =
        json!({"s": {"command": "c", "envFile": "~/.env", "env": {"PATH": "/x", "GONE": null}}});
    let in_vs_code = stdio("c.json", json!({"servers": declared}));
    let expected = [
        r##"A={\"a\": \"#1\"}"##,
        "B=it's",
        r"C=C:\dir\",
        "D=d",
        "PATH=/bin:/x",
    ];
    assert_eq!(joined(&in_vs_code.env), expected);
    assert_eq!(in_vs_code.removed_env, ["GONE"]);
    let elsewhere = stdio("c.json", json!({"mcpServers": declared}));
    assert_eq!(joined(&elsewhere.env)[4..], ["GONE=1", "PATH=/x"]);
}

#[test]
fn an_oauth_client_is_read_in_each_spelling() {
    for server in [
        json!({"oauth": {"clientId": "${KEY}", "scopes": "a b", "callbackPort": 8080}}),
        json!({"auth": {"CLIENT_ID": "k", "scopes": ["a", "b"], "callback_port": "8080"}}),
    ] {
        let config = read("c.json", json!({"mcpServers": {"s": server}})).unwrap();
        let client = config.oauth_client("s", &HOST).unwrap();
        assert_eq!((client.id.as_deref(), client.port), (Some("k"), Some(8080)));
        assert_eq!(client.scopes.join(" "), "a b");
    }
}

#[test]
fn only_the_ignored_fields_that_matter_are_named() {
    let server = json!({"url": "https://h", "header": {"A": "hush"}, "enabled": false,
                        "excludeTools": ["rm"], "autoApprove": ["ls"], "disabled": false, "timeout": 60});
    let report = read("c.json", json!({"mcpServers": {"s": server}}))
        .unwrap()
        .warnings("s");
    assert_eq!(report.warnings(), 3, "{report}");
    assert_has(&report, "did you mean `headers`?");
    assert!(!report.to_string().contains("hush"));
}
