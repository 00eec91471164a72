//! Options that may stand on both sides of a file's name.
//!
//! What follows an envelope or a journal can only be parsed once that file has said which flags
//! there are, so those options are parsed in a second pass and then joined to the first.

mod temporal;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgMatches, Args, FromArgMatches};
use stepgraph_engine::StopPolicy;
use stepgraph_live::LiveTransport;
use stepgraph_schema::{Timing, UsageError};

pub(crate) use self::temporal::{ClusterOptions, TemporalOptions};
use crate::error::{Error, Outcome};
use crate::output::{OutputOptions, errors};
use crate::server_config::ServerOptions;
use crate::terminal::{console, text, trace};

// What `run` and `resume` share.
#[derive(Clone, Args)]
pub(crate) struct LiveOptions {
    #[command(flatten)]
    pub(crate) servers: ServerOptions,
    #[command(flatten)]
    pub(crate) output: OutputOptions,
    #[command(flatten)]
    pub(crate) timing: TimingOptions,
    #[command(flatten)]
    pub(crate) connections: ConnectionOptions,
    /// Exit 75 instead of waiting for unfinished jobs
    #[arg(long)]
    detach: bool,
    /// Cancel unfinished jobs if the run ends in one of these ways
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    cancel_on: Vec<Ending>,
    #[command(flatten)]
    pub(crate) log: LogOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Ending {
    Timeout,
    Interrupt,
    Failure,
}

impl LiveOptions {
    pub(crate) fn merge(self, later: Self) -> Self {
        Self {
            servers: self.servers.merge(later.servers),
            output: self.output.merge(later.output),
            timing: TimingOptions(later.timing.0.or(self.timing.0)),
            connections: self.connections.merge(later.connections),
            detach: self.detach || later.detach,
            cancel_on: [self.cancel_on, later.cancel_on].concat(),
            log: self.log.merge(later.log),
        }
    }

    pub(crate) fn policy(&self) -> StopPolicy {
        let mut policy = StopPolicy::default();
        policy.detach = self.detach;
        policy.cancel_on_timeout = self.cancel_on.contains(&Ending::Timeout);
        policy.cancel_on_interrupt = self.cancel_on.contains(&Ending::Interrupt);
        policy.cancel_on_failure = self.cancel_on.contains(&Ending::Failure);
        policy
    }
}

// For every subcommand that may download.
#[derive(Clone, Copy, Default, Args)]
pub(crate) struct ConnectionOptions {
    /// Use at most this many connections for one download, from 1 to 16 [default: 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=16))]
    connections: Option<u8>,
}

impl ConnectionOptions {
    fn merge(self, later: Self) -> Self {
        Self {
            connections: later.connections.or(self.connections),
        }
    }

    pub(crate) fn are_given(self) -> bool {
        self.connections.is_some()
    }

    pub(crate) fn apply(self, transport: LiveTransport) -> LiveTransport {
        match self.connections {
            Some(most) => transport.download_connections(most.into()),
            None => transport,
        }
    }
}

// What goes to stderr, for every subcommand that reaches a server.
#[derive(Clone, Copy, Args)]
pub(crate) struct LogOptions {
    /// Log requests, replies, decisions and servers' stderr, with secrets masked
    #[arg(long, short)]
    verbose: bool,
    /// Write events as JSON Lines on stderr, and nothing else
    #[arg(long, value_name = "FORMAT")]
    progress: Option<ProgressFormat>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ProgressFormat {
    Json,
}

impl LogOptions {
    fn merge(self, later: Self) -> Self {
        Self {
            verbose: self.verbose || later.verbose,
            progress: later.progress.or(self.progress),
        }
    }

