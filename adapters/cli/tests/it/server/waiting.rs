//! `--wait`, and the two tools that it adds.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use super::slow_jobs::{SlowJobs, job_of};
use crate::rig::{
    EXPORT, FILE, Sandbox, export_command, export_envelope, fixture, job, wait_until,
};

/// Makes a call that takes too long, and gives the arguments for the two tools.
fn detach(client: &mut Client) -> Value {
    let result = client.call("export", json!({}));
    assert_eq!(result["structuredContent"]["status"], "running");
    let run = json!({"runId": result["structuredContent"]["runId"]});
    let words = result["content"][0]["text"].as_str().unwrap();
    assert_holds(words, &format!("stepgraph_wait with {run}"));
    run
}

fn call_until_done(client: &mut Client, tool: &str, arguments: &Value) -> Value {
    let mut result = Value::Null;
    wait_until("the result", || {
        result = client.call(tool, arguments.clone());
        result["structuredContent"]["status"] != "running"
    });
    result
}

#[test]
fn a_quick_call_is_answered_as_ever() {
    let (_server, sandbox) = fixture(job);
    let mut client = Client::connect(&sandbox, &["serve", "--wait", "600", "e.json"]);
    let result = client.call("export", json!({}));
    assert_eq!(
        result["structuredContent"]["response"]["content"]["status"],
        "SUCCESS"
    );
}

#[test]
fn a_slow_call_gives_an_id_that_brings_the_result_also_after_a_kill() {
    for restarts in [false, true] {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve_with_wait("e.json");
        let run = detach(&mut client);
        jobs.await_poll("J0");
        if restarts {
            client.stop(Signal::KILL);
            jobs.age_state(5 * 60);
            client = jobs.serve_with_wait("e.json");
        }
        let pending = client.call("stepgraph_wait", run.clone());
        assert_eq!(pending["structuredContent"]["runId"], run["runId"]);
        jobs.done.open();
        let result = call_until_done(&mut client, "stepgraph_wait", &run);
        assert_eq!((job_of(&result), jobs.submits()), ("J0", 1));
        assert_eq!(result["content"][1]["name"], "report.csv");
        // That answer may have been lost in its turn.
        assert_eq!(client.call("stepgraph_wait", run), result);
        assert_eq!(
            job_of(&call_until_done(&mut client, "export", &json!({}))),
            "J1"
        );
    }
}

#[test]
fn the_run_goes_on_between_calls_and_an_identical_call_joins_it() {
    let jobs = SlowJobs::new();
    let mut client = jobs.serve_with_wait("e.json");
    assert_eq!(detach(&mut client), detach(&mut client));
    jobs.done.open();
    wait_until("the file", || {
        jobs.sandbox.path("files/report.csv").exists()
    });
    assert_eq!(jobs.sandbox.read("files/report.csv"), FILE);
    client.close();
    let result = jobs.serve().call("export", json!({}));
    assert_eq!((job_of(&result), jobs.submits()), ("J0", 1));
    assert_eq!(result["content"][1]["name"], "report.csv");
}

#[test]
fn cancel_stops_the_job_wherever_its_run_is() {
    for place in ["here", "in another process", "nowhere"] {
        let jobs = SlowJobs::new();
        let (mut first, mut second) = (
            jobs.serve_with_wait("e.json"),
            jobs.serve_with_wait("e.json"),
        );
        let run = detach(&mut first);
        jobs.await_poll("J0");
        let client = match place {
            "here" => &mut first,
            "nowhere" => (first.stop(Signal::KILL), &mut second).1,
            _ => &mut second,
        };
        let result = client.call("stepgraph_cancel", run.clone());
        let cancelled = &result["structuredContent"]["cancelled"];
        assert_eq!(*cancelled, json!([{"step": "0", "jobId": "J0"}]), "{place}");
        assert_eq!(jobs.stopped(), ["J0"], "{place}");
        assert_holds(
            &client.refusal("stepgraph_wait", run.clone()),
            "was cancelled",
        );
        assert_ne!(detach(client), run, "{place}");
    }
}

#[test]
fn cancel_names_a_job_that_it_cannot_stop_and_loses_no_result() {
    let jobs = SlowJobs::with(|command| {
        command["pipeline"][1]
            .as_object_mut()
            .unwrap()
            .remove("cancel");
    });
    let mut client = jobs.serve_with_wait("e.json");
    let run = detach(&mut client);
    jobs.await_poll("J0");
    let result = client.call("stepgraph_cancel", run);
    assert_holds(
        result["content"][0]["text"].as_str().unwrap(),
        "may still run: job J0",
    );

    let run = detach(&mut client);
    jobs.done.open();
    call_until_done(&mut client, "stepgraph_wait", &run);
    assert_eq!(job_of(&client.call("stepgraph_cancel", run)), "J1");
}

