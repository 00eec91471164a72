//! `stepgraph resume`.

mod stopped_run;

use std::ffi::OsString;

use clap::{FromArgMatches, ValueHint};
use stepgraph_engine::Resume;
use stepgraph_live::JournalStore;

use self::stopped_run::StoppedRun;
use crate::error::{Error, Outcome};
use crate::options::{self, LiveOptions, TrailingArgs};
use crate::output::errors;

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(override_usage = "stepgraph resume [OPTIONS] JOURNAL [SECRET FLAGS]")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// The journal, then the secret flags of its command; without it, journals are listed
    #[arg(value_name = "JOURNAL", trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    line: Vec<OsString>,
}

#[derive(Clone, clap::Args)]
struct Options {
    /// Send again the calls that may have run already
    #[arg(long)]
    resend: bool,
    /// Go on with the steps as the envelope has them now
    #[arg(long)]
    reload: bool,
    #[command(flatten)]
    live: LiveOptions,
    /// Accepted as by `run`; a resume asks for no confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
}

pub(crate) fn run(args: &Args) -> Outcome {
    if args.line.is_empty() {
        return Err(list_journals());
    }
    let tail = TrailingArgs::split(&args.line)?;
    let mut as_json = options::json_format_is_requested();
    let outcome = StoppedRun::read(tail.file).and_then(|stopped| {
        as_json |= stopped.origin.output.wants_json_errors();
        let (secrets, matches) =
            match stopped.bind_secrets(&tail.words, &tail.options::<Options>("resume")) {
                Ok(parsed) => parsed,
                Err(usage) => return options::report_envelope_usage(&usage),
            };
        let later = Options::from_arg_matches(&matches).map_err(Error::rendered)?;
        let mut options = args.options.live.clone().merge(later.live);
        if !options.output.is_explicit() {
            options.output = stopped.origin.output.clone();
        }
        as_json = options.output.wants_json_errors();
        let mut resume = Resume::default();
        resume.resend = args.options.resend || later.resend;
        resume.secrets = secrets;
        stopped.resume(options, resume, args.options.reload || later.reload)
    });
    outcome.map_err(|error| errors::echo_json_if(as_json, error))
}

/// Lists the stored journals, which is how a run that was killed is found.
fn list_journals() -> Error {
    let Some(store) = JournalStore::for_user() else {
        return Error::invalid("name a journal; there is no home folder to look in");
    };
    let entries = store.list();
    let mut message = match entries.len() {
        0 => format!(
            "error: name a journal; there is none in {}",
            store.directory().display()
        ),
        1..=MAX_LISTED => {
            "error: name a journal. These runs have not finished, newest first:".to_owned()
        }
        all => format!("error: name a journal. These are the newest of {all}:"),
    };
    for entry in entries.iter().take(MAX_LISTED) {
        let note = if entry.is_running() {
            "  # still running"
        } else {
            ""
        };
        message += &format!("\n  {}{note}", errors::resume_command(entry.path()));
    }
    Error::rendered(message)
}