    /// Turns them on for the rest of the process.
    pub(crate) fn apply(self) {
        if self.verbose {
            trace::enable();
        }
        if self.progress.is_some() {
            console::enable_events();
        }
    }
}

// A subcommand's own options, and the log options.
#[derive(Args)]
pub(crate) struct Logged<T: Args> {
    #[command(flatten)]
    args: T,
    #[command(flatten)]
    log: LogOptions,
}

impl<T: Args> Logged<T> {
    pub(crate) fn run(&self, subcommand: impl FnOnce(&T) -> Outcome) -> Outcome {
        self.log.apply();
        subcommand(&self.args)
    }
}

#[derive(Clone, Args)]
pub(crate) struct EnvelopeOption {
    /// Where the run's envelope is now, if it has moved
    #[arg(long, value_name = "FILE")]
    envelope: Option<PathBuf>,
}

impl EnvelopeOption {
    /// The envelope is needed for the second pass, so `tail` is searched for it first. A secret
    /// flag of the same name wins there.
    pub(crate) fn find<'a>(
        &'a self,
        tail: &TrailingArgs<'a>,
        secret_flags: &[String],
    ) -> Option<&'a Path> {
        let value_at = |(place, word): (usize, &&'a str)| match *word {
            "--envelope" => tail.words.get(place + 1).copied(),
            _ => word.strip_prefix("--envelope="),
        };
        let later = tail.words.iter().enumerate().rev().find_map(value_at);
        let later = later.filter(|_| !secret_flags.iter().any(|name| name == "envelope"));
        later.map(Path::new).or(self.envelope.as_deref())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TimingOptions(pub(crate) Timing);

impl FromArgMatches for TimingOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(Timing::from_matches(matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = Timing::from_matches(matches).or(self.0);
        Ok(())
    }
}

impl Args for TimingOptions {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(Timing::args())
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// A file's name, and the words after it that are left for the second pass.
pub(crate) struct TrailingArgs<'a> {
    pub(crate) file: &'a Path,
    pub(crate) words: Vec<&'a str>,
}

impl<'a> TrailingArgs<'a> {
    pub(crate) fn split(line: &'a [OsString]) -> Result<Self, Error> {
        let mut line = line.iter();
        let file = line.next().map_or(Path::new(""), Path::new);
        let words = line.map(|word| word.to_str()).collect::<Option<_>>();
        let words = words.ok_or_else(|| {
            Error::invalid("an argument is not UTF-8 text, which is all that JSON can carry")
                .advise("rename the file, or convert the text")
        })?;
        Ok(Self { file, words })
    }

    /// The options `T` for the second pass, under a usage line that starts with `subcommand`.
    pub(crate) fn options<T: Args>(&self, subcommand: &str) -> clap::Command {
        let file = self.file.to_string_lossy();
        let name = format!(
            "stepgraph {subcommand} {}",
            text::escape_line(&text::shell_quote(&file))
        );
        T::augment_args(clap::Command::new(name))
    }
}

/// A guess at whether `--format json` was typed, for errors that come before it is parsed.
pub(crate) fn json_format_is_requested() -> bool {
    let words: Vec<_> = env::args_os().collect();
    let words: Vec<_> = words.iter().filter_map(|word| word.to_str()).collect();
    let is_joined = |word: &&str| matches!(*word, "--format=json" | "-fjson" | "-f=json");
    let is_apart = |pair: &[&str]| matches!(pair, ["--format" | "-f", "json"]);
    words.iter().any(is_joined) || words.windows(2).any(is_apart)
}

/// Help goes to stdout; everything else that clap has to say is an error.
pub(crate) fn report_usage(usage: &clap::Error) -> Outcome {
    if usage.use_stderr() {
        return Err(errors::echo_json_if(
            json_format_is_requested(),
            Error::rendered(usage),
        ));
    }
    console::print(usage.to_string())?;
    Ok(ExitCode::SUCCESS)
}

/// The same for what an envelope has to say about a command line.
pub(crate) fn report_envelope_usage(usage: &UsageError) -> Outcome {
    if usage.exit_code() != 0 {
        return Err(Error::rendered(usage));
    }
    console::print(format!("{}\n", text::escape_block(&usage.to_string())))?;
    Ok(ExitCode::SUCCESS)
}
