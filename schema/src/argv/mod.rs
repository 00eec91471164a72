//! From a command line to a command and its inputs.

mod help;
mod line;
mod timing;
mod words;

use clap::ArgMatches;
use serde_json::{Map, Value};

use crate::flags::Given;
use crate::{Command, Diagnostics, Envelope, Host, Inputs, Rows, Sheet, Timing, UsageError};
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

/// One call of `tool`, with `arguments` sent as they are.
pub fn single_call(
    server: &str,
    tool: &str,
    arguments: Map<String, Value>,
) -> Result<Invocation, Diagnostics> {
    let overlay = serde_json::json!({"id": server, "toolOverrides": {tool: {"cliName": "call"}}});
    Ok(Invocation {
        command: Command::from_definition(&overlay.to_string().into())?,
        inputs: Inputs {
            arguments,
            ..Inputs::default()
        },
    })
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

    /// Chooses a command as [`Self::invoke`] does, and checks every row of `sheet` against it.
    ///
    /// A column sets the flag of its name. The flags in `argv` are the rows' defaults, and
    /// `{COLUMN}` in one stands for the row's cell. The error names the line and the column of the
    /// first 20 mistakes, and says how many there are.
    ///
    /// ```
    /// use stepgraph_schema::{Envelope, Sheet};
    ///
    /// let text = r#"{"toolOverrides": {"draw": {"flags": {"prompt": {}, "title": {}}}}}"#;
    /// let envelope = Envelope::parse("draw.json", text.as_bytes())?;
    /// let sheet = Sheet::new("rows.csv", b"id,Prompt\n007,a cat\n".to_vec()).key("id");
    /// let rows = envelope.invoke_rows(["draw", "--title", "No. {id}"], sheet, &())?;
    /// assert_eq!(rows.iter().map(|row| row.key()).collect::<Vec<_>>(), ["007"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn invoke_rows(
        &self,
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        sheet: Sheet,
        host: &impl Host,
    ) -> Result<Rows, UsageError> {
        let argv = owned(argv);
        let options = clap::Command::new(crate::printable(self.file_name()).into_owned());
        let options = timing::added_to(&options);
        let choice = words::choose(self, &argv, &options)?;
        let line = Line::of_command(&choice.command, &options);
        let (typed, matches) = line.parse(&choice.options, choice.rest)?;
        let timing = Timing::from_matches(&matches);
        Rows::new(choice.command, &typed, timing, sheet, host)
    }
}

// For the command line.
#[doc(hidden)]
impl Envelope {
    /// Like [`Self::invoke`], and also parses the caller's `options`, whose name starts the usage.
    ///
    /// An option gives way to a flag of the same name, unless it is typed before the command's
    /// last word. It keeps its id in the matches either way.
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
        let (typed, matches) = line.parse(&choice.options, choice.rest)?;
        let given = Given::from_typed(&typed, choice.command.flag_set());
        let mut inputs = choice.command.bind(given, host)?;
        inputs.timing = Timing::from_matches(&matches);
        let command = choice.command;
        Ok((Invocation { command, inputs }, matches))
    }

    /// Like [`Self::invoke_rows`], and also parses the caller's `options`, which may name the sheet.
    ///
    /// A name in `argv` that is both one of `options` and a flag of the command is refused.
    pub fn invoke_rows_with(
        &self,
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        sheet: impl FnOnce(&ArgMatches) -> Result<Sheet, String>,
        host: &impl Host,
        options: &clap::Command,
    ) -> Result<(Rows, ArgMatches), UsageError> {
        let argv = owned(argv);
        let options = timing::added_to(options);
        let choice = words::choose(self, &argv, &options)?;
        let line = Line::of_command(&choice.command, &options);
        line.refuse_shared_names(&argv, &options)?;
        let (typed, matches) = line.parse(&choice.options, choice.rest)?;
        let sheet = sheet(&matches).map_err(UsageError::mistake)?;
        let timing = Timing::from_matches(&matches);
        let rows = Rows::new(choice.command, &typed, timing, sheet, host)?;
        Ok((rows, matches))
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

    fn bind(&self, mut given: Given, host: &dyn Host) -> Result<Inputs, UsageError> {
        let (flags, plain) = (self.flag_set(), self.pipeline().plain);
        given.take_declared_flags(flags, plain);
        flags.bind(given, plain, host).map_err(UsageError::mistakes)
    }
}

// For the command line.
#[doc(hidden)]
impl Command {
    /// Binds the flags called `names` again, from `argv` and their defaults. All must get a value.
    pub fn bind_secrets(
        &self,
        names: &[String],
        argv: impl IntoIterator<Item = impl AsRef<str>>,
        host: &impl Host,
        options: &clap::Command,
    ) -> Result<(Map<String, Value>, ArgMatches), UsageError> {
        let flags = self.flag_set();
        let options = timing::added_to(options);
        let (typed, matches) = Line::of_secrets(self, names, &options).parse(&[], &owned(argv))?;
        let mut given = Given::from_typed(&typed, flags);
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
}

fn owned(argv: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    argv.into_iter()
        .map(|word| word.as_ref().to_owned())
        .collect()
}