#[test]
fn only_served_runs_of_the_offered_commands_can_be_reached() {
    let jobs = SlowJobs::new();
    let command_line = jobs.sandbox.spawn(EXPORT);
    jobs.await_poll("J0");
    command_line.stop(Signal::KILL);
    let journal = jobs.sandbox.journal();
    let id = journal
        .rsplit('/')
        .next()
        .unwrap()
        .trim_end_matches(".jsonl");
    jobs.sandbox.write("copy.json", jobs.sandbox.read("e.json"));
    let mut other = jobs.serve_with_wait("copy.json");
    let foreign = detach(&mut other)["runId"].take();

    let mut client = jobs.serve_with_wait("e.json");
    let own = detach(&mut client)["runId"].take();
    let own = own.as_str().unwrap();
    let (relative, dotted) = (format!("../journals/{own}"), format!("./{own}"));
    for id in [
        id,
        &journal,
        foreign.as_str().unwrap(),
        &relative,
        &dotted,
        "",
        "\0",
    ] {
        for tool in ["stepgraph_wait", "stepgraph_cancel"] {
            assert_holds(
                &client.refusal(tool, json!({"runId": id})),
                "no run with that id",
            );
        }
    }
    assert_holds(
        &client.refusal("stepgraph_wait", json!({"id": own})),
        "`runId`",
    );
    let mut elsewhere = Client::connect(&jobs.sandbox, &["serve", "--wait", "1", "e.json"]);
    assert_holds(
        &elsewhere.refusal("stepgraph_wait", json!({"runId": own})),
        "no run",
    );
    assert_eq!(jobs.server.count("stop"), 0);
}

#[test]
fn the_tools_come_only_with_the_option_and_their_names_must_be_free() {
    let names = |mut client: Client| -> Value {
        (client.tools().iter())
            .map(|tool| tool["name"].clone())
            .collect()
    };
    let jobs = SlowJobs::new();
    assert_eq!(names(jobs.serve()), json!(["export"]));
    let all = json!(["export", "stepgraph_wait", "stepgraph_cancel"]);
    assert_eq!(names(jobs.serve_with_wait("e.json")), all);
    let unknown = (jobs.serve()).request("tools/call", json!({"name": "stepgraph_wait"}));
    assert_eq!(unknown["error"]["code"], -32602);

    let mut envelope = export_envelope(&jobs.server.url);
    export_command(&mut envelope)["cliName"] = json!("stepgraph_cancel");
    let sandbox = Sandbox::with(&envelope);
    assert_eq!(
        names(Client::serving(&sandbox)),
        json!(["stepgraph_cancel"])
    );
    (sandbox.run(["serve", "--wait", "5", "e.json"]).exits(2)).says("which --wait adds");
    for bad in ["--wait=-1", "--wait=soon", "--wait=1e99"] {
        (sandbox.run(["serve", bad, "e.json"]).exits(2)).says("number of seconds");
    }
}

#[test]
fn the_run_that_an_error_names_can_be_cancelled() {
    let jobs = SlowJobs::with(|command| command["pipeline"][1]["pollTimeoutSec"] = json!(0.05));
    let mut client = Client::connect(&jobs.sandbox, &["serve", "--wait", "600", "e.json"]);
    let id = client.begin_call("export", json!({}));
    let error = client.answer(id)["result"]["structuredContent"]["error"].take();
    assert_eq!(error["kind"], "timeout");
    client.call("stepgraph_cancel", json!({"runId": error["runId"]}));
    assert_eq!(jobs.stopped(), ["J0"]);
}

#[test]
fn the_command_line_cancels_a_served_run_by_its_id_and_the_server_goes_on() {
    let jobs = SlowJobs::new();
    let mut client = jobs.serve_with_wait("e.json");
    let run = detach(&mut client);
    jobs.await_poll("J0");
    jobs.sandbox
        .run(["cancel", run["runId"].as_str().unwrap()])
        .exits(0);
    assert_eq!(jobs.stopped(), ["J0"]);
    assert_holds(&client.refusal("stepgraph_wait", run.clone()), "cancelled");
    assert_ne!(detach(&mut client), run);
}
