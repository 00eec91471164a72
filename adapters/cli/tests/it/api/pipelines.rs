//! Running, resuming and inspecting a pipeline of HTTP calls.

use rustix::process::Signal;
use serde_json::json;

use super::{KEY, RENDER, assert_no_secret, envelope, ok, origin, render_envelope, rest_job};
use crate::rig::{Answer, HttpServer, Sandbox};
use crate::server::client::Client;

#[test]
fn a_killed_run_resumes_by_its_echoed_links_without_a_second_submit() {
    let server = HttpServer::start(|request| match (&*request.name, request.earlier) {
        ("GET", 0) => Answer::HANG,
        _ => rest_job(request),
    });
    let sandbox = Sandbox::with(&render_envelope(&server));
    let running = sandbox.spawn(RENDER);
    server.await_count("GET", 1);
    assert_no_secret(&sandbox, &running.stop(Signal::KILL));

    let resumed = sandbox.run(["resume", &sandbox.journal()]).exits(0);
    assert_no_secret(&sandbox, &resumed.prints("jobId: J1"));
    assert_eq!(
        (server.count("POST"), &*sandbox.read("out.txt")),
        (1, "the file")
    );
    let download = server.seen("GET").pop().unwrap();
    assert_eq!(download.path, format!("/files/a?key={KEY}"));
    assert_eq!(download.header("authorization"), None);
}

