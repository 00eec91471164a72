use serde_json::{Value, json};

use crate::support::*;

/// What the flag `--x`, declared as `flag`, sends for `argv`.
fn value(flag: &Value, argv: &[&str]) -> Result<Value, String> {
    let world = FakeHost(&[
        ("VAR", "7"),
        ("EMPTY", ""),
        ("a.txt", "\u{feff}text\r\n"),
        ("-", "piped"),
    ]);
    let invocation = with_command(json!({"flags": {"x": flag}})).invoke(argv, &world);
    let arguments = invocation
        .map_err(|error| error.to_string())?
        .inputs
        .arguments;
    Ok(arguments.get("x").cloned().unwrap_or(json!("unset")))
}

#[test]
fn types_convert_what_is_typed() {
    for (kind, argv, expected) in [
        ("string", &["--x", "007"][..], json!("007")),
        ("string", &["--x", ""], json!("")),
        ("string", &["--x", "- a list"], json!("- a list")),
        ("string", &["--x=a", "--x=b"], json!("b")),
        ("mystery", &["--x", "1"], json!("1")),
        ("INT", &["--x", "-007"], json!(-7)),
        (
            "int",
            &["--x", "9007199254740993"],
            json!(9_007_199_254_740_993_u64),
        ),
        ("number", &["--x", "-.5"], json!(-0.5)),
        ("number", &["--x", "5"], json!(5)),
        ("bool", &["--x"], json!(true)),
        ("bool", &["--x", "false"], json!(false)),
        ("bool", &["--x=0"], json!(false)),
        ("bool", &[], json!("unset")),
        (
            "stringSlice",
            &["--x", "a, b", "--x", "\"c,d\",e"],
            json!(["a", "b", "c,d", "e"]),
        ),
        ("stringSlice", &["--x", ""], json!([])),
        ("json", &["--x", r#"{"a": [1]}"#], json!({"a": [1]})),
    ] {
        assert_eq!(
            value(&json!({"type": kind}), argv),
            Ok(expected),
            "{kind} {argv:?}"
        );
    }
    for (kind, text) in [
        ("int", "1.5"),
        ("number", "NaN"),
        ("bool", "maybe"),
        ("json", "{"),
    ] {
        assert_has(
            value(&json!({"type": kind}), &[&format!("--x={text}")]).unwrap_err(),
            "--x takes",
        );
    }
}

#[test]
fn transforms_give_what_the_original_format_gives() {
    let march = json!(1_772_323_200_000_i64);
    for (transform, text, expected) in [
        ("iso8601_to_millis", "2026-03-01", march.clone()),
        ("iso8601_to_millis", "2026-03-01 00:00:00", march.clone()),
        (
            "iso8601_to_millis",
            "2026-03-01T08:00:00+08:00",
            march.clone(),
        ),
        ("iso8601_to_millis", "1772323200000", march),
        ("csv_to_array", "a, b,,", json!(["a", "b"])),
        ("csv_to_array", "[1, \"a,b\"]", json!([1, "a,b"])),
        (
            "json_parse",
            "[{name: a, n: 1}]",
            json!([{"name": "a", "n": 1}]),
        ),
        ("json_parse_strict", "[1]", json!([1])),
        ("file_read", "a.txt", json!("text\r\n")),
        ("file_read", "-", json!("piped")),
        ("invert_bool", "true", json!(false)),
        ("string_to_int64", "9223372036854775807", json!(i64::MAX)),
        ("unheard_of", "a", json!("a")),
    ] {
        assert_eq!(
            value(&json!({"transform": transform}), &["--x", text]),
            Ok(expected),
            "{text}"
        );
    }
    for (transform, text) in [
        ("iso8601_to_millis", "01/03/2026"),
        ("iso8601_to_millis", "1772323200"),
        ("json_parse", "{\"a\": 1"),
        ("json_parse_strict", "{a: 1}"),
        ("file_read", "b.txt"),
        ("string_to_int64", "0"),
    ] {
        assert_has(
            value(&json!({"transform": transform}), &["--x", text]).unwrap_err(),
            text,
        );
    }
}

#[test]
fn defaults_apply_in_order() {
    let kinds = json!({"transform": "enum_map", "transformArgs": {"sms": 2, "_default": 1}});
    for (flag, argv, expected) in [
        (
            json!({"default": "5", "type": "int", "envDefault": "VAR"}),
            &[][..],
            json!(5),
        ),
        (json!({"default": 5.0, "type": "int"}), &[], json!(5)),
        (json!({"default": 5}), &[], json!("5")),
        (
            json!({"default": "a,b", "transform": "csv_to_array"}),
            &[],
            json!(["a", "b"]),
        ),
        (
            json!({"default": "a"}),
            &["--json", r#"{"x": 2}"#],
            json!(2),
        ),
        (
            json!({"envDefault": "VAR", "type": "int", "required": true}),
            &[],
            json!(7),
        ),
        (
            json!({"envDefault": "EMPTY", "runtimeDefault": "$today"}),
            &[],
            json!("2026-03-02"),
        ),
        (
            json!({"runtimeDefault": "$now"}),
            &[],
            json!("1772407800000"),
        ),
        (json!({"runtimeDefault": "$corpId"}), &[], json!("unset")),
        (
            json!({"omitWhen": "zero", "type": "int"}),
            &["--x", "0"],
            json!("unset"),
        ),
        (json!({"omitWhen": "empty"}), &["--x", ""], json!("")),
        (
            json!({"pipelineLocal": true, "default": "a"}),
            &[],
            json!("unset"),
        ),
        (kinds.clone(), &["--x", "sms"], json!(2)),
        (kinds.clone(), &["--x", "fax"], json!(1)),
        (kinds, &[], json!(1)),
    ] {
        assert_eq!(value(&flag, argv), Ok(expected), "{flag}");
    }
    assert_has(
        value(&json!({"required": true, "default": "a"}), &[]).unwrap_err(),
        "--x is required",
    );
    assert_has(
        value(&json!({"type": "int", "default": "a"}), &[]).unwrap_err(),
        "the default of --x",
    );
}

#[test]
fn dots_nest_under_the_body_wrapper() {
    let envelope = with_command(json!({"bodyWrapper": "Body", "flags": {
        "a.b.userID": {}, "a.c": {"default": "d"}, "_trace": {}, "file": {"mapsTo": "text"}}}));
    assert_eq!(
        sent(&envelope, "go --a.b.user-i-d 1 --trace t --file f"),
        json!({"_trace": "t", "Body": {"a": {"b": {"userID": "1"}, "c": "d"}, "text": "f"}})
    );
    assert_eq!(
        sent(
            &envelope,
            r#"go --json {"Body":{"a":{"c":1}},"k":1,"text":2} --params {"k":2} --file f"#
        ),
        json!({"Body": {"a": {"c": 1}, "k": 2, "text": "f"}})
    );
    assert_has(
        refusal(
            &with_command(json!({"flags": {"a": {}, "a.b": {}}})),
            "go --json {\"a\":1} --a.b 2",
        ),
        "not an object",
    );
}

#[test]
fn positionals_follow_their_index_and_lose_to_the_flag() {
    let envelope = with_command(json!({"flags": {
        "a": {"positional": true, "positionalIndex": 1, "alias": "to"},
        "b": {"positional": true, "type": "int"},
        "c": {"positional": true, "positionalIndex": 2, "alias": "rest", "type": "stringSlice"}}}));
    assert_eq!(sent(&envelope, "go -1"), json!({"b": -1}));
    assert_eq!(
        sent(&envelope, "go 1 x y z --to w"),
        json!({"b": 1, "a": "w", "c": ["y", "z"]})
    );
    assert_eq!(
        sent(&envelope, "go -- 1 --help"),
        json!({"b": 1, "a": "--help"})
    );
    assert_eq!(refusal(&envelope, "go"), "error: <B> is required");
}

#[test]
fn constraints_count_only_what_is_given() {
    let envelope = with_command(json!({
        "flags": {"a": {"default": "1"}, "b": {"aliases": ["bee"]}, "c": {}, "d": {}},
        "mutuallyExclusive": [["a", "b"], ["b", "c", "ghost"]], "requireOneOf": [["a", "b"]],
        "requireTogether": [["c", "d", "ghost"]]}));
    assert_eq!(
        sent(&envelope, "go --bee 2 --c 3 --d 4"),
        json!({"a": "1", "b": "2", "c": "3", "d": "4"})
    );
    assert_eq!(
        refusal(&envelope, "go --a 1 --b 2"),
        "error: give at most one of --a, --b"
    );
    assert_eq!(
        refusal(&envelope, "go --c 1"),
        "error: give at least one of --a, --b\nerror: give all or none of --c, --d"
    );
    assert_eq!(envelope.check().warnings(), 2);
}

#[test]
fn a_pipeline_gets_the_same_values_by_flag_name() {
    let envelope = with_command(json!({"pipeline": [{"tool": "t"}], "flags": {
        "ids": {"transform": "csv_to_array"}, "pageSize": {"type": "int"}, "unset": {}, "text": {},
        "key": {"secret": true, "envDefault": "KEY"}, "file": {"transform": "file_read", "mapsTo": "text"}}}));
    let argv = [
        "go",
        "--ids",
        "a,b",
        "--json",
        r#"{"pageSize": "5"}"#,
        "--file",
        "f",
    ];
    let inputs = envelope
        .invoke(argv, &FakeHost(&[("KEY", "k"), ("f", "F")]))
        .unwrap()
        .inputs;
    assert_eq!(
        Value::from(inputs.flags),
        json!({"ids": ["a", "b"], "page-size": 5, "key": "k", "file": "F", "text": "F"})
    );
    assert_eq!(Vec::from_iter(inputs.secrets), ["key"]);
    assert!(inputs.arguments.is_empty());
    assert_has(
        refusal(&envelope, r#"go --json {"idz":1}"#),
        "did you mean `ids`?",
    );
}

#[test]
fn values_bind_from_json_with_the_same_checks() {
    let command = only_command(&with_command(json!({"flags": {
        "rowIds": {"alias": "rows", "type": "stringSlice", "required": true}, "n": {"type": "int", "default": 3}, "s": {}}})));
    let bind = |values: Value| command.bind_values(values.as_object().unwrap(), &());
    let sent = bind(json!({"rows": ["a,b", 1], "s": "--help", "n": null}))
        .unwrap()
        .arguments;
    assert_eq!(
        Value::from(sent),
        json!({"rowIds": ["a,b", "1"], "n": 3, "s": "--help"})
    );
    let error = bind(json!({"n": 1.5, "s": [], "json": {}})).unwrap_err();
    for wanted in [
        "--rows is required",
        "--n takes a whole number",
        "--s takes text",
        "no flag `json`",
    ] {
        assert_has(&error, wanted);
    }
}

#[test]
fn a_secret_is_in_no_help_or_error() {
    let envelope = with_command(json!({"flags": {
        "pin": {"secret": true, "type": "int", "default": 424242},
        "key": {"secret": true, "transform": "json_parse"}}}));
    for line in [
        "go --help",
        "go --pin 424242x",
        "go --key {424242",
        "go --pin 1 424242",
        "go --pni=424242",
        "--pni=424242 go",
        "go --json {424242",
    ] {
        let text = refusal(&envelope, line);
        assert!(!text.contains("424242"), "{text}");
    }
    assert!(!format!("{:?}", envelope.invoke(["go"], &()).unwrap()).contains("424242"));
}

#[test]
fn a_secret_given_in_json_is_still_known_as_one() {
    let envelope =
        with_command(json!({"flags": {"key": {"secret": true, "mapsTo": "auth.token"}}}));
    for object in [r#"{"key": "k"}"#, r#"{"auth": {"token": "k"}}"#] {
        let inputs = envelope.invoke(["--json", object], &()).unwrap().inputs;
        assert_eq!(
            Value::from(inputs.arguments),
            json!({"auth": {"token": "k"}})
        );
        assert_eq!(Value::from(inputs.flags), json!({"key": "k"}));
    }
}
