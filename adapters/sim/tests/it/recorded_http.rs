//! Scenarios made from the journals of runs with HTTP calls, keys, lookups and cancel calls.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{
    Clock, Driver, Machine, Plan, Recording, Resume, Signal, StepId, StopPolicy,
};
use stepgraph_schema::Envelope;
use stepgraph_sim::{ScriptedTransport, VirtualClock};

use crate::http::{cancelled_task, endless_job, renewal, submit, submit_with_lookup, wait, with};
use crate::recorded::record;
use crate::{assert_passes, parse, with_requests};

/// The journal of a run of `json`, with a seed that needs all 64 bits.
fn journal(json: &Value, policy: StopPolicy) -> Vec<u8> {
    let scenario = parse(json).unwrap();
    let envelope = Envelope::parse("e.json", json["envelope"].to_string().as_bytes()).unwrap();
    let argv: Vec<String> = serde_json::from_value(json["argv"].clone()).unwrap();
    let call = envelope.invoke(argv, &()).unwrap();
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, u64::MAX - 6).unwrap();
    let machine = machine.stop_policy(policy).journaled(Value::Null);
    let (clock, mut journal) = (VirtualClock::new(), Vec::new());
    let transport = ScriptedTransport::new(&clock, scenario.script()).command(&call.command);
    let signal = async {
        let seconds = json["interruptAtSec"].as_u64().unwrap_or(86_400);
        clock.sleep_until(Duration::from_secs(seconds)).await;
        Signal::Interrupt
    };
    let driver = Driver::new(&clock, &transport).journal(&mut journal);
    clock
        .block_on(driver.drain_on(signal).run(machine))
        .unwrap();
    transport.traffic().unwrap();
    journal
}

/// The scenario made from a run of `json`, which must hold all of that run.
fn record_whole(json: &Value, policy: StopPolicy) -> Value {
    let (scenario, notes) = record(&journal(json, policy));
    assert!(notes.is_empty(), "{notes:?}");
    scenario
}

fn record_steps(steps: Value, requests: Value) -> Value {
    let scenario = with_requests(steps, requests, json!({"exit": 0}));
    record_whole(&scenario, StopPolicy::default())
}

#[test]
fn responses_are_written_by_step_with_only_the_headers_that_are_read() {
    let poll = json!({"url": "$step.submit.raw.headers.operation-location", "pollUntilField": "status", "pollUntilValue": "done"});
    let headers = json!({"Operation-Location": "https://ops.example/1", "X-Request-Id": "r1"});
    let polls =
        json!([{"content": {"status": "running"}, "times": 2}, {"content": {"status": "done"}}]);
    let requests = json!({"submit": [{"http": 429, "text": "busy"}, {"http": 202, "headers": headers}], "1": polls});
    let scenario = record_steps(json!([submit(), poll]), requests);
    let accepted = json!({"http": 202, "headers": {"operation-location": "https://ops.example/1"}});
    assert_eq!(
        scenario["requests"],
        json!({"submit": [{"http": 429, "text": "busy"}, accepted], "1": polls})
    );
    assert_eq!(scenario["expect"]["calls"], json!({"submit": 2, "1": 3}));
}

#[test]
fn no_credential_header_value_or_signature_is_kept() {
    let steps = json!([
        {"id": "login", "method": "POST", "url": "/login",
         "headers": {"X-Api-Key": "literal-HIDDEN", "X-User": "${flag.user}"}},
        {"id": "upload", "method": "POST", "url": "$step.login.form.url",
         "headers": {"Authorization": "Bearer ${step.login.access_token}", "X-S": "$step.login.raw.headers.x-session"},
         "multipart": ["$step.login.form.fields", {"file": {"$file": "absent.csv"}}]},
        {"type": "download", "url": "$step.upload.raw.headers.location", "outputFlag": "out"},
    ]);
    let form = json!({"url": "https://s3.example/b?X-Amz-Signature=HIDDEN1", "fields": {"x-amz-signature": "0123456789-HIDDEN2"}});
    let requests = json!({
        "login": {"content": {"access_token": "0123456789/HIDDEN3", "form": form, "user": "HIDDEN-user"},
                  "headers": {"X-Session": "HIDDEN-4", "X-Other": "HIDDEN5"},
                  "responseUrl": "https://api.example/bot0123456789HIDDEN6/login"},
        "upload": {"content": {"echo": "Bearer 0123456789/HIDDEN3"}, "headers": {"Location": "/b/a.csv?sig=HIDDEN7"}},
    });
    let mut real = with_requests(steps, requests, json!({"exit": 0}));
    real["envelope"]["toolOverrides"]["job"]["flags"]["user"] = json!({});
    real["argv"] = json!(["job", "--out", "out/", "--user", "HIDDEN-user"]);
    // The result makes the scenario keep the responses' URLs.
    real["envelope"]["toolOverrides"]["job"]["result"] =
        json!(["$step.login.raw.url", "$step.login.content"]);
    let scenario = record_whole(&real, StopPolicy::default());
    assert!(!scenario.to_string().contains("HIDDEN"), "{scenario:#}");
    assert_eq!(scenario["expect"]["files"], json!(["out/a.csv"]));
}

