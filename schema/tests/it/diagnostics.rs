use stepgraph_schema::Envelope;

use crate::support::*;

fn report(text: &str) -> String {
    parse(text)
        .map_or_else(|report| report, |envelope| envelope.check())
        .to_string()
}

#[test]
fn every_error_has_its_place_text_and_advice() {
    let text = r#"{"toolOverrides": {"go": {
  /* two
     lines */ "flags": {"node": {}},
  "pipeline": [
    {"tool": "é", "args": {"a": "$flag.nod"}},
    {"tool": "b", "onErorr": "fail"}
  ]}}}"#;
    let expected = r#"error: this command has no flag `nod`
 --> e.json:5:33
  |
5 |     {"tool": "é", "args": {"a": "$flag.nod"}},
  |                                 ^^^^^^^^^^^
  |
  = help: did you mean `node`?

error: unknown field `onErorr`
 --> e.json:6:19
  |
6 |     {"tool": "b", "onErorr": "fail"}
  |                   ^^^^^^^^^
  |
  = help: did you mean `onError`?"#;
    assert_eq!(report(text), expected);
    assert_eq!(report(&text.replace('\n', "\r\n")), expected);
}

#[test]
fn syntax_errors_name_the_line_and_the_likely_cause() {
    for (text, place, advice) in [
        ("/* a\nb */\n{\"a\": 1\n \"b\": 2}", "e.json:4:2", "a comma"),
        ("// a\r{}", "e.json:1:7", "it is all comment"),
        ("{'a': 1}", "e.json:1:2", "straight double quotes"),
        ("{“a”: 1}", "e.json:1:2", "straight double quotes"),
        ("{\"a\":\u{a0}1}", "e.json:1:6", "not ASCII"),
        ("{\"a\": \"C:\\work\"}", "e.json:1:11", "backslash"),
        ("{\"a\": [1\n", "e.json:1:8", "ends early"),
        (
            "// a\n{\"a\": 1,\n\"b\": /x}",
            "e.json:3:6",
            "double quotes",
        ),
        ("```json\n{}\n```", "e.json:1:1", "Markdown"),
        ("[NaN]", "e.json:1:2", "no NaN"),
        ("", "e.json:1:1", "empty"),
    ] {
        assert_has(report(text), place);
        assert_has(report(text), advice);
    }
    assert_has(
        Envelope::parse("e.json", b"{\n\"caf\xe9\": 1}").unwrap_err(),
        "line 2 is not valid UTF-8",
    );
}

#[test]
fn duplicate_keys_are_named() {
    for (commands, wanted) in [
        (
            r#""a": {"pipeline": [{"tool": "t", "TOOL": "u"}]}"#,
            "duplicate key `TOOL`",
        ),
        (
            r#""a": {"pipeline": [{"tool": "t", "args": {"k": 1, "k": 2}}]}"#,
            "duplicate key `k`",
        ),
        (
            r#""a": {"flags": {"x": {}, "y": {"alias": "x"}}}"#,
            "two flags are called `x`",
        ),
        (r#""a": {}, "a": {}"#, "two commands are called `a`"),
    ] {
        let envelope = parse(format!(r#"{{"toolOverrides": {{{commands}, "b": {{}}}}}}"#)).unwrap();
        assert_has(envelope.command(&["a"]).unwrap_err(), wanted);
        assert!(envelope.command(&["b"]).is_ok());
    }
}

#[test]
fn a_long_line_is_cut_and_cannot_steer_the_terminal() {
    let filler = "x".repeat(100_000);
    let text = report(&format!(
        "{{\"description\": \"{filler}\", \"\\u001b[2J\u{9b}\u{202e}\": 1, \"toolOverrides\": {{\"{filler}\": {{}}}}}}"
    ));
    assert!(text.len() < 1000, "{text}");
    assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
    assert_has(text, "e.json:1:100021");
}

#[test]
fn very_many_errors_are_counted_and_the_first_are_shown() {
    let steps = (0..20_000).map(|n| format!(r#"{{"id": "s{n}", "tool": "t", "after": ["x{n}"]}}"#));
    let steps = steps.collect::<Vec<_>>().join(",");
    let report = parse(format!(
        r#"{{"toolOverrides": {{"go": {{"pipeline": [{steps}]}}}}}}"#
    ))
    .unwrap()
    .check();
    assert_eq!((report.errors(), report.iter().count()), (20_000, 100));
    assert!(report.to_string().ends_with("… and 19900 more"));
}

#[test]
fn the_lines_shown_hide_credentials() {
    for text in [
        r#"{"toolOverrides": {"go": {"flags": {"k": {"default": "hush", "secret": true, "type": "int"}}}}}"#,
        r#"{"toolOverrides": {"go": {"flags": {"k": {"secret": true, "default": "hush" "type": "int"}}}}}"#,
        r#"{"mcpServers": {"s": {"url": "http://h?key=hush", "x": 1, "headers": {"A": "${A:-hush}"}}}}"#,
        r#"{"mcpServers": {"s": {"command": "c", "args": ["--key", "hush"], "env": {"A": "hush"}, oops}}}"#,
    ] {
        let shown = report(text);
        assert!(shown.contains("***") && !shown.contains("hush"), "{shown}");
    }
}

#[test]
fn a_misspelt_server_fails_the_check_and_a_foreign_one_only_warns() {
    let check = |name: &str| {
        let text = format!(
            r#"{{"mcpServers": {{"sheet": {{"command": "c"}}}}, "toolOverrides": {{"go": {{"serverOverride": "{name}"}}}}}}"#
        );
        let report = parse(text).unwrap().check();
        (report.errors(), report.warnings())
    };
    assert_eq!(
        [check("sheet"), check("shet"), check("mail")],
        [(0, 0), (1, 0), (0, 1)]
    );
}
