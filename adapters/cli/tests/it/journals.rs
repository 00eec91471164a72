//! The journal as a file: when it stays, what it never holds, and when it is refused.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    Answer, EXPORT, FILE, HttpServer, Sandbox, export_command, export_envelope, fixture, job,
    stuck_once, with,
};

/// Interrupts a run at its first poll, and gives its journal.
fn interrupt(server: &HttpServer, sandbox: &Sandbox, args: &[&str]) -> String {
    let running = sandbox.spawn(args);
    server.await_count("status", 1);
    running.stop(Signal::INT).exits(130).says("resume: ");
    sandbox.journal()
}

#[test]
fn a_journal_is_private_and_locked_while_its_run_lives() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let _running = sandbox.spawn(EXPORT);
    server.await_count("status", 1);
    let journal = sandbox.journal();
    let before = sandbox.read(&journal);
    sandbox.run(["resume", &journal]).exits(2).says("in use");
    sandbox.run(["resume"]).exits(2).says("still running");
    assert_eq!(sandbox.read(&journal), before);
    assert_eq!(
        fs::metadata(&journal).unwrap().permissions().mode() & 0o777,
        0o600
    );
}

#[test]
fn a_damaged_or_newer_journal_is_refused_untouched_and_a_torn_one_is_not() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let journal = sandbox.read(interrupt(&server, &sandbox, &EXPORT));
    for (content, complaint) in [
        (journal.replacen("\n{", "\n?", 1), "line 2"),
        (journal.replacen(":2,", ":99,", 1), "newer"),
        (sandbox.read("e.json"), "journal"),
        (String::new(), "journal"),
    ] {
        sandbox.write("j", &content);
        sandbox.run(["resume", "j"]).exits(2).says(complaint);
        assert_eq!(sandbox.read("j"), content);
    }
    assert_eq!(server.count("status"), 1);

    sandbox.write("j", format!("{journal}{{\"at\":12"));
    sandbox.run(["resume", "j"]).exits(0);
    sandbox
        .run(["resume", "j"])
        .exits(0)
        .prints("out/report.csv");
    assert_eq!((server.count("submit"), server.count("GET")), (1, 1));
}

#[test]
fn a_named_journal_is_replaced_only_when_there_is_nothing_to_resume() {
    let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("status", 2) => Answer::http(403, &[], ""),
        _ => job(request),
    });
    for code in [0, 0, 4, 2] {
        sandbox.run(with(EXPORT, ["--journal", "j"])).exits(code);
    }
    sandbox.run(["resume", "j"]).exits(0);
    assert_eq!(server.count("submit"), 3);
}

#[test]
fn a_state_folder_that_cannot_be_written_is_a_warning() {
    let (_server, sandbox) = fixture(job);
    fs::write(sandbox.state(), "a file in the way").unwrap();
    sandbox.run(EXPORT).exits(0).says("cannot be resumed");
    assert_eq!(
        sandbox.run(with(EXPORT, ["--no-journal"])).exits(0).stderr,
        ""
    );
}

#[test]
fn a_journal_that_fills_the_disk_is_kept_and_stops_the_run() {
    let (server, sandbox) = fixture(|request| match request.name.as_str() {
        "submit" => Answer::content(json!({"jobId": "J1", "filler": "x".repeat(200_000)})),
        _ => job(request),
    });
    let limited = "ulimit -f 100; stepgraph run e.json export --output out/";
    for option in ["", "--journal j"] {
        let stopped = sandbox.shell(&format!("{limited} {option}"));
        stopped.exits(5).says("journal").says("J1").says("resume: ");
    }
    for journal in [&sandbox.journal(), "j"] {
        sandbox.run(["resume", journal]).exits(6);
    }
    assert_eq!((server.count("submit"), server.count("status")), (2, 0));
}

#[test]
fn a_download_past_the_file_size_limit_is_exit_5_and_can_be_resumed() {
    let (server, sandbox) = fixture(|request| match request.name.as_str() {
        "GET" => Answer::http(200, &[], &"x".repeat(200_000)),
        _ => job(request),
    });
    let limited = "ulimit -f 100; exec stepgraph run e.json export --output out/";
    sandbox.shell(limited).exits(5).says("too large").says("J1");
    let resume = format!("stepgraph resume '{}'", sandbox.journal());
    sandbox
        .shell(&format!("ulimit -f 100; exec {resume}"))
        .exits(5);
    sandbox.shell(&resume).exits(0);
    assert_eq!(sandbox.read("out/report.csv").len(), 200_000);
    assert_eq!(server.count("submit"), 1);
}

#[test]
fn old_journals_are_pruned_unless_they_are_in_use() {
    let (_server, sandbox) = fixture(job);
    let folder = sandbox.state().join("stepgraph/journals");
    fs::create_dir_all(&folder).unwrap();
    let create_file = |name: &str, written| {
        let file = File::create(folder.join(name)).unwrap();
        file.set_modified(written).unwrap();
        file
    };
    let [locked, resumed, foreign] = [
        "20200101T000000Z-locked-1.jsonl",
        "20200101T000000Z-resumed-1.jsonl",
        "notes-1.jsonl",
    ];
    create_file("20200101T000000Z-old-1.jsonl", SystemTime::UNIX_EPOCH);
    create_file(foreign, SystemTime::UNIX_EPOCH);
    create_file(resumed, SystemTime::now());
    let held = create_file(locked, SystemTime::UNIX_EPOCH);
    held.lock().unwrap();
    sandbox.run(EXPORT).exits(0);
    assert_eq!(sandbox.list(&folder), [locked, resumed, foreign]);
}

