//! What only a person at a terminal sees, and what a process without one does not do.

use std::io;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    Answer, EXPORT, HttpServer, Running, Sandbox, Terminal, export_command, export_envelope,
    fixture, for_each_envelope, job, wait_until,
};

#[test]
fn a_sensitive_command_asks_and_a_signal_ends_the_question() {
    let server = HttpServer::start(job);
    let mut envelope = export_envelope(&server.url);
    export_command(&mut envelope)["isSensitive"] = json!(true);
    let sandbox = Sandbox::with(&envelope);

    let (terminal, running) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text("[y/N]");
    running.stop(Signal::INT).exits(130);
    for (answer, code, submits) in [("", 2, 0), ("nope", 2, 0), ("YES", 0, 1)] {
        let (mut terminal, running) = Terminal::start(sandbox.command(EXPORT));
        terminal.answer("[y/N]", answer);
        running.finish().exits(code);
        assert_eq!(server.count("submit"), submits);
    }
}

#[test]
fn a_servers_question_is_shown_to_the_user() {
    let (server, sandbox) = fixture(|request| {
        if request.name != "submit" || request.body["params"]["inputResponses"].is_object() {
            return job(request);
        }
        let form = json!({"type": "object", "required": ["copies"], "properties": {
            "copies": {"type": "integer"},
            "paper": {"type": "string", "enum": ["A4", "A5"], "default": "A4"},
        }});
        let params = json!({"message": "How many?", "requestedSchema": form});
        let requests = json!({"q": {"method": "elicitation/create", "params": params}});
        Answer::Result(json!({"resultType": "input_required", "inputRequests": requests}))
    });
    let answer =
        || server.seen("submit").pop().unwrap().body["params"]["inputResponses"]["q"].take();

    let (mut terminal, running) = Terminal::start(sandbox.command(EXPORT));
    terminal.answer("How many?", "y");
    terminal.answer("copies:", "two");
    terminal.answer("whole number", "2");
    terminal.answer("A4, A5", "");
    running.finish().exits(0);
    assert_eq!(
        answer(),
        json!({"action": "accept", "content": {"copies": 2, "paper": "A4"}})
    );

    sandbox.run(EXPORT).exits(0);
    assert_eq!(answer(), json!({"action": "decline"}));

    let (terminal, running) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text("[y/N]");
    running.stop(Signal::TERM).exits(143);
}

#[test]
fn a_terminal_shows_the_status_and_then_the_download() {
    let (_server, sandbox) = fixture(|request| match request.name.as_str() {
        "GET" => Answer::Bytes(Answer::response(200, &[], 2048, &"x".repeat(1024))),
        _ => job(request),
    });
    let (terminal, _running) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text("/2.00 KiB");

    let (_server, sandbox) = fixture(|request| match request.name.as_str() {
        "status" => Answer::content(json!({"status": "baking\u{7}"})),
        _ => job(request),
    });
    let (terminal, _running) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text(r"baking\u{7}");
}

#[test]
fn a_terminal_counts_items_while_a_file_gets_every_link() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "submit" if request.args()["node"] == 7 => Answer::HANG,
        _ => job(request),
    });
    let sandbox = Sandbox::with(&for_each_envelope(&server.url, 50));
    let (terminal, running) = Terminal::start(sandbox.command(EXPORT));
    terminal.await_text("49/50");
    let links = running.stop(Signal::INT).exits(130).stdout;
    assert_eq!(links.matches("downloadUrl: ").count(), 49);

    let links_on_stderr = EXPORT.into_iter().chain(["--format", "csv", "--yes"]);
    let (terminal, _running) = Terminal::start(sandbox.command(links_on_stderr));
    terminal.await_text("further items are not shown");
}

#[test]
fn a_signal_ends_a_run_whose_reader_has_stopped_reading() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": "J".repeat(1000)})),
        _ => job(request),
    });
    let sandbox = Sandbox::with(&for_each_envelope(&server.url, 2000));
    let (_reader, writer) = io::pipe().unwrap();
    let probe = writer.try_clone().unwrap();
    let running = Running::start_with(&mut sandbox.command(&EXPORT[..3]), |command| {
        command.stdout(writer);
    });
    wait_until("the pipe to fill", || {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        poll(
            &mut [PollFd::new(&probe, PollFlags::OUT)],
            Some(&Timespec::default()),
        ) == Ok(0)
    });
    running.stop(Signal::INT).exits(130).says("resume: ");
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_terminal_nothing_wakes_between_polls() {
    let (server, sandbox) = fixture(|request| match request.name.as_str() {
        "status" => Answer::content(json!({"status": "RUNNING"})),
        _ => job(request),
    });
    let running = sandbox.spawn(EXPORT.into_iter().chain(["--poll-interval", "290"]));
    server.await_count("status", 1);
    let switches = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", running.id())).unwrap();
        let status =
            |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status")).ok();
        let all: String = threads.flatten().filter_map(status).collect();
        all.lines()
            .filter(|line| line.contains("ctxt_switches"))
            .map(str::to_owned)
            .collect()
    };
    wait_until("two quiet seconds", || {
        let before = switches();
        std::thread::sleep(std::time::Duration::from_secs(2));
        switches() == before
    });
    running.stop(Signal::INT).exits(130);
}
