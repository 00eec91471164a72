//! `runs` and `status`.

use std::fs::{self, OpenOptions};

use rustix::process::Signal;
use serde_json::json;

use super::{BOTH, Calls, Fixture, column};

#[test]
fn a_call_that_awaits_its_reply_is_in_doubt_only_once_its_run_is_gone() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        fixture.jobs.holds_submits.open();
        let running = fixture.spawn_until("submit", &["--run-id", "a"]);
        let status = fixture.status("a");
        assert_eq!(
            (&status["state"], &status["doubts"]),
            (&json!("running"), &json!([]))
        );
        assert_eq!(
            column(&status["steps"], "state"),
            json!(["running", "pending", "pending"])
        );
        fixture.sandbox.run(["runs"]).exits(0).prints("running");

        running.stop(Signal::KILL);
        let status = fixture.status("a");
        assert_eq!(status["state"], "crashed");
        assert_eq!(status["steps"][0]["state"], "unknown");
        assert_eq!(
            status["doubts"][0]["resend"],
            "stepgraph resume a --resend=0"
        );
        assert_eq!(fixture.count(""), 1);
    }
}

#[test]
fn status_gives_jobs_files_and_what_to_do_next() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        fixture.export(&["--run-id", "a", "--detach"]).exits(75);
        let text = fixture
            .sandbox
            .run(["status", "a"])
            .exits(0)
            .prints("state: pending");
        text.prints("open: job J0")
            .prints("next: `stepgraph resume a` collects its jobs");
        assert_eq!(
            column(&fixture.status("a")["steps"], "state"),
            json!(["done", "unfinished", "pending"])
        );
        fixture.jobs.are_done.open();
        fixture.sandbox.run(["resume", "a"]).exits(0);
        let status = fixture.status("a");
        assert_eq!(
            (&status["state"], &status["jobs"]),
            (&json!("succeeded"), &json!([]))
        );
        assert_eq!(status["files"], json!(["out/report.csv"]));
        let table = fixture
            .sandbox
            .run(["status", "a", "-f", "csv", "--fields", "step,jobId"]);
        assert_eq!(table.exits(0).stdout, "step,jobId\n0,J0\n1,J0\n2,J0\n");
        fixture
            .sandbox
            .run(["status", "b"])
            .exits(2)
            .says("stepgraph runs");
    }
}

#[test]
fn damaged_and_large_journals_do_not_hide_the_others() {
    let fixture = Fixture::new(Calls::Http);
    let list = || {
        fixture
            .sandbox
            .run(["runs", "--format", "json"])
            .exits(0)
            .json()
    };
    assert_eq!(list(), json!([]));
    for name in ["a", "b", "c", "d"] {
        fixture.export(&["--run-id", name, "--detach"]).exits(75);
    }
    let journals = fixture.sandbox.journals();
    fs::write(&journals[0], "not a journal\n").unwrap();
    fs::write(&journals[1], fixture.sandbox.read(&journals[1]) + "{]\n").unwrap();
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
    fixture
        .sandbox
        .run(["status", "b"])
        .exits(2)
        .says("damaged");
}
