//! A command that is typed again while an earlier run of it is unfinished.

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    Answer, EXPORT, HttpServer, Sandbox, Terminal, export_command, export_envelope, fixture, job,
    stuck_once, with,
};

const WARNING: &str = "same command and flags";

/// Kills a run at its first poll, and gives its journal.
fn kill_run(server: &HttpServer, sandbox: &Sandbox, args: &[&str]) -> String {
    let running = sandbox.spawn(args);
    server.await_count("status", 1);
    running.stop(Signal::KILL);
    sandbox.journal()
}

#[test]
fn without_a_terminal_the_killed_run_is_named_and_the_new_one_goes_on() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let journal = kill_run(&server, &sandbox, &EXPORT);
    for option in ["--format=json", "--no-journal", "--journal=j", "--node=n1"] {
        let ran = sandbox.run(with(EXPORT, [option])).exits(0).says(WARNING);
        ran.says(&format!("stepgraph resume {journal}"));
    }
    assert_eq!(server.count("submit"), 5);

    sandbox.run(["resume", &journal]).exits(0);
    assert_eq!(sandbox.run(EXPORT).exits(0).stderr, "");
}

#[test]
fn a_terminal_is_asked_before_anything_is_sent() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let journal = kill_run(&server, &sandbox, &EXPORT);
    for (answer, code, submits) in [("", 2, 1), ("y", 0, 2)] {
        let (mut terminal, running) = Terminal::start(sandbox.command(EXPORT));
        terminal.await_text(&journal);
        terminal.answer("Start a new run anyway? [y/N]", answer);
        running.finish().exits(code);
        assert_eq!(server.count("submit"), submits);
        assert_eq!(sandbox.journal(), journal);
    }
    let (terminal, running) = Terminal::start(sandbox.command(with(EXPORT, ["--yes"])));
    terminal.await_text(WARNING);
    running.finish().exits(0);
}

#[test]
fn other_flags_servers_or_envelopes_make_another_run() {
    let (server, sandbox) = fixture(stuck_once("status"));
    kill_run(&server, &sandbox, &EXPORT);
    sandbox.write("other.json", sandbox.read("e.json"));
    let other_server = HttpServer::start(job);
    for args in [
        with(EXPORT, ["--node", "n2"]),
        with(EXPORT, ["--server", &other_server.url]),
        vec!["run", "other.json", "export", "--output", "out/"],
    ] {
        assert_eq!(sandbox.run(args).exits(0).stderr, "");
    }
}

#[test]
fn a_secret_flag_or_a_moved_envelope_does_not_hide_the_earlier_run() {
    let server = HttpServer::start(stuck_once("status"));
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["flags"]["node"] = json!({"secret": true});
    let sandbox = Sandbox::with(&envelope);
    kill_run(&server, &sandbox, &with(EXPORT, ["--node", "hush"]));
    sandbox
        .shell("mv e.json moved.json; stepgraph run moved.json export --output out/ --node hush")
        .exits(0)
        .says(WARNING);
}

#[test]
fn a_run_that_is_still_going_is_named_without_a_question() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let _first = sandbox.spawn(EXPORT);
    server.await_count("status", 1);
    let journal = sandbox.journal();
    let (terminal, second) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text("is still going");
    terminal.await_text(&journal);
    second.finish().exits(0);
}

#[test]
fn a_run_that_stopped_by_itself_is_named_unless_its_only_job_failed() {
    let failed_job: fn() -> Answer = || Answer::content(json!({"status": "FAILED"}));
    let rejection: fn() -> Answer = || Answer::http(401, &[], "");
    for (name, answer, code, is_named) in [
        ("status", failed_job, 1, false),
        ("status", rejection, 4, true),
        ("submit", || Answer::DROP, 6, true),
    ] {
        let (_server, sandbox) = fixture(move |request| match request.earlier {
            0 if request.name == name => answer(),
            _ => job(request),
        });
        sandbox.run(EXPORT).exits(code).says("resume: ");
        let again = sandbox.run(EXPORT).exits(0);
        assert_eq!(
            again.stderr.contains(WARNING),
            is_named,
            "{name}: {again:?}"
        );
    }
}
