//! The limiter against throttling servers, in virtual time.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{
    BatchPolicy, Driver, Effect, Event, Limiters, Machine, Plan, Recording, RowOutcome, RowStart,
    StopPolicy, run_rows,
};
use stepgraph_sim::{ScriptedTransport, VirtualClock};

use crate::{assert_contains, assert_passes, parse, with_requests};

/// A batch of 200 jobs of 1 s with 100 open, against a server with these limits.
pub(crate) fn batch(mut throttle: Value) -> Value {
    let steps = json!([
        {"id": "submit", "method": "POST", "url": "/jobs", "json": {"row": "$flag.row"}},
        {"id": "wait", "url": "/jobs/${step.submit.id}", "pollUntilField": "status",
         "pollUntilValue": "done", "pollIntervalSec": 0.5},
    ]);
    let requests = json!({
        "submit": [{"content": {"id": "J${args.json.row}"}, "afterSec": 0.002}],
        "wait": [{"content": {"status": "running"}}, {"content": {"status": "done"}, "afterSec": 0.002}],
    });
    let mut scenario = with_requests(steps, requests, json!({"exit": 0}));
    scenario["envelope"]["toolOverrides"]["job"]["flags"]["row"] = json!({});
    if throttle["jobSec"].is_null() {
        throttle["jobSec"] = 1.into();
    }
    (scenario["rows"], scenario["jobs"], scenario["throttle"]) = (200.into(), 100.into(), throttle);
    scenario
}

pub(crate) fn step(scenario: &mut Value, index: usize) -> &mut Value {
    &mut scenario["envelope"]["toolOverrides"]["job"]["pipeline"][index]
}

/// The same jobs as the items of one run.
fn for_each(items: usize, throttle: Value) -> Value {
    let mut scenario = batch(throttle);
    step(&mut scenario, 0)["json"]["row"] = "$item".into();
    let steps = scenario["envelope"]["toolOverrides"]["job"]["pipeline"].take();
    scenario["envelope"]["toolOverrides"]["job"]["pipeline"] =
        json!([{"forEach": Vec::from_iter(0..items), "concurrency": items, "steps": steps}]);
    scenario
        .as_object_mut()
        .unwrap()
        .retain(|name, _| name != "rows" && name != "jobs");
    scenario
}

/// Servers that take 25 requests a second, and how many of them at the very start.
fn limited_servers() -> [(Value, f64); 5] {
    [
        (json!({"rate": "25/s", "burst": 1}), 1.0),
        (json!({"rate": "25/s", "burst": 5}), 5.0),
        (json!({"rate": "25/s", "burst": 10}), 10.0),
        (json!({"rate": "25/s"}), 25.0),
        (json!({"rate": "25/s", "fixedWindow": true}), 25.0),
    ]
}

#[test]
fn a_declared_limit_is_used_to_the_full_and_not_passed() {
    for (throttle, burst) in limited_servers() {
        let mut scenario = batch(throttle);
        scenario["envelope"]["apis"]["api"]["rateLimit"] = "25/s".into();
        let least = (400.0 - burst) / 25.0;
        scenario["expect"] =
            json!({"rows": {"done": 200}, "maxElapsedSec": 1.1 * least, "maxRefused": 0});
        assert_passes(&scenario);
    }
}

#[test]
fn a_limit_is_learnt_with_or_without_retry_after_and_when_it_halves() {
    for (throttle, burst) in limited_servers() {
        for (retry_after, halves) in [(false, false), (true, false), (false, true), (true, true)] {
            let mut scenario = batch(throttle.clone());
            scenario["throttle"]["retryAfter"] = retry_after.into();
            let mut least = (400.0 - burst) / 25.0;
            if halves {
                scenario["throttle"]["changes"] = json!([{"atSec": 8, "rate": "12/s"}]);
                least = 8.0 + (200.0 - burst) / 12.0;
            }
            scenario["expect"] =
                json!({"rows": {"done": 200}, "maxElapsedSec": 1.2 * least, "maxRefused": 44});
            let verdict = parse(&scenario).unwrap().check();
            assert!(verdict.passed(), "{}: {verdict}", scenario["throttle"]);
        }
    }
}

