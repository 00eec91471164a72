//! Where the options of `run` may stand, and what they do.

use serde_json::{Value, json};

use crate::rig::{
    Answer, EXPORT, HttpServer, Sandbox, export_command, export_envelope, fixture, job, with,
};

/// A plain command `echo`, whose server answers with the arguments.
fn echo(command: Value) -> (HttpServer, Sandbox) {
    let server = HttpServer::start(|request| Answer::content(request.args().clone()));
    let servers = json!({"s": {"url": server.url}});
    let envelope = json!({"mcpServers": servers, "toolOverrides": {"echo": command}});
    (server, Sandbox::with(&envelope))
}

#[test]
fn options_stand_before_among_or_after_the_command() {
    let (_server, sandbox) = echo(json!({"flags": {"text": {}}}));
    for line in [
        "-f raw e.json echo --text a",
        "e.json --format raw echo --text a",
        "e.json echo -fraw --text a",
        "-f csv e.json echo --text a --format=raw",
    ] {
        let ran = sandbox.run(["run"].into_iter().chain(line.split(' ')));
        assert_eq!(ran.exits(0).stdout, "{\"text\":\"a\"}\n", "{line}");
    }
    assert!(
        !sandbox.state().exists(),
        "a plain command keeps no journal"
    );
}

#[test]
fn a_commands_own_flag_wins_after_the_envelope() {
    let flags = json!({"format": {}, "fields": {}, "token": {}, "timeout": {}});
    let (server, sandbox) = echo(json!({"flags": flags}));
    let line =
        "run --token ours --format csv e.json echo --format a --fields b --token c --timeout d";
    let ran = sandbox.run(line.split(' ')).exits(0);
    let call = &server.seen("echo")[0];
    let sent = json!({"format": "a", "fields": "b", "token": "c", "timeout": "d"});
    assert_eq!(call.args(), &sent);
    assert_eq!(call.header("authorization"), Some("Bearer ours"));
    assert_eq!(ran.stdout.lines().count(), 2, "{ran:?}");
}

#[test]
fn help_lists_commands_then_flags_and_options() {
    let (server, sandbox) = echo(json!({"flags": {"text": {"description": "What to say"}}}));
    sandbox
        .run(["run", "--help"])
        .exits(0)
        .prints("--poll-timeout");
    sandbox
        .run(["run", "e.json", "--help"])
        .exits(0)
        .prints("echo");
    let help = sandbox.run(["run", "e.json", "echo", "--help"]);
    help.exits(0).prints("What to say").prints("--dry-run");
    assert!(server.is_untouched());
}

#[test]
fn an_explicit_format_moves_the_link_to_stderr() {
    let (_server, sandbox) = fixture(job);
    for (option, expected) in [
        (["--jq", ".downloads[0].size"], "14\n"),
        (["-fcsv", "--fields=size,jobid"], "size,jobId\n14,J1\n"),
    ] {
        let ran = sandbox.run(with(EXPORT, option)).exits(0);
        assert_eq!(ran.says("jobId: J1\ndownloadUrl: http").stdout, expected);
    }
}

#[test]
fn output_format_shapes_a_table() {
    let shape = json!({"drop": ["c"], "rename": {"a": "first"}, "columns": ["b", "first"]});
    let (_server, sandbox) = echo(json!({"outputFormat": shape}));
    let call = [
        "run",
        "e.json",
        "echo",
        "--json",
        r#"{"a": 1, "b": 2, "c": 3}"#,
    ];
    assert_eq!(
        sandbox.run(call).exits(0).json(),
        json!({"first": 1, "b": 2})
    );
    let csv = sandbox.run(with(call, ["-f", "csv"]));
    assert_eq!(csv.exits(0).stdout, "b,first\n2,1\n");
}

#[test]
fn server_replaces_the_endpoint_and_its_headers() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope("${UNSET_URL}");
    envelope["mcpServers"]["jobs"]["headers"] = json!({"X-Key": "configured"});
    let sandbox = Sandbox::with(&envelope);
    let url = format!("{}?team=a", server.url);
    for value in [url.clone(), format!("jobs={url}")] {
        sandbox.run(with(EXPORT, ["--server", &value])).exits(0);
    }
    for submit in server.seen("submit") {
        assert_eq!(
            (submit.path.as_str(), submit.header("x-key")),
            ("/mcp?team=a", None)
        );
    }
}

#[test]
fn credentials_go_to_the_commands_own_server_only() {
    let (own, other) = (HttpServer::start(job), HttpServer::start(job));
    let mut envelope = export_envelope(&own.url);
    envelope["id"] = json!("jobs");
    envelope["mcpServers"]["jobs"]["headers"] = json!({"authorization": "old", "X-Kept": "k"});
    envelope["mcpServers"]["other"] = json!({"url": other.url});
    export_command(&mut envelope)["pipeline"][1]["server"] = json!("other");
    let credentials = ["--token", "t0k", "--header", "X-Team:  blue "];
    Sandbox::with(&envelope)
        .run(with(EXPORT, credentials))
        .exits(0);

    let names = ["authorization", "x-team", "x-kept"];
    let submit = &own.seen("submit")[0];
    assert_eq!(
        names.map(|name| submit.header(name)),
        ["Bearer t0k", "blue", "k"].map(Some)
    );
    for request in [&other.seen("status")[0], &other.seen("GET")[0]] {
        assert_eq!(names.map(|name| request.header(name)), [None; 3]);
    }
}

#[test]
fn servers_come_from_an_editors_configuration() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope("");
    envelope.as_object_mut().unwrap().remove("mcpServers");
    let sandbox = Sandbox::with(&envelope);
    let entry = json!({"type": "http", "url": server.url});
    sandbox.write(
        "mcp.json",
        format!("\u{feff}// mine\r\n{{\"servers\": {{\"jobs\": {entry},}}}}"),
    );
    sandbox.run(EXPORT).exits(2).says("--mcp-config");
    sandbox
        .run(with(EXPORT, ["--mcp-config", "mcp.json"]))
        .exits(0);
    sandbox
        .run(with(EXPORT, ["--server", &server.url]))
        .exits(0);
}
