//! No input causes a panic, and whatever is accepted survives a journal.

use std::path::Path;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stepgraph_schema::{Command, Envelope, McpConfig};

use crate::support::*;

/// Fragments from which references, variables, options and JSON can be put together.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "$", "${", "}", "{", "[", "]", "(", ")", ".", "..", "*", "?", "@", "'", "\"", "\\", "|", "url", ":", ":-", ",",
    "-", "--", "=", " ", "\n", "\r", "\t", "/", "/*", "é", "名", "\u{1b}", "0", "1", "-1", "1e999", "a", "n", "h", "true",
    "$flag.", "node", "spec", "$step.0", "$reply", "$item", "step.0", "env:", "json", "help", "timeout", "length", "go",
];

fn sample() -> Value {
    json!({"id": "s", "groups": {"g": {"description": "d"}}, "hintCommands": {"h": {"target": "t"}}, "aliases": ["x"],
      "mcpServers": {"s": {"command": "c", "args": ["${A:-b}"], "env": {"A": "b"}}, "u": {"url": "http://h", "headers": {"A": "b"}}},
      "toolOverrides": {"plain": {"cliName": "p", "group": "g", "bodyWrapper": "b", "flags": {"a.b": {"mapsTo": "c", "default": 1}}},
        "go": {"cliAliases": ["y"], "requireTogether": [["node", "spec"]], "result": "$step.0", "flags": {
          "n": {"alias": "node", "aliases": ["m"], "shorthand": "n", "secret": true, "default": "d", "description": "d"},
          "spec": {"type": "json", "positional": true, "alias": "spec", "positionalIndex": 0}, "b": {"type": "bool", "alias": "b"},
          "out": {"transform": "json_parse"}},
        "pipeline": [
          {"id": "a", "tool": "t", "args": {"k": {"$match": "x", "in": "${flag.spec|url}"}}, "retry": {"attempts": 2}},
          {"tool": "t", "pollUntilField": "s", "pollUntilValue": ["ok"], "pollIntervalSec": [1], "after": ["a"],
           "failWhen": {"not": {"value": "$reply.a[*]", "gt": 1}}},
          {"forEach": "$step.1.urls", "concurrency": 2, "steps": [
            {"type": "download", "downloadURLField": "$item", "outputFlag": "out", "headers": {"A": {"$first": ["b ${index}"]}}}]}]}}})
}

fn text() -> impl Strategy<Value = String> {
    prop::collection::vec(select(FRAGMENTS), 0..7).prop_map(|parts| parts.concat())
}

fn value() -> impl Strategy<Value = Value> {
    let odd = [
        json!(null),
        json!(true),
        json!(0),
        json!(-1),
        json!(1e300),
        json!([]),
        json!({}),
        json!([[]]),
        json!({"a": {}}),
    ];
    prop_oneof![2 => text().prop_map(Value::from), 1 => select(odd.to_vec())]
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, field)| pointers(field, format!("{at}/{key}"), found)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(n, item)| pointers(item, format!("{at}/{n}"), found)),
        _ => {}
    }
    found.push(at);
}

fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(
        !text.contains(|letter: char| letter.is_control() && letter != '\n'),
        "{text:?}"
    );
}

fn exercise(bytes: &[u8], argv: &[String]) {
    match McpConfig::parse("c.json", bytes, Path::new("/")) {
        Ok(config) => config
            .server_names()
            .filter_map(|name| config.server(name, &()).err())
            .for_each(assert_printable),
        Err(report) => assert_printable(report),
    }
    let envelope = match Envelope::parse("e.json", bytes) {
        Ok(envelope) => envelope,
        Err(report) => return assert_printable(report),
    };
    assert_printable(envelope.check());
    assert_printable(envelope.invoke(["--help"], &()).unwrap_err());
    for command in envelope.commands() {
        let command = match command {
            Ok(command) => command,
            Err(report) => {
                assert!(
                    report.has_errors(),
                    "a command was refused without a reason"
                );
                continue;
            }
        };
        let restored = Command::from_definition(&command.definition()).unwrap();
        let restored = restored.with_headers_of(&command).unwrap();
        assert_eq!(
            format!("{:?}", restored.pipeline()),
            format!("{:?}", command.pipeline())
        );
        for rest in [argv, &["--help".to_owned()]] {
            if let Err(error) = envelope.invoke(command.words().iter().chain(rest), &()) {
                assert_printable(error);
            }
        }
    }
}

#[test]
fn the_sample_is_sound() {
    let report = parse(sample()).unwrap().check();
    assert!(report.is_empty(), "{report}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..60), text in text()) {
        exercise(&bytes, &[]);
        exercise(text.as_bytes(), &[]);
    }

    #[test]
    fn any_damage_to_the_text(at: Index, cut in 0..9_usize, inserted in text()) {
        let mut bytes = sample().to_string().into_bytes();
        let start = at.index(bytes.len());
        bytes.splice(start..bytes.len().min(start + cut), inserted.bytes());
        exercise(&bytes, &[]);
    }

    #[test]
    fn any_value_in_any_field(at: Index, value in value(), argv in prop::collection::vec(text(), 0..3)) {
        let (mut envelope, mut found) = (sample(), Vec::new());
        pointers(&envelope, String::new(), &mut found);
        *envelope.pointer_mut(at.get::<String>(&found)).unwrap() = value;
        exercise(envelope.to_string().as_bytes(), &argv);
    }

    #[test]
    fn any_template(start in select(&["", "$step.0", "$step.0.a[?@", "a${flag.spec"][..]), rest in text()) {
        let template = format!("{start}{rest}");
        let download = json!({"type": "download", "downloadURLField": "$step.0", "headers": {"A": template}});
        let steps = json!([{"tool": "t"}, {"tool": "t", "args": {"a": template}}, download]);
        let envelope = json!({"toolOverrides": {"go": {"flags": {"spec": {"type": "json"}}, "pipeline": steps}}});
        exercise(envelope.to_string().as_bytes(), &[]);
    }

    #[test]
    fn any_command_line(words in prop::collection::vec((select(&["", "-", "--", "--out="][..]), text()), 0..4)) {
        let argv: Vec<_> = words.into_iter().map(|(dashes, text)| format!("{dashes}{text}")).collect();
        let envelope = parse(sample()).unwrap();
        for start in [&[][..], &["go".to_owned()]] {
            if let Err(error) = envelope.invoke(start.iter().chain(&argv), &()) {
                assert_printable(error);
            }
        }
    }
}
