//! The demo job, and the example that runs it.

use rustix::process::Signal;
use serde_json::json;

use super::client::{Client, assert_holds};
use crate::rig::{Sandbox, wait_until};

const EXAMPLE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../examples/sheet-export.json"
);

fn export<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&["run", EXAMPLE, "export", "--output", "out/"], flags].concat()
}

#[test]
fn the_example_saves_the_sheet_and_leaves_no_journal() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(export(&["--node", "Q3, März", "--poll-interval", "0.01"]));
    ran.exits(0).prints("jobId: job-");
    let sheet = sandbox.read("out/Q3, März.csv");
    assert!(
        sheet.starts_with("sheet,month,orders,revenue\n\"Q3, März\",1,"),
        "{sheet}"
    );
    assert_eq!(sheet.lines().count(), 13);
    assert!(sandbox.journals().is_empty());
}

#[test]
fn the_job_fails_or_never_ends_on_request() {
    let sandbox = Sandbox::new();
    let failing = export(&["--node", "n1", "--outcome", "fail", "--polls", "1"]);
    sandbox.run(failing).exits(1).says("the export failed");
    let endless = export(&[
        "--node",
        "n1",
        "--outcome",
        "never",
        "--poll-timeout",
        "0.1",
    ]);
    sandbox.run(endless).exits(124);
}

#[test]
fn an_interrupted_export_resumes_on_a_restarted_server() {
    let sandbox = Sandbox::new();
    let slowly = ["--node", "n1", "--journal", "j", "--poll-interval", "200"];
    let running = sandbox.spawn(export(&slowly));
    wait_until("the job's id", || {
        sandbox.path("j").exists() && sandbox.read("j").contains("-s3-n1")
    });
    running
        .stop(Signal::INT)
        .exits(130)
        .says("stepgraph resume");
    sandbox
        .run(["resume", "--poll-interval", "0.01", "j"])
        .exits(0);
    assert_eq!(sandbox.list("out"), ["n1.csv"]);
}

#[test]
fn bad_arguments_are_named() {
    let sandbox = Sandbox::new();
    let mut client = Client::connect(&sandbox, &["demo-server"]);
    for (tool, arguments, named) in [
        ("submit_export_job", json!({}), "nodeId"),
        ("submit_export_job", json!({"nodeId": ""}), "nodeId"),
        (
            "submit_export_job",
            json!({"nodeId": "n", "outcome": "x"}),
            "never",
        ),
        (
            "submit_export_job",
            json!({"nodeId": "n", "exportFormat": "pdf"}),
            "csv",
        ),
        ("query_export_job", json!({"jobId": "J1"}), "no job `J1`"),
    ] {
        assert_holds(&client.refusal(tool, arguments), named);
    }
}
