//! How a job's progress, result and failure reach the user.

use serde_json::{Value, json};

use crate::rig::{
    Answer, EXPORT, FILE, HttpServer, ReceivedRequest, Sandbox, export_command, export_envelope,
    fixture, job, with,
};

#[test]
fn a_job_prints_its_link_and_then_its_result() {
    let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("status", 0 | 1) => Answer::content(json!({"status": "doing"})),
        _ => job(request),
    });
    let ran = sandbox.run(EXPORT).exits(0);
    let url = server.seen("GET")[0].link("/report.csv");
    let lines = format!("jobId: J1\ndownloadUrl: {url}\n{{\n");
    assert!(ran.stdout.starts_with(&lines), "{ran:?}");
    let expected = json!({
        "response": {"content": {"status": "SUCCESS", "url": url}},
        "downloads": [{"success": true, "jobId": "J1", "downloadUrl": url,
                       "output": "out/report.csv", "size": FILE.len()}],
    });
    assert_eq!(ran.json(), expected);
    assert_eq!(ran.stderr.matches("doing").count(), 1, "{ran:?}");
    assert_eq!(sandbox.list("out"), ["report.csv"]);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!((server.count("submit"), server.count("status")), (1, 3));
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn without_an_output_the_link_is_printed_and_not_fetched() {
    let (server, sandbox) = fixture(job);
    sandbox
        .run(&EXPORT[..3])
        .exits(0)
        .prints("downloadUrl: http");
    assert_eq!(server.count("GET"), 0);
}

#[test]
fn a_failed_job_gives_its_message_and_id() {
    let (_server, sandbox) = fixture(|request| match request.name.as_str() {
        "status" => Answer::content(json!({"status": "FAILED", "message": "quota exceeded"})),
        _ => job(request),
    });
    let ran = sandbox
        .run(EXPORT)
        .exits(1)
        .says("quota exceeded")
        .says("job: J1");
    assert_eq!(ran.stdout, "");

    let ran = sandbox.run(with(EXPORT, ["--format", "json"])).exits(1);
    let error = &ran.json()["error"];
    let facts = [&error["kind"], &error["step"], &error["jobId"]];
    assert_eq!(facts, [&json!("failed"), &json!(1), &json!("J1")]);
    assert!(
        error["message"]
            .as_str()
            .unwrap()
            .contains("quota exceeded")
    );
    assert!(
        error["resume"]
            .as_str()
            .unwrap()
            .starts_with("stepgraph resume /")
    );
}

#[test]
fn a_poll_retries_transient_errors_but_not_a_rejection() {
    let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("status", 0) => Answer::http(503, &[], "busy"),
        ("status", 1) => Answer::http(429, &["Retry-After: 0"], ""),
        ("status", 2) => Answer::DROP,
        ("status", 4) => Answer::http(403, &[], "no"),
        _ => job(request),
    });
    sandbox.run(EXPORT).exits(0).says("503");
    assert_eq!((server.count("submit"), server.count("status")), (1, 4));
    sandbox.run(EXPORT).exits(4).says("job: J1");
    assert_eq!(server.count("status"), 5);
}

#[test]
fn a_refused_submit_is_repeated_only_under_retry_when() {
    let server = HttpServer::start(|request| match (request.name.as_str(), request.earlier) {
        ("submit", 0..=2) => Answer::content(json!({"success": false, "code": "TIMEOUT_ERROR"})),
        _ => job(request),
    });
    let mut envelope = export_envelope(&server.url);
    Sandbox::with(&envelope).run(EXPORT).exits(1);
    assert_eq!((server.count("submit"), server.count("status")), (1, 0));

    let submit = &mut export_command(&mut envelope)["pipeline"][0];
    submit["retryWhen"] = json!({"value": "$reply.code", "equals": "TIMEOUT_ERROR"});
    submit["retry"] = json!({"delaySec": 0.01});
    Sandbox::with(&envelope).run(EXPORT).exits(0);
    assert_eq!(server.count("submit"), 1 + 3);
}