#[test]
fn a_submit_is_repeated_by_a_resume_only_if_it_was_refused() {
    let answers: [(fn() -> Answer, _, _, _); 5] = [
        (
            || Answer::http(422, &[], r#"{"detail": "no such model"}"#),
            1,
            "no such model",
            2,
        ),
        (
            || Answer::http(401, &[], "bad key s3cret-token"),
            4,
            "bad key ***",
            2,
        ),
        (|| Answer::DROP, 6, "no HTTP reply", 1),
        (
            || Answer::http(303, &["Location: /gone"], ""),
            6,
            "redirected",
            1,
        ),
        (|| Answer::http(200, &[], "\0"), 1, "type `download`", 1),
    ];
    for (answer, code, words, submits) in answers {
        let server = HttpServer::start(move |request| match (&*request.name, request.earlier) {
            ("POST", 0) => answer(),
            _ => rest_job(request),
        });
        let sandbox = Sandbox::with(&render_envelope(&server));
        let first = sandbox.run(["run", "--journal", "j", "e.json", "go", "--output", "o"]);
        assert_no_secret(&sandbox, &first.exits(code).says(words));
        assert!(!sandbox.read("j").contains("s3cret"));
        sandbox.run(["resume", "j"]);
        assert_eq!(server.count("POST"), submits, "{words}");
    }
}

#[test]
fn values_stay_text_in_a_path_a_query_and_a_header() {
    let server = HttpServer::start(|_| ok(json!({})));
    let step =
        json!({"url": "/p/${flag.a}/x", "query": {"q": "$flag.a"}, "headers": {"X-A": "$flag.a"}});
    let sandbox = Sandbox::with(&envelope(&server, json!({"a": {}}), json!([step])));
    let run = |value| sandbox.run(["run", "e.json", "go", "--a", value]);
    run("../b?key=1&c#d e").exits(0);
    let (seen, encoded) = (&server.seen("GET")[0], "..%2Fb%3Fkey%3D1%26c%23d%20e");
    assert_eq!(
        seen.path,
        format!("/v1/p/{encoded}/x?q={encoded}&key={KEY}")
    );
    assert_eq!(seen.header("x-a"), Some("../b?key=1&c#d e"));

    run("..").exits(2);
    assert_ne!(run("a\r\nX-B: 1").says("line break").code, Some(0));
    assert_eq!(server.count("GET"), 1);
}

#[test]
fn one_pipeline_mixes_tools_and_http_calls() {
    let tools = HttpServer::listing(json!([{"name": "notify"}]), |request| {
        Answer::content(request.args().clone())
    });
    let api = HttpServer::start(rest_job);
    let pipeline = json!([
        {"method": "POST", "url": "/jobs"},
        {"tool": "notify", "args": {"job": "$step.0.id"}},
    ]);
    let mut envelope = envelope(&api, json!({}), pipeline);
    envelope["mcpServers"] = json!({"chat": {"url": tools.url}});
    let sandbox = Sandbox::with(&envelope);
    sandbox.run(["check", "--online", "e.json"]).exits(0);
    assert!(api.is_untouched());

    let listed = sandbox.run(["tools", "api", "--mcp-config", "e.json"]);
    listed.exits(2).says("an HTTP API has no tools");

    // An editor's server of the API's name does not take its place.
    sandbox.write(
        "mcp.json",
        json!({"mcpServers": {"api": {"url": tools.url}}}).to_string(),
    );
    sandbox
        .run(["run", "--mcp-config", "mcp.json", "e.json", "go"])
        .exits(0);
    assert_eq!(api.count("POST"), 1);
    let notified = &tools.seen("notify")[0];
    assert_eq!(
        (notified.args(), notified.header("authorization")),
        (&json!({"job": "J1"}), None)
    );
}

#[test]
fn inspecting_sends_nothing_and_shows_no_credential() {
    let server = HttpServer::start(rest_job);
    let mut envelope = render_envelope(&server);
    envelope["apis"]["api"]["headersHelper"] = json!("touch ran; echo s3cret");
    let sandbox = Sandbox::with(&envelope);
    for (args, text) in [
        (&["run", "e.json", "go", "--dry-run"][..], "\"POST\""),
        (&["graph", "e.json", "go"], "POST /jobs"),
        (&["check", "--online", "e.json"], ""),
        (
            &["check", "--online", "--server", origin(&server), "e.json"],
            "",
        ),
    ] {
        assert_no_secret(&sandbox, &sandbox.run(args).exits(0).prints(text));
    }
    for command in [
        &["tools", "api"][..],
        &["call", "api", "tool"],
        &["login", "api"],
    ] {
        let ran = sandbox.run([command, &["--mcp-config", "e.json"]].concat());
        ran.exits(2).says("an HTTP API has no tools");
    }
    assert!(server.is_untouched() && !sandbox.path("ran").exists());
}

#[test]
fn an_echoed_link_finds_its_api_beside_an_mcp_server_of_the_same_origin() {
    let server = HttpServer::start(|request| match &*request.name {
        "notify" => Answer::content(json!({})),
        _ => rest_job(request),
    });
    let mut envelope = render_envelope(&server);
    envelope["mcpServers"] = json!({"a": {"url": server.url}, "z": {"url": server.url}});
    let steps = envelope["toolOverrides"]["go"]["pipeline"]
        .as_array_mut()
        .unwrap();
    steps.extend(["a", "z"].map(|name| json!({"server": name, "tool": "notify"})));
    Sandbox::with(&envelope).run(RENDER).exits(0);
    assert_eq!(server.seen("GET")[1].path, format!("/files/a?key={KEY}"));
}

#[test]
fn a_file_with_another_checksum_never_reaches_the_output() {
    let server = HttpServer::start(rest_job);
    let mut envelope = render_envelope(&server);
    envelope["toolOverrides"]["go"]["pipeline"][2]["md5"] = json!("0".repeat(32));
    let sandbox = Sandbox::with(&envelope);
    sandbox.run(RENDER).exits(5).says("MD5 checksum");
    assert_eq!(sandbox.list(""), ["e.json"]);
}

#[test]
fn serve_runs_http_calls() {
    let server = HttpServer::start(rest_job);
    let sandbox = Sandbox::with(&render_envelope(&server));
    let result = Client::serving(&sandbox).call("go", json!({"output": "a.txt"}));
    assert!(!result.to_string().contains("s3cret"), "{result}");
    assert_eq!(sandbox.read("files/a.txt"), "the file");
}
