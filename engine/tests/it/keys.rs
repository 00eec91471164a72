//! Calls whose server drops the repeats of a key.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Event};

use crate::rig::*;

fn keyed(fields: Value) -> Value {
    let mut command = export_with(0, fields);
    command["pipeline"][0]["idempotencyKey"] = json!({"arg": "meta.key", "validSec": 1000});
    command
}

fn keys(rig: &Rig) -> Vec<String> {
    let key = |sent: &Value| sent["meta"]["key"].as_str().unwrap().to_owned();
    rig.arguments("submit").iter().map(key).collect()
}

fn distinct_keys(rig: &Rig) -> usize {
    keys(rig).into_iter().collect::<BTreeSet<_>>().len()
}

fn time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

#[test]
fn a_lost_reply_is_made_good_with_the_same_key() {
    let faults = [
        Cause::Lost,
        Cause::Http(409),
        Cause::Http(502),
        Cause::NotSent,
    ]
    .map(fault);
    let mut rig = Rig::new(keyed(json!({}))).on("submit", faults.into_iter().chain(job_ids(1)));
    assert_succeeds(&rig.run());
    assert_eq!((keys(&rig).len(), distinct_keys(&rig)), (5, 1));
    let key = &keys(&rig)[0];
    let lengths: Vec<_> = key.split('-').map(str::len).collect();
    assert_eq!(
        (lengths, key.chars().nth(14)),
        (vec![8, 4, 4, 4, 12], Some('4'))
    );
}

#[test]
fn a_doubt_lasts_until_a_result_comes() {
    for later in [
        Cause::Http(400),
        Cause::Rpc(-32603),
        Cause::NotSent,
        Cause::Auth,
    ] {
        let mut rig = Rig::new(keyed(json!({}))).on("submit", [fault(Cause::Lost), fault(later)]);
        let report = rig.run();
        assert_eq!(
            (report.exit_code(), report.doubts[0].key.as_ref()),
            (6, keys(&rig).first())
        );
    }
}

#[test]
fn each_run_item_and_deliberate_repeat_has_a_key_of_its_own() {
    let again = json!({"value": "$reply.busy", "exists": true});
    let mut rig = Rig::new(keyed(json!({"forEach": [1, 2], "retryWhen": again}))).on(
        "submit",
        [content(json!({"busy": 1}))].into_iter().chain(job_ids(2)),
    );
    rig.run();
    rig.seed += 1;
    rig.journal.clear();
    rig.run();
    assert_eq!((keys(&rig).len(), distinct_keys(&rig)), (5, 5));
}

#[test]
fn a_resume_repeats_the_call_only_while_its_key_is_surely_valid() {
    for (resumed_at, exit, submits) in [
        (Some(1099), 0, 2),
        (Some(1100), 6, 1),
        (Some(50), 6, 1),
        (None, 6, 1),
    ] {
        let mut rig =
            Rig::new(keyed(json!({}))).on("submit", [silence()].into_iter().chain(job_ids(1)));
        rig.events.push((0.0, Event::SystemTime(time(100))));
        rig.stop_at = Some(1.0);
        assert_eq!(rig.run().doubts[0].sent, Some(time(100)));
        rig.crash_after(2);
        let report = rig.resume(|resume| resume.now = resumed_at.map(time));
        assert_eq!(
            (report.exit_code(), rig.count("submit"), distinct_keys(&rig)),
            (exit, submits, 1),
            "{resumed_at:?}"
        );
    }
}

#[test]
fn a_key_expires_during_the_run_too() {
    let mut rig = Rig::new(keyed(json!({}))).on("submit", [silence()]);
    assert_fails(&rig.run(), 6, "key may have expired");
    assert_eq!(rig.count("submit"), 1);
}

#[test]
fn a_key_that_a_reload_adds_was_never_sent() {
    let mut rig = Rig::new(export()).on("submit", [fault(Cause::Lost)]);
    rig.events.push((0.0, Event::SystemTime(time(0))));
    rig.run();
    let corrected = invoke(&keyed(json!({})), &[]).command;
    let report =
        rig.resume(|resume| (resume.command, resume.now) = (Some(corrected), Some(time(1))));
    assert_eq!((report.exit_code(), rig.count("submit")), (6, 1));
}

#[test]
fn a_call_that_failed_is_resent_with_a_new_key() {
    let mut rig = Rig::new(keyed(json!({}))).on("submit", [tool_error("no")]);
    rig.run();
    rig.resume(|resume| resume.resend = true);
    assert_eq!(distinct_keys(&rig), 2);
}

#[test]
fn an_http_call_carries_its_key_where_the_step_says() {
    for (place, body, pointer) in [
        (json!({"query": "k"}), "json", "/query/k"),
        (json!({"arg": "a.k"}), "json", "/json/a/k"),
        (json!({"arg": "k"}), "form", "/form/k"),
        (json!({"arg": "k"}), "multipart", "/multipart/k"),
    ] {
        let step =
            json!({"method": "POST", "url": "/jobs", body: {"n": 1}, "idempotencyKey": place});
        let mut rig =
            Rig::steps(json!([step])).on("HTTP POST", [response(500, &[], ""), ok(json!({}))]);
        assert_succeeds(&rig.run());
        let sent = rig.http_calls("POST");
        assert_eq!(sent[0], sent[1]);
        assert_eq!(
            sent[0]
                .to_json()
                .pointer(pointer)
                .unwrap()
                .as_str()
                .unwrap()
                .len(),
            36
        );
    }
    let step =
        json!({"method": "POST", "url": "/jobs", "idempotencyKey": {"header": "Idempotency-Key"}});
    let mut rig = Rig::steps(json!([step])).on("HTTP POST", [ok(json!({}))]);
    rig.run();
    let (name, key) = rig.http_calls("POST")[0].headers.last().unwrap();
    assert_eq!((&**name, key.len()), ("Idempotency-Key", 36));
}
