//! The clap command of one envelope command, and what it parses.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches};
use serde_json::Value;

use super::help;
use super::words::Early;
use crate::flags::{Flag, FlagKind, Flags, RESERVED, Typed};
use crate::text::quoted;
use crate::{Command, UsageError};

/// Options that take a JSON object of arguments. The later one wins.
const OBJECT_OPTIONS: [(&str, &str); 2] = [
    (
        "json",
        "Arguments as one JSON object; flags override its entries",
    ),
    ("params", "The same as --json, and applied after it"),
];

pub(super) struct Line<'a> {
    clap: clap::Command,
    flags: &'a Flags,
}

impl<'a> Line<'a> {
    pub(super) fn of_command(command: &'a Command, options: &clap::Command) -> Self {
        let flags = command.flag_set();
        let mut args: Vec<Arg> = (flags.all.iter().enumerate())
            .filter_map(|(index, flag)| option(index, flag))
            .collect();
        let positionals = positionals(flags);
        for (rank, (index, flag)) in positionals.iter().enumerate() {
            let arg = Arg::new(position_id(*index))
                .value_name(flag.value_name())
                .allow_negative_numbers(true)
                .help(help::of_flag(flag));
            let takes_rest = flag.kind == FlagKind::List && rank + 1 == positionals.len();
            args.push(if takes_rest {
                arg.num_args(1..).action(ArgAction::Append)
            } else {
                arg
            });
        }
        for (name, help) in OBJECT_OPTIONS {
            let is_taken = |arg: &Arg| arg.get_long() == Some(name);
            if flags.named(name).is_none() && !options.get_arguments().any(is_taken) {
                let arg = Arg::new(object_id(name)).long(name).value_name("OBJECT");
                args.push(arg.help(help).hide(name == "params").display_order(1000));
            }
        }
        let clap = help::of_command(command, &positionals, options.get_name());
        Self::new(clap, flags, args, options)
    }

    pub(super) fn of_secrets(
        command: &'a Command,
        names: &[String],
        options: &clap::Command,
    ) -> Self {
        let flags = command.flag_set();
        let args = (flags.all.iter().enumerate())
            .filter(|(_, flag)| names.contains(&flag.name))
            .filter_map(|(index, flag)| option(index, &with_long_name(flag)))
            .collect();
        Self::new(
            clap::Command::new(options.get_name().to_owned()),
            flags,
            args,
            options,
        )
    }

    fn new(clap: clap::Command, flags: &'a Flags, args: Vec<Arg>, options: &clap::Command) -> Self {
        let help = Arg::new("help")
            .long("help")
            .short('h')
            .action(ArgAction::HelpShort);
        let help = help.help("Print help");
        let theirs = options.get_arguments().filter(|arg| !arg.is_positional());
        let theirs = theirs.filter(|arg| arg.get_id() != "help").chain([&help]);
        let theirs: Vec<Arg> = theirs
            .map(|option| without_taken_names(option, &args))
            .collect();
        let clap = clap
            .no_binary_name(true)
            .disable_help_flag(true)
            .args_override_self(true)
            .args(args)
            .args(theirs);
        Self { clap, flags }
    }

    pub(super) fn parse(
        self,
        early: &[Early],
        argv: &[String],
    ) -> Result<(Typed, ArgMatches), UsageError> {
        let mut words: Vec<String> = early
            .iter()
            .filter_map(|option| self.spell(option))
            .collect();
        words.extend(self.attach_values(argv));
        let has_secrets = self.flags.all.iter().any(|flag| flag.secret);
        let matches = (self.clap.try_get_matches_from(words))
            .map_err(|error| refusal(&error, has_secrets))?;
        let texts = |id: String| {
            let values = matches.try_get_many::<String>(&id).ok().flatten()?;
            Some(values.cloned().collect::<Vec<_>>())
        };
        let flags = (0..self.flags.all.len())
            .map(|index| texts(flag_id(index)).or_else(|| texts(position_id(index))))
            .map(Option::unwrap_or_default);
        let objects = OBJECT_OPTIONS.into_iter().flat_map(|(name, _)| {
            let texts = texts(object_id(name)).unwrap_or_default();
            texts.into_iter().map(move |text| (name, text))
        });
        let typed = Typed {
            flags: flags.collect(),
            objects: objects.collect(),
        };
        Ok((typed, matches))
    }

    /// Refuses a name in `argv` that is both one of `options` and a flag of the command.
    pub(super) fn refuse_shared_names(
        &self,
        argv: &[String],
        options: &clap::Command,
    ) -> Result<(), UsageError> {
        let words = self.attach_values(argv);
        for word in words.iter().take_while(|word| *word != "--") {
            let name = match word.strip_prefix('-') {
                Some(rest) if rest.starts_with('-') => word.split('=').next().unwrap_or(word),
                Some(_) => word.get(..word.ceil_char_boundary(2)).unwrap_or(word),
                None => continue,
            };
            let Some(id) = self.find(name).map(Arg::get_id) else {
                continue;
            };
            let mut flags = self.flags.all.iter().enumerate();
            if let Some((_, flag)) = flags.find(|(index, _)| *id == flag_id(*index))
                && find_in(options, name).is_some()
            {
                let object =
                    ["--json", "--params"][usize::from(self.flags.named("json").is_some())];
                return Err(UsageError::mistake(format!(
                    "{name} is both an option of stepgraph and a flag of this command\n\
                     for the option, type it before the envelope\n\
                     for the flag, give the rows a column {}, or type {object} '{{{}: VALUE}}'",
                    quoted(&flag.name),
                    Value::from(flag.parameter.as_str()),
                )));
            }
        }
        Ok(())
    }