#[test]
fn a_declared_limit_that_is_too_high_gives_way() {
    let mut scenario = batch(json!({"rate": "25/s"}));
    scenario["rate"] = "200/s".into();
    scenario["expect"] = json!({"rows": {"done": 200}, "maxElapsedSec": 18, "maxRefused": 44});
    assert_passes(&scenario);
}

#[test]
fn the_pace_recovers_soon_after_a_short_outage() {
    let changes = json!([{"atSec": 5, "rate": "1/s"}, {"atSec": 8, "rate": "25/s"}]);
    let mut scenario = batch(json!({"rate": "25/s", "changes": changes}));
    scenario["expect"] = json!({"rows": {"done": 200}, "maxElapsedSec": 40});
    assert_passes(&scenario);
}

#[test]
fn a_long_retry_after_pauses_every_row() {
    let mut scenario = batch(json!({"rate": "100/min", "fixedWindow": true, "retryAfter": true}));
    step(&mut scenario, 1)["pollDelaySec"] = 1.into();
    scenario["expect"] = json!({"rows": {"done": 200}, "maxElapsedSec": 260, "maxRefused": 30});
    assert_passes(&scenario);
}

#[test]
fn a_cap_on_running_jobs_does_not_slow_the_polls() {
    for retry_after in [false, true] {
        let mut scenario = batch(json!({"maxJobs": 10, "jobSec": 20, "retryAfter": retry_after}));
        scenario["rows"] = 50.into();
        scenario["expect"] = json!({"rows": {"done": 50}, "maxElapsedSec": 110, "maxRefused": 50});
        assert_passes(&scenario);
    }
}

#[test]
fn a_server_without_limits_is_not_held_back() {
    let mut scenario = batch(json!({"jobSec": 0}));
    (scenario["rows"], scenario["jobs"]) = (2000.into(), 1000.into());
    scenario["expect"] = json!({"rows": {"done": 2000}, "maxElapsedSec": 0.2});
    assert_passes(&scenario);
}

#[test]
fn items_share_a_limit_also_when_there_are_more_than_can_be_in_flight() {
    let mut scenario = for_each(300, json!({"rate": "25/s"}));
    scenario["expect"] = json!({"exit": 0, "maxElapsedSec": 1.2 * 23.0, "maxRefused": 60});
    assert_passes(&scenario);
}

#[test]
fn refusals_use_up_attempts_only_after_five_minutes_or_if_the_step_counts_them() {
    let mut scenario = for_each(2, json!({}));
    scenario["requests"]["submit"] = json!([{"http": 429, "times": 20}, {"content": {"id": "J"}}]);
    assert_passes(&scenario);

    scenario["requests"]["submit"] = json!([{"http": 429}]);
    scenario["expect"] =
        json!({"exit": 1, "errorContains": "after 3 attempts", "maxElapsedSec": 340});
    assert_passes(&scenario);
    let parsed = parse(&scenario).unwrap();
    let run = parsed.simulation().unwrap().run(parsed.script()).unwrap();
    assert!(run.report.elapsed >= Duration::from_secs(300));

    step(&mut scenario, 0)["steps"][0]["retry"] = json!({"attempts": 2});
    scenario["expect"] =
        json!({"exit": 1, "errorContains": "after 2 attempts", "maxElapsedSec": 2});
    assert_passes(&scenario);
}

/// One job, whose server takes these requests.
fn single(throttle: Value) -> Value {
    let mut scenario = batch(throttle);
    scenario
        .as_object_mut()
        .unwrap()
        .retain(|name, _| name != "rows" && name != "jobs");
    scenario
}

