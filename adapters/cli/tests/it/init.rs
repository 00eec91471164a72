//! `init`, and the options for trying a server out before there is an envelope.

use serde_json::{Value, json};

use crate::rig::{Answer, HttpServer, Sandbox};

const DEMO: &str = "stepgraph demo-server";

#[track_caller]
fn assert_passes(sandbox: &Sandbox, envelope: &str) {
    let checked = sandbox.run(["check", envelope]).exits(0);
    assert_eq!(checked.stdout, format!("{envelope}: ok\n"));
    let tested = sandbox.run(["test", "."]).exits(0);
    tested.prints("1 passed, 0 failed");
}

#[test]
fn every_kind_passes_check_and_test_in_both_formats() {
    let tools = [
        "--submit",
        "submit_export_job",
        "--poll",
        "query_export_job",
    ];
    for name in ["job.yaml", "new folder/My Job.json"] {
        for options in [
            vec![],
            vec!["--api", "https://api.example.com/v1"],
            [&["--stdio", DEMO], &tools[..]].concat(),
            [&["--stdio", DEMO], &tools[..2]].concat(),
        ] {
            let sandbox = Sandbox::new();
            sandbox.run([&["init", name], &*options].concat()).exits(0);
            assert_passes(&sandbox, name);
        }
    }
}

#[test]
fn the_envelope_for_the_demo_server_runs_as_it_is() {
    let sandbox = Sandbox::new();
    let script = "stepgraph init job.yaml && stepgraph check --online job.yaml &&
                  stepgraph run job.yaml job --node-id q3 --polls 1 --output out/";
    sandbox.shell(script).exits(0);
    assert_eq!(sandbox.list("out"), ["q3.csv"]);
}

fn odd_tools() -> Value {
    json!([
        {"name": "start", "description": "no: #1 \u{1b}[2J\u{85}\nmore", "inputSchema": {
            "properties": {
                "output": {"type": "string"},
                "help": {"type": "boolean"},
                "maxSize": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 7},
                "max_size": {"type": ["number", "null"]},
                "country": {"$ref": "#/$defs/Country"},
                "tags": {"type": "array", "items": {"type": "string"}},
                "<<": {"type": "object"},
                "api_key": {"type": "string"},
            },
            "required": ["output", "help", "country", "tags", "<<", "api_key"],
            "$defs": {"Country": {"enum": ["NO", "007"]}},
        }, "outputSchema": {"properties": {"id": {}}}},
        {"name": "look", "inputSchema": {
            "properties": {"country": {"type": "string"}, "task_id": {"type": "string"}},
            "required": ["country", "task_id"],
        }, "outputSchema": {"properties": {"state": {"enum": ["BUSY", "DONE"]}, "video_url": {}}}},
    ])
}

#[test]
fn flags_come_from_the_schema_and_no_tool_is_called() {
    let server = HttpServer::listing(odd_tools(), |_| Answer::content(json!({})));
    for name in ["e.yaml", "e.json"] {
        let sandbox = Sandbox::new();
        let url = &server.url;
        let init = format!("stepgraph init {name} --server {url} --submit start --poll look");
        sandbox.shell(&format!("{init} --token hush")).exits(0);
        assert_passes(&sandbox, name);
        let written = sandbox.read(name);
        assert!(!written.contains("hush") && !written.contains('\u{1b}'));
        for part in ["${MCP_TOKEN}", "$step.submit.id", "$step.wait.video_url"] {
            assert!(written.contains(part), "{written}");
        }
        let flags = "--output-arg o --help-arg --max-size 3 --max-size-arg 0.5 --country NO \
                     --tags a,b --value '{\"k\": 1}' --api-key hush";
        let preview = sandbox.shell(&format!("stepgraph run {name} e --dry-run {flags}"));
        let mut sent = preview.exits(0).json()["steps"][0]["arguments"].take();
        let key = sent.as_object_mut().unwrap().remove("api_key").unwrap();
        assert_ne!(key, "hush");
        let expected = json!({"output": "o", "help": true, "maxSize": 3, "max_size": 0.5,
                              "country": "NO", "tags": ["a", "b"], "<<": {"k": 1}});
        assert_eq!(sent, expected);
    }
    assert_eq!(server.count("start") + server.count("look"), 0);
}

#[test]
fn no_file_is_replaced_and_a_mistake_writes_none() {
    for taken in ["e.yaml", "e.scenario.yaml"] {
        let sandbox = Sandbox::new();
        sandbox.write(taken, "mine");
        let refused = sandbox.run(["init", "e.yaml"]).exits(2);
        refused.says("already exists");
        assert_eq!(sandbox.list(""), [taken]);
        assert_eq!(sandbox.read(taken), "mine");
    }
    let sandbox = Sandbox::new();
    for (options, words) in [
        (vec!["--stdio", DEMO], "tools are submit_export_job, "),
        (
            vec!["--stdio", DEMO, "--submit", "submit_export"],
            "did you mean",
        ),
        (vec!["--submit", "a"], "no server is named"),
        (vec!["--api", "example.com"], "http or https"),
    ] {
        let refused = sandbox.run([vec!["init", "e.yaml"], options].concat());
        refused.exits(2).says(words);
    }
    assert!(sandbox.list("").is_empty());
}

#[test]
fn stdio_stands_for_the_server() {
    let sandbox = Sandbox::new();
    let listed = sandbox.run(["tools", "--stdio", "sh -c 'stepgraph demo-server'"]);
    listed.exits(0).prints("query_export_job");
    let called = sandbox.run(["call", "--stdio", DEMO, "get_api_url"]);
    assert!(called.exits(0).json()["url"].is_string());
    for (line, words) in [
        (vec!["call", "--stdio", DEMO], "name the tool"),
        (vec!["call", "--stdio", DEMO, "s", "t"], "either SERVER or"),
        (vec!["tools", "--stdio", "a 'b"], "unclosed quote"),
        (vec!["tools", "--stdio", "KEY=1 server"], "no shell"),
    ] {
        sandbox.run(line).exits(2).says(words);
    }
}

#[test]
fn a_raw_call_prints_the_untouched_result_even_of_an_error() {
    for (is_error, code) in [(false, 0), (true, 1)] {
        let result = json!({"content": [{"type": "text", "text": "{\"a\": 1}"}],
                            "isError": is_error, "_meta": {"cost": 3}});
        let answer = result.clone();
        let server = HttpServer::start(move |_| Answer::Result(answer.clone()));
        let called = Sandbox::new().run(["call", &server.url, "t", "--raw", "-f", "json"]);
        let printed: Value = serde_json::from_str(&called.exits(code).stdout).unwrap();
        assert_eq!(printed, result);
    }
}
