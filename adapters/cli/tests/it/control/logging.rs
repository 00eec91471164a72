//! `--verbose` and `--progress json`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{BOTH, Calls, Fixture};
use crate::rig::{Answer, Exited, HttpServer, Sandbox};
use crate::server::client::Client;

fn events(ran: &Exited) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{ran:?}"));
    ran.stderr.lines().map(parse).collect()
}

#[test]
fn verbose_shows_requests_replies_and_decisions_without_secret_flags() {
    for calls in BOTH {
        let mut fixture = Fixture::new(calls);
        fixture.edit(|command| command["flags"]["node"]["secret"] = true.into());
        let ran = fixture.export(&["-v", "--node", "s3cret-node", "--poll-timeout", "2"]);
        let ran = ran
            .exits(124)
            .says("> (not safe to repeat) ")
            .says(r#"{"jobId":"J0"}"#);
        let ran = ran.says(r#"is not done (status "RUNNING"); asks again in"#);
        assert!(!ran.stderr.contains("s3cret"), "{ran:?}");
        let first_word = ran.stderr.split(' ').next().unwrap();
        assert!(first_word.parse::<Timestamp>().is_ok(), "{ran:?}");
    }
}

#[test]
fn verbose_masks_a_token_that_a_result_repeats() {
    let server = HttpServer::start(|request| {
        Answer::content(json!({"seen": request.header("authorization")}))
    });
    let sandbox = Sandbox::new();
    let call = ["call", "-v", &server.url, "echo", "--token", "s3cret-token"];
    let ran = sandbox.run(call).exits(0).says(r#"< {"seen":"***"}"#);
    assert!(!ran.stderr.contains("s3cret"), "{ran:?}");
    sandbox
        .run(["tools", &server.url, "-v"])
        .exits(0)
        .says("< 0 tools");
}

#[test]
fn a_stdio_server_has_its_stderr_shown_and_detach_warns_of_it() {
    let script = r#"printf 'key %s \033[2J\n' "$KEY" >&2; exec stepgraph demo-server"#;
    let server = json!({"command": "sh", "args": ["-c", script], "env": {"KEY": "s3cret-key"}});
    let command = json!({"flags": {"nodeId": {"default": "n1"}}});
    let envelope =
        json!({"mcpServers": {"s": server}, "toolOverrides": {"submit_export_job": command}});
    let sandbox = Sandbox::with(&envelope);
    let quiet = sandbox
        .run(["run", "--detach", "e.json"])
        .exits(0)
        .says("`s` is a process that ends");
    assert!(!quiet.stderr.contains("key"), "{quiet:?}");
    for command in [
        &["run", "-v", "e.json"][..],
        &["check", "--online", "-v", "e.json"],
    ] {
        sandbox
            .run(command)
            .exits(0)
            .says(r"server `s`: stderr: key *** \u{1b}[2J");
    }
}

#[test]
fn a_secret_flag_is_masked_in_a_servers_stderr() {
    let script = "echo got s3cret-node >&2; exec stepgraph demo-server";
    let servers = json!({"s": {"command": "sh", "args": ["-c", script]}});
    let commands = json!({"submit_export_job": {"flags": {"nodeId": {"secret": true}}}});
    let sandbox = Sandbox::with(&json!({"mcpServers": servers, "toolOverrides": commands}));
    let ran = sandbox.run(["run", "-v", "e.json", "--node-id", "s3cret-node"]);
    let ran = ran.exits(0).says("stderr: got ***");
    assert!(!ran.stderr.contains("s3cret"), "{ran:?}");
}

#[test]
fn serve_logs_its_runs() {
    let fixture = Fixture::new(Calls::Http);
    fixture.jobs.are_done.open();
    let serve = ["serve", "-v", "--output-dir", "files", "e.json"];
    let mut client = Client::connect(&fixture.sandbox, &serve);
    client.call("export", json!({}));
    client.close().0.says(r#"< HTTP 200 {"jobId":"J0"}"#);
}

#[test]
fn progress_json_leaves_nothing_else_on_stderr() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        let options = ["--progress", "json", "--run-id", "a", "--detach"];
        let first = events(&fixture.export(&options).exits(75));
        let names: Vec<_> = first.iter().map(|event| &event["event"]).collect();
        assert_eq!(
            names,
            ["started", "sent", "done", "job", "sent", "waiting", "error"]
        );
        assert_eq!(
            (&first[0]["runId"], &first[5]["step"]),
            (&json!("a"), &json!("1"))
        );
        assert_eq!(first[5]["message"], "RUNNING");
        assert_eq!(first[6]["error"]["kind"], "pending");

        fixture.jobs.are_done.open();
        let resume = ["resume", "a", "-v", "--progress=json", "-f", "json"];
        let second = events(&fixture.sandbox.run(resume).exits(0));
        for name in ["trace", "message", "done"] {
            assert!(second.iter().any(|event| event["event"] == name), "{name}");
        }
    }
}

#[test]
fn a_usage_error_is_an_event_too() {
    let fixture = Fixture::new(Calls::Tools);
    let ran = fixture
        .sandbox
        .run(["run", "--progress", "json", "e.json", "export", "--typo"]);
    assert_eq!(events(&ran.exits(2))[0]["error"]["kind"], "invalid");
}
