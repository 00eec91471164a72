use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::{Value, json};
use stepgraph_schema::{ArgumentValue, Envelope, Invocation, UsageError, single_call};

use crate::support::*;

fn envelope() -> Envelope {
    parse(json!({"description": "Sheets", "groups": {"doc": {"description": "Documents"}}, "toolOverrides": {
        "export": {"group": "doc", "description": "Export a sheet", "example": "doc export --node n1", "flags": {
            "nodeId": {"alias": "node", "shorthand": "n", "required": true, "description": "The sheet"},
            "format": {"shorthand": "f"}, "timeout": {}, "yes": {"type": "bool"}, "debug": {"hidden": true}}},
        "ping": {}}}))
    .unwrap()
}

fn run(line: &str) -> Result<(Invocation, ArgMatches), UsageError> {
    let options = clap::Command::new("tool run e.json").args([
        Arg::new("format").long("format").short('f'),
        Arg::new("dry_run")
            .long("dry-run")
            .action(ArgAction::SetTrue),
        Arg::new("yes")
            .long("yes")
            .short('y')
            .action(ArgAction::SetTrue),
    ]);
    envelope().invoke_with(line.split(' '), &(), &options)
}

fn format_of(matches: &ArgMatches) -> Option<&str> {
    matches.get_one::<String>("format").map(String::as_str)
}

#[test]
fn options_stand_anywhere_after_the_envelope() {
    for line in [
        "ping -f csv --dry-run --timeout 1.5",
        "--dry-run -fcsv --timeout=1.5 ping",
        "--format csv ping --dry-run --timeout 1.5",
    ] {
        let (invocation, matches) = run(line).unwrap();
        assert_eq!(
            (format_of(&matches), matches.get_flag("dry_run")),
            (Some("csv"), true)
        );
        assert_eq!(
            invocation.inputs.timing.call_timeout,
            Some(Duration::from_millis(1500))
        );
    }
    assert_has(
        run("ping --poll-timeout -1").unwrap_err(),
        "expected seconds",
    );
}

#[test]
fn a_flag_beats_an_option_of_its_name_except_the_reserved_ones() {
    let (invocation, matches) = run("doc export -n 1 -f xlsx --timeout 5 --yes").unwrap();
    assert_eq!(
        Value::from(invocation.inputs.arguments),
        json!({"nodeId": "1", "format": "xlsx", "timeout": "5"})
    );
    assert_eq!((format_of(&matches), matches.get_flag("yes")), (None, true));
    assert_eq!(invocation.inputs.timing.call_timeout, None);

    let (invocation, matches) =
        run("doc --format csv export -n 1 --format xlsx --flag-yes").unwrap();
    assert_eq!(
        Value::from(invocation.inputs.arguments),
        json!({"nodeId": "1", "format": "xlsx", "yes": true})
    );
    assert_eq!(
        (format_of(&matches), matches.get_flag("yes")),
        (Some("csv"), false)
    );
}

#[test]
fn a_value_may_start_with_a_dash_but_never_swallows_an_option() {
    for line in [
        "doc export --node -abc",
        "doc export -n -abc",
        "doc export --node=-abc",
    ] {
        assert_eq!(run(line).unwrap().0.inputs.arguments["nodeId"], "-abc");
    }
    assert_has(
        run("doc export --node --dry-run").unwrap_err(),
        "a value is required for '--node",
    );
}

#[test]
fn stray_words_and_unknown_flags_are_errors() {
    assert_has(run("ping now").unwrap_err(), "unexpected argument 'now'");
    assert_has(run("doc export --nod 1").unwrap_err(), "'--node'");
    assert_has(
        run("--node 1 doc export").unwrap_err(),
        "name a command before `--node`",
    );
}

#[test]
fn each_level_has_help() {
    let help = |line| {
        let answer = run(line).unwrap_err();
        assert_eq!(answer.exit_code(), 0);
        answer.to_string()
    };
    assert_has(help("--help"), "doc   Documents");
    assert_has(help("doc -h"), "export  Export a sheet");
    let text = help("doc export --help");
    assert_has(
        &text,
        "Usage: tool run e.json doc export --node <NODE> [OPTIONS]",
    );
    assert_has(&text, "The sheet [required]");
    assert_has(&text, "Example:\n  doc export --node n1");
    assert!(!text.contains("debug"));
    assert_eq!(text, help("--help doc export"));
}

#[test]
fn the_words_of_a_lone_command_may_be_left_out() {
    assert_eq!(
        sent(
            &with_command(json!({"flags": {"timeout": {}}})),
            "--timeout 1"
        ),
        json!({"timeout": "1"})
    );
    assert_has(
        envelope().command(&[]).unwrap_err(),
        "choose from `doc`, `ping`",
    );
}

#[test]
fn a_direct_call_sends_its_arguments_as_they_are() {
    let arguments = json!({"a.b": "$flag.x"}).as_object().unwrap().clone();
    let invocation = single_call("http://h/mcp", "Odd Tool", arguments.clone()).unwrap();
    let call = call(&invocation.command.pipeline().steps[0]);
    assert_eq!(
        (&*call.tool().unwrap().server, &*call.tool().unwrap().name),
        ("http://h/mcp", "Odd Tool")
    );
    assert_eq!(invocation.inputs.arguments, arguments);
}

#[test]
fn tool_uses_know_the_types_that_are_fixed() {
    let command = only_command(&with_steps(json!([
        {"tool": "a", "args": {"k": 1, "l": "$flag.count", "m": "$flag.spec"}},
        {"forEach": [1], "steps": [{"tool": "b", "args": "$item"}]},
    ])));
    let uses = command.tool_uses();
    let values: Vec<_> = uses[0]
        .arguments
        .iter()
        .map(|argument| argument.value.clone())
        .collect();
    assert_eq!(
        values,
        [
            ArgumentValue::Literal(json!(1)),
            ArgumentValue::Typed("integer"),
            ArgumentValue::Unknown
        ]
    );
    assert_eq!(uses[0].arguments[1].place.node().raw(), "\"l\"");
    assert_eq!(
        (uses[0].open, uses[1].open, uses[1].place.node().raw()),
        (false, true, "\"b\"")
    );
}
