//! An identical call takes over the job of a call whose client gave up.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{Client, assert_holds};
use super::slow_jobs::{SlowJobs, job_of};
use crate::rig::{Answer, FILE, HttpServer, Latch, Sandbox, fixture, job, stuck_once};

/// Makes a call whose job is `job`, and cancels it.
fn abandon(jobs: &SlowJobs, client: &mut Client, arguments: Value, job: &str) {
    let id = client.begin_call("export", arguments);
    jobs.await_poll(job);
    client.cancel(id);
}

#[test]
fn an_identical_call_gets_the_job_and_its_file_once() {
    for cause in ["cancel", "leave", "signal", "kill"] {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve();
        let id = client.begin_call("export", json!({}));
        jobs.await_poll("J0");
        match cause {
            "cancel" => client.cancel(id),
            "leave" => client = (client.close(), jobs.serve()).1,
            "signal" => client = (client.stop(Signal::TERM), jobs.serve()).1,
            _ => client = (client.stop(Signal::KILL), jobs.serve()).1,
        }
        let again = client.begin_call("export", json!({}));
        jobs.done.open();
        let result = client.answer(again)["result"].take();
        assert_eq!((job_of(&result), jobs.submits()), ("J0", 1), "{cause}");
        let file = client.request(
            "resources/read",
            json!({"uri": result["content"][1]["uri"]}),
        );
        assert_eq!(file["result"]["contents"][0]["text"], FILE, "{cause}");

        assert_eq!(job_of(&client.call("export", json!({}))), "J1", "{cause}");
        assert_eq!(jobs.sandbox.journals(), [""; 0]);
        client.close();
        let served = jobs.sandbox.state().join("stepgraph/served");
        assert_eq!(jobs.sandbox.list(served), ["lock"]);
    }
}

