use serde_json::json;
use stepgraph_schema::Envelope;

use crate::support::*;

#[test]
fn a_file_has_at_most_32_mib() {
    let mut bytes = br#"{"toolOverrides": {"go": {}}}"#.to_vec();
    bytes.resize(32 << 20, b' ');
    assert!(Envelope::parse("e.json", &bytes).is_ok());
    bytes.push(b' ');
    assert_has(
        Envelope::parse("e.json", &bytes).unwrap_err(),
        "limit of 32 MiB",
    );
}

#[test]
fn json_is_at_most_128_deep() {
    let nested = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 3), "]".repeat(depth - 3));
        parse(format!(
            r#"{{"toolOverrides": {{"go": {{"result": {open}"$step.0"{close}}}}}}}"#
        ))
    };
    assert!(
        only_command(&nested(128).unwrap())
            .pipeline()
            .result
            .is_some()
    );
    assert_has(nested(129).unwrap_err(), "limit of 128");
    assert_has(nested(1_000_000).unwrap_err(), "limit of 128");
}

#[test]
fn a_pipeline_has_at_most_100_000_steps_with_the_nested_ones() {
    let with_nested = |count: usize| {
        let steps = vec![r#"{"tool":"t"}"#; count].join(",");
        let text = format!(
            r#"{{"toolOverrides": {{"go": {{"pipeline": [{{"forEach": [], "steps": [{steps}]}}]}}}}}}"#
        );
        parse(text).unwrap().command(&[])
    };
    assert_eq!(with_nested(99_999).unwrap().tool_uses().len(), 99_999);
    assert_has(with_nested(100_000).unwrap_err(), "limit of 100,000 steps");
}

#[test]
fn a_written_for_each_has_at_most_100_000_items() {
    let each = |count: usize| json!([{"tool": "t", "forEach": vec![0; count]}]);
    assert_eq!(steps(each(100_000)).len(), 1);
    assert_refused(each(100_001), "limit of 100,000 items");
}

#[test]
fn queries_that_could_take_very_long_are_refused() {
    let reading = |path: &str| json!([{"tool": "t", "args": {"a": format!("$flag.spec{path}")}}]);
    assert_eq!(steps(reading("..a..b[?@.c == '..[?'][?@.d]")).len(), 1);
    assert_refused(reading("..a..b..c"), "limit of 2 `..`");
    assert_refused(reading("..a..b[?@..c]"), "limit of 2 `..`");
    assert_refused(reading("[?@[?@ > 1]]"), "a filter inside a filter");
    assert_refused(
        reading(&format!("[?{}@{}]", "(".repeat(50), ")".repeat(50))),
        "limit of 8",
    );
    assert_refused(reading(&".a".repeat(200)), "limit of 128");
}
