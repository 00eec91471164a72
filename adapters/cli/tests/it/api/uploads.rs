//! Local files in HTTP calls.

use rustix::process::Signal;
use serde_json::json;

use super::{envelope, ok};
use crate::rig::{Answer, HttpServer, Sandbox, Terminal};
use crate::server::client::Client;

const UPLOAD: [&str; 5] = ["run", "e.json", "go", "--input", "in.txt"];

fn uploading(server: &HttpServer) -> Sandbox {
    let pipeline = json!([
        {"method": "POST", "url": "/jobs"},
        {"method": "PUT", "url": "/up", "idempotent": true, "body": {"$file": "$flag.input"}},
    ]);
    let sandbox = Sandbox::with(&envelope(server, json!({"input": {}}), pipeline));
    sandbox.write("in.txt", "[1]");
    sandbox
}

fn first_upload_hangs() -> HttpServer {
    HttpServer::start(|request| match (&*request.name, request.earlier) {
        ("PUT", 0) => Answer::HANG,
        _ => ok(json!({})),
    })
}

#[test]
fn a_file_that_cannot_be_sent_stops_the_run_before_its_first_call() {
    let server = HttpServer::start(|_| ok(json!({})));
    let sandbox = uploading(&server);
    sandbox.shell("mkfifo pipe").exits(0);
    for (input, reason) in [
        ("gone", "No such file"),
        (".", "a folder"),
        ("pipe", "a pipe"),
    ] {
        sandbox
            .run(["run", "e.json", "go", "--input", input])
            .exits(2)
            .says(reason);
    }
    assert!(server.is_untouched());
}

#[test]
fn a_resume_sends_a_changed_file_only_when_told_to() {
    let server = first_upload_hangs();
    let sandbox = uploading(&server);
    let running = sandbox.spawn(UPLOAD);
    server.await_count("PUT", 1);
    running.stop(Signal::INT).exits(130);
    sandbox.write("in.txt", "[1, 2]");
    let journal = sandbox.journal();
    sandbox
        .run(["resume", &journal])
        .exits(5)
        .says("in.txt has changed");
    assert_eq!(server.count("PUT"), 1);
    sandbox.run(["resume", "--resend", &journal]).exits(0);
    assert_eq!(
        (server.count("POST"), &server.seen("PUT")[1].body),
        (1, &json!([1, 2]))
    );
}

#[test]
fn a_terminal_shows_an_uploads_progress() {
    let server = first_upload_hangs();
    let sandbox = uploading(&server);
    let (terminal, _running) = Terminal::start(sandbox.command(UPLOAD));
    terminal.await_text("3 B/3 B");
}

#[test]
fn a_name_from_a_server_stays_inside_its_multipart_header() {
    let server = HttpServer::start(|_| ok(json!({"fields": {"a\"\r\nX-B: 1": "v"}})));
    let form = json!(["$step.0.fields", {"file": {"$file": "$flag.input"}}]);
    let pipeline = json!([{"url": "/form"}, {"method": "POST", "url": "/up", "multipart": form}]);
    let sandbox = Sandbox::with(&envelope(&server, json!({"input": {}}), pipeline));
    sandbox.write("x\".txt", "content");
    sandbox
        .run(["run", "e.json", "go", "--input", "x\".txt"])
        .exits(0);
    let body = &server.seen("POST")[0].text;
    let expected = [
        "name=\"a%22%0D%0AX-B: 1\"\r\n\r\nv\r\n",
        "filename=\"x%22.txt\"",
        "\r\n\r\ncontent\r\n",
    ];
    assert!(expected.iter().all(|part| body.contains(part)), "{body}");
}

#[test]
fn serve_offers_no_flag_that_names_a_file() {
    let server = HttpServer::start(|_| ok(json!({})));
    let flags = json!({
        "note": {}, "input": {}, "name": {}, "list": {"type": "stringSlice", "default": []},
        "alias": {"mapsTo": "input"}, "image": {"transform": "file_base64"},
    });
    let files = json!({"a": {"$file": "$flag.input"}, "b": {"$file": {"$first": ["$flag.name", "$flag.input"]}}});
    let pipeline = json!([
        {"method": "POST", "url": "/", "json": {"note": "$flag.note", "image": "$flag.image"}},
        {"method": "POST", "url": "/", "multipart": files, "when": {"value": "$flag.input", "exists": true}},
        {"forEach": "$flag.list", "method": "PUT", "url": "/", "body": {"$file": "in/${item}"}},
    ]);
    let sandbox = Sandbox::with(&envelope(&server, flags, pipeline));
    let mut client = Client::serving(&sandbox);
    let offered = client.tools()[0]["inputSchema"]["properties"].take();
    assert_eq!(offered, json!({"note": {"type": "string"}}));
    for flag in ["input", "name", "list", "alias", "image"] {
        assert!(client.refusal("go", json!({flag: "e.json"})).contains(flag));
    }
    assert!(server.is_untouched());
}
