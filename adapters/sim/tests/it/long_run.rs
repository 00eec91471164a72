//! A million fault schedules, with a count of what they covered and of each kind of violation.

use std::collections::BTreeMap;
use std::io::{Write, stderr};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use stepgraph_sim::internal::{Explorer, Trial};

use crate::generate::{StepSpec, pipeline, scenario};
use crate::parse;
use crate::properties::SCHEDULES;

/// A line of progress is printed after this many pipelines.
const PROGRESS_INTERVAL: u64 = 500;
/// The first few violations of each kind are shrunk and printed.
const EXAMPLES: u64 = 3;
const MAX_SHRINK_STEPS: usize = 300;

#[derive(Default)]
struct Totals {
    pipelines: u64,
    /// The number of schedules that had each feature.
    coverage: BTreeMap<&'static str, u64>,
    violations: BTreeMap<String, u64>,
}

fn run_schedules(specs: &[StepSpec], seeds: impl Iterator<Item = u64>) -> Vec<(u64, Trial)> {
    let scenario = parse(&scenario(specs)).unwrap();
    let explorer = Explorer::new(scenario.simulation().unwrap(), scenario.script()).unwrap();
    let trials = seeds.map(|seed| (seed, explorer.run_seed(seed, None)));
    trials.collect()
}

fn features(trial: &Trial) -> [(&'static str, bool); 11] {
    let keys = trial.key_use;
    [
        ("had an HTTP call", trial.had_http_call),
        ("had a call with an idempotency key", keys.keyed_call),
        ("had a call with a lookup", keys.searchable_call),
        ("sent a lookup", keys.lookup),
        (
            "settled a doubt by a repeat of its key",
            keys.settled_by_key,
        ),
        ("settled a doubt by finding the job", keys.found_by_lookup),
        (
            "sent a call again after an empty lookup",
            keys.resent_after_lookup,
        ),
        (
            "kept a doubt, since its key had expired or the clock went back",
            keys.expired_key,
        ),
        ("were resumed after a crash or a signal", trial.restarts > 0),
        ("were detached", trial.detached),
        ("were reloaded", trial.reloaded),
    ]
}

/// What went wrong, without the numbers that tell one case from the next.
fn violation_kind(trial: &Trial) -> Option<String> {
    let violation = trial.violation.as_ref().map(ToString::to_string);
    let text = violation.or_else(|| trial.unscripted.as_ref().map(ToString::to_string))?;
    let words = text
        .split(' ')
        .filter(|word| !word.contains(char::is_numeric));
    Some(words.collect::<Vec<_>>().join(" "))
}

/// The smallest pipeline found on which `seed` still gives a violation of this `kind`.
fn shrink(mut tree: impl ValueTree<Value = Vec<StepSpec>>, seed: u64, kind: &str) -> Vec<StepSpec> {
    let mut smallest = tree.current();
    let mut has_next = tree.simplify();
    for _ in 0..MAX_SHRINK_STEPS {
        if !has_next {
            break;
        }
        let trials = run_schedules(&tree.current(), [seed].into_iter());
        if violation_kind(&trials[0].1).as_deref() == Some(kind) {
            smallest = tree.current();
            has_next = tree.simplify();
        } else {
            has_next = tree.complicate();
        }
    }
    smallest
}

fn check_pipeline(number: u64, totals: &Mutex<Totals>) {
    let draw = || {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(number),
            ..Config::default()
        });
        pipeline(false).new_tree(&mut runner).unwrap()
    };
    let seeds = number * SCHEDULES..(number + 1) * SCHEDULES;
    let specs = draw().current();
    let trials = run_schedules(&specs, seeds);
    let mut totals = totals.lock().unwrap();
    for (seed, trial) in trials {
        for (feature, is_there) in features(&trial) {
            *totals.coverage.entry(feature).or_default() += u64::from(is_there);
        }
        let Some(kind) = violation_kind(&trial) else {
            continue;
        };
        let count = totals.violations.entry(kind.clone()).or_default();
        *count += 1;
        if *count <= EXAMPLES {
            let example = scenario(&shrink(draw(), seed, &kind));
            writeln!(stderr(), "seed {seed}: {kind}\n{example}").unwrap();
        }
    }
    totals.pipelines += 1;
    if totals.pipelines.is_multiple_of(PROGRESS_INTERVAL) {
        let violations: u64 = totals.violations.values().sum();
        let schedules = totals.pipelines * SCHEDULES;
        writeln!(stderr(), "{schedules} schedules, {violations} violations").unwrap();
    }
}

/// `SEEDS=200000..300000` plays only that part.
#[test]
#[ignore = "takes minutes even when optimised"]
fn a_million_fault_schedules_break_no_invariant() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..1000000".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let [first, end] = [first, end].map(|seed| seed.parse::<u64>().unwrap());
    let (next, totals) = (AtomicU64::new(first / SCHEDULES), Mutex::default());
    let work = || {
        let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let numbers = numbers.take_while(|number| number * SCHEDULES < end);
        numbers.for_each(|number| check_pipeline(number, &totals));
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let totals: Totals = totals.into_inner().unwrap();
    writeln!(stderr(), "{:>8}  schedules", totals.pipelines * SCHEDULES).unwrap();
    for (feature, count) in &totals.coverage {
        writeln!(stderr(), "{count:>8}  {feature}").unwrap();
    }
    assert!(totals.violations.is_empty(), "{:#?}", totals.violations);
}
