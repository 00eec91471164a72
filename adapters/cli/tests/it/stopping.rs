//! However a run stops, every job that it started is named and can still be collected.

use std::fs::File;
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    Answer, EXPORT, FILE, HttpServer, Latch, Sandbox, export_command, fixture, for_each_envelope,
    job, numbered_job, stuck_once, tolerant_envelope, wait_until, with,
};

const DRAINING: &str = "A second signal stops at once";

/// A server that answers no submit before the latch opens.
fn slow_submits() -> (HttpServer, Latch) {
    let latch = Latch::default();
    let gate = latch.clone();
    let server = HttpServer::start(move |request| {
        gate.wait();
        numbered_job(request)
    });
    (server, latch)
}

#[test]
fn a_signal_lets_submits_in_flight_finish_and_starts_nothing_new() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143), (Signal::HUP, 143)] {
        let (server, latch) = slow_submits();
        let sandbox = Sandbox::with(&for_each_envelope(&server.url, 20));
        let running = sandbox.spawn(with(EXPORT, ["--format", "json"]));
        server.await_count("submit", 16);
        running.signal(signal);
        running.await_stderr(DRAINING);
        latch.open();

        let stopped = running.finish().exits(code);
        let error = &stopped.json()["error"];
        assert_eq!(error["inDoubt"], json!([]));
        let jobs = (0..16)
            .map(|item| json!({"step": format!("0[{item}].0"), "jobId": format!("J{item}.")}));
        assert_eq!(error["jobs"], jobs.collect::<serde_json::Value>());
        assert!(
            (0..16).all(|item| stopped.stderr.contains(&format!("J{item}."))),
            "{stopped:?}"
        );
        assert_eq!((server.count("submit"), server.count("status")), (16, 0));

        sandbox.run(["resume", &sandbox.journal()]).exits(0);
        assert_eq!(
            (server.count("submit"), sandbox.list("out").len()),
            (20, 20)
        );
    }
}

#[test]
fn a_resume_drains_too() {
    let latch = Latch::default();
    let gate = latch.clone();
    let (server, sandbox) = fixture(move |request| {
        if request.name == "submit" && request.earlier == 0 {
            return Answer::http(401, &[], "");
        }
        gate.wait();
        job(request)
    });
    sandbox.run(with(EXPORT, ["--journal", "j"])).exits(4);
    let running = sandbox.spawn(["resume", "j"]);
    server.await_count("submit", 2);
    running.signal(Signal::INT);
    running.await_stderr(DRAINING);
    latch.open();
    running.finish().exits(130).says("J1");
    sandbox.run(["resume", "j"]).exits(0);
    assert_eq!(server.count("submit"), 2);
}

#[test]
fn a_second_signal_stops_without_waiting() {
    let (server, sandbox) = fixture(stuck_once("submit"));
    let running = sandbox.spawn(EXPORT);
    server.await_count("submit", 1);
    running.signal(Signal::INT);
    running.await_stderr(DRAINING);
    running
        .stop(Signal::TERM)
        .exits(130)
        .says("in doubt: step 0");
    // A drain that runs out of time has no such record.
    assert!(
        sandbox
            .read(sandbox.journal())
            .contains(r#""event":"terminate""#)
    );
}

#[test]
fn a_full_journal_disk_stops_the_submits_and_names_every_job() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "submit" => {
            let id = format!("J{}.", request.args()["node"]);
            Answer::content(json!({"jobId": id, "filler": "x".repeat(5000)}))
        }
        _ => Answer::content(json!({"status": "RUNNING"})),
    });
    let mut envelope = tolerant_envelope(&server.url, 200);
    export_command(&mut envelope)["pipeline"][0]["concurrency"] = json!(32);
    let sandbox = Sandbox::with(&envelope);
    let stopped = sandbox.shell("ulimit -f 100; stepgraph run e.json export --output out/");
    let stopped = stopped.exits(5).says(&sandbox.journal());
    let submits = server.seen("submit");
    assert!((2..=32).contains(&submits.len()), "{stopped:?}");
    for submit in submits {
        let id = format!("J{}.", submit.args()["node"]);
        assert!(stopped.stderr.contains(&id), "no {id} in {stopped:?}");
    }
}

