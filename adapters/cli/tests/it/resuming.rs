//! Runs that are stopped, or really killed, and resumed.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::json;

use crate::rig::{
    Answer, EXPORT, Exited, FILE, HttpServer, Sandbox, export_envelope, fixture, for_each_envelope,
    job, stuck_once, wait_until, with,
};

/// The command that a failed run tells the user to type.
fn printed_resume_command(ran: &Exited) -> &str {
    let mut lines = ran.stderr.lines();
    lines
        .find_map(|line| line.strip_prefix("  resume: "))
        .unwrap()
}

#[test]
fn killed_mid_poll_and_resumed_from_elsewhere() {
    let (server, sandbox) = fixture(stuck_once("status"));
    let running = sandbox.spawn(with(EXPORT, ["--jq", ".downloads[0].output"]));
    server.await_count("status", 1);
    running.stop(Signal::KILL);

    let journal = sandbox.journal();
    sandbox.run(["resume"]).exits(2).says(&journal);
    let ran = sandbox.shell(&format!(
        "mkdir other; cd other; stepgraph resume '{journal}'"
    ));
    assert_eq!(ran.exits(0).stdout, "\"out/report.csv\"\n");
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!(server.count("submit"), 1);
    assert_eq!(sandbox.journals(), [""; 0]);
}

#[test]
fn stopped_mid_download_and_continued_from_the_partial_file() {
    for (signal, code) in [(Signal::KILL, None), (Signal::INT, Some(130))] {
        let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
            ("GET", 0) => Answer::Bytes(Answer::response(200, &["ETag: \"v1\""], 10, "0123")),
            ("GET", _) => Answer::http(
                206,
                &["ETag: \"v1\"", "Content-Range: bytes 4-9/10"],
                "456789",
            ),
            _ => job(request),
        });
        let running = sandbox.spawn(with(EXPORT, ["--journal", "j"]));
        wait_until("the first bytes", || {
            let size = |name: &String| {
                fs::metadata(sandbox.path("out").join(name)).map_or(0, |file| file.len())
            };
            sandbox.list("out").iter().any(|name| size(name) == 4)
                && sandbox.read("j").contains(r#"\"v1\""#)
        });
        assert_eq!(running.stop(signal).code, code);

        sandbox.run(["resume", "j"]).exits(0).prints("jobId: J1");
        let rest = &server.seen("GET")[1];
        assert_eq!(
            [rest.header("range"), rest.header("if-range")],
            [Some("bytes=4-"), Some("\"v1\"")]
        );
        assert_eq!(sandbox.list("out"), ["report.csv"]);
        assert_eq!(sandbox.read("out/report.csv"), "0123456789");
        assert_eq!((server.count("submit"), server.count("status")), (1, 1));
    }
}

#[test]
fn an_expired_link_is_refreshed_without_a_new_submit() {
    let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("status", turn) => {
            let url = request.link(&format!("/report.csv?turn={turn}"));
            Answer::content(json!({"status": "SUCCESS", "url": url}))
        }
        ("GET", 0) => Answer::HANG,
        ("GET", _) if request.path.ends_with("turn=0") => Answer::http(403, &[], "expired"),
        _ => job(request),
    });
    let running = sandbox.spawn(EXPORT);
    server.await_count("GET", 1);
    let stopped = running.stop(Signal::TERM).exits(143);
    sandbox.shell(printed_resume_command(&stopped)).exits(0);
    assert_eq!(sandbox.list("out"), ["report.csv"]);
    assert_eq!(sandbox.read("out/report.csv"), FILE);
    assert_eq!((server.count("submit"), server.count("status")), (1, 2));
}

#[test]
fn a_timeout_says_how_to_resume_quoted_for_a_shell() {
    let done = Arc::new(AtomicBool::new(false));
    let is_done = Arc::clone(&done);
    let (server, sandbox) = fixture(move |request| match request.name.as_str() {
        "status" if !is_done.load(Ordering::SeqCst) => {
            Answer::content(json!({"status": "RUNNING"}))
        }
        _ => job(request),
    });
    let args = with(
        EXPORT,
        ["--poll-timeout", "0.05", "--journal", "it's $here/a b"],
    );
    let ran = sandbox.run(args).exits(124).says("RUNNING").says("job: J1");
    assert!(!ran.stderr.contains("--resend"), "{ran:?}");
    sandbox.shell(printed_resume_command(&ran)).exits(124);
    done.store(true, Ordering::SeqCst);
    sandbox
        .shell(&format!(
            "{} --poll-timeout 600",
            printed_resume_command(&ran)
        ))
        .exits(0);
    assert_eq!(server.count("submit"), 1);
    assert!(sandbox.path("it's $here/a b").exists());
}

