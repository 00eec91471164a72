//! Finding the job of a call whose reply was lost.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Effect, Event, Fault, Reply};

use crate::rig::*;

/// Loses the first submit's reply. The lookup has these further `fields`.
fn lost(fields: Value) -> Rig {
    let mut lookup = json!({"keyArg": "tag", "tool": "list", "args": {"tag": "$key"}, "settleSec": 5,
                            "found": "$reply.jobs[?@.tag == $key]"});
    lookup
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let replies = [fault(Cause::Lost), content(json!({"jobId": "second"}))];
    Rig::new(export_with(0, json!({"lookup": lookup}))).on("submit", replies)
}

/// The key that the first submit has, which depends only on the seed.
fn key() -> Value {
    let mut rig = lost(json!({})).on("list", [listing(&[])]);
    rig.run();
    rig.arguments("submit")[0]["tag"].clone()
}

fn listing(tags: &[Value]) -> Answer {
    let job = |(number, tag)| json!({"jobId": format!("J{number}"), "tag": tag});
    content(json!({"jobs": tags.iter().enumerate().map(job).collect::<Vec<_>>()}))
}

#[test]
fn a_job_that_is_listed_late_is_taken_for_the_reply() {
    let lists = [
        listing(&[]),
        fault(Cause::Lost),
        listing(&[json!("other"), key()]),
    ];
    let mut rig = lost(json!({})).on("list", lists);
    assert_succeeds(&rig.run());
    assert_eq!(
        (rig.arguments("status"), rig.count("submit")),
        (vec![json!({"id": "J1"})], 1)
    );
    assert_eq!(rig.arguments("list")[0], json!({"tag": key()}));
}

#[test]
fn a_job_that_is_not_found_stays_in_doubt_and_a_resume_looks_again() {
    let mut rig = lost(json!({})).on("list", [listing(&[])]);
    assert_fails(&rig.run(), 6, "found no job within 5 s");
    assert_eq!(rig.times("list"), [0.0, 2.0, 4.0, 5.0]);
    let mut rig = rig.on("list", [listing(&[key()])]);
    assert_eq!(
        (rig.resume(|_| ()).exit_code(), rig.count("submit")),
        (0, 1)
    );
}

#[test]
fn resend_needs_an_empty_answer_to_a_search_that_began_after_the_settling_time() {
    let mut rig = lost(json!({"resend": true})).on("list", [listing(&[]).after(6.0), listing(&[])]);
    assert_succeeds(&rig.run());
    assert_eq!(
        (rig.times("list"), rig.times("submit")),
        (vec![0.0, 6.0], vec![0.0, 6.0])
    );

    let wrong_path = json!({"resend": true, "found": "$reply.jbos[?@.tag == $key]"});
    for (fields, answer, words) in [
        (
            json!({"resend": true}),
            fault(Cause::Http(503)),
            "the lookup failed",
        ),
        (
            json!({"resend": true}),
            tool_error("down"),
            "the lookup failed",
        ),
        (
            json!({"resend": true}),
            listing(&[key(), key()]),
            "found 2 jobs",
        ),
        (wrong_path, listing(&[key()]), "has the key"),
    ] {
        let mut rig = lost(fields).on("list", [answer]);
        assert_fails(&rig.run(), 6, words);
        assert_eq!(rig.count("submit"), 1);
    }
}

#[test]
fn a_pause_counts_toward_the_settling_time() {
    let start = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let mut rig = lost(json!({"resend": true})).on("list", [listing(&[])]);
    rig.events.push((0.0, Event::SystemTime(start)));
    rig.policy.detach = true;
    assert_eq!(rig.run().exit_code(), 75);
    assert_succeeds(&rig.resume(|resume| resume.now = Some(start + Duration::from_secs(60))));
    assert_eq!((rig.count("list"), rig.count("submit")), (2, 2));
}

