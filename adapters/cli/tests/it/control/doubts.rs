//! The report of a doubt, `--adopt` and `--resend=STEP`.

use serde_json::json;

use super::{BOTH, Calls, Fixture};
use crate::rig::{FILE, wait_until, with};

/// Submits `count` jobs at once, and loses every reply.
fn lost_replies(calls: Calls, count: usize) -> Fixture {
    let mut fixture = Fixture::new(calls);
    fixture.edit(|command| {
        let items: Vec<_> = (0..count).collect();
        let submit = command["pipeline"][0].take();
        command["pipeline"] = json!([{"forEach": items, "onError": "continue", "steps": [submit]}]);
        command["flags"]["output"] = json!({});
    });
    fixture.jobs.drops_submits.open();
    fixture
}

#[test]
fn the_printed_command_adopts_a_job() {
    for calls in BOTH {
        let fixture = Fixture::new(calls);
        fixture.jobs.drops_submits.open();
        fixture.jobs.are_done.open();
        let lost = fixture.export(&["-f", "json"]).exits(6).says("    sent: 2");
        let error = &lost.json()["error"];
        let doubt = &error["doubts"][0];
        assert_eq!(
            (&error["inDoubt"], &doubt["resumeCanSettle"]),
            (&json!(["0"]), &json!(false))
        );
        assert!(doubt["request"].as_str().unwrap().contains("n1"), "{doubt}");
        let adopt = doubt["adopt"].as_str().unwrap();
        lost.says(&format!("if it ran: {adopt}"));

        fixture.sandbox.shell(adopt).exits(2).says("not JSON");
        fixture
            .sandbox
            .shell(&adopt.replace("REPLY_AS_JSON", r#"{"jobId": "J9"}"#))
            .exits(0);
        assert_eq!(
            (fixture.count("submit"), fixture.count("status J9")),
            (1, 1)
        );
        assert_eq!(fixture.sandbox.read("out/report.csv"), FILE);
    }
}

#[test]
fn doubts_are_settled_one_by_one_and_a_mistake_changes_nothing() {
    for calls in BOTH {
        let fixture = lost_replies(calls, 5);
        fixture
            .export(&["--run-id", "a"])
            .exits(6)
            .says("all 5 calls in doubt, in full: stepgraph status a");
        let resume = |options: &[&str]| {
            let words = with(["resume", "a", "-f", "json"], options.iter().copied());
            fixture.sandbox.run(words)
        };
        let before = fixture.sandbox.read(fixture.sandbox.journal());
        for mistake in [
            &["--resend=7"][..],
            &["--resend="],
            &["--resend=first"],
            &["--resend=0[0].0", "--adopt", "0[9].0={}"],
            &["--resend=0[0].0", "--adopt", "0[0].0={}"],
            &["--adopt", "0[0].0={"],
            &["--adopt", "0[0].0"],
            &["--adopt", "0[0].0=1", "--adopt", "0[0].0=2"],
        ] {
            resume(mistake).exits(2);
        }
        assert_eq!(fixture.sandbox.read(fixture.sandbox.journal()), before);

        let some = [
            "--adopt=0[0].0={}",
            "--adopt=0[1].0={}",
            "--resend=0[2].0",
            "--resend=0[3].0",
        ];
        let left = resume(&some).exits(6).json();
        assert_eq!(
            left["error"]["inDoubt"],
            json!(["0[2].0", "0[3].0", "0[4].0"])
        );
        assert_eq!(fixture.count("submit"), 7);
        fixture.sandbox.run(["resume", "--resend", "a"]).exits(6);
        assert_eq!(fixture.count("submit"), 10);
    }
}

#[test]
fn a_keyed_call_in_doubt_is_settled_by_a_plain_resume() {
    for calls in BOTH {
        let mut fixture = Fixture::new(calls);
        fixture.edit(|command| command["pipeline"][0]["idempotencyKey"] = json!({"arg": "key"}));
        fixture.jobs.holds_submits.open();
        drop(fixture.spawn_until("submit", &["--run-id", "a"]));
        let key = fixture.status("a")["doubts"][0]["key"]
            .as_str()
            .unwrap()
            .to_owned();
        let text = fixture.sandbox.run(["status", "a"]).exits(0);
        text.prints(&format!("key: {key}"))
            .prints("a plain resume may settle it");

        let _resumed = fixture.sandbox.spawn(["resume", "a"]);
        wait_until("the repeat", || fixture.count("submit") == 2);
        let submits = [fixture.server.seen("submit"), fixture.server.seen("POST")].concat();
        assert!(submits.iter().all(|submit| submit.text.contains(&key)));
    }
}