#[test]
fn secrets_are_in_no_output_or_journal_and_are_asked_for_again() {
    let server = HttpServer::start(|request| match (request.name.as_str(), request.earlier) {
        ("submit", _) => Answer::content(json!({"jobId": "J1", "echo": request.args()})),
        ("status", 0) => Answer::content(json!({"status": "FAILED", "message": request.args()})),
        _ => job(request),
    });
    let mut envelope = export_envelope(&server.url);
    let command = export_command(&mut envelope);
    command["flags"]["key"] = json!({"secret": true, "envDefault": "JOB_KEY"});
    command["flags"]["node"] = json!({"required": true});
    command["pipeline"][0]["args"]["key"] = json!("$flag.key");
    command["pipeline"][1]["args"]["key"] = json!("$flag.key");
    command["pipeline"][2]["headers"] = json!({"X-Storage": "hush-storage"});
    let sandbox = Sandbox::with(&envelope);
    let endpoint = format!("--server '{}?sig=hush-query'", server.url);
    let credentials = format!("{endpoint} --token hush-token --header 'X-Team: hush-team'");
    let run =
        format!("stepgraph run e.json export --node n --output out/ --key hush-key {credentials}");

    let resume = "stepgraph resume j";
    let runs = [
        sandbox.shell(&format!("{run} --dry-run")).exits(0),
        sandbox
            .shell(&format!("{run} --journal j -f json"))
            .exits(1),
        sandbox
            .shell(&format!("{resume} --key hush-key"))
            .exits(4)
            .says("--token")
            .says("X-Team")
            .says("--server"),
        sandbox
            .shell(&format!("{resume} {credentials}"))
            .exits(2)
            .says("key"),
        sandbox
            .shell(&format!("JOB_KEY=hush-key {resume} {credentials}"))
            .exits(0),
    ];
    let everything = format!("{runs:?}{}", sandbox.read("j"));
    assert!(!everything.contains("hush"), "{everything}");
    let poll = &server.seen("status")[1];
    assert_eq!(poll.args()["key"], "hush-key");
    assert_eq!(poll.header("authorization"), Some("Bearer hush-token"));
    assert_eq!(
        server.seen("GET")[0].header("x-storage"),
        Some("hush-storage")
    );
    assert_eq!((server.count("submit"), server.count("status")), (1, 2));
}

#[test]
fn a_secret_flags_default_is_read_again_from_the_envelope() {
    let server = HttpServer::start(stuck_once("status"));
    let mut envelope = export_envelope(&server.url);
    let command = export_command(&mut envelope);
    command["flags"]["key"] = json!({"secret": true, "default": "hush-key"});
    command["pipeline"][1]["args"]["key"] = json!("$flag.key");
    let sandbox = Sandbox::with(&envelope);
    let journal = interrupt(&server, &sandbox, &EXPORT);
    assert!(!sandbox.read(&journal).contains("hush"));
    sandbox.run(["resume", &journal]).exits(0);
    assert_eq!(server.seen("status")[1].args()["key"], "hush-key");
}

/// The header's `host` value as the first release wrote it.
#[test]
fn a_released_origin_is_still_understood() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let journal = sandbox.read(interrupt(&server, &sandbox, &EXPORT));
    let (header, records) = journal.split_once('\n').unwrap();
    let mut header: serde_json::Value = serde_json::from_str(header).unwrap();
    sandbox.write("first/mcp.json", sandbox.read("e.json"));
    header["host"] = json!({
        "envelope": sandbox.path("gone.json"),
        "directory": sandbox.path("first"),
        "mcpConfig": sandbox.path("first/mcp.json"),
        "servers": [{"name": "jobs", "url": server.url}],
        "headers": ["X-Team"],
        "token": true,
        "output": {"format": "csv", "jq": null, "fields": ["size"]},
    });
    sandbox.write("j", format!("{header}\n{records}"));
    sandbox
        .run(["resume", "j"])
        .exits(4)
        .says("X-Team")
        .says("--token");
    let resumed = sandbox.run(["resume", "j", "--token", "t", "--header", "x-team: a"]);
    assert_eq!(resumed.exits(0).stdout, "size\n14\n");
    assert_eq!(sandbox.read("first/out/report.csv"), FILE);
}

#[test]
fn a_resume_keeps_its_servers_and_its_steps_though_the_envelope_changed() {
    let server = HttpServer::start(stuck_once("status"));
    let mut envelope = export_envelope("${UNSET_URL}");
    let sandbox = Sandbox::with(&envelope);
    let journal = interrupt(&server, &sandbox, &with(EXPORT, ["--server", &server.url]));
    export_command(&mut envelope)["pipeline"][1]["tool"] = json!("renamed");
    sandbox.write("e.json", envelope.to_string());
    sandbox.run(["resume", &journal]).exits(0);
    assert_eq!(server.count("status"), 2);
}
