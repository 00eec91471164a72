//! `stepgraph resume`.

use std::ffi::OsString;

use clap::{FromArgMatches, ValueHint};
use serde_json::Value;
use stepgraph_engine::{Resume, StepId};
use stepgraph_live::internal::is_ledger;
use stepgraph_live::{JournalStore, RunSnapshot, StoreEntry, StoredRun};

use crate::error::{Error, Outcome};
use crate::live_run::setup::RunSetup;
use crate::live_run::stored;
use crate::options::{self, EnvelopeOption, LiveOptions, TrailingArgs};
use crate::output::errors;

const MAX_LISTED: usize = 20;

#[derive(clap::Args)]
#[command(override_usage = "stepgraph resume [OPTIONS] RUN [SECRET FLAGS]")]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// A journal or a run id, then the command's secret flags; omit it to list the journals
    #[arg(value_name = "RUN", trailing_var_arg = true, value_hint = ValueHint::FilePath)]
    line: Vec<OsString>,
}

#[derive(Clone, clap::Args)]
struct Options {
    /// Resend all calls that may already have run, or only the call of STEP
    #[arg(long, value_name = "STEP", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "all", value_parser = parse_resend)]
    resend: Vec<Resend>,
    /// Treat this call in doubt as having run, with this JSON as its reply
    #[arg(long, value_name = "STEP=JSON", value_parser = parse_adopt)]
    adopt: Vec<(StepId, Value)>,
    #[command(flatten)]
    envelope: EnvelopeOption,
    /// Apply the edits made to the envelope since the run started
    #[arg(long)]
    reload: bool,
    #[command(flatten)]
    live: LiveOptions,
    /// Accepted as by `run`; a resume asks for no confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
}

#[derive(Clone)]
enum Resend {
    All,
    Step(StepId),
}

fn parse_step(text: &str) -> Result<StepId, String> {
    StepId::parse(text).ok_or_else(|| "write the step like 0, or like 2[7].1 in a for-each".into())
}

fn parse_resend(text: &str) -> Result<Resend, String> {
    match text {
        "all" => Ok(Resend::All),
        _ => parse_step(text).map(Resend::Step),
    }
}

fn parse_adopt(text: &str) -> Result<(StepId, Value), String> {
    const EXAMPLE: &str = r#"as in --adopt '0={"jobId": "J7"}'"#;
    let (step, json) = (text.split_once('=')).ok_or(format!("write STEP=JSON, {EXAMPLE}"))?;
    let content = serde_json::from_str(json)
        .map_err(|cause| format!("the reply is not JSON ({cause}); write it {EXAMPLE}"))?;
    Ok((parse_step(step)?, content))
}

impl Options {
    /// Adds what these options say about the calls in doubt.
    fn settle_doubts(&self, resume: &mut Resume) -> Result<(), Error> {
        for resend in &self.resend {
            match resend {
                Resend::All => resume.resend = true,
                Resend::Step(step) => _ = resume.resend_steps.insert(*step),
            }
        }
        for (step, content) in &self.adopt {
            if resume.adopt.insert(*step, content.clone()).is_some() {
                return Err(Error::invalid(format!("--adopt names step {step} twice")));
            }
        }
        Ok(())
    }
}

pub(crate) fn run(args: &Args) -> Outcome {
    args.options.live.log.apply();
    if args.line.is_empty() {
        return Err(list_journals());
    }
    let mut as_json = options::json_format_is_requested();
    resume(args, &mut as_json).map_err(|error| errors::echo_json_if(as_json, error))
}

/// `as_json` is corrected as more becomes known about the format.
fn resume(args: &Args, as_json: &mut bool) -> Outcome {
    let tail = TrailingArgs::split(&args.line)?;
    let journal = stored::locate(tail.file).journal;
    if is_ledger(&journal) {
        let message = format!("{} is the ledger of a batch", journal.display());
        return Err(Error::invalid(message).advise("type its `stepgraph batch` command again"));
    }
    let stored = StoredRun::open(journal)?;
    let envelope = args.options.envelope.find(&tail, stored.secret_flags());
    let setup = RunSetup::read(stored.host(), stored.plan(), envelope)?;
    *as_json |= setup.origin.output.wants_json_errors();
    let names = match stored.is_complete() {
        true => &[][..],
        false => stored.secret_flags(),
    };
    let late_options = tail.options::<Options>("resume");
    let (secrets, matches) = match setup.bind_secrets(names, &tail.words, &late_options) {
        Ok(parsed) => parsed,
        Err(usage) => return options::report_envelope_usage(&usage),
    };
    let later = Options::from_arg_matches(&matches).map_err(Error::rendered)?;
    let mut live = args.options.live.clone().merge(later.live.clone());
    live.log.apply();
    if !live.output.is_explicit() {
        live.output = setup.origin.output.clone();
    }
    *as_json = live.output.wants_json_errors();
    let mut resume = Resume::default();
    resume.low_memory = true;
    args.options.settle_doubts(&mut resume)?;
    later.settle_doubts(&mut resume)?;
    (resume.secrets, resume.timing, resume.policy) = (secrets, live.timing.0, live.policy());
    let reload = args.options.reload || later.reload;
    setup.resume(stored, &live, resume, reload)
}

/// Lists the stored journals, which is how a run that was killed is found.
fn list_journals() -> Error {
    let Some(store) = JournalStore::for_user() else {
        return Error::invalid("name a journal; there is no home folder to look in");
    };
    let is_finished = |entry: &StoreEntry| {
        let run = RunSnapshot::read(entry.path());
        run.is_ok_and(|run| run.report().is_some_and(|report| !report.is_resumable()))
    };
    let mut entries = store.list();
    entries.retain(|entry| !entry.is_named() || !is_finished(entry));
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
