//! Stopping, detaching and cancelling a batch.

use rustix::process::Signal;

use super::*;
use crate::rig::Terminal;

#[test]
fn a_kill_leaves_open_jobs_to_be_continued_and_unanswered_submits_in_doubt() {
    let fixture = Fixture::new("abcd");
    fixture.set(&[("a", Fate::Works), ("b", Fate::IsNotAnswered)]);
    let running = fixture.spawn_until_jobs(1, &["--jobs", "2"]);
    fixture.server.await_count("POST", 2);
    assert_eq!(
        states(&fixture.status()),
        "a running, b running, c pending, d pending"
    );
    fixture
        .batch(&[])
        .exits(2)
        .says("another batch is using the ledger");
    running.stop(Signal::KILL);
    assert_eq!(
        states(&fixture.status()),
        "a running, b unknown, c pending, d pending"
    );

    fixture.set(&[]);
    let ran = fixture.batch(&["--max-failures", "1"]).exits(6);
    assert_eq!(states(&ran), "a done, b unknown, c done, d done");
    assert_eq!(states(&fixture.status()), states(&ran));
    assert_eq!(fixture.started(), "abcd");
}

#[test]
fn a_signal_keeps_its_exit_code_and_the_results_are_printed() {
    let fixture = Fixture::new("abc");
    fixture.set(&[("*", Fate::Works)]);
    let ran = fixture
        .spawn_until_jobs(2, &["--jobs", "2"])
        .stop(Signal::TERM);
    let ran = ran.exits(143).says("go on with 3 rows");
    assert_eq!(states(&ran), "a running, b running, c pending");
    fixture.set(&[]);
    fixture.batch(&[]).exits(0);
    assert_eq!(fixture.started(), "abc");
}

#[test]
fn detached_rows_keep_their_places() {
    let fixture = Fixture::new("abc");
    let detach = ["--detach", "--jobs", "2"];
    fixture.set(&[("*", Fate::Works)]);
    fixture.batch(&detach).exits(75);
    assert_eq!(
        states(&fixture.batch(&detach).exits(75)),
        "a running, b running, c pending"
    );
    fixture.set(&[("b", Fate::Works), ("c", Fate::Works)]);
    assert_eq!(
        states(&fixture.batch(&detach).exits(75)),
        "a done, b running, c running"
    );
    fixture.set(&[]);
    fixture.batch(&detach).exits(0);
    assert_eq!(fixture.started(), "abc");
}

#[test]
fn cancel_stops_a_running_batch_and_its_jobs() {
    let fixture = Fixture::new("abcd");
    fixture.set(&[("b", Fate::Works), ("c", Fate::Works)]);
    let running = fixture.spawn_until_jobs(3, &["--jobs", "2"]);
    let cancelled = fixture.sandbox.run(["cancel", LEDGER]);
    cancelled.exits(0).prints("cancelled: row b, job J");
    running.finish().exits(1).says("in order to be cancelled");
    assert_eq!(fixture.jobs.cancelled.lock().unwrap().len(), 2);
    assert_eq!(
        states(&fixture.status()),
        "a done, b cancelled, c cancelled, d pending"
    );

    fixture.set(&[]);
    let ran = fixture.batch(&["--redo", "b"]).exits(1);
    assert_eq!(states(&ran), "a done, b done, c cancelled, d done");
    assert_eq!(fixture.started(), "abbcd");
}

#[test]
fn a_job_that_cannot_be_cancelled_stays_running() {
    let fixture = Fixture::new("a");
    fixture.edit(|command| {
        drop(
            command["pipeline"][1]
                .as_object_mut()
                .unwrap()
                .remove("cancel"),
        )
    });
    fixture.set(&[("a", Fate::Works)]);
    fixture.batch(&["--detach"]).exits(75);
    let cancelled = fixture.sandbox.run(["cancel", LEDGER]);
    cancelled.exits(1).prints("not cancelled: row a, job J0");
    assert_eq!(states(&fixture.status()), "a running");
}

#[test]
fn a_terminal_gets_a_bar_and_a_summary_in_place_of_the_results() {
    let fixture = Fixture::new("abc");
    fixture.set(&[("b", Fate::Works), ("c", Fate::Fails)]);
    let (terminal, running) = Terminal::start(fixture.sandbox.command(BATCH));
    terminal.await_text("1 done, 1 running, 1 failed");
    fixture.set(&[]);
    terminal.await_text("next: add --retry-failed");
    running.finish().exits(1);
}

#[test]
fn rows_that_wait_for_the_rate_limit_at_a_kill_are_still_pending() {
    let fixture = Fixture::new("ab");
    (fixture.spawn_until_jobs(1, &["--rate", "1/h"])).stop(Signal::KILL);
    assert_eq!(states(&fixture.status()), "a running, b pending");
    fixture.sandbox.write("rows.csv", "id,prompt\na,a\nb,x\n");
    fixture.batch(&[]).exits(0);
    assert_eq!(fixture.started(), "ax");
}
