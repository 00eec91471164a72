//! Rows that fail or end in doubt, and what gets them going again.

use super::*;

#[test]
fn failed_rows_are_retried_from_where_they_failed_and_only_when_asked() {
    let fixture = Fixture::new("abcde");
    let fates = [
        Fate::Fails,
        Fate::LosesItsFile,
        Fate::IsRefused(400),
        Fate::LosesItsReply,
    ];
    fixture.set(&Vec::from_iter(["a", "b", "c", "d"].into_iter().zip(fates)));
    let ran = fixture.batch(&[]).exits(6).says("not this one");
    let expected = "a failed, b failed, c failed, d unknown, e done";
    assert_eq!(states(&ran), expected);

    fixture.set(&[]);
    assert_eq!(states(&fixture.batch(&[]).exits(6)), expected);
    assert_eq!(fixture.started(), "abde");
    let ran = fixture.batch(&["--retry-failed"]).exits(6);
    let ran = ran.says("Retrying 3 rows").says("For 1 of them");
    assert_eq!(states(&ran), "a done, b done, c done, d unknown, e done");
    assert_eq!(fixture.started(), "aabcde");
    fixture
        .sandbox
        .run(["replay", LEDGER])
        .exits(0)
        .prints("5 rows");
}

#[test]
fn a_failed_row_that_was_corrected_is_retried_with_its_new_flags() {
    let fixture = Fixture::new("a");
    fixture.set(&[("a", Fate::Fails)]);
    fixture.batch(&[]).exits(1);
    fixture.sandbox.write("rows.csv", "id,prompt\na,x\n");
    assert_eq!(states(&fixture.batch(&[]).exits(1)), "a changed");
    fixture.batch(&["--retry-failed"]).exits(0);
    assert_eq!(fixture.started(), "ax");
}

#[test]
fn a_doubt_is_settled_row_by_row() {
    let fixture = Fixture::new("ab");
    fixture.set(&[("*", Fate::LosesItsReply)]);
    fixture.batch(&["--jobs", "1"]).exits(6).says("--resend=a");
    fixture.set(&[]);
    fixture
        .batch(&["--redo", "a"])
        .exits(2)
        .says("could pay twice");
    fixture.batch(&["--adopt", "a={"]).exits(2);
    let twice = fixture.batch(&[r#"--adopt=a={"id": "J0"}"#, r#"--adopt=b={"id": "J0"}"#]);
    twice.exits(2).says("cannot both have the job J0");

    let mistyped = fixture.batch(&["--adopt", r#"a={"id": "J9"}"#]).exits(6);
    assert_eq!(states(&mistyped), "a failed, b unknown");
    let settling = ["--adopt", r#"a={"id": "J0"}"#, "--resend=b"];
    assert_eq!(fixture.batch(&settling).exits(0).json()[0]["jobId"], "J0");
    fixture
        .batch(&settling)
        .exits(0)
        .says("has no call to resend or adopt");
    assert_eq!(fixture.started(), "abb");
}

#[test]
fn ten_failures_in_a_row_stop_new_rows_unless_more_are_allowed() {
    let fixture = Fixture::new("abcdefghijklmnop");
    fixture.set(&[("*", Fate::Fails)]);
    let ran = fixture.batch(&["--jobs", "1"]).exits(1);
    ran.says("10 rows in a row").says("6 pending, 10 failed");
    let ran = fixture.batch(&["--jobs", "1", "--max-failures", "2"]);
    ran.exits(1).says("4 pending, 12 failed");
}

#[test]
fn refused_credentials_stop_the_batch_and_cost_no_row() {
    for (status, exit) in [(401, 4), (402, 1), (403, 4)] {
        let fixture = Fixture::new("abc");
        fixture.set(&[("*", Fate::IsRefused(status))]);
        let ran = fixture.batch(&["--jobs", "1"]).exits(exit);
        assert_eq!(states(&ran), "a pending, b pending, c pending");
        assert_eq!(fixture.server.count("POST"), 1);

        fixture.set(&[("a", Fate::IsRefused(status))]);
        let ran = fixture.batch(&["--jobs", "1"]).exits(exit);
        assert_eq!(states(&ran), "a pending, b done, c done");
        fixture.set(&[]);
        fixture.batch(&[]).exits(0);
    }
}

#[test]
fn a_row_that_times_out_gives_up_its_place_and_is_continued_later() {
    let fixture = Fixture::new("ab");
    fixture.set(&[("*", Fate::Works)]);
    let ran = fixture.batch(&["--jobs", "1", "--poll-timeout", "0.1"]);
    assert_eq!(states(&ran.exits(75)), "a running, b running");
    fixture.set(&[]);
    fixture.batch(&["--poll-timeout", "600"]).exits(0);
    assert_eq!(fixture.started(), "ab");
}

#[test]
fn a_reload_corrects_rows_that_have_begun() {
    let fixture = Fixture::new("a");
    fixture.edit(|command| command["pipeline"][2]["url"] = json!("$step.wait.link"));
    fixture.batch(&[]).exits(1);
    fixture.edit(|command| command["pipeline"][2]["url"] = json!("$step.wait.url"));
    fixture
        .batch(&["--retry-failed"])
        .exits(1)
        .says("only with --reload");
    fixture.batch(&["--retry-failed", "--reload"]).exits(0);
    assert_eq!(fixture.started(), "a");
}

#[test]
fn a_corrected_row_with_finished_jobs_is_not_started_over_by_a_retry() {
    let fixture = Fixture::new("");
    fixture.edit(|command| {
        let mut steps = command["pipeline"].take();
        steps[0]["json"]["prompt"] = json!("$item");
        command["flags"]["prompt"]["transform"] = json!("csv_to_array");
        command["pipeline"] =
            json!([{"forEach": "$flag.prompt", "concurrency": 1, "steps": steps}]);
    });
    fixture.set(&[("b", Fate::Fails)]);
    fixture.sandbox.write("rows.csv", "id;prompt\nr;a,b\n");
    fixture.batch(&[]).exits(1);
    fixture.batch(&["--retry-failed"]).exits(1);
    fixture.sandbox.write("rows.csv", "id;prompt\nr;a,c\n");
    fixture.batch(&["--retry-failed"]).exits(1).says("--redo=r");
    assert_eq!(fixture.started(), "abb");
}
