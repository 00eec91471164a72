//! Scenarios made from journals.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Clock, Driver, Machine, Plan, Recording, Signal};
use stepgraph_schema::Envelope;
use stepgraph_sim::internal::{Explorer, Recorded};
use stepgraph_sim::{ScriptedTransport, VirtualClock};

use crate::{assert_passes, export_scenario, parse, with_steps};

fn journal(scenario: &Value) -> Vec<u8> {
    let scenario = parse(scenario).unwrap();
    let explorer = Explorer::new(scenario.simulation().unwrap(), scenario.script());
    explorer.unwrap().run_without_faults().journal
}

pub(crate) fn record(journal: &[u8]) -> (Value, Vec<&'static str>) {
    let recorded = Recorded::new(Recording::read(journal).unwrap()).unwrap();
    let scenario = serde_json::from_str(&recorded.json).unwrap();
    assert_passes(&scenario);
    (scenario, recorded.notes)
}

#[test]
fn replies_are_folded_and_signatures_masked() {
    let (scenario, notes) = record(&journal(&export_scenario()));
    let status = json!([
        {"content": {"status": "RUNNING"}, "times": 2},
        {"content": {"status": "SUCCESS", "url": "https://files.example/a.csv?masked-1"}},
    ]);
    assert_eq!(scenario["tools"]["status"], status);
    assert_eq!(
        scenario["expect"]["calls"],
        json!({"submit": 1, "status": 3})
    );
    assert_eq!(scenario["expect"]["files"], json!(["out/a.csv"]));
    assert!(notes.is_empty() && !scenario.to_string().contains("S1GN"));
}

#[test]
fn a_pipeline_that_reads_the_raw_result_keeps_it() {
    let steps = json!([{"tool": "a"}, {"tool": "b", "args": {"x": "$step.0.raw._meta.x"}}]);
    let raw = json!({"content": [{"type": "text", "text": "hi"}], "_meta": {"x": 1}});
    let tools = json!({"a": {"raw": raw}, "b": {"text": "ok"}});
    let (scenario, _) = record(&journal(&with_steps(steps, tools, json!({"exit": 0}))));
    assert_eq!(scenario["tools"]["a"], json!([{"raw": raw}]));
}

#[test]
fn a_resumed_run_is_kept_up_to_its_failure() {
    let mut failing = export_scenario();
    failing["tools"]["status"] = json!([{"http": 403}, failing["tools"]["status"][1]]);
    let (scenario, notes) = record(&journal(&failing));
    assert_eq!(scenario["expect"]["exit"], 4);
    assert_eq!(notes, ["the scenario holds the run up to its first resume"]);
}

#[test]
fn a_killed_run_becomes_an_interrupted_one() {
    let journal = journal(&export_scenario());
    let lines: Vec<_> = journal.split_inclusive(|byte| *byte == b'\n').collect();
    let (scenario, _) = record(&lines[..5].concat());
    assert_eq!(scenario["expect"]["exit"], 130);
}

#[test]
fn a_run_that_waited_for_a_reply_after_a_signal_becomes_an_interrupted_one() {
    let mut slow = export_scenario();
    slow["tools"]["submit"][0]["afterSec"] = json!(2);
    let scenario = parse(&slow).unwrap();
    let envelope = Envelope::parse("e", include_bytes!("../fixtures/export.json")).unwrap();
    let call = envelope.invoke(["export", "--node", "n1"], &()).unwrap();
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, 0).unwrap();
    let machine = machine.journaled(Value::Null);
    let (clock, mut journal) = (VirtualClock::new(), Vec::new());
    let transport = ScriptedTransport::new(&clock, scenario.script());
    let signal = async {
        clock.sleep_until(Duration::from_secs(1)).await;
        Signal::Interrupt
    };
    let driver = Driver::new(&clock, &transport).journal(&mut journal);
    let report = clock.block_on(driver.drain_on(signal).run(machine));
    assert_eq!(report.unwrap().elapsed, Duration::from_secs(2));
    assert_eq!(record(&journal).0["expect"]["exit"], 130);
}
