use serde_json::{Value, json};
use stepgraph_schema::{Command, Envelope};

use crate::support::*;

fn envelope(token_header: &str) -> Envelope {
    parse(json!({
        "mcpServers": {"s": {"url": "https://example.com/?hush", "headers": {"A": "hush"}}},
        "toolOverrides": {"other": {}, "label": {"cliName": "export", "group": "doc",
            "flags": {"key": {"secret": true, "default": "hush"}, "pin": {"secret": true, "type": "int", "envDefault": "PIN"},
                      "out": {"required": true}, "ids": {"transform": "csv_to_array"}},
            "pipeline": [
                {"tool": "t", "args": {"headers": {"kept": "$flag.ids.0"}}},
                {"forEach": "$step.0.urls", "steps": [{"type": "download", "downloadURLField": "$item", "outputFlag": "out",
                    "Headers": {"A": token_header, "B": {"$first": ["$step.0.token", "hush"]}, "C": {"$literal": "$flag.hush"}}}]},
            ]}}}))
    .unwrap()
}

fn export(token_header: &str) -> Command {
    envelope(token_header).command(&["doc", "export"]).unwrap()
}

fn pipeline(command: &Command) -> String {
    format!("{:?}", command.pipeline())
}

#[test]
fn a_definition_holds_references_and_no_credentials() {
    let definition = export("hush ${flag.key}").definition();
    let text = definition.as_str().unwrap();
    assert!(!text.contains("hush") && !text.contains("other"), "{text}");
    assert_has(
        text,
        r#""A":"***${flag.key}","B":{"$first":["$step.0.token","***"]}"#,
    );
    assert_has(text, r#"{"kept":"$flag.ids.0"}"#);
    let restored = Command::from_definition(&definition).unwrap();
    assert_eq!(
        (restored.words().join(" "), restored.server()),
        ("doc export".into(), "s")
    );
    assert_eq!(restored.definition(), definition);
}

#[test]
fn headers_come_back_from_the_envelope_if_they_read_the_same() {
    let recorded = Command::from_definition(&export("old ${flag.key}").definition()).unwrap();
    assert!(recorded.has_step_headers());
    let fresh = export("new ${flag.key}");
    let restored = recorded.with_headers_of(&fresh).unwrap();
    assert_eq!(pipeline(&restored), pipeline(&fresh));
    assert_eq!(restored.definition(), recorded.definition());
    assert_has(
        recorded
            .with_headers_of(&export("${flag.pin}"))
            .unwrap_err(),
        "step 1",
    );
}

#[test]
fn secrets_are_bound_again_without_the_other_flags() {
    let names = ["key", "pin"].map(String::from);
    let options = clap::Command::new("resume");
    let bind =
        |argv: &[&str], world| export("").bind_secrets(&names, argv, &FakeHost(world), &options);
    assert_eq!(
        Value::from(bind(&[], &[("PIN", "1")]).unwrap().0),
        json!({"key": "hush", "pin": 1})
    );
    assert_eq!(
        Value::from(bind(&["--pin", "2", "--key", "k"], &[]).unwrap().0),
        json!({"key": "k", "pin": 2})
    );
    assert_has(
        bind(&[], &[]).unwrap_err(),
        "--pin is required; give it, or set the variable PIN",
    );
}

#[test]
fn a_frozen_command_binds_the_same_inputs_with_no_host() {
    let plain = with_command(
        json!({"bodyWrapper": "B", "flags": {"a.b": {"runtimeDefault": "$today"}, "yes": {"default": "y"}}}),
    );
    for (envelope, line) in [
        (envelope(""), "doc export --out o --ids a,b"),
        (plain, "go"),
    ] {
        let live = envelope
            .invoke(line.split(' '), &FakeHost(&[("PIN", "1")]))
            .unwrap();
        let (file, argv) = live.command.to_standalone(&live.inputs);
        assert_eq!(
            parse(file).unwrap().invoke(argv, &()).unwrap().inputs,
            live.inputs
        );
    }
}

/// Journals keep this text, so it must stay readable.
#[test]
fn a_stored_definition_is_still_read() {
    let stored = r#"{"id":"s","toolOverrides":{"label":{"cliName":"doc export","flags":{"n":{}},"pipeline":[{"tool":"t","args":{"n":"$flag.n"}}]}}}"#;
    let command = Command::from_definition(&stored.into()).unwrap();
    assert_eq!(command.definition(), stored);
    assert_eq!(
        &*call(&command.pipeline().steps[0]).tool().unwrap().server,
        "s"
    );
}
