//! `stepgraph test` and `stepgraph replay`.

use serde_json::{Value, json};

use crate::rig::{
    Answer, EXPORT, HttpServer, ReceivedRequest, Sandbox, export_command, export_envelope, job,
};

fn scenario(expect: Value) -> String {
    let status = json!({"status": "SUCCESS", "url": "https://files.example/a.csv"});
    let scenario = json!({
        "envelope": "../e.json",
        "argv": ["export", "--output", "out/"],
        "tools": {"submit": [{"content": {"jobId": "J1"}}], "status": [{"content": status}]},
        "expect": expect,
    });
    scenario.to_string()
}

fn with_scenario(server: &HttpServer) -> Sandbox {
    let sandbox = Sandbox::with(&export_envelope(&server.url));
    sandbox.write("cases/good.json", scenario(json!({"exit": 0})));
    sandbox
}

#[test]
fn a_folder_is_searched_and_nothing_is_sent_or_written() {
    let server = HttpServer::start(job);
    let sandbox = with_scenario(&server);
    sandbox.write("cases/bad.JSON", scenario(json!({"calls": {"submit": 2}})));
    let ran = sandbox.run(["test", "."]).exits(1);
    let expected = "FAIL  ./cases/bad.JSON: exit 0 at 0 s\n      calls.submit: expected 2, actual 1\n\
                    ok    ./cases/good.json: exit 0 at 0 s\n1 passed, 1 failed\n";
    assert_eq!(ran.stdout, expected);
    assert!(server.is_untouched());
    assert_eq!(sandbox.list("."), ["cases", "e.json"]);
}

#[test]
fn finding_no_scenario_or_a_broken_one_is_an_error() {
    let sandbox = Sandbox::with(&export_envelope("https://jobs.example/mcp"));
    sandbox.run(["test", "."]).exits(2).says("no scenario in .");
    sandbox
        .run(["test", "e.json"])
        .exits(2)
        .says("not a scenario");
    sandbox
        .run(["test", "gone.json"])
        .exits(2)
        .says("cannot read");
    sandbox.write("cases/good.json", scenario(json!({"exit": 0})));
    sandbox.write("cases/torn.json", "{\"envelope\": ");
    let ran = sandbox.run(["test", "cases"]).exits(2).says("torn.json");
    ran.prints("1 passed, 0 failed, 1 invalid");
}

#[test]
fn faults_and_timelines_are_printed() {
    let sandbox = with_scenario(&HttpServer::start(job));
    let traced = sandbox.run(["test", "--trace", "cases"]).exits(0);
    traced.prints("step 2   > GET https://files.example/a.csv");
    let explored = sandbox.run(["test", "--faults", "30", "cases"]).exits(0);
    explored
        .prints("one fault at step 0 (submit)")
        .prints("every invariant held");
    let one = ["test", "--faults", "1", "--seed", "7", "--trace", "cases"];
    sandbox.run(one).exits(0).prints("good.json, seed 7\n");
}

/// A sandbox with the journal `j` of a real run that met a transient error.
fn with_journal() -> Sandbox {
    let server = HttpServer::start(|request: &ReceivedRequest| {
        match (request.name.as_str(), request.earlier) {
            ("status", 0) => Answer::http(503, &[], ""),
            ("status", _) => {
                let url = request.link("/report.csv?sig=S1GNATURE");
                Answer::content(json!({"status": "SUCCESS", "url": url, "echo": "hunter2hunter2"}))
            }
            _ => job(request),
        }
    });
    let mut envelope = export_envelope(&server.url);
    envelope["mcpServers"]["jobs"]["headers"] = json!({"Authorization": "Bearer T0KEN"});
    export_command(&mut envelope)["flags"]["node"]["secret"] = json!(true);
    let steps = &mut export_command(&mut envelope)["pipeline"];
    steps[0]["args"]["hook"] = json!("https://example.com/hook?key=L1TERAL");
    steps[1]["args"]["hook"] = json!("https://example.com/?key=L1TERAL&j=${step.0.content.jobId}");
    let sandbox = Sandbox::with(&envelope);
    let more = [
        "--journal",
        "j",
        "--node",
        "hunter2hunter2",
        "--poll-timeout",
        "900",
    ];
    sandbox.run([EXPORT.as_slice(), &more].concat()).exits(0);
    sandbox
}

#[test]
fn a_real_run_replays_and_an_edited_one_differs() {
    let sandbox = with_journal();
    let replayed = sandbox.run(["replay", "--trace", "j"]).exits(0);
    replayed
        .prints("> status")
        .prints("the replay matches the journal: exit 0");
    sandbox.write("edited", sandbox.read("j").replacen("J1", "J2", 1));
    let edited = sandbox.run(["replay", "edited"]).exits(1);
    edited.says("differs at line").says("J1");
    sandbox
        .run(["replay", "e.json"])
        .exits(2)
        .says("not a stepgraph journal");
}

#[test]
fn a_real_run_becomes_a_scenario_without_its_secrets() {
    let sandbox = with_journal();
    sandbox
        .run(["replay", "--scenario", "s.json", "j"])
        .exits(0);
    let written = sandbox.read("s.json");
    for secret in ["hunter2", "S1GNATURE", "T0KEN", "L1TERAL"] {
        assert!(!written.contains(secret), "{written}");
    }
    let scenario: Value = serde_json::from_str(&written).unwrap();
    assert_eq!(scenario["tools"]["status"][0]["http"], 503);
    assert_eq!(scenario["expect"]["files"], json!(["out/report.csv"]));
    assert!(written.contains("--poll-timeout=900"));
    sandbox.run(["test", "s.json"]).exits(0);

    let journal = sandbox.read("j");
    sandbox
        .run(["replay", "--scenario", "j", "j"])
        .exits(5)
        .says("name a new file");
    assert_eq!(sandbox.read("j"), journal);
}

#[test]
fn check_says_that_a_scenario_is_for_test() {
    let scenario = "/../../examples/scenarios/sheet-export/success.json";
    let scenario = env!("CARGO_MANIFEST_DIR").to_owned() + scenario;
    let checked = Sandbox::new().run(["check", &scenario]);
    checked.exits(2).says("run it with `stepgraph test`");
}
