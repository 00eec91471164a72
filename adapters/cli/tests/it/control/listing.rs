//! `runs` and `status`.

use std::fs::{self, OpenOptions};

use rustix::process::Signal;
use serde_json::json;

use super::{BOTH, Calls, Scene, column};

#[test]
fn a_call_that_awaits_its_reply_is_in_doubt_only_once_its_run_is_gone() {
    for calls in BOTH {
        let scene = Scene::new(calls);
        scene.jobs.holds_submits.open();
        let running = scene.spawn_until("submit", &["--run-id", "a"]);
        let status = scene.status("a");
        assert_eq!(
            (&status["state"], &status["doubts"]),
            (&json!("running"), &json!([]))
        );
        assert_eq!(
            column(&status["steps"], "state"),
            json!(["running", "pending", "pending"])
        );
        scene.sandbox.run(["runs"]).exits(0).prints("running");

        running.stop(Signal::KILL);
        let status = scene.status("a");
        assert_eq!(status["state"], "crashed");
        assert_eq!(status["steps"][0]["state"], "unknown");
        assert_eq!(
            status["doubts"][0]["resend"],
            "stepgraph resume a --resend=0"
        );
        assert_eq!(scene.count(""), 1);
    }
}

#[test]
fn status_gives_jobs_files_and_what_to_do_next() {
    for calls in BOTH {
        let scene = Scene::new(calls);
        scene.export(&["--run-id", "a", "--detach"]).exits(75);
        let text = scene
            .sandbox
            .run(["status", "a"])
            .exits(0)
            .prints("state: pending");
        text.prints("open: job J0")
            .prints("next: `stepgraph resume a` collects its jobs");
        assert_eq!(
            column(&scene.status("a")["steps"], "state"),
            json!(["done", "unfinished", "pending"])
        );
        scene.jobs.are_done.open();
        scene.sandbox.run(["resume", "a"]).exits(0);
        let status = scene.status("a");
        assert_eq!(
            (&status["state"], &status["jobs"]),
            (&json!("succeeded"), &json!([]))
        );
        assert_eq!(status["files"], json!(["out/report.csv"]));
        let table = scene
            .sandbox
            .run(["status", "a", "-f", "csv", "--fields", "step,jobId"]);
        assert_eq!(table.exits(0).stdout, "step,jobId\n0,J0\n1,J0\n2,J0\n");
        scene
            .sandbox
            .run(["status", "b"])
            .exits(2)
            .says("stepgraph runs");
    }
}

#[test]
fn damaged_and_large_journals_do_not_hide_the_others() {
    let scene = Scene::new(Calls::Http);
    let list = || {
        scene
            .sandbox
            .run(["runs", "--format", "json"])
            .exits(0)
            .json()
    };
    assert_eq!(list(), json!([]));
    for name in ["a", "b", "c", "d"] {
        scene.export(&["--run-id", name, "--detach"]).exits(75);
    }
    let journals = scene.sandbox.journals();
    fs::write(&journals[0], "not a journal\n").unwrap();
    fs::write(&journals[1], scene.sandbox.read(&journals[1]) + "{]\n").unwrap();
    let large = OpenOptions::new().write(true).open(&journals[2]).unwrap();
    large.set_len(1 << 30).unwrap();
    let mut rows = list();
    rows.as_array_mut()
        .unwrap()
        .sort_by_key(|row| row["runId"].to_string());
    assert_eq!(
        column(&rows, "state"),
        json!(["damaged", "damaged", "stopped", "pending"])
    );
    assert_eq!(
        column(&rows, "command"),
        json!([null, "export", "export", "export"])
    );
    assert_eq!(column(&rows, "jobs"), json!([null, null, null, 1]));
    scene.sandbox.run(["status", "b"]).exits(2).says("damaged");
}
