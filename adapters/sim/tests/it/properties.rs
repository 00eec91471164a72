//! What holds for every pipeline under every fault.
//!
//! The explorer checks its invariants in every trial, so a trial without a violation has kept them.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestCaseResult};
use serde_json::Value;
use stepgraph_engine::{Notice, Recording, Resume, StepId};
use stepgraph_sim::Scenario;
use stepgraph_sim::internal::{Explorer, Recorded, Trial};

use crate::generate::{SECRET_CORE, StepSpec, dependencies, pipeline, scenario};
use crate::{FIXTURES, parse};

/// Fault schedules for each generated pipeline.
pub(crate) const SCHEDULES: u64 = 20;

/// `PROPTEST_CASES` scales the number of cases as it would the usual 256.
fn config(cases: u32) -> Config {
    Config {
        cases: cases.saturating_mul(Config::default().cases) / 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A failure shows the scenario, which `stepgraph test` can run.
fn with_explorer(
    specs: &[StepSpec],
    check: impl FnOnce(&Explorer) -> TestCaseResult,
) -> TestCaseResult {
    let json = scenario(specs);
    let scenario = parse(&json).unwrap_or_else(|errors| panic!("{errors}"));
    let simulation = scenario
        .simulation()
        .unwrap_or_else(|| panic!("{}", scenario.check()));
    let explorer = Explorer::new(simulation, scenario.script()).unwrap();
    check(&explorer).map_err(|error| TestCaseError::fail(format!("{error}\n{json}\n")))
}

fn check_trial(trial: &Trial, which: &str) -> TestCaseResult {
    if let Some(violation) = &trial.violation {
        return Err(TestCaseError::fail(format!("{which}: {violation}")));
    }
    prop_assert!(
        trial.unscripted.is_none(),
        "{which}: {:?}",
        trial.unscripted
    );
    prop_assert!(trial.report.is_some(), "{which}: no end");
    Ok(())
}

pub(crate) fn check_schedules(specs: &[StepSpec], first: u32) -> TestCaseResult {
    with_explorer(specs, |explorer| {
        let mut seeds = (0..SCHEDULES).map(|run| u64::from(first) + run);
        seeds.try_for_each(|seed| {
            check_trial(&explorer.run_seed(seed, None), &format!("seed {seed}"))
        })
    })
}

/// Checks a journal against the order that the generator wrote, which owes nothing to the plan.
fn check_order(specs: &[StepSpec], journal: &[u8]) -> TestCaseResult {
    let dependencies = dependencies(specs);
    let outer = |step: StepId| format!("s{}", step.index());
    let name = |step: StepId| match step.nested() {
        Some(nested) => (format!("{}n{nested}", outer(step)), step.item()),
        None => (outer(step), None),
    };
    let (mut ended, mut early) = (BTreeSet::new(), Vec::new());
    let observer = |_, notice: &Notice| match notice {
        Notice::Done { step, .. } | Notice::Skipped { step, .. } => _ = ended.insert(name(*step)),
        Notice::Failed {
            failure, tolerated, ..
        } if *tolerated => ended.extend(failure.step.map(name)),
        Notice::Sent { attempt, .. } => {
            let step = attempt.step();
            for id in [name(step).0, outer(step)]
                .iter()
                .flat_map(|id| &dependencies[id])
            {
                let item = step.item().filter(|_| id.contains('n'));
                if !ended.contains(&(id.clone(), item)) {
                    early.push(format!("step {step} started before {id} had ended"));
                }
            }
        }
        _ => {}
    };
    Recording::read(journal).unwrap().replay(observer).unwrap();
    prop_assert_eq!(early.first(), None);
    Ok(())
}

/// A result as text, with renewed links as the script has them.
fn without_renewals(result: &Value) -> String {
    let numbers = (1..=12).rev();
    numbers.fold(result.to_string(), |text, number| {
        text.replace(&format!("&renewed-link={number}"), "")
    })
}

/// The end of every line, and the middle, which tears it.
fn prefixes(journal: &[u8]) -> Vec<usize> {
    let mut start = 0;
    let lines = journal.split_inclusive(|byte| *byte == b'\n');
    let cuts = lines.flat_map(|line| {
        start += line.len();
        [start - line.len(), start - line.len() / 2]
    });
    cuts.collect()
}

/// `bytes` with some stretches replaced by other stretches of it, or by `junk`.
fn corrupt(bytes: &[u8], edits: &[(Index, usize, Option<Index>)], junk: &[u8]) -> Vec<u8> {
    let mut corrupted = bytes.to_vec();
    for (at, length, source) in edits {
        let start = at.index(corrupted.len() + 1);
        let end = (start + length).min(corrupted.len());
        let patch = source.map_or(junk, |source| &bytes[source.index(bytes.len())..]);
        corrupted.splice(start..end, patch.iter().copied().take(20));
    }
    corrupted
}

/// Replaces the value that `pick` lands on, so the file stays JSON and gets past the syntax check.
fn replace_value(value: &mut Value, pick: &mut std::slice::Iter<'_, Index>, new: &Value) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    let index = pick
        .next()
        .filter(|_| !children.is_empty())
        .map(|pick| pick.index(children.len()));
    match index.and_then(|index| children.into_iter().nth(index)) {
        Some(child) => replace_value(child, pick, new),
        None => *value = new.clone(),
    }
}

fn edge_case_value() -> impl Strategy<Value = Value> {
    let edge_case = r#"[null, true, false, 0, 1, -1, 0.0001, 1000, 1e300, 4294967295, 18446744073709551615,
        "", "*", "0#1", "9[9].9#1", "${args.", "\u0000é", [], [[]], {}, {"a": null}]"#;
    prop::sample::select(serde_json::from_str::<Vec<Value>>(edge_case).unwrap())
}

fn edits() -> impl Strategy<Value = Vec<(Index, usize, Option<Index>)>> {
    prop::collection::vec((any::<Index>(), 0..12usize, any::<Option<Index>>()), 1..4)
}

fn replay_and_resume(journal: &[u8]) {
    let replayed = Recording::read(journal).and_then(|recording| recording.replay(|_, _| ()));
    if let Ok(replayed) = replayed {
        drop(replayed.resume(Resume::default()));
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn every_invariant_holds_under_faults(specs in pipeline(false), first: u32) {
        check_schedules(&specs, first)?;
    }

    #[test]
    fn no_step_starts_before_those_it_waits_for(specs in pipeline(false), first: u32) {
        with_explorer(&specs, |explorer| {
            let mut seeds = (0..5).map(|run| u64::from(first) + run);
            seeds.try_for_each(|seed| check_order(&specs, &explorer.run_seed(seed, None).journal))
        })?;
    }

    #[test]
    fn the_same_inputs_give_the_same_journal(specs in pipeline(false), seed: u64) {
        with_explorer(&specs, |explorer| {
            let (one, other) = (explorer.run_seed(seed, None), explorer.run_seed(seed, None));
            prop_assert!(!one.journal.is_empty() && one.journal == other.journal);
            Ok(())
        })?;
    }

    #[test]
    fn no_form_of_a_secret_shows(specs in pipeline(false), seed: u64) {
        with_explorer(&specs, |explorer| {
            let mut shown = String::new();
            let trial = explorer.run_seed(seed, Some(&mut |line: &str| shown.push_str(line)));
            shown += &format!("{:?}", (&trial.report, &trial.resumed, &trial.resent));
            shown += &String::from_utf8_lossy(&trial.journal);
            prop_assert!(!shown.contains(SECRET_CORE), "seed {}", seed);
            Ok(())
        })?;
    }

    #[test]
    fn once_the_faults_stop_a_resume_gets_the_same_result(specs in pipeline(true), first: u32) {
        with_explorer(&specs, |explorer| {
            let unfaulted = explorer.run_without_faults().report.unwrap();
            prop_assert_eq!(&unfaulted.failure, &None);
            for seed in (0..5).map(|run| u64::from(first) + run) {
                let trial = explorer.run_seed(seed, None);
                if trial.continued_on_error {
                    continue;
                }
                let last = trial.resent.or(trial.resumed).or(trial.report).unwrap();
                prop_assert_eq!(&last.failure, &None, "seed {}", seed);
                prop_assert_eq!(last.files.len(), unfaulted.files.len(), "seed {}", seed);
                let results = [&last, &unfaulted].map(|end| without_renewals(&end.result["response"]));
                prop_assert_eq!(&results[0], &results[1], "seed {}", seed);
            }
            Ok(())
        })?;
    }

    #[test]
    fn a_journal_becomes_a_scenario_that_passes(specs in pipeline(false)) {
        with_explorer(&specs, |explorer| {
            let journal = explorer.run_without_faults().journal;
            let recorded = Recorded::new(Recording::read(&journal[..]).unwrap());
            let recorded = recorded.map_err(|error| TestCaseError::fail(error.to_string()))?;
            prop_assert!(!recorded.json.contains(SECRET_CORE) && !recorded.json.contains("sig=abc"));
            Ok(())
        })?;
    }
}

proptest! {
    #![proptest_config(config(8))]

    #[test]
    fn a_crash_at_any_prefix_of_the_journal_repeats_nothing(specs in pipeline(false)) {
        with_explorer(&specs, |explorer| {
            let mut cuts = prefixes(&explorer.run_without_faults().journal).into_iter();
            cuts.try_for_each(|cut| check_trial(&explorer.crash_at(cut, None), &format!("byte {cut}")))
        })?;
    }
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn no_scenario_panics(
        edits in edits(),
        junk in prop::collection::vec(any::<u8>(), 0..6),
        path in prop::collection::vec(any::<Index>(), 1..6),
        edge_case in edge_case_value(),
    ) {
        let file = format!("{FIXTURES}/scenario-v1.json");
        let bytes = std::fs::read(&file).unwrap();
        let mut swapped: Value = serde_json::from_slice(&bytes).unwrap();
        replace_value(&mut swapped, &mut path.iter(), &edge_case);
        for bytes in [corrupt(&bytes, &edits, &junk), swapped.to_string().into_bytes(), junk] {
            match Scenario::parse(&file, &bytes) {
                Ok(scenario) => prop_assert!(!scenario.check().to_string().is_empty()),
                Err(errors) => prop_assert!(errors.to_string().contains("error")),
            }
        }
    }

    #[test]
    fn no_journal_panics(
        specs in pipeline(false),
        seed: u64,
        edits in edits(),
        junk in prop::collection::vec(any::<u8>(), 0..6),
        [one, other]: [Index; 2],
        path in prop::collection::vec(any::<Index>(), 1..5),
        edge_case in edge_case_value(),
    ) {
        with_explorer(&specs, |explorer| {
            let journal = explorer.run_seed(seed, None).journal;
            replay_and_resume(&corrupt(&journal, &edits, &junk));
            let lines: Vec<_> = journal.split_inclusive(|byte| *byte == b'\n').collect();
            let (one, other) = (one.index(lines.len()), other.index(lines.len()));
            let mut record = serde_json::from_slice(lines[one]).unwrap();
            replace_value(&mut record, &mut path.iter(), &edge_case);
            for replacement in [format!("{record}\n").as_bytes(), lines[other], b""] {
                let mut lines = lines.clone();
                lines[one] = replacement;
                replay_and_resume(&lines.concat());
            }
            Ok(())
        })?;
    }
}
