//! What stops a run, and what it waits for then.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{
    Cause, Clock, Driver, Effect, Event, Fault, Machine, Progress, Reply, Report, Request, Signal,
    Transport, Update,
};

use crate::rig::*;

const DRAIN: Event = Event::Drain(Signal::Interrupt);

#[test]
fn a_drain_waits_for_submits_and_starts_nothing() {
    let mut rig = Rig::steps(jobs(json!([1, 2, 3]), json!({"concurrency": 2})))
        .on("submit", job_ids(3).map(|answer| answer.after(4.0)));
    rig.events.push((1.0, DRAIN));
    let report = rig.run();
    assert_eq!((report.exit_code(), report.elapsed.as_secs()), (130, 4));
    assert_eq!(
        (report.in_doubt.len(), open_jobs(&report)),
        (0, vec!["J0", "J1"])
    );
    assert_eq!((rig.count("submit"), rig.count("status")), (2, 0));
    assert_eq!(
        (rig.resume(|_| ()).files.len(), rig.count("submit")),
        (3, 3)
    );
}

#[test]
fn a_drain_ends_after_five_seconds_or_at_a_stop() {
    for (stop_at, elapsed) in [(None, 6), (Some(2.0), 2)] {
        let mut rig = Rig::new(export()).on("submit", [silence()]);
        rig.events.push((1.0, DRAIN));
        rig.stop_at = stop_at;
        let report = rig.run();
        assert_eq!(
            (report.elapsed.as_secs(), report.in_doubt.len()),
            (elapsed, 1)
        );
    }
}

#[test]
fn a_drain_does_not_wait_for_what_is_safe_to_cancel() {
    let connecting = silence().reporting(Update::Connecting);
    for (name, answer) in [
        ("submit", connecting),
        ("status", silence()),
        (GET, silence()),
    ] {
        let mut rig = Rig::new(export()).on(name, [answer]);
        rig.events.push((1.0, DRAIN));
        let report = rig.run();
        assert_eq!((report.elapsed.as_secs(), report.in_doubt.len()), (1, 0));
    }
}

#[test]
fn a_run_that_finishes_while_it_drains_gives_its_result() {
    let mut rig = Rig::new(json!({})).on("job", [text("done").after(2.0)]);
    rig.events.push((1.0, DRAIN));
    let report = rig.run();
    assert_eq!((report.exit_code(), report.result), (0, json!("done")));
}

#[test]
fn after_a_journal_failure_the_jobs_in_flight_are_still_named() {
    let mut machine = Rig::new(export()).machine().unwrap().journaled(Value::Null);
    machine.handle(Duration::ZERO, Event::Tick);
    let attempt = std::iter::from_fn(|| machine.poll_effect()).find_map(|effect| match effect {
        Effect::Send(attempt, _) => Some(attempt),
        _ => None,
    });
    machine.handle(Duration::ZERO, Event::JournalFailed("disk full".into()));
    let reply = Reply::result(json!({"content": {"jobId": "J1"}}));
    machine.handle(
        Duration::from_secs(1),
        Event::Settled(attempt.unwrap(), Ok(reply)),
    );
    let effects: Vec<_> = std::iter::from_fn(|| machine.poll_effect()).collect();
    assert!(
        !effects
            .iter()
            .any(|effect| matches!(effect, Effect::Send(..) | Effect::Record { .. }))
    );
    let Some(Effect::Finished(report)) = effects.last() else {
        panic!("{effects:?}");
    };
    assert_fails(report, 5, "disk full");
    assert_eq!(open_jobs(report), ["J1"]);
}

#[test]
fn a_journaled_machine_does_not_run_without_a_journal() {
    let machine = Rig::new(export()).machine().unwrap().journaled(Value::Null);
    assert_fails(&run_without_sending(machine), 5, "Driver::journal");
}

#[test]
fn a_transport_that_knows_no_http_is_refused_before_any_call() {
    let rig = Rig::steps(json!([{"tool": "submit"}, {"url": "https://a.test/"}]));
    assert_fails(
        &run_without_sending(rig.machine().unwrap()),
        2,
        "HTTP calls",
    );
}

fn run_without_sending(machine: Machine) -> Report {
    struct Unused;
    impl Clock for Unused {
        fn now(&self) -> Duration {
            Duration::ZERO
        }
        async fn sleep_until(&self, _: Duration) {}
    }
    impl Transport for Unused {
        async fn send(&self, request: Request, _: Progress) -> Result<Reply, Fault> {
            panic!("{request:?} was sent");
        }
    }
    let run = std::pin::pin!(Driver::new(&Unused, &Unused).run(machine));
    let Poll::Ready(report) = run.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("the run waits");
    };
    report
}

#[test]
fn an_item_in_doubt_stops_only_itself() {
    let replies = (0..60).map(|item| match item % 3 {
        0 => fault(Cause::Lost),
        _ => content(json!({"jobId": item})),
    });
    let report = Rig::steps(jobs(json!(vec![0; 60]), json!({})))
        .on("submit", replies)
        .run();
    assert_eq!(
        (
            report.exit_code(),
            report.in_doubt.len(),
            report.files.len()
        ),
        (6, 20, 40)
    );
}

#[test]
fn ten_doubts_in_a_row_stop_the_run() {
    for on_error in ["fail", "continue"] {
        let fields = json!({"concurrency": 1, "onError": on_error});
        let mut rig =
            Rig::steps(jobs(json!(vec![0; 60]), fields)).on("submit", [fault(Cause::Lost)]);
        assert_fails(&rig.run(), 6, "10 items in a row");
        assert_eq!(rig.count("submit"), 10);
    }
}

#[test]
fn one_resume_gets_past_every_failed_job_unless_all_fail() {
    let items = || jobs(json!(vec![0; 30]), json!({"concurrency": 1}));
    let states = ["FAILED", "FAILED"]
        .into_iter()
        .chain(["SUCCESS", "FAILED"].repeat(15));
    let mut rig = Rig::steps(items()).on("status", states.map(status));
    assert_eq!(rig.run().files.len(), 0);
    assert_eq!(
        (rig.resume(|_| ()).files.len(), rig.count("submit")),
        (15, 30)
    );

    let mut rig = Rig::steps(items()).on("status", [status("FAILED")]);
    rig.run();
    assert_fails(&rig.resume(|_| ()), 1, "10 items in a row");
    assert_eq!(rig.count("submit"), 11);
}

#[test]
fn a_full_disk_stops_the_run_whatever_on_error_says() {
    let fields = json!({"concurrency": 1, "onError": "continue"});
    let mut rig = Rig::steps(jobs(json!([1, 2, 3]), fields)).on(GET, [fault(Cause::File)]);
    assert_eq!(
        (rig.run().exit_code(), rig.resume(|_| ()).exit_code()),
        (5, 5)
    );
    assert_eq!(rig.count("submit"), 1);
}