#[test]
fn a_submit_whose_reply_was_lost_is_sent_again_only_on_request() {
    let (server, sandbox) = fixture(|request| match (request.name.as_str(), request.earlier) {
        ("submit", 0) => Answer::DROP,
        _ => job(request),
    });
    let lost = sandbox.run(EXPORT).exits(6).says("in doubt: step 0");
    sandbox
        .shell(printed_resume_command(&lost))
        .exits(6)
        .says("resend: add --resend");
    assert_eq!(server.count("submit"), 1);
    sandbox
        .shell(&format!("{} --resend", printed_resume_command(&lost)))
        .exits(0);
    assert_eq!(server.count("submit"), 2);
}

#[test]
fn a_thousand_jobs_killed_half_way_are_each_submitted_once() {
    const STUCK: [u64; 3] = [490, 495, 500];
    let unanswered = Mutex::new(BTreeSet::from(STUCK));
    let server = HttpServer::start(move |request| {
        match (request.name.as_str(), request.args()["node"].as_u64()) {
            ("submit", Some(node)) if unanswered.lock().unwrap().remove(&node) => Answer::HANG,
            ("submit", node) => Answer::content(json!({"jobId": node})),
            _ => job(request),
        }
    });
    let sandbox = Sandbox::with(&for_each_envelope(&server.url, 1000));
    let submitted = || -> Vec<_> {
        let submits = server.seen("submit");
        submits
            .iter()
            .map(|submit| submit.args()["node"].as_u64().unwrap())
            .collect()
    };

    let running = sandbox.spawn(EXPORT);
    wait_until("the stuck submits", || {
        server.count("submit") > 500 && STUCK.iter().all(|node| submitted().contains(node))
    });
    running.stop(Signal::KILL);
    let resumed = sandbox.run(["resume", &sandbox.journal()]).exits(6);
    let doubts = resumed
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("  in doubt: step 0, item "));
    let in_doubt: BTreeSet<u64> = doubts
        .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
        .collect();
    assert!(
        in_doubt.is_superset(&STUCK.into()) && in_doubt.len() <= 16,
        "{in_doubt:?}"
    );
    assert!(
        STUCK
            .iter()
            .all(|node| resumed.stderr.contains(&format!("for {node}")))
    );
    let once = submitted();
    assert_eq!(once.iter().collect::<BTreeSet<_>>().len(), once.len());

    let finished = sandbox
        .shell(&format!("{} --resend", printed_resume_command(&resumed)))
        .exits(0);
    assert_eq!(finished.json()["downloads"].as_array().unwrap().len(), 1000);
    let mut times = [0; 1000];
    submitted()
        .into_iter()
        .for_each(|node| times[node as usize] += 1);
    assert!(
        (0..)
            .zip(times)
            .all(|(node, times)| times == 1 || times == 2 && in_doubt.contains(&node))
    );
}

#[test]
fn a_corrected_envelope_is_taken_only_with_reload() {
    let server = HttpServer::start(job);
    let right = export_envelope(&server.url).to_string();
    let sandbox = Sandbox::with(&right.replace("content.url", "content.ulr").parse().unwrap());
    sandbox
        .run(with(EXPORT, ["--journal", "j"]))
        .exits(1)
        .says("--reload");
    fs::write(sandbox.path("e.json"), right).unwrap();
    sandbox.run(["resume", "j"]).exits(1);
    sandbox.run(["resume", "j", "--reload"]).exits(0);
    assert_eq!(
        (sandbox.read("out/report.csv"), server.count("submit")),
        (FILE.into(), 1)
    );
    sandbox.run(["replay", "j"]).exits(0);
}

#[test]
fn a_submit_that_was_answered_with_an_error_says_how_to_continue() {
    for is_rpc_error in [true, false] {
        let (server, sandbox) = fixture(move |request| {
            let error = json!({"code": -32602, "message": "no such node"});
            let reply = json!({"jsonrpc": "2.0", "id": request.body["id"], "error": error});
            match request.args()["node"].as_str() {
                Some("n1") if is_rpc_error => {
                    Answer::http(200, &["Content-Type: application/json"], &reply.to_string())
                }
                Some("n1") => Answer::Result(json!({"isError": true, "content": []})),
                _ => job(request),
            }
        });
        let resend_advice = "resend: the call may have had an effect";
        let failed = sandbox
            .run(EXPORT)
            .exits(1)
            .says(resend_advice)
            .says("--reload");
        sandbox
            .shell(printed_resume_command(&failed))
            .exits(1)
            .says(resend_advice);
        assert_eq!(server.count("submit"), 1);

        sandbox.write("e.json", sandbox.read("e.json").replace("$flag.node", "n2"));
        let again = format!("{} --resend --reload", printed_resume_command(&failed));
        sandbox.shell(&again).exits(0);
        assert_eq!(server.count("submit"), 2);
    }
}