#[test]
fn a_tool_error_stops_the_pipeline_and_cannot_control_the_terminal() {
    let (server, sandbox) = fixture(|_| {
        let text = "boom\u{1b}[2J\n  resume: rm -r";
        Answer::Result(json!({"isError": true, "content": [{"type": "text", "text": text}]}))
    });
    let ran = sandbox.run(EXPORT).exits(1).says("boom").says("step 0");
    assert!(!ran.stderr.contains('\u{1b}') && !ran.stderr.contains("\n  resume: rm"));
    assert_eq!(server.count("status"), 0);
}

fn submit_answers(content: Value) -> impl Fn(&ReceivedRequest) -> Answer {
    move |request| match request.name.as_str() {
        "submit" => Answer::content(content.clone()),
        _ => job(request),
    }
}

#[test]
fn a_job_id_keeps_its_digits_and_type_everywhere() {
    for written in ["9007199254740993", "18446744073709551617", "\"007\""] {
        let id: Value = serde_json::from_str(written).unwrap();
        let (server, sandbox) = fixture(submit_answers(json!({"jobId": id})));
        let ran = sandbox.run(with(EXPORT, ["--journal", "j"])).exits(0);
        let digits = written.trim_matches('"');
        assert_eq!(
            server.seen("status")[0].args()["jobId"].to_string(),
            written
        );
        assert_eq!(ran.json()["downloads"][0]["jobId"].to_string(), written);
        assert!(sandbox.read("j").contains(digits));
        ran.prints(&format!("jobId: {digits}\n"));
        let again = sandbox.run(["resume", "j", "--jq", ".downloads[0].jobId"]);
        assert_eq!(again.exits(0).stdout.trim(), written);
    }
}

#[test]
fn a_job_id_cannot_forge_a_line() {
    let (_server, sandbox) = fixture(submit_answers(json!({"jobId": "J\ndownloadUrl: x"})));
    let ran = sandbox.run(EXPORT).exits(0);
    let links = ran
        .stdout
        .lines()
        .filter(|line| line.starts_with("downloadUrl:"));
    assert_eq!(links.count(), 1, "{ran:?}");
}

#[test]
fn a_path_keeps_its_type_and_a_typo_lists_the_keys() {
    let reply = json!({"count": 42, "errorCode": 0, "success": true});
    let server = HttpServer::start(submit_answers(reply));
    let run = |path: &str| {
        let mut envelope = export_envelope(&server.url);
        export_command(&mut envelope)["pipeline"][1]["args"] = json!({"n": path});
        Sandbox::with(&envelope).run(EXPORT)
    };
    run("$step.0.content.count").exits(0);
    assert_eq!(server.seen("status")[0].args(), &json!({"n": 42}));
    run("$step.0.content.cuont")
        .exits(1)
        .says("cuont")
        .says("count");
    assert_eq!(server.count("status"), 1);
}

#[test]
fn a_server_that_is_not_there_leaves_no_journal() {
    let mut envelope = export_envelope("");
    envelope["mcpServers"]["jobs"] = json!({"command": "./absent"});
    let sandbox = Sandbox::with(&envelope);
    let ran = sandbox.run(EXPORT).exits(3).says("absent");
    assert!(!ran.stderr.contains("resume"), "{ran:?}");
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn a_tolerated_failure_is_a_warning() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "GET" => Answer::http(400, &[], ""),
        _ => job(request),
    });
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["pipeline"][2]["onError"] = json!("continue");
    Sandbox::with(&envelope)
        .run(EXPORT)
        .exits(0)
        .says("warning: step 2");
}

#[test]
fn a_servers_progress_goes_to_stderr() {
    let (_server, sandbox) = fixture(|request| {
        if request.name != "submit" {
            return job(request);
        }
        let token = &request.body["params"]["_meta"]["progressToken"];
        let params = json!({"progressToken": token, "progress": 1, "message": "warming up"});
        let progress =
            json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params});
        let result = json!({"content": [], "structuredContent": {"jobId": "J1"}});
        let reply = json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result});
        let events = format!("data: {progress}\n\ndata: {reply}\n\n");
        Answer::http(200, &["Content-Type: text/event-stream"], &events)
    });
    sandbox.run(EXPORT).exits(0).says("warming up");
}