#[test]
fn a_single_job_keeps_its_own_pace_and_its_three_attempts() {
    let mut scenario = single(json!({}));
    scenario["requests"]["submit"] = json!([{"http": 429, "times": 2}, {"content": {"id": "J"}}]);
    scenario["expect"] = json!({"exit": 0, "elapsedSec": 2.502});
    assert_passes(&scenario);
    scenario["requests"]["submit"][0]["times"] = 3.into();
    scenario["expect"] = json!({"exit": 1, "elapsedSec": 1.5});
    assert_passes(&scenario);
}

#[test]
fn waiting_for_a_permit_is_no_part_of_a_timeout() {
    let mut scenario = batch(json!({"jobSec": 150}));
    (scenario["rows"], scenario["rate"]) = (10.into(), "6/min".into());
    step(&mut scenario, 0)["timeoutSec"] = 1.into();
    step(&mut scenario, 1)["pollTimeoutSec"] = 5.into();
    assert_passes(&scenario);

    scenario["throttle"]["jobSec"] = 1e6.into();
    scenario["expect"] =
        json!({"rows": {"running": 10}, "calls": {"wait": 110}, "errorContains": "within 5 s"});
    assert_passes(&scenario);
}

#[test]
fn a_poll_delay_comes_once_and_before_the_timeout_starts() {
    let mut scenario = single(json!({"jobSec": 60}));
    step(&mut scenario, 1)["pollDelaySec"] = 60.into();
    step(&mut scenario, 1)["pollTimeoutSec"] = 1.into();
    scenario["expect"] = json!({"exit": 0, "elapsedSec": 60.004, "calls": {"wait": 1}});
    assert_passes(&scenario);
    assert!(
        parse(&scenario)
            .unwrap()
            .explore(0..20)
            .unwrap()
            .unwrap()
            .passed()
    );

    scenario["detach"] = true.into();
    scenario["expect"] = json!({"exit": 75, "calls": {"wait": 0}, "jobs": ["J${args.json.row}"]});
    assert_passes(&scenario);
}

#[test]
fn a_detached_run_waits_for_its_turn_but_not_for_a_place() {
    let mut scenario = for_each(20, json!({"jobSec": 1000}));
    (scenario["detach"], scenario["rate"]) = (true.into(), "6/min".into());
    scenario["expect"] = json!({"exit": 75, "calls": {"submit": 20, "wait": 20}});
    assert_passes(&scenario);

    (scenario["rate"], scenario["throttle"]["maxJobs"]) = ("100/s".into(), 5.into());
    scenario["expect"] = json!({"exit": 75, "calls": {"wait": 5}, "maxElapsedSec": 20});
    assert_passes(&scenario);
}

#[test]
fn a_signal_leaves_no_doubt_about_waiting_submits_and_their_turns_go_to_cancels() {
    let mut scenario = for_each(100, json!({"jobSec": 1000}));
    step(&mut scenario, 0)["steps"][1]["cancel"] =
        json!({"method": "DELETE", "url": "/jobs/${step.submit.id}"});
    scenario["requests"]["wait.cancel"] = json!([{"http": 204}]);
    (scenario["rate"], scenario["interruptAtSec"]) = ("1/s".into(), 2.5.into());
    scenario["cancelOn"] = json!(["interrupt"]);
    scenario["expect"] = json!({"exit": 130, "cancelled": ["J0", "J1", "J2"], "maxElapsedSec": 6});
    assert_passes(&scenario);
}

#[test]
fn only_a_download_that_names_its_api_is_paced() {
    for (server, seconds) in [(Value::Null, 0.0), (json!("api"), 2.02)] {
        let download = json!({"type": "download", "url": "https://api.example/f", "outputFlag": "out", "server": server});
        let steps = json!([{"forEach": [1, 2, 3], "concurrency": 3, "steps": [download]}]);
        let mut scenario =
            with_requests(steps, json!({}), json!({"exit": 0, "elapsedSec": seconds}));
        scenario["rate"] = "1/s".into();
        assert_passes(&scenario);
    }
}

