use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Effect, Event, JournalError, Recording, Replayed, Reply, Resume};

use crate::rig::*;

fn replay(journal: &[u8]) -> Result<Replayed, JournalError> {
    Recording::read(journal)?.replay(|_, _| ())
}

fn recorded() -> String {
    let mut rig = Rig::new(export()).on(
        "status",
        [status("doing"), status("doing"), status("SUCCESS")],
    );
    rig.run();
    String::from_utf8(rig.journal).unwrap()
}

#[test]
fn a_crash_after_the_submits_reply_resumes_to_the_file() {
    let mut rig = Rig::new(export());
    rig.run();
    rig.crash_after(2);
    rig.journal.extend(b"{\"at\":0,\"eve");
    assert_eq!(
        (rig.resume(|_| ()).files, rig.count("submit")),
        (vec!["out/a.csv".to_owned()], 1)
    );
}

#[test]
fn a_resumed_poll_has_a_fresh_deadline() {
    let mut rig = Rig::new(export()).on("status", [status("doing")]);
    rig.run();
    let report = rig.resume(|resume| resume.timing.poll_timeout = Some(Duration::from_secs(10)));
    assert_eq!((report.elapsed.as_secs(), rig.count("status")), (310, 157));
}

#[test]
fn an_unchanged_reply_and_call_are_stored_once() {
    let journal = recorded();
    assert_eq!(
        (
            journal.matches("doing").count(),
            journal.matches("\"tool\":\"status\"").count()
        ),
        (1, 1)
    );
}

#[test]
fn only_the_records_around_a_submit_ask_for_a_sync() {
    let mut machine = Rig::new(export()).machine().unwrap().journaled(Value::Null);
    let mut order = Vec::new();
    machine.handle(Duration::ZERO, Event::Tick);
    while let Some(effect) = machine.poll_effect() {
        match effect {
            Effect::Record { sync, .. } => order.push(if sync { "sync" } else { "write" }),
            Effect::Send(attempt, _) => {
                order.push("send");
                let reply = Reply::result(json!({"content": {"jobId": 1}}));
                machine.handle(Duration::ZERO, Event::Settled(attempt, Ok(reply)));
            }
            _ => {}
        }
    }
    assert_eq!(order, ["write", "sync", "send", "sync", "send", "write"]);
}

