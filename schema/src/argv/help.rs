//! What `--help` says of a group of commands, a command and a flag.

use clap::builder::StyledStr;
use serde_json::Value;

use crate::Command;
use crate::envelope::{MenuId, Menus};
use crate::flags::{Flag, FlagKind, RuntimeDefault};
use crate::text::{printable, printable_lines};

pub(super) const OPTIONS_HEADING: &str = "Options of stepgraph";

pub(super) fn of_menu(menus: &Menus, menu: MenuId, options: &clap::Command) -> StyledStr {
    let commands = menus.listed_children(menu).map(|(word, child)| {
        let description = menus.description(child);
        let summary = printable(description.lines().next().unwrap_or_default()).into_owned();
        clap::Command::new(printable(word).into_owned()).about(summary)
    });
    let start = usage_start(options.get_name(), &menus.words(menu));
    with_description(&menus.description(menu))
        .override_usage(format!("{start} <COMMAND> [OPTIONS]"))
        .subcommands(commands)
        .disable_help_subcommand(true)
        .after_help("Add --help to a command to see its flags.")
        .render_help()
}

pub(super) fn of_command(
    command: &Command,
    positionals: &[(usize, &Flag)],
    program: &str,
) -> clap::Command {
    let flags = command.flag_set();
    let mut usage = usage_start(program, command.words());
    for flag in flags
        .all
        .iter()
        .filter(|flag| flag.required && flag.position.is_none())
    {
        usage += &match flag.kind {
            FlagKind::Bool => format!(" {flag}"),
            _ => format!(" {flag} <{}>", flag.value_name()),
        };
    }
    usage += " [OPTIONS]";
    for (_, flag) in positionals {
        let name = flag.value_name();
        usage += &if flag.required {
            format!(" <{name}>")
        } else {
            format!(" [{name}]")
        };
    }

    let mut notes = Vec::new();
    if !flags.constraints.is_empty() {
        let rules = flags
            .constraints
            .iter()
            .map(|rule| format!("\n  {}", flags.describe(rule)));
        notes.push(format!("Rules:{}", rules.collect::<String>()));
    }
    if command.is_sensitive() {
        notes.push("This command asks for confirmation, unless --yes is given.".to_owned());
    }
    if !command.example().is_empty() {
        let lines = command
            .example()
            .lines()
            .map(|line| format!("\n  {}", line.trim()));
        notes.push(format!("Example:{}", lines.collect::<String>()));
    }
    let clap = with_description(command.description()).override_usage(usage);
    match notes.as_slice() {
        [] => clap,
        notes => clap.after_help(printable_lines(&notes.join("\n\n"))),
    }
}

fn with_description(description: &str) -> clap::Command {
    let clap = clap::Command::new("stepgraph");
    match description {
        "" => clap,
        text => clap.about(printable_lines(text)),
    }
}

pub(super) fn of_flag(flag: &Flag) -> String {
    let mut notes = vec![flag.description.clone()];
    let mut note = |text: &str| notes.push(format!("[{text}]"));
    if let Some(form) = flag.form() {
        note(form);
    }
    if flag.required {
        note("required");
    }
    if !flag.choices().is_empty() && !flag.secret {
        note(&format!("values: {}", flag.choices().join(", ")));
    }
    match (&flag.default, flag.runtime_default) {
        (Some(_), _) if flag.secret => note("has a default"),
        (Some(Value::String(text)), _) => note(&format!("default: {text}")),
        (Some(value), _) => note(&format!("default: {value}")),
        (None, Some(RuntimeDefault::Now)) => note("default: now"),
        (None, Some(RuntimeDefault::Today)) => note("default: today"),
        (None, None) => {}
    }
    if let Some(name) = &flag.env_default {
        note(&format!("env: {name}"));
    }
    printable_lines(notes.join(" ").trim())
}

fn usage_start(program: &str, words: &[String]) -> String {
    printable(format!("{program} {}", words.join(" ")).trim_end()).into_owned()
}