/// A run that submits one job, with a scenario whose script answers it.
fn one_submit() -> (Plan, impl Fn() -> Machine, stepgraph_sim::Scenario) {
    let scenario = crate::with_steps(
        json!([{"tool": "submit", "server": "s"}]),
        json!({"submit": [{"content": {}}]}),
        json!({"exit": 0}),
    );
    let text = scenario["envelope"].to_string();
    let envelope = stepgraph_schema::Envelope::parse("job.json", text.as_bytes()).unwrap();
    let call = envelope.invoke(["job"], &()).unwrap();
    let plan = Plan::compile(&call.command);
    let own_plan = plan.clone();
    let machine = move || {
        let mut policy = StopPolicy::default();
        policy.in_batch = true;
        Machine::new(&own_plan, call.inputs.clone(), 0)
            .unwrap()
            .stop_policy(policy)
    };
    (plan, machine, parse(&scenario).unwrap())
}

fn limited_to(plan: &Plan, rate: &str) -> Limiters {
    let limiters = Limiters::new();
    limiters.declare(plan.servers()[0], rate.parse().unwrap());
    limiters
}

#[test]
fn a_submit_that_waits_is_not_in_doubt_after_a_kill_and_gives_up_its_turn() {
    let (plan, machine, scenario) = one_submit();
    let (clock, limiters) = (VirtualClock::new(), limited_to(&plan, "1/min"));
    let transport = ScriptedTransport::new(&clock, scenario.script());
    let driver = || Driver::new(&clock, &transport).limiters(&limiters);
    clock.block_on(driver().run(machine())).unwrap();

    let mut journal = Vec::new();
    {
        let killed = pin!(
            Driver::new(&clock, &transport)
                .limiters(&limiters)
                .journal(&mut journal)
                .run(machine().journaled(Value::Null))
        );
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(killed.poll(context).is_pending());
    }
    assert_contains(std::str::from_utf8(&journal).unwrap(), &["\"tick\""]);
    let replayed = Recording::read(&journal[..])
        .unwrap()
        .replay(|_, _| ())
        .unwrap();
    assert!(replayed.status().doubts.is_empty());

    let next = clock.block_on(driver().run(machine())).unwrap();
    assert_eq!((next.exit_code(), next.elapsed.as_secs()), (0, 60));
}

#[test]
fn a_permit_does_not_wake_every_waiting_run() {
    const RUNS: usize = 1000;
    let (plan, machine, scenario) = one_submit();
    let (clock, limiters) = (VirtualClock::new(), limited_to(&plan, "10/s"));
    let transport = ScriptedTransport::new(&clock, scenario.script());
    let wakes = AtomicUsize::new(0);
    let run = async |_| {
        let mut run = pin!(
            Driver::new(&clock, &transport)
                .limiters(&limiters)
                .run(machine())
        );
        let counted = std::future::poll_fn(|context| {
            wakes.fetch_add(1, Ordering::Relaxed);
            run.as_mut().poll(context)
        });
        RowOutcome::of_report(&counted.await)
    };
    let mut policy = BatchPolicy::default();
    policy.jobs = RUNS.try_into().unwrap();
    let rows = (0..RUNS).map(|row| (row, RowStart::New));
    clock.block_on(run_rows(policy, rows, run)).unwrap();
    assert_eq!(transport.traffic().unwrap().calls("submit"), RUNS as u64);
    assert!(wakes.load(Ordering::Relaxed) < 5 * RUNS, "{wakes:?}");
}

#[test]
fn a_host_that_steps_a_paced_machine_itself_gets_its_requests() {
    let mut machine = one_submit().1();
    machine.handle(Duration::ZERO, Event::Tick);
    let mut effects = std::iter::from_fn(|| machine.poll_effect());
    assert!(effects.any(|effect| matches!(effect, Effect::Send(..))));
}
