use proptest::prelude::*;
use serde_json::{Value, json};
use stepgraph_schema::json::Document;
use stepgraph_schema::{Command, Diagnostics, Envelope};

use crate::support::*;

fn read(text: &str) -> Result<String, Diagnostics> {
    Document::parse("e.yaml", text.as_bytes()).map(|document| document.root().raw().to_owned())
}

fn report(text: &str) -> String {
    Envelope::parse("e.yaml", text.as_bytes())
        .map_or_else(|report| report, |envelope| envelope.check())
        .to_string()
}

#[test]
fn scalars_follow_the_core_schema_and_keep_their_digits() {
    for (yaml, json) in [
        (
            "[NO, yes, on, 12:30, 2026-01-02]",
            r#"["NO","yes","on","12:30","2026-01-02"]"#,
        ),
        (
            "[1_000, 1.2.3, e5, 0x, ., +]",
            r#"["1_000","1.2.3","e5","0x",".","+"]"#,
        ),
        (
            "[~, Null, TRUE, 'true', '007', !!str 007, ! 1]",
            r#"[null,null,true,"true","007","007","1"]"#,
        ),
        (
            "- 123456789012345678901234567890\n- 1.10\n- 1e400",
            "[123456789012345678901234567890,1.10,1e400]",
        ),
        (
            "[.5, -.5, 5., +5, 0x1F, 0o17, !!int '3']",
            "[0.5,-0.5,5.0,5,31,15,3]",
        ),
        (
            "404: a\n007: b\ntrue:\n",
            r#"{"404":"a","007":"b","true":null}"#,
        ),
        ("---\r\na: |\r\n  é\r\n  b\r\n---\r\n", r#"{"a":"é\nb\n"}"#),
    ] {
        assert_eq!(read(yaml).unwrap(), json);
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_ones_over_later() {
    let text = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a";
    let value: Value = serde_json::from_str(&read(text).unwrap()).unwrap();
    assert_eq!(value["c"], json!({"x": 3, "y": 1, "z": 2}));
    assert_eq!(value["d"], json!({"x": 1, "y": 1}));
}

#[test]
fn mistakes_name_their_place_and_the_cure() {
    for (text, place, advice) in [
        ("# é\né: 'é' # é\nb: 007", "3:4", "put it in quotes"),
        ("a: +14155550100", "1:4", "lose its `+`"),
        (
            "a: 0x52908400098527886E0F7030069857D2E4169EE7",
            "1:4",
            "quotes",
        ),
        ("a: -.inf", "1:4", "no infinity"),
        ("a: !env KEY", "1:", "tag"),
        ("a: !!int b", "1:", "does not fit"),
        ("a:\n\tb: 1", "2:", "not tabs"),
        (
            "a: {prompt: a fox, running}",
            "1:20",
            "with a comma goes in quotes",
        ),
        ("a: {b:c}", "1:5", "a space after"),
        ("a:\n\u{a0}\u{a0}b: 1", "2:1", "no-break space"),
        ("a:\u{a0}b\nc: d", "2:2", "no-break space"),
        ("a: b: c", "1:5", "goes in quotes"),
        (
            "a: {url: /jobs/${step.0.id}}",
            "1:",
            "`${…}` goes in quotes",
        ),
        ("a: {{ x }}", "1:5", "goes in quotes"),
        ("a: \"C:\\work\"", "1:", "backslash"),
        ("a: *b", "1:4", "`&name` before"),
        ("a: &a [*a]", "1:8", "its own anchor"),
        ("<<: 1", "1:5", "*defaults"),
        ("a: 1\n---\nb: 2", "3:1", "second YAML document"),
        ("a: 1\n\0b: 2", "2:1", "NUL"),
        ("# nothing", "1:1", "empty"),
        (
            "commands:\n  go:\n    flags:\n      out:\n",
            "4:7",
            "write `{}`",
        ),
        (
            "commands:\n  go: {group: a, group: b}",
            "2:18",
            "duplicate key",
        ),
    ] {
        assert_has(report(text), &format!("e.yaml:{place}"));
        assert_has(report(text), advice);
    }
}

#[test]
fn an_error_shows_the_yaml_as_written() {
    let text = "commands:
  go:
    flags: {node: {}}
    pipeline:
      - tool: é
        args: {é: '$flag.nod'}  # why
        onErorr: fail
";
    let expected = "error: this command has no flag `nod`
 --> e.yaml:6:19
  |
6 |         args: {é: '$flag.nod'}  # why
  |                   ^^^^^^^^^^^
  |
  = help: did you mean `node`?

error: unknown field `onErorr`
 --> e.yaml:7:9
  |
7 |         onErorr: fail
  |         ^^^^^^^
  |
  = help: did you mean `onError`?";
    assert_eq!(report(text), expected);
    assert_eq!(report(&text.replace('\n', "\r\n")), expected);
}

#[test]
fn the_lines_shown_hide_credentials() {
    for text in [
        "mcpServers: {s: {url: 'http://h?key=hush', x: 1, headers: {A: hush}}}",
        "mcpServers:\n  s:\n    env:\n      A: hush: x",
        "mcpServers:\n  s:\n    env:\n      A: \"hush\n",
        "mcpServers:\n  s:\n    args:\n    - @hush",
        "x-key: [&key hush, 007]\napis: {a: {headers: {A: *key}}}",
    ] {
        let shown = report(text);
        assert!(shown.contains("***") && !shown.contains("hush"), "{shown}");
    }
}

#[test]
fn aliases_and_nesting_stay_within_the_limits() {
    let levels = |count: usize, body: fn(usize) -> String| {
        let levels = (1..count).map(|level| format!("a{level}: &a{level} {}\n", body(level - 1)));
        format!("a0: &a0 {{k: v}}\n{}", levels.collect::<String>())
    };
    let bomb = levels(40, |last| format!("[{}]", format!("*a{last}, ").repeat(9)));
    assert_has(report(&bomb), "limit of 32 MiB");
    for deep in [
        levels(200, |last| format!("[*a{last}]")),
        "- ".repeat(100_000) + "a",
    ] {
        assert_has(report(&deep), "limit of 128");
    }
}

#[test]
fn json_under_a_yaml_name_is_still_json() {
    let text =
        "// note\n{\"toolOverrides\": {\"go\": {/* b */\t\"description\": \"\\ud83d\\ude00\"},}}";
    let envelope = Envelope::parse("e.YML", text.as_bytes()).unwrap();
    assert_eq!(only_command(&envelope).description(), "😀");
}

#[test]
fn a_journal_keeps_the_same_command_as_for_json() {
    let yaml = "commands:\n  go:\n    pipeline:\n    - tool: t\n      args: {n: 1.10, s: NO}\n";
    let json = r#"{"toolOverrides": {"go": {"pipeline": [{"tool": "t", "args": {"n": 1.10, "s": "NO"}}]}}}"#;
    let definition =
        only_command(&Envelope::parse("e.yaml", yaml.as_bytes()).unwrap()).definition();
    assert_eq!(definition, only_command(&parse(json).unwrap()).definition());
    assert!(Command::from_definition(&definition).is_ok());
}

#[test]
fn commands_changes_no_envelope_that_had_the_key_before() {
    let both = parse(json!({"toolOverrides": {"a": {}}, "commands": {"b": {}}})).unwrap();
    assert_eq!(only_command(&both).words(), ["a"]);
    assert_has(both.check(), "`commands` is ignored");
    let server = json!({"command": "c", "cli": {"commands": {"a": {}}}});
    let manifest = parse(json!({"commands": {"b": {}}, "mcpServers": {"s": server}})).unwrap();
    assert_eq!(only_command(&manifest).words(), ["s", "a"]);
}

#[test]
fn an_unknown_field_gets_only_the_nearest_names() {
    for (field, advice) in [
        ("interval", "did you mean `pollIntervalSec`?"),
        ("zzzzzz", "remove it; `stepgraph schema`"),
    ] {
        assert_refused(json!([{"tool": "t", field: 1}]), advice);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_text_gives_json_or_a_report(text in r#"(a|é|: |- |\n|\r|  |&a |\*a|<<: |[\[\]{},'"|>#?!%\t07.]|env|---){0,24}"#) {
        match read(&text) {
            Ok(json) => prop_assert!(Document::parse("e.json", json.as_bytes()).is_ok()),
            Err(report) => prop_assert!(report.to_string().contains("e.yaml:")),
        }
    }
}