#[test]
fn a_run_that_gives_up_on_its_jobs_succeeds_and_a_resume_collects_them() {
    let latch = Latch::default();
    let is_done = latch.clone();
    let server = HttpServer::start(move |request| match request.name.as_str() {
        "status" if !is_done.is_open() => Answer::content(json!({"status": "RUNNING"})),
        _ => numbered_job(request),
    });
    let sandbox = Sandbox::with(&tolerant_envelope(&server.url, 3));
    let impatient = with(EXPORT, ["--poll-timeout", "0.05", "--token", "t"]);
    let first = sandbox.run(impatient.clone());
    let journal = sandbox.journal();
    let resume = ["resume", &journal, "--token", "t"];
    for ran in [first, sandbox.run(resume)] {
        let ran = ran.exits(0).says("3 jobs were started but not collected");
        let ran = ran.says(&format!("resume: stepgraph resume {journal}"));
        let ran = ran.says("add to it: --token");
        assert!((0..3).all(|item| ran.stderr.contains(&format!("uncollected: job J{item}."))));
        assert_eq!(ran.json()["failures"].as_array().unwrap().len(), 3);
    }
    let named = with(impatient, ["--journal", "j"]);
    sandbox.run(&named).exits(0).says("same command and flags");
    sandbox.run(&named).exits(2).says("already exists");

    latch.open();
    let ran = sandbox
        .run(with(resume, ["--poll-timeout", "600"]))
        .exits(0);
    assert!(!ran.stderr.contains("resume: "), "{ran:?}");
    assert_eq!((server.count("submit"), sandbox.list("out").len()), (6, 3));
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn without_a_journal_uncollected_jobs_are_still_named() {
    let server = HttpServer::start(|request| match request.name.as_str() {
        "status" => Answer::content(json!({"status": "RUNNING"})),
        _ => numbered_job(request),
    });
    let sandbox = Sandbox::with(&tolerant_envelope(&server.url, 1));
    let ran = sandbox.run(with(EXPORT, ["--poll-timeout", "0.05", "--no-journal"]));
    let ran = ran.exits(0).says("uncollected: job J0.");
    assert!(!ran.stderr.contains("resume: "), "{ran:?}");
}

#[test]
fn a_tolerated_download_keeps_its_partial_file_for_the_resume() {
    let server = HttpServer::start(|request| match (request.name.as_str(), request.earlier) {
        ("GET", 0) => Answer::Cut(Answer::response(200, &["ETag: \"v1\""], 10, "0123")),
        ("GET", 1) => Answer::http(500, &[], ""),
        ("GET", _) => Answer::http(
            206,
            &["ETag: \"v1\"", "Content-Range: bytes 4-9/10"],
            "456789",
        ),
        _ => numbered_job(request),
    });
    let mut envelope = tolerant_envelope(&server.url, 1);
    export_command(&mut envelope)["pipeline"][0]["steps"][2]["retry"] = json!({"attempts": 1});
    let sandbox = Sandbox::with(&envelope);
    sandbox.run(EXPORT).exits(0).says("uncollected: job J0.");
    sandbox.run(["resume", &sandbox.journal()]).exits(0);
    assert_eq!(server.seen("GET")[2].header("range"), Some("bytes=4-"));
    let files = sandbox.list("out");
    assert_eq!(files.len(), 1, "{files:?}");
    assert_eq!(sandbox.read(format!("out/{}", files[0])), "0123456789");
}

#[test]
fn an_abandoned_partial_file_is_pruned_with_its_journal() {
    let (_server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("GET", 0) => Answer::Bytes(Answer::response(200, &["ETag: \"v1\""], 10, "0123")),
        _ => job(request),
    });
    sandbox.write("out/mine.txt", "kept");
    let running = sandbox.spawn(EXPORT);
    wait_until("the partial file", || sandbox.list("out").len() > 1);
    running.stop(Signal::KILL);
    let old = sandbox
        .state()
        .join("stepgraph/journals/20200101T000000Z-export-1.jsonl");
    std::fs::rename(sandbox.journal(), &old).unwrap();
    File::open(&old)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();

    let elsewhere = "mkdir other; cd other; stepgraph run ../e.json export --output out/";
    let ran = sandbox.shell(elsewhere).exits(0);
    assert_eq!(ran.stderr, "");
    assert_eq!(sandbox.read("other/out/report.csv"), FILE);
    assert_eq!(sandbox.list("out"), ["mine.txt"]);
    assert_eq!(sandbox.journals(), [""; 0]);
}
