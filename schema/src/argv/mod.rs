//! From a command line to a command and its inputs.

mod help;
mod line;
mod timing;
mod words;

use clap::ArgMatches;
use serde_json::{Map, Value};

use crate::flags::Given;
use crate::{Command, Diagnostics, Envelope, Host, Inputs, Timing, UsageError};
use line::Line;

/// A command and what it was given: all that a run needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Invocation {
    /// The command that the words chose.
    pub command: Command,
    /// Its flags, bound.
    pub inputs: Inputs,
}

impl Invocation {
    /// One call of `tool`, with `arguments` sent as they are.
    #[doc(hidden)]
    pub fn call(
        server: &str,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Self, Diagnostics> {
        let overlay =
            serde_json::json!({"id": server, "toolOverrides": {tool: {"cliName": "call"}}});
        Ok(Self {
            command: Command::from_definition(&overlay.to_string().into())?,
            inputs: Inputs {
                arguments,
                ..Inputs::default()
            },
        })
    }
}

impl Envelope {
    /// Chooses a command by the first words of `argv`, and binds the rest to its flags.
    ///
    /// `--poll-timeout`, `--poll-interval` and `--timeout` go to [`Inputs::timing`]. The words may
    /// be left out if the envelope has only one command.
    pub fn invoke(
        &self,
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        host: &impl Host,
    ) -> Result<Invocation, UsageError> {
        let options = clap::Command::new(crate::printable(self.file_name()).into_owned());
        Ok(self.invoke_with(argv, host, &options)?.0)
    }

    /// Like [`Self::invoke`], and also parses the caller's `options`, whose name starts the usage.
    ///
    /// An option gives way to a flag of the same name, unless it is typed before the command's
    /// last word. It keeps its id in the matches either way.
    #[doc(hidden)]
    pub fn invoke_with(
        &self,
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        host: &impl Host,
        options: &clap::Command,
    ) -> Result<(Invocation, ArgMatches), UsageError> {
        let argv = owned(argv);
        let options = timing::added_to(options);
        let choice = words::choose(self, &argv, &options)?;
        let line = Line::of_command(&choice.command, &options);
        let (given, matches) = line.parse(&choice.options, choice.rest)?;
        let mut inputs = choice.command.bind(given, host)?;
        inputs.timing = Timing::from_matches(&matches);
        let command = choice.command;
        Ok((Invocation { command, inputs }, matches))
    }
}

impl Command {
    /// Binds an object of values by flag name, with every default, transform and check.
    ///
    /// A plain command without flags sends the object as it is.
    pub fn bind_values(
        &self,
        values: &Map<String, Value>,
        host: &impl Host,
    ) -> Result<Inputs, UsageError> {
        let flags = self.flag_set();
        if flags.all.is_empty() && self.pipeline().plain {
            let arguments = values.clone();
            return Ok(Inputs {
                arguments,
                ..Inputs::default()
            });
        }
        let mut given = Given::default();
        for (name, value) in values {
            match flags.index_of(name).zip(flags.named(name)) {
                Some((index, flag)) => given.json(index, flag, value),
                None if given.mistakes.len() < 20 => given.mistakes.push(flags.unknown(name)),
                None => {}
            }
        }
        self.bind(given, host)
    }

    /// Binds the flags called `names` again, from `argv` and their defaults. All must get a value.
    #[doc(hidden)]
    pub fn bind_secrets(
        &self,
        names: &[String],
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        host: &impl Host,
        options: &clap::Command,
    ) -> Result<(Map<String, Value>, ArgMatches), UsageError> {
        let flags = self.flag_set();
        let options = timing::added_to(options);
        let (mut given, matches) =
            Line::of_secrets(self, names, &options).parse(&[], &owned(argv))?;
        let mut values = Map::new();
        for name in names {
            let Some((index, flag)) = flags.index_of(name).zip(flags.named(name)) else {
                given.mistakes.push(flags.unknown(name));
                continue;
            };
            let flag = line::with_long_name(flag);
            let mistakes = given.mistakes.len();
            match given.resolve(index, &flag, host) {
                Some(value) => drop(values.insert(name.clone(), value)),
                None if given.mistakes.len() == mistakes => {
                    given.mistakes.push(flag.missing_message())
                }
                None => {}
            }
        }
        if given.mistakes.is_empty() {
            return Ok((values, matches));
        }
        let why = "\na journal keeps no secret flags, so they must be given again";
        Err(UsageError::mistake(given.mistakes.join("\nerror: ") + why))
    }

    fn bind(&self, given: Given, host: &dyn Host) -> Result<Inputs, UsageError> {
        self.flag_set().bind(given, self.pipeline().plain, host)
    }
}

fn owned(argv: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    argv.into_iter()
        .map(|word| word.as_ref().to_owned())
        .collect()
}