#[test]
fn a_lookup_may_page_and_may_give_a_header() {
    let lookup = json!({
        "keyArg": "tag", "url": "/jobs", "paginate": {"next": "$reply.next", "items": "$reply.jobs"},
        "found": "$reply.content[?@.tag == $key]",
        "foundHeaders": {"Location": "$reply.content[-1].link"},
    });
    let mut rig = Rig::steps(json!([
        {"method": "POST", "url": "/jobs", "json": {}, "lookup": lookup},
        {"method": "PUT", "url": "$step.0.raw.headers.location"},
    ]))
    .on("HTTP POST", [response(502, &[], "")])
    .on(
        "HTTP GET",
        [
            ok(json!({"next": "?p=2"})),
            ok(json!({"jobs": [{"tag": key(), "link": "7"}]})),
        ],
    )
    .on("HTTP PUT", [ok(json!({}))]);
    assert_succeeds(&rig.run());
    assert_eq!(rig.http_calls("PUT")[0].url, "https://api.test/v1/jobs/7");
}

#[test]
fn only_a_reply_that_really_lists_no_job_leads_to_a_resend() {
    let job = json!({"id": 7, "label": key()});
    for (answer, submits) in [
        (text("<html>Down for maintenance</html>"), 1),
        (content(json!({"ok": false, "error": "ratelimited"})), 1),
        (content(json!({"jobs": [job]})), 1),
        (content(json!({"job": job})), 1),
        (content(json!({"data": [{"id": 7}]})), 1),
        (content(json!({"jobs": [], "has_more": true})), 1),
        (content(json!({"jobs": [{"id": 8, "tag": "other"}]})), 2),
        (content(json!({"query": {"tag": key()}, "error": null})), 2),
        (
            content(json!({"jobs": [], "tag": key(), "requestId": "r"})),
            2,
        ),
    ] {
        let mut rig = lost(json!({"resend": true})).on("list", [answer]);
        let report = rig.run();
        assert_eq!(rig.count("submit"), submits, "{:?}", report.failure);
    }
}

#[test]
fn a_search_that_is_only_accepted_has_found_nothing_yet() {
    let lookup = json!({"keyArg": "tag", "url": "/jobs", "query": {"tag": "$key"},
                        "found": "$reply.data[0]", "settleSec": 5, "resend": true});
    for (status, submits) in [(202, 1), (200, 2)] {
        let mut rig = Rig::steps(json!([{"method": "POST", "url": "/jobs", "lookup": lookup}]))
            .on("HTTP POST", [fault(Cause::Lost), ok(json!({}))])
            .on("HTTP GET", [response(status, &[], json!({}))]);
        rig.run();
        assert_eq!(rig.count("HTTP POST"), submits);
    }
}

#[test]
fn a_resume_may_resend_a_call_that_has_one_attempt() {
    let lookup = json!({"keyArg": "tag", "tool": "list", "args": {"tag": "$key"},
                        "found": "$reply.jobs", "resend": true});
    let fields = json!({"lookup": lookup, "retry": {"attempts": 1}});
    let mut rig = Rig::new(export_with(0, fields))
        .on("submit", [silence()].into_iter().chain(job_ids(1)))
        .on("list", [listing(&[])]);
    rig.stop_at = Some(1.0);
    rig.run();
    assert_succeeds(&rig.resume(|_| ()));
    assert_eq!(rig.count("submit"), 2);
}

#[test]
fn a_job_that_was_found_is_synced_before_it_is_polled() {
    let mut machine = lost(json!({})).machine().unwrap().journaled(Value::Null);
    let found =
        json!({"content": [], "structuredContent": {"jobs": [{"jobId": "J", "tag": key()}]}});
    let outcomes = [
        Err(Fault::new(Cause::Lost, "lost")),
        Ok(Reply::result(found)),
    ];
    let (mut outcomes, mut syncs) = (outcomes.into_iter(), Vec::new());
    machine.handle(Duration::ZERO, Event::Tick);
    while let Some(effect) = machine.poll_effect() {
        match effect {
            Effect::Record { sync, .. } => syncs.push(sync),
            Effect::Send(attempt, _) if let Some(outcome) = outcomes.next() => {
                machine.handle(Duration::ZERO, Event::Settled(attempt, outcome));
            }
            _ => {}
        }
    }
    assert_eq!(syncs, [false, true, true, true]);
}