#[test]
fn calls_are_compared_by_their_bound_inputs() {
    let jobs = SlowJobs::with(|command| {
        command["flags"]["spec"] = json!({"transform": "json_parse"});
        command["flags"]["since"] = json!({"runtimeDefault": "$now"});
    });
    let mut client = jobs.serve();
    abandon(
        &jobs,
        &mut client,
        json!({"spec": r#"{"a":1,"b":{"c":2,"d":3}}"#}),
        "J0",
    );
    let other = json!({"spec": r#"{"a":1,"b":{"c":2,"d":4}}"#});
    abandon(&jobs, &mut client, other, "J1");
    jobs.done.open();
    let same = json!({"output": "./", "spec": r#"{"b":{"d":3,"c":2},"a":1}"#, "node": "n1"});
    let mut at_a_given_time = same.clone();
    at_a_given_time["since"] = json!("7");
    assert_eq!(job_of(&client.call("export", at_a_given_time)), "J2");
    assert_eq!(job_of(&client.call("export", same)), "J0");
}

#[test]
fn another_envelope_or_an_edited_command_starts_its_own_job() {
    let jobs = SlowJobs::new();
    let mut client = jobs.serve();
    abandon(&jobs, &mut client, json!({}), "J0");
    client.close();
    jobs.done.open();
    let text = jobs.sandbox.read("e.json");
    jobs.sandbox.write("copy.json", &text);
    let mut copy = Client::connect(
        &jobs.sandbox,
        &["serve", "--output-dir", "files", "copy.json"],
    );
    assert_eq!(job_of(&copy.call("export", json!({}))), "J1");
    (jobs.sandbox).write("e.json", text.replace("$flag.node", "fixed"));
    assert_eq!(job_of(&jobs.serve().call("export", json!({}))), "J2");
    jobs.sandbox.write("e.json", &text);
    assert_eq!(job_of(&jobs.serve().call("export", json!({}))), "J0");
}

#[test]
fn a_job_is_taken_over_for_an_hour() {
    for (minutes, expected) in [(58, "J0"), (62, "J1")] {
        let jobs = SlowJobs::new();
        let mut client = jobs.serve();
        abandon(&jobs, &mut client, json!({}), "J0");
        client.close();
        jobs.age_state(minutes);
        jobs.done.open();
        assert_eq!(job_of(&jobs.serve().call("export", json!({}))), expected);
    }
}

#[test]
fn waiting_calls_stay_apart_and_abandoned_ones_are_taken_one_each() {
    let jobs = SlowJobs::new();
    let mut first = jobs.serve();
    let ids = ["J0", "J1"].map(|job| {
        let id = first.begin_call("export", json!({}));
        jobs.await_poll(job);
        id
    });
    let mut second = jobs.serve();
    let waiting = second.begin_call("export", json!({}));
    jobs.await_poll("J2");
    ids.into_iter().for_each(|id| first.cancel(id));

    // Three processes compete for two runs.
    let mut clients = [first, jobs.serve(), jobs.serve()];
    let ids = (clients.each_mut()).map(|client| client.begin_call("export", json!({})));
    jobs.await_poll("J3");
    jobs.done.open();
    let results = clients.iter_mut().zip(ids);
    let mut taken: Vec<_> = results
        .map(|(client, id)| job_of(&client.answer(id)["result"]).to_owned())
        .collect();
    taken.sort();
    assert_eq!(taken, ["J0", "J1", "J3"]);
    assert_eq!(job_of(&second.answer(waiting)["result"]), "J2");
}

#[test]
fn a_result_that_came_after_its_caller_left_waits_for_the_next_call() {
    let latch = Latch::default();
    let gate = latch.clone();
    let server = HttpServer::start(move |request| {
        gate.wait();
        Answer::content(json!({"count": request.earlier}))
    });
    let steps = json!([{"tool": "draw"}, {"type": "save", "value": "$step.0.content", "outputFlag": "output"}]);
    let pipeline = json!({"flags": {"output": {"pipelineLocal": true}}, "pipeline": steps});
    let sandbox = Sandbox::with(&json!({
        "mcpServers": {"s": {"url": server.url}},
        "toolOverrides": {"draw": {}, "saved": pipeline},
    }));
    let mut client = Client::serving(&sandbox);
    for (earlier, tool) in ["draw", "saved"].into_iter().enumerate() {
        let id = client.begin_call(tool, json!({}));
        server.await_count("draw", earlier + 1);
        client.cancel(id);
    }
    // Longer than a drain waits for a submit.
    sleep(Duration::from_secs(6));
    latch.open();
    client
        .process()
        .await_stderr("succeeded after it was cancelled");
    client.close();

    let mut client = Client::serving(&sandbox);
    assert_eq!(
        client.call("draw", json!({}))["structuredContent"]["count"],
        0
    );
    let saved = client.call("saved", json!({}));
    assert_eq!(
        saved["structuredContent"]["response"]["content"]["count"],
        1
    );
    assert_eq!(saved["content"][1]["type"], "resource_link");
    assert_eq!(
        client.call("draw", json!({}))["structuredContent"]["count"],
        2
    );
}

#[test]
fn a_run_that_is_still_draining_in_the_old_process_is_waited_for() {
    let latch = Latch::default();
    let gate = latch.clone();
    let (server, sandbox) = fixture(move |request| {
        gate.wait();
        job(request)
    });
    let (mut old, mut new) = (Client::serving(&sandbox), Client::serving(&sandbox));
    let id = old.begin_call("export", json!({}));
    server.await_count("submit", 1);
    old.cancel(id);
    let id = new.begin_call("export", json!({}));
    new.process().await_stderr("takes over");
    latch.open();
    assert_eq!(new.answer(id)["result"]["isError"], false);
    assert_eq!(server.count("submit"), 1);
}

#[test]
fn a_doubt_is_given_to_every_identical_call_until_it_is_settled() {
    let (server, sandbox) = fixture(stuck_once("submit"));
    let mut client = Client::serving(&sandbox);
    client.begin_call("export", json!({}));
    server.await_count("submit", 1);
    client.stop(Signal::KILL);

    let mut client = Client::serving(&sandbox);
    for _ in 0..2 {
        let id = client.begin_call("export", json!({}));
        let result = client.answer(id)["result"].take();
        let error = &result["structuredContent"]["error"];
        assert_eq!(
            (&error["kind"], &error["inDoubt"]),
            (&json!("unknown"), &json!(["0"]))
        );
        assert_holds(
            result["content"][1]["text"].as_str().unwrap(),
            "submits nothing",
        );
    }
    assert_eq!(server.count("submit"), 1);
    sandbox
        .run(["resume", "--resend", &sandbox.journal()])
        .exits(0);
    client.call("export", json!({}));
    assert_eq!(server.count("submit"), 3);
}

#[test]
fn a_delivered_failure_is_tried_afresh_and_a_delivered_doubt_is_not() {
    for (node, submits) in [("bad", 2), ("lost", 1)] {
        let jobs = SlowJobs::new();
        jobs.done.open();
        let mut client = jobs.serve();
        for _ in 0..2 {
            client.refusal("export", json!({"node": node}));
        }
        assert_eq!(jobs.submits(), submits, "{node}");
    }
}

#[test]
fn a_run_that_is_taken_over_gets_its_secrets_and_headers_again() {
    let jobs = SlowJobs::with(|command| {
        command["flags"]["key"] = json!({"secret": true, "envDefault": "KEY"});
        command["pipeline"][1]["args"]["key"] = json!("$flag.key");
        command["pipeline"][2]["headers"] = json!({"X-Team": "blue"});
    });
    let serve = |key| {
        let script = format!("KEY={key} exec stepgraph serve --output-dir files e.json");
        let mut client = Client::spawn(jobs.sandbox.script(&script));
        client.initialize("2025-11-25");
        client
    };
    let mut client = serve("first-secret");
    abandon(&jobs, &mut client, json!({}), "J0");
    client.close();
    jobs.done.open();
    assert_eq!(
        job_of(&serve("second-secret").call("export", json!({}))),
        "J0"
    );
    let last_poll = jobs.server.seen("status").pop().unwrap();
    assert_eq!(last_poll.args()["key"], "second-secret");
    assert_eq!(jobs.server.seen("GET")[0].header("x-team"), Some("blue"));
}

#[test]
fn without_a_state_folder_calls_work_and_wait_is_refused() {
    let (_server, sandbox) = fixture(job);
    std::fs::write(sandbox.state(), "in the way").unwrap();
    let mut client = Client::start(&sandbox, &["serve", "--output-dir", "files", "e.json"]);
    assert_eq!(
        client.initialize("2025-11-25")["capabilities"].get("tasks"),
        None
    );
    client.call("export", json!({}));
    client.close().0.exits(0).says("XDG_STATE_HOME");
    (sandbox.run(["serve", "--wait", "5", "e.json"]).exits(2)).says("XDG_STATE_HOME");
}