#[test]
fn a_relative_link_keeps_the_url_that_it_is_resolved_against() {
    let steps = json!([{"url": "/files"}, {"type": "download", "url": "$step.0.link", "outputFlag": "out"}]);
    let reply =
        json!({"content": {"link": "a.csv"}, "responseUrl": "https://api.example/v1/files"});
    let scenario = record_steps(steps, json!({"0": reply}));
    assert_eq!(scenario["requests"]["0"], json!([reply]));
}

#[test]
fn each_item_keeps_its_own_replies_and_key() {
    let steps = json!([{"forEach": [1, 2], "steps": [submit_with_lookup(), wait()]}]);
    let found = json!({"data": [{"id": "J2", "tag": "${key}"}]});
    let requests = json!({
        "submit": [{"args": {"item": 0}, "content": {"id": "J1"}, "afterSec": 3}, {"drop": true}],
        "submit.lookup": {"content": found},
        "wait": {"content": {"status": "done", "of": "${args.url}"}},
    });
    let scenario = record_steps(steps, requests);
    assert_eq!(
        scenario["requests"]["submit.lookup"],
        json!([{"args": {"item": 1}, "content": found}])
    );
    assert_passes(&with(scenario, "seed", json!(1)));
}

#[test]
fn a_key_in_a_header_is_the_same_in_the_scenario() {
    let step = json!({"method": "POST", "url": "/jobs", "idempotencyKey": {"header": "Key"}, "retry": {"attempts": 2},
                      "lookup": {"url": "/jobs", "found": "$reply.data[?@.key == $key]"}});
    let requests = json!({"0": [{"drop": true}, {"http": 409}], "0.lookup": {"content": {"data": [{"key": "${key}"}]}}});
    let scenario = record_steps(json!([step]), requests);
    assert_eq!(scenario["expect"]["exit"], 0);
    assert_eq!(scenario["expect"]["calls"], json!({"0": 2, "0.lookup": 1}));
}

#[test]
fn steps_that_share_an_id_go_by_their_indexes() {
    let each = |url| json!({"forEach": [1], "steps": [{"id": "get", "url": url}]});
    let scenario = record_steps(
        json!([each("/a"), each("/b")]),
        json!({"0": {"text": "a"}, "1": {"text": "b"}}),
    );
    assert_eq!(scenario["expect"]["calls"], json!({"0": 1, "1": 1}));
}

#[test]
fn a_renewed_link_and_a_broken_upload_are_kept() {
    let scenario = record_whole(&renewal(), StopPolicy::default());
    assert_eq!(scenario["expect"]["calls"], json!({"other": 1, "list": 2}));
    let upload = json!([{"method": "POST", "url": "/files", "body": {"$file": "absent.csv"}}]);
    let scenario = record_steps(upload, json!({"0": {"drop": true, "afterSec": 2}}));
    assert_eq!(scenario["requests"]["0"][0]["drop"], true);
}

#[test]
fn cancelling_and_detaching_are_kept() {
    let job = endless_job(json!({"exit": 0}));
    let mut policy = StopPolicy::default();
    (policy.cancel_on_timeout, policy.cancel_on_interrupt) = (true, true);
    for (real, cause, id) in [
        (job.clone(), "timeout", "J1"),
        (
            with(job.clone(), "interruptAtSec", json!(3)),
            "interrupt",
            "J1",
        ),
        (cancelled_task(), "interrupt", "t1"),
    ] {
        let scenario = record_whole(&real, policy);
        assert_eq!(scenario["cancelOn"], json!([cause]));
        assert_eq!(scenario["expect"]["cancelled"], json!([id]));
    }
    policy.detach = true;
    assert_eq!(record_whole(&job, policy)["expect"]["exit"], 75);
}

#[test]
fn a_run_with_an_adopted_job_is_kept_up_to_its_doubt() {
    let requests = json!({"submit": {"drop": true}, "wait": {"content": {"status": "done"}}});
    let real = with_requests(json!([submit(), wait()]), requests, json!({"exit": 0}));
    let mut journal = journal(&real, StopPolicy::default());
    let recording = Recording::read(&journal[..]).unwrap();
    let command = recording.command().clone();
    let mut resume = Resume::default();
    resume
        .adopt
        .insert(StepId::parse("0").unwrap(), json!({"id": "J1"}));
    let machine = recording.replay(|_, _| ()).unwrap().resume(resume).unwrap();
    let (clock, real) = (VirtualClock::new(), parse(&real).unwrap());
    let transport = ScriptedTransport::new(&clock, real.script()).command(&command);
    let driver = Driver::new(&clock, &transport).journal(&mut journal);
    assert_eq!(clock.block_on(driver.run(machine)).unwrap().exit_code(), 0);

    let (scenario, notes) = record(&journal);

    assert_eq!(scenario["expect"]["exit"], 6);
    assert_eq!(notes, ["the scenario holds the run up to its first resume"]);
}