#[test]
fn the_first_difference_is_shown_by_field() {
    let error = replay(
        recorded()
            .replace(r#"{"id":"J1"}"#, r#"{"id":"J2"}"#)
            .as_bytes(),
    )
    .unwrap_err();
    let expected = "line 3 of the journal, in effects[1].call.arguments.id\n  recorded: \"J2\"\n  replayed: \"J1\"";
    assert!(error.to_string().ends_with(expected), "{error}");
}

#[test]
fn damaged_newer_and_foreign_files_are_told_apart() {
    let journal = recorded();
    let without_line = |gone| {
        journal
            .lines()
            .enumerate()
            .filter(|(at, _)| *at != gone)
            .map(|(_, line)| format!("{line}\n"))
            .collect()
    };
    let cases: [(String, _); 5] = [
        (
            journal.replacen("\"tick\"", "\"tock\"", 1),
            "line 2 of the journal is damaged",
        ),
        (without_line(2), "line 3 of the journal is damaged"),
        (
            journal.replacen("Journal\":2", "Journal\":99", 1),
            "format version 99",
        ),
        (
            "{\"toolOverrides\": {}}\n".into(),
            "not a stepgraph journal",
        ),
        (String::new(), "not a stepgraph journal"),
    ];
    for (text, words) in cases {
        let error = replay(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_resume_can_take_a_corrected_step_and_keeps_it() {
    let mut rig = Rig::new(export_with(1, json!({"pollUntilField": "staus"})));
    assert_eq!(rig.run().exit_code(), 124);
    let corrected = invoke(&export(), &[]).command;
    let mut rig = rig.on(GET, [fault(Cause::File), file()]);
    assert_eq!(
        rig.resume(|resume| resume.command = Some(corrected))
            .exit_code(),
        5
    );
    assert_succeeds(&rig.resume(|resume| resume.command = None));
    assert_eq!(rig.count("submit"), 1);
}

#[test]
fn a_resume_refuses_a_correction_that_could_repeat_a_submit() {
    let mut rig = Rig::steps(json!([{"tool": "submit"}, {"tool": "other"}]))
        .on("other", [fault(Cause::NotSent)]);
    rig.run();
    for (steps, words) in [
        (json!([{"tool": "submit"}]), "the number or the kinds"),
        (
            json!([{"tool": "other"}, {"tool": "submit"}]),
            "step 0 (submit) has been sent",
        ),
        (
            json!([{"tool": "submit", "args": {"n": 1}}, {"tool": "submit"}]),
            "step 0 (submit) has been sent",
        ),
    ] {
        let mut resume = Resume::default();
        resume.command = Some(invoke(&json!({"pipeline": steps}), &[]).command);
        let failure = replay(&rig.journal).unwrap().resume(resume).unwrap_err();
        assert!(failure.message.contains(words), "{failure}");
    }
}

/// Written by the command line: a run that failed, was corrected, interrupted and then killed.
#[test]
fn a_version_1_journal_replays_and_resumes() {
    let journal = include_bytes!("../fixtures/journal-v1.jsonl");
    let mut rig = Rig::new(export()).on(
        "query_export_job",
        [content(
            json!({"status": "SUCCESS", "downloadUrl": "https://f.test/a"}),
        )],
    );
    rig.journal = journal.to_vec();
    let recorded = replay(journal).unwrap().plan().command().clone();
    let report = rig.resume(|resume| {
        resume.command = Some(recorded);
        resume.secrets.insert("key".into(), "hunter2-key".into());
    });
    assert_succeeds(&report);
    assert_eq!(
        (
            report.files.len(),
            rig.count("query_export_job"),
            rig.count("submit_export_job")
        ),
        (2, 1, 0)
    );
}

/// Written by the command line: two detached runs, which leave a keyed HTTP call in doubt.
/// The journal does not hold the key, so this also checks that it is derived as it was.
#[test]
fn a_version_2_journal_resumes_with_the_key_that_was_sent() {
    let journal = include_bytes!("../fixtures/journal-v2.jsonl");
    let job = json!({"id": "J2", "status": "succeeded", "fileUrl": "https://f.test/a"});
    let mut rig = Rig::new(export())
        .on("HTTP POST", [ok(job.clone())])
        .on("HTTP GET", [ok(job)]);
    rig.journal = journal.to_vec();
    let recorded = replay(journal).unwrap().plan().command().clone();
    let report = rig.resume(|resume| {
        resume.command = Some(recorded);
        resume.now = Some(std::time::UNIX_EPOCH + Duration::from_secs(1_798_280_000));
    });
    assert_succeeds(&report);
    assert_eq!((report.files.len(), rig.count("HTTP POST")), (2, 1));
    let key = "179a7f88-1b8f-4a62-b578-dbfbabe54a5a";
    let headers = &rig.http_calls("POST")[0].headers;
    assert!(headers.contains(&("Idempotency-Key".into(), key.into())));
}

/// Version 1 took this error to mean that the call did not run.
#[test]
fn an_old_rule_holds_for_old_records_and_not_for_the_resume() {
    let mut rig = Rig::new(export()).on("submit", [fault(Cause::Rpc(-32601))]);
    rig.run();
    let old = String::from_utf8(rig.journal).unwrap();
    rig.journal = old.replacen("Journal\":2", "Journal\":1", 1).into();
    let replayed = replay(&rig.journal).unwrap();
    let failure = replayed.report().unwrap().failure.as_ref().unwrap();
    assert!(!failure.needs_resend);

    assert_fails(&rig.resume(|_| ()), 6, "-32601");
    assert_eq!(rig.count("submit"), 1);
    let journal = String::from_utf8(rig.journal).unwrap();
    let later = journal.replace("\"version\":2", "\"version\":99,\"more\":1");
    let error = replay(later.as_bytes()).unwrap_err();
    assert!(matches!(error, JournalError::Newer { version: 99, .. }));
}
