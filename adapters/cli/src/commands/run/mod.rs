//! `stepgraph run`.

mod named;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::NonEmptyStringValueParser;
use clap::{FromArgMatches, ValueHint};
use stepgraph_engine::Plan;
use stepgraph_live::{Journal, NamedRun, RunOptions};
use stepgraph_schema::{Command, Inputs, Invocation};

use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile};
use crate::live_run::duplicates::{self, Duplicate};
use crate::live_run::origin::Origin;
use crate::live_run::{self, DECLINED, Foreground};
use crate::options::{self, LiveOptions, TrailingArgs};
use crate::output::errors;
use crate::output::{Printer, Shape};
use crate::server_config::ServerOptions;
use crate::terminal::{console, prompt, trace};

#[derive(clap::Args)]
#[command(override_usage = "stepgraph run [OPTIONS] ENVELOPE [COMMAND WORDS] [FLAGS]")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// The envelope file, then a command's words and flags; --help after it lists them
    #[arg(value_name = "ENVELOPE", required = true, trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    line: Vec<OsString>,
}

#[derive(Clone, clap::Args)]
struct Options {
    #[command(flatten)]
    live: LiveOptions,
    /// Show what would be sent; start, send and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before a sensitive command, or before repeating an unfinished run
    #[arg(long, short)]
    yes: bool,
    /// Keep the journal in this file, and not in the state folder
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Keep no journal, so that the run cannot be resumed
    #[arg(long)]
    no_journal: bool,
    /// Name the run, so that typing the command again continues it or prints its result again
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    run_id: Option<String>,
}

impl Options {
    fn merge(self, later: Self) -> Self {
        Self {
            live: self.live.merge(later.live),
            dry_run: self.dry_run || later.dry_run,
            yes: self.yes || later.yes,
            journal: later.journal.or(self.journal),
            no_journal: self.no_journal || later.no_journal,
            run_id: later.run_id.or(self.run_id),
        }
    }

    fn journal(&self, command: &Command) -> Result<Journal, Error> {
        let needs_journal = [
            ("--journal", self.journal.is_some()),
            ("--run-id", self.run_id.is_some()),
            ("--detach", self.live.policy().detach),
        ];
        let needed_by = needs_journal.iter().find(|(_, is_given)| *is_given);
        Ok(match (needed_by, &self.journal) {
            (Some((option, _)), _) if self.no_journal => {
                let message = format!("{option} and --no-journal contradict each other");
                return Err(Error::invalid(message).advise("leave one out"));
            }
            (_, Some(path)) => Journal::File(path.clone()),
            (Some(_), None) => Journal::Store,
            (None, None) if self.no_journal => Journal::None,
            (None, None) => live_run::default_journal(command),
        })
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.options.live.log.apply();
    let tail = TrailingArgs::split(&args.line)?;
    let mut as_json = options::json_format_is_requested();
    let outcome = input::load_envelope(tail.file).and_then(|loaded| {
        let late_options = tail.options::<Options>("run");
        let (invocation, matches) =
            match loaded
                .envelope
                .invoke_with(&tail.words, &loaded.host(), &late_options)
            {
                Ok(parsed) => parsed,
                Err(usage) => return options::report_envelope_usage(&usage),
            };
        let later = Options::from_arg_matches(&matches).map_err(Error::rendered)?;
        let options = args.options.clone().merge(later);
        as_json = options.live.output.wants_json_errors();
        options.live.log.apply();
        start(loaded, invocation, &options)
    });
    outcome.map_err(|error| errors::echo_json_if(as_json, error))
}

/// A command as it was typed.
struct Typed {
    loaded: EnvelopeFile,
    plan: Plan,
    inputs: Inputs,
    origin: Origin,
}

fn start(loaded: EnvelopeFile, invocation: Invocation, options: &Options) -> Outcome {
    let live = &options.live;
    console::warnings(invocation.command.warnings());
    let plan = Plan::compile(&invocation.command);
    let mut inputs = invocation.inputs;
    inputs.timing = live.timing.0;
    let mut run_options = RunOptions::default();
    run_options.low_memory = true;
    run_options.journal = options.journal(plan.command())?;
    if options.dry_run {
        let mut preview = plan.preview(&inputs)?;
        let limits = live.servers.rate_limits(&loaded, &plan)?;
        if !limits.is_empty() {
            preview["rateLimits"] = limits.into();
        }
        Printer::new(&live.output, Shape::default())?.print(&preview)?;
        return Ok(ExitCode::SUCCESS);
    }
    trace::add_secret_flags(&inputs);
    let mut origin = Origin::new(&loaded.path, &live.servers, &live.output);
    origin.run_id.clone_from(&options.run_id);
    (run_options.host, run_options.policy) = (origin.to_json(), live.policy());
    let typed = Typed {
        loaded,
        plan,
        inputs,
        origin,
    };

    let Some(name) = &options.run_id else {
        return prepare(&typed, options, &run_options)?.execute(&typed.plan, |runner| {
            runner.start(&typed.plan, typed.inputs, &run_options)
        });
    };
    let path = named::journal_path(name, options)?;
    match named::claim(name, &path, options)? {
        NamedRun::New(file) => match prepare(&typed, options, &run_options) {
            Ok(foreground) => foreground.execute(&typed.plan, |runner| {
                runner.start_in(file, &typed.plan, typed.inputs, &run_options)
            }),
            Err(error) => {
                let _ = file.remove();
                Err(error)
            }
        },
        NamedRun::Stored(stored) => named::resume(name, &path, *stored, typed, live),
    }
}

/// Finds the servers of a new run, and asks the user whatever has to be asked.
fn prepare(
    typed: &Typed,
    options: &Options,
    run_options: &RunOptions,
) -> Result<Foreground, Error> {
    let Typed {
        loaded,
        plan,
        inputs,
        origin,
    } = typed;
    let command = plan.command();
    let printer = Printer::new(&options.live.output, Shape::of(command))?;
    let servers = options.live.servers.for_plan(loaded, plan)?;
    let mut foreground = Foreground::new(servers, printer, options.live.connections)?
        .detaching(run_options.policy.detach);
    foreground.options_to_repeat = origin.missing_options(&ServerOptions::default());

    let duplicates = duplicates::find(command, inputs, origin);
    if !duplicates.is_empty() || command.is_sensitive() {
        // A run that cannot start is not worth a question.
        foreground.runner.check(plan, inputs, run_options)?;
        duplicates.iter().for_each(console::message);
        if !options.yes {
            confirm_duplicate(&foreground, &duplicates)?;
            foreground.confirm_sensitive(command)?;
        }
    }
    Ok(foreground)
}

/// Scripts go on after the warning, and so do runs that are started side by side.
fn confirm_duplicate(foreground: &Foreground, duplicates: &[Duplicate]) -> Result<(), Error> {
    let must_ask = prompt::is_possible() && duplicates.iter().any(|other| !other.is_running);
    if must_ask && !foreground.confirm("Start a new run anyway?")? {
        return Err(
            Error::invalid(DECLINED).advise("finish the earlier run with the command above")
        );
    }
    Ok(())
}
