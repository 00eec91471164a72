//! What fault exploration tells a user.

use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Clock, Driver, Effect, Machine, Plan, Recording, Resume, Signal};
use stepgraph_schema::Envelope;
use stepgraph_sim::internal::Explorer;
use stepgraph_sim::{Exploration, Response, Scenario, Script, ScriptedTransport, VirtualClock};

use crate::{FIXTURES, assert_contains, export_scenario, parse, with_steps};

fn explore(scenario: &Value, seeds: std::ops::Range<u64>) -> Exploration {
    let scenario = parse(scenario).unwrap();
    let exploration = scenario
        .simulation()
        .unwrap()
        .explore(scenario.script(), seeds)
        .unwrap();
    assert!(exploration.passed(), "{exploration}");
    exploration
}

#[test]
fn the_submit_is_the_only_weak_step_of_an_export() {
    let summary = explore(&export_scenario(), 0..100).to_string();
    let weak = "one fault at step 0 (submit) ends the run with exit 6: a lost reply, a 5xx, a hang, a crash\n";
    assert_contains(
        &summary,
        &[
            weak,
            "\"idempotent\": true",
            "exit 0 (done)",
            "`resume --resend` finishes",
        ],
    );
    assert_eq!(summary.matches("one fault at").count(), 1, "{summary}");
    assert_eq!(summary, explore(&export_scenario(), 0..100).to_string());
    assert_ne!(summary, explore(&export_scenario(), 100..200).to_string());
}

#[test]
fn an_idempotent_call_survives_any_single_fault_unless_it_has_one_attempt() {
    let scenario = |attempts: u32| {
        let step = json!({"tool": "t", "idempotent": true, "retry": {"attempts": attempts}});
        with_steps(
            json!([step]),
            json!({"t": {"text": "ok"}}),
            json!({"exit": 0}),
        )
    };
    assert_contains(
        &explore(&scenario(3), 0..5).to_string(),
        &["no single fault"],
    );
    assert_contains(
        &explore(&scenario(1), 0..5).to_string(),
        &["exit 3", "raise `attempts`"],
    );
}

#[test]
fn the_invariants_hold_when_requests_have_to_queue() {
    let steps = json!([{"forEach": (0..200).collect::<Vec<_>>(), "concurrency": 200, "steps": [
        {"tool": "submit", "args": {"n": "$item"}},
        {"tool": "status", "args": {"n": "$item"}, "onError": "continue",
         "pollUntilField": "status", "pollUntilValue": "done", "pollTimeoutSec": 4},
    ]}]);
    let tools = json!({
        "submit": {"text": "ok", "afterSec": 1},
        "status": {"content": {"status": "busy"}, "afterSec": 3},
    });
    let scenario = parse(&with_steps(steps, tools, json!({"exit": 0}))).unwrap();
    let explorer = Explorer::new(scenario.simulation().unwrap(), scenario.script()).unwrap();
    for seed in 0..3 {
        assert_eq!(explorer.run_seed(seed, None).violation, None, "seed {seed}");
    }
}

/// These use what the generated pipelines lack, such as shared reply lists and links in prose.
#[test]
fn the_invariants_hold_for_unusual_pipelines_and_scripts() {
    let files = std::fs::read_dir(format!("{FIXTURES}/unusual")).unwrap();
    let paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let scenario = Scenario::load(&path).unwrap();
        assert!(scenario.check().passed(), "{path:?}: {}", scenario.check());
        let simulation = scenario.simulation().unwrap();
        let exploration = simulation.explore(scenario.script(), 0..110).unwrap();
        assert!(exploration.passed(), "{path:?}: {exploration}");
    }
}

#[test]
fn items_that_choose_one_name_keep_their_files_through_a_crash() {
    let path = format!("{FIXTURES}/same-filename.json");
    let scenario = Scenario::load(path).unwrap();
    let simulation = scenario.simulation().unwrap();
    let exploration = simulation
        .explore(scenario.script(), 383_020..383_021)
        .unwrap();
    assert!(exploration.passed(), "{exploration}");
}

