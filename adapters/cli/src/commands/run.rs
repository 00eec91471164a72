//! `stepgraph run`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{FromArgMatches, ValueHint};
use stepgraph_engine::Plan;
use stepgraph_live::{Journal, RunOptions};
use stepgraph_schema::{Command, Invocation};

use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile};
use crate::live_run::duplicates::{self, Duplicate};
use crate::live_run::origin::Origin;
use crate::live_run::{self, Foreground};
use crate::options::{self, LiveOptions, TrailingArgs};
use crate::output::errors;
use crate::output::{Printer, Shape};
use crate::server_config::ServerOptions;
use crate::terminal::{console, prompt};

const DECLINED: &str = "declined; nothing was sent";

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
}

impl Options {
    fn merge(self, later: Self) -> Self {
        Self {
            live: self.live.merge(later.live),
            dry_run: self.dry_run || later.dry_run,
            yes: self.yes || later.yes,
            journal: later.journal.or(self.journal),
            no_journal: self.no_journal || later.no_journal,
        }
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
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
    let origin = Origin::new(&loaded.path, servers, output);
    let mut run_options = RunOptions::default();
    run_options.host = origin.to_json();
    run_options.journal = match &options.journal {
        Some(path) => Journal::File(path.clone()),
        None if options.no_journal => Journal::None,
        None => live_run::default_journal(&command),
    };
    let mut foreground = Foreground::new(servers.for_plan(loaded, &plan)?, printer)?;
    foreground.options_to_repeat = origin.missing_options(&ServerOptions::default());

    let duplicates = duplicates::find(&command, &inputs, &origin);
    if !duplicates.is_empty() || command.is_sensitive() {
        // A run that cannot start is not worth a question.
        foreground.runner.check(&plan, &inputs, &run_options)?;
        duplicates.iter().for_each(console::message);
        if !options.yes {
            confirm_duplicate(&foreground, &duplicates)?;
            confirm_sensitive(&foreground, &command)?;
        }
    }
    foreground.execute(&plan, |runner| runner.start(&plan, inputs, &run_options))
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

fn confirm_sensitive(foreground: &Foreground, command: &Command) -> Result<(), Error> {
    if !command.is_sensitive() {
        return Ok(());
    }
    let name = command.words().join(" ");
    if !prompt::is_possible() {
        let message =
            format!("`{name}` is a sensitive command, and there is no terminal to ask on");
        return Err(Error::invalid(message).advise("add --yes to run it"));
    }
    if !foreground.confirm(&format!("`{name}` is a sensitive command. Run it?"))? {
        return Err(Error::invalid(DECLINED));
    }
    Ok(())
}