    /// An early option under the name that it has beside the command's flags.
    fn spell(&self, option: &Early) -> Option<String> {
        let Early::Option(id, value) = option else {
            return Some("--help".to_owned());
        };
        let long = self
            .clap
            .get_arguments()
            .find(|arg| arg.get_id() == id)?
            .get_long()?;
        Some(
            value
                .as_ref()
                .map_or_else(|| format!("--{long}"), |value| format!("--{long}={value}")),
        )
    }

    /// Joins `--name -5` and `--name false` with `=`.
    ///
    /// clap's own `allow_hyphen_values` would let a flag with a forgotten value swallow `--dry-run`.
    fn attach_values(&self, argv: &[String]) -> Vec<String> {
        let mut joined = Vec::with_capacity(argv.len());
        let mut words = argv.iter().peekable();
        while let Some(word) = words.next() {
            if word == "--" {
                joined.extend([word].into_iter().chain(words).cloned());
                break;
            }
            let is_value = |arg: &Arg, next: &str| {
                if arg.is_require_equals_set() {
                    return next.eq_ignore_ascii_case("true") || next.eq_ignore_ascii_case("false");
                }
                let name = next.split('=').next().unwrap_or_default();
                let is_later = |found: &Arg| LATER_OPTIONS.contains(&found.get_id().as_str());
                arg.get_action().takes_values()
                    && next != "--"
                    && self.find(name).is_none_or(is_later)
            };
            let value = self
                .find(word)
                .and_then(|arg| words.next_if(|next| is_value(arg, next)));
            joined.push(value.map_or_else(|| word.clone(), |value| format!("{word}={value}")));
        }
        joined
    }

    fn find(&self, word: &str) -> Option<&Arg> {
        find_in(&self.clap, word)
    }
}

/// The option that `word` is the name of.
fn find_in<'a>(clap: &'a clap::Command, word: &str) -> Option<&'a Arg> {
    let mut args = clap.get_arguments();
    match word.strip_prefix("--") {
        Some(long) => args.find(|arg| has_long(arg, long)),
        None => {
            let short = word.strip_prefix('-')?.parse().ok()?;
            args.find(|arg| arg.get_short() == Some(short))
        }
    }
}

/// `flag`, with an option's name even if it is only positional.
pub(super) fn with_long_name(flag: &Flag) -> Flag {
    let mut flag = flag.clone();
    flag.long.get_or_insert_with(|| flag.name.clone());
    flag
}

/// Options that the first release lacked, so that `--pattern -v` has to go on giving a value.
const LATER_OPTIONS: [&str; 7] = [
    "adopt",
    "cancel_on",
    "detach",
    "envelope",
    "progress",
    "run_id",
    "verbose",
];

fn positionals(flags: &Flags) -> Vec<(usize, &Flag)> {
    let all = flags.all.iter().enumerate();
    let mut positionals: Vec<_> = all.filter(|(_, flag)| flag.position.is_some()).collect();
    positionals.sort_by_key(|(_, flag)| flag.position);
    positionals
}

/// Values stay text here, since clap's own errors would repeat a secret one.
fn option(index: usize, flag: &Flag) -> Option<Arg> {
    let arg = Arg::new(flag_id(index))
        .long(flag.long.clone()?)
        .short(flag.short)
        .aliases(flag.aliases.clone())
        .value_name(flag.value_name())
        .hide(flag.hidden)
        .help(help::of_flag(flag));
    Some(match flag.kind {
        FlagKind::Bool => arg
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        FlagKind::List => arg.action(ArgAction::Append),
        _ => arg,
    })
}

/// The caller's `option`, without the names that the command's `own` arguments have.
fn without_taken_names(option: &Arg, own: &[Arg]) -> Arg {
    let long = option.get_long().unwrap_or(option.get_id().as_str());
    let mut option = option
        .clone()
        .long(long.to_owned())
        .global(false)
        .alias(None);
    if !RESERVED.contains(&long) && own.iter().any(|arg| has_long(arg, long)) {
        // No flag's name has a space.
        option = option.long(format!("stepgraph {long}")).hide(true);
    }
    if own.iter().any(|arg| arg.get_short() == option.get_short()) {
        option = option.short(None);
    }
    option.help_heading(help::OPTIONS_HEADING)
}

fn has_long(arg: &Arg, long: &str) -> bool {
    arg.get_long() == Some(long) || arg.get_all_aliases().is_some_and(|all| all.contains(&long))
}

fn refusal(error: &clap::Error, has_secrets: bool) -> UsageError {
    let word = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let is_flag = word.is_some_and(|word| word.starts_with("--"));
    if has_secrets && error.kind() == ErrorKind::UnknownArgument && !is_flag {
        return UsageError::mistake(
            "there is an unexpected argument; it is not shown, since it may be part of a secret\n\
             put a value with spaces in quotes, or see --help",
        );
    }
    UsageError::from_clap(error)
}

fn flag_id(index: usize) -> String {
    format!("flag {index}")
}

fn position_id(index: usize) -> String {
    format!("position {index}")
}

fn object_id(name: &str) -> String {
    format!("object {name}")
}
