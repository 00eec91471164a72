//! Walks the command words, setting aside the options among them.

use clap::Arg;

use super::help;
use crate::envelope::{MenuId, Target};
use crate::text::{printable, quoted};
use crate::{Command, Envelope, UsageError};

pub(super) struct Choice<'a> {
    pub(super) command: Command,
    /// The caller's options that stood before the last word.
    pub(super) options: Vec<Early>,
    pub(super) rest: &'a [String],
}

pub(super) enum Early {
    Help,
    Option(clap::Id, Option<String>),
}

pub(super) fn choose<'a>(
    envelope: &Envelope,
    argv: &'a [String],
    options: &clap::Command,
) -> Result<Choice<'a>, UsageError> {
    let menus = envelope.menus();
    let (mut menu, mut rest, mut early) = (MenuId::ROOT, argv, Vec::new());
    while let Some((word, after)) = rest.split_first() {
        if let Some(child) = menus.child(menu, word) {
            (menu, rest) = (child, after);
        } else if menus.target(menu).is_some() {
            break;
        } else if !word.starts_with('-') {
            let (message, help) = menus.unknown(menu, word);
            return Err(envelope.explain(UsageError::mistake(format!("{message}; {help}"))));
        } else if let Some(after) = take_option(word, after, options, &mut early) {
            rest = after;
        } else {
            break;
        }
    }
    if let Some(only) = menus.only_command().filter(|_| menu == MenuId::ROOT) {
        (menu, rest, early) = (only, argv, Vec::new());
    }
    match menus.target(menu) {
        Some(Target::Command(entry)) => Ok(Choice {
            command: envelope.read_command(menu, entry)?,
            options: early,
            rest,
        }),
        Some(Target::Redirect(message)) => Err(UsageError::answer(printable(message).into_owned())),
        Some(Target::Hint(message)) => Err(UsageError::mistake(message)),
        None => {
            let help = help::of_menu(menus, menu, options);
            Err(match rest.first() {
                _ if early.iter().any(|option| matches!(option, Early::Help)) => {
                    UsageError::answer(help)
                }
                Some(flag) => {
                    let flag = quoted(flag.split('=').next().unwrap_or_default());
                    UsageError::mistake(format!("name a command before {flag}\n\n{help}"))
                }
                None => UsageError::mistake(format!("name a command\n\n{help}")),
            })
        }
    }
}

/// Moves `word` to `early` if it is one of `options`, and gives the words after its value.
fn take_option<'a>(
    word: &str,
    after: &'a [String],
    options: &clap::Command,
    early: &mut Vec<Early>,
) -> Option<&'a [String]> {
    if matches!(word, "--help" | "-h") {
        early.push(Early::Help);
        return Some(after);
    }
    let find = |is_it: &dyn Fn(&Arg) -> bool| options.get_arguments().find(|arg| is_it(arg));
    let (arg, attached) = match word.strip_prefix("--") {
        Some(long) => {
            let (name, value) = long
                .split_once('=')
                .map_or((long, None), |(a, b)| (a, Some(b)));
            (find(&|arg| arg.get_long() == Some(name))?, value)
        }
        None => {
            let mut letters = word.get(1..)?.chars();
            let short = letters.next()?;
            let value =
                Some(letters.as_str().trim_start_matches('=')).filter(|text| !text.is_empty());
            (find(&|arg| arg.get_short() == Some(short))?, value)
        }
    };
    let (value, after) = match (attached, after.split_first()) {
        (None, Some((value, after)))
            if arg.get_action().takes_values() && !value.starts_with("--") =>
        {
            (Some(value.as_str()), after)
        }
        _ => (attached, after),
    };
    early.push(Early::Option(
        arg.get_id().clone(),
        value.map(str::to_owned),
    ));
    Some(after)
}