/// A process that was killed between a write and its sync leaves lines that are read but not yet
/// on disk.
#[test]
fn a_resume_syncs_the_journal_before_it_relies_on_it() {
    let scenario = parse(&export_scenario()).unwrap();
    let explorer = Explorer::new(scenario.simulation().unwrap(), scenario.script()).unwrap();
    let journal = explorer.run_without_faults().journal;
    let lines: Vec<_> = journal.split_inclusive(|byte| *byte == b'\n').collect();
    let while_polling = lines[..4].concat();
    let replayed = Recording::read(&while_polling[..])
        .unwrap()
        .replay(|_, _| ());
    let mut machine = replayed.unwrap().resume(Resume::default()).unwrap();
    let first = machine.poll_effect();
    assert!(
        matches!(first, Some(Effect::Record { sync: true, .. })),
        "{first:?}"
    );
}

#[test]
fn a_command_without_tool_calls_replays_the_read_of_a_resource() {
    let link = json!({"type": "resource_link", "uri": "job://notes", "name": "notes"});
    let steps = json!([{"type": "save", "as": "block", "value": link, "outputFlag": "out"}]);
    let mut scenario = with_steps(steps, json!({}), json!({"exit": 0}));
    scenario["envelope"]["mcpServers"] = json!({"jobs": {"url": "https://jobs.example/mcp"}});
    scenario["envelope"]["apis"] = json!({"api": {"url": "https://api.example"}});
    scenario["resources"] = json!({"*": {"text": "linked"}});
    assert!(explore(&scenario, 0..1).passed());
}

/// The lookup has a shape of its own, and the script knows of the job only through it.
#[test]
fn no_single_fault_stops_a_submit_with_a_key_or_a_lookup_that_resends() {
    let lookup = json!({
        "keyArg": "meta.tag", "url": "/jobs", "resend": true,
        "paginate": {"next": "$reply.next", "items": "$reply.rows"},
        "failWhen": {"value": "$reply.ok", "exists": false},
        "found": "$reply.content[?@.tag == $key]",
        "foundHeaders": {"Location": "$reply.content[0].link"},
    });
    let row = json!({"tag": "${key}", "link": "/jobs/J1"});
    let accepted = json!({"http": 202, "headers": {"Location": "/jobs/J1"}});
    let key = json!({"header": "Idempotency-Key"});
    for (field, value, requests) in [
        (
            "idempotencyKey",
            &key,
            json!({"0": [{"drop": true}, {"http": 409}, accepted]}),
        ),
        ("lookup", &lookup, json!({"0": accepted})),
        (
            "lookup",
            &lookup,
            json!({"0": {"http": 502}, "0.lookup": {"content": {"ok": true, "rows": [row]}}}),
        ),
    ] {
        let steps = json!([
            {"method": "POST", "url": "https://api.example/jobs", "json": {}, field: value},
            {"url": "$step.0.raw.headers.location", "pollUntilField": "s", "pollUntilValue": "done"},
        ]);
        let mut scenario = with_steps(steps, json!({}), json!({"exit": 0}));
        scenario["envelope"]["apis"] = json!({"api": {"url": "https://api.example"}});
        scenario["requests"] = requests;
        scenario["requests"]["1"] = json!({"content": {"s": "done"}});
        let summary = explore(&scenario, 0..150).to_string();
        assert_contains(&summary, &["no single fault"]);
        assert!(!summary.contains("left the script"), "{summary}");
    }
}

#[test]
fn all_replies_that_come_at_the_very_end_of_a_drain_are_taken() {
    let steps = json!([{"forEach": [1, 2], "tool": "submit"}]);
    let envelope = json!({"toolOverrides": {"job": {"pipeline": steps}}}).to_string();
    let envelope = Envelope::parse("e", envelope.as_bytes()).unwrap();
    let call = envelope.invoke(["job"], &()).unwrap();
    let machine = Machine::new(&Plan::compile(&call.command), call.inputs, 0).unwrap();
    let reply = Response::content("ok").after(Duration::from_secs(6));
    let (clock, script) = (VirtualClock::new(), Script::new().tool("submit", [reply]));
    let transport = ScriptedTransport::new(&clock, &script);
    let signal = async {
        clock.sleep_until(Duration::from_secs(1)).await;
        Signal::Interrupt
    };
    let run = Driver::new(&clock, &transport)
        .drain_on(signal)
        .run(machine);
    assert_eq!(clock.block_on(run).unwrap().in_doubt, []);
}
