//! `check`, `graph`, `tools`, `call` and `schema`.

use serde_json::{Value, json};

use crate::rig::{
    Answer, Exited, HttpServer, ReceivedRequest, Sandbox, export_command, export_envelope, fixture,
    job,
};

fn tools() -> Value {
    json!([
        {"name": "submit", "description": "Start a job\u{1b}[0m\nand more", "inputSchema": {
            "type": "object", "required": ["node"], "additionalProperties": false,
            "$defs": {"Kind": {"enum": ["csv", "xlsx"]}},
            "properties": {
                "node": {"type": "string", "minLength": 2, "description": "What to export"},
                "kind": {"$ref": "#/$defs/Kind"},
                "copies": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 1},
            },
        }},
        {"name": "status", "inputSchema": {"type": "object", "properties": {"jobId": {"type": "string"}}}},
    ])
}

#[test]
fn check_reports_every_file_and_connects_to_nothing() {
    let (server, sandbox) = fixture(job);
    let mut broken = export_envelope(&server.url);
    let steps = &mut export_command(&mut broken)["pipeline"];
    steps[0]["agrs"] = json!({});
    steps[2]["outputFlag"] = json!("otuput");
    sandbox.write("broken.json", format!("{broken:#}"));
    assert_eq!(
        sandbox.run(["check", "e.json"]).exits(0).stdout,
        "e.json: ok\n"
    );
    let ran = sandbox.run(["check", "absent.json", "broken.json", "e.json"]);
    let ran = ran.exits(2).says("absent.json").says("agrs").says("otuput");
    ran.prints("broken.json: 2 errors").prints("e.json: ok");
    sandbox
        .run(["graph", "e.json"])
        .exits(0)
        .prints("digraph")
        .prints("submit");
    sandbox
        .run(["graph", "--format", "mermaid", "e.json", "export"])
        .exits(0)
        .prints("flowchart");
    sandbox
        .run(["graph", "e.json", "exprot"])
        .exits(2)
        .says("`export`");
    assert!(server.is_untouched());
}

fn check_online(step: usize, field: &str, value: Value) -> Exited {
    let server = HttpServer::listing(tools(), |request| panic!("{request:?}"));
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["pipeline"][step][field] = value;
    let ran = Sandbox::with(&envelope).run(["check", "--online", "e.json"]);
    assert_eq!((server.count("tools/list"), server.count("submit")), (1, 0));
    ran
}

#[test]
fn check_online_validates_calls_against_the_schemas() {
    let node = "$flag.node";
    let fitting = json!({"node": node, "kind": node, "copies": 2});
    assert_eq!(check_online(0, "args", fitting).exits(0).stderr, "");
    check_online(0, "tool", json!("sumbit"))
        .exits(2)
        .says("did you mean `submit`")
        .says("e.json:");
    for (args, complaint) in [
        (json!({"kind": "csv"}), "requires `node`"),
        (json!({"node": node, "copeis": 1}), "did you mean `copies`"),
        (json!({"node": node, "kind": "pdf"}), "xlsx"),
        (json!({"node": "x"}), "refuses `node`"),
        (json!({"node": node, "copies": node}), "refuses `copies`"),
    ] {
        check_online(0, "args", args)
            .exits(2)
            .says(complaint)
            .prints("1 error");
    }
    let unlisted = check_online(1, "args", json!({"job_id": "$step.0.jobId", "n": node}));
    unlisted
        .exits(0)
        .says("did you mean `jobId`")
        .prints("ok, 2 warnings");
}

#[test]
fn check_online_follows_no_reference_out_of_the_schema() {
    let sandbox = Sandbox::new();
    sandbox.write("strict.json", "false");
    let reference = format!("file://{}", sandbox.path("strict.json").display());
    let mut tools = tools();
    tools[0]["inputSchema"]["properties"]["node"] = json!({"$ref": reference});
    let server = HttpServer::listing(tools, job);
    sandbox.write("e.json", export_envelope(&server.url).to_string());
    sandbox
        .run(["check", "--online", "e.json"])
        .exits(0)
        .says("not checked");
}

#[test]
fn check_online_fails_on_a_server_that_cannot_be_asked() {
    let mut envelope = export_envelope("");
    envelope["mcpServers"]["jobs"] = json!({"command": "./absent"});
    let ran = Sandbox::with(&envelope).run(["check", "--online", "e.json"]);
    ran.exits(3).says("absent").prints("1 error");
}

#[test]
fn tools_lists_arguments_for_people_and_schemas_for_programs() {
    let server = HttpServer::listing(tools(), job);
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    let listing = r"submit
  Start a job\u{1b}[0m
    node    string        required   What to export
    kind    Kind          optional
    copies  integer|null  default 1

status
    jobId  string  optional
";
    assert_eq!(sandbox.run(["tools", &server.url]).exits(0).stdout, listing);
    let by_name = sandbox.run(["tools", "jobs", "--mcp-config", "e.json", "-f", "json"]);
    assert_eq!(by_name.exits(0).json(), tools());
    sandbox.run(["tools", "jobs"]).exits(2).says("--mcp-config");
    sandbox
        .run(["tools", "job", "--mcp-config", "e.json"])
        .exits(2)
        .says("`jobs`");
}

#[test]
fn call_sends_its_arguments_unevaluated_and_prints_the_content() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "echo" => Answer::content(request.args().clone()),
        _ => Answer::HANG,
    });
    let sandbox = Sandbox::new();
    let args = r#"{"id":18446744073709551617,"a.b":"$flag.x"}"#;
    let ran = sandbox.run(["call", &server.url, "echo", "--json", args, "-f", "raw"]);
    assert_eq!(ran.exits(0).stdout.trim(), args);
    sandbox
        .run(["call", &server.url, "echo", "--json", "[1]"])
        .exits(2)
        .says("JSON object");
    assert_eq!(server.count("echo"), 1);

    let keyed = format!("{}?key=hush", server.url);
    let running = sandbox.spawn(["call", &keyed, "slow"]);
    server.await_count("slow", 1);
    let stopped = running.stop(rustix::process::Signal::INT).exits(130);
    assert!(!stopped.stderr.contains("hush"), "{stopped:?}");
}

#[test]
fn schemas_and_completions_are_printed() {
    let sandbox = Sandbox::new();
    for (args, word) in [
        (&["schema"][..], "toolOverrides"),
        (&["schema", "scenario"], "expect"),
    ] {
        assert!(sandbox.run(args).exits(0).prints(word).json()["$schema"].is_string());
    }
    for shell in ["bash", "zsh", "fish"] {
        sandbox
            .run(["completions", shell])
            .exits(0)
            .prints("poll-timeout");
    }
}

#[test]
fn the_advice_of_tools_fits_the_status() {
    for (status, advice) in [(402, "payment"), (429, "wait"), (503, "later")] {
        let reject = move |request: &ReceivedRequest| {
            (request.name == "tools/list").then(|| Answer::http(status, &[], ""))
        };
        let server = HttpServer::gated(reject, json!([]), job);
        let ran = Sandbox::new().run(["tools", &server.url]).exits(3);
        let help = ran.stderr.lines().find(|line| line.contains("help: "));
        assert!(help.unwrap().contains(advice), "{ran:?}");
    }
}

#[test]
fn the_advice_for_an_unreadable_file_fits_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.run(["run", "."]).exits(2).says("help: name a file");
    let missing = sandbox.run(["resume", "gone.jsonl"]).exits(2);
    missing.says("a run that succeeds removes its default journal");
}
