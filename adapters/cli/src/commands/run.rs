//! `stepgraph run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{FromArgMatches, ValueHint};
use stepgraph_engine::{Machine, Plan};
use stepgraph_schema::Invocation;

use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile};
use crate::live_run::Session;
use crate::live_run::journals::Journal;
use crate::live_run::origin::Origin;
use crate::options::{self, LiveOptions, Tail};
use crate::output::errors;
use crate::output::{Printer, Shape};
use crate::server_config::ServerOptions;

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
    /// Run a sensitive command without asking
    #[arg(long, short)]
    yes: bool,
    /// Keep the journal in this file, and not in the state folder
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Keep no journal, so that the run cannot be resumed
    #[arg(long)]
    no_journal: bool,
}

impl Options {
    fn followed_by(self, later: Self) -> Self {
        Self {
            live: self.live.followed_by(later.live),
            dry_run: self.dry_run || later.dry_run,
            yes: self.yes || later.yes,
            journal: later.journal.or(self.journal),
            no_journal: self.no_journal || later.no_journal,
        }
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    let tail = Tail::of(&args.line)?;
    let mut as_json = options::seem_to_ask_for_json();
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
        let options = args.options.clone().followed_by(later);
        as_json = options.live.output.wants_json_errors();
        start(&loaded, invocation, &options)
    });
    outcome.map_err(|error| errors::echo_json_if(as_json, error))
}

fn start(loaded: &EnvelopeFile, invocation: Invocation, options: &Options) -> Outcome {
    let Invocation {
        command,
        mut inputs,
        ..
    } = invocation;
    let LiveOptions {
        servers,
        output,
        timing,
    } = &options.live;
    if options.no_journal && options.journal.is_some() {
        return Err(
            Error::invalid("--journal and --no-journal contradict each other")
                .advise("leave one out"),
        );
    }
    inputs.timing = timing.0;
    let plan = Plan::compile(&command);
    if options.dry_run {
        Printer::new(output, Shape::default())?.print(&plan.preview(&inputs)?)?;
        return Ok(ExitCode::SUCCESS);
    }

    let printer = Printer::new(output, Shape::of(&command))?;
    let mut machine = Machine::new(&plan, inputs, fastrand::u64(..))?;
    let origin = Origin::new(&loaded.path, servers, output);
    let by_default = !options.no_journal && !command.pipeline().plain;
    if by_default || options.journal.is_some() {
        machine = machine.journaled(origin.to_json());
    }
    let session = Session::new(machine, servers.for_plan(loaded, &plan)?, printer)?;
    if let Some(journal) = &options.journal {
        session.spare(journal)?;
    }
    if command.is_sensitive() && !options.yes {
        session.confirm(&command.words().join(" "))?;
    }
    let journal = match &options.journal {
        Some(path) => Journal::at(path)?,
        None if by_default => Journal::in_state_folder(command.words()),
        None => Journal::default(),
    };
    session
        .withholding(origin.lacking(&ServerOptions::default()))
        .run(journal)
}
