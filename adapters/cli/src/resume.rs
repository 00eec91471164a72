//! `stepgraph resume`.

use std::env;
use std::ffi::OsString;
use std::path::Path;

use clap::{FromArgMatches, ValueHint};
use serde_json::{Map, Value};
use stepgraph_engine::{FailureKind, JournalError, Plan, Recording, Replayed, Resume};
use stepgraph_live::{JournalFile, JournalFileError};
use stepgraph_schema::Command;

use crate::error::{self, Error, Outcome};
use crate::host::System;
use crate::journals::{self, Journal};
use crate::options::{self, LiveOptions, Tail};
use crate::origin::Origin;
use crate::output::{Printer, Shape};
use crate::servers::{ServerOptions, Servers};
use crate::session::{self, Session};
use crate::{console, load, text};

const MOST_LISTED: usize = 20;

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
    #[command(flatten)]
    live: LiveOptions,
    /// Accepted as by `run`; a resume asks for no confirmation
    #[arg(long, short, hide = true)]
    yes: bool,
}

/// A journal that has been read to its end, and not changed.
struct Past {
    file: JournalFile,
    plan: Plan,
    origin: Origin,
    secret_flags: Vec<String>,
    replayed: Replayed,
}

pub(crate) fn run(args: &Args) -> Outcome {
    if args.line.is_empty() {
        return Err(no_journal_named());
    }
    let tail = Tail::of(&args.line)?;
    let mut as_json = options::seem_to_ask_for_json();
    let outcome = Past::read(tail.file).and_then(|past| {
        as_json |= past.origin.output.wants_json_errors();
        let (command, late_options) = (past.plan.command(), tail.options::<Options>("resume"));
        let names = if past.succeeded() {
            &[][..]
        } else {
            &past.secret_flags
        };
        let (secrets, matches) =
            match command.bind_secrets(names, &tail.words, &System::default(), &late_options) {
                Ok(parsed) => parsed,
                Err(usage) => return error::envelope_usage(&usage),
            };
        let later = Options::from_arg_matches(&matches).map_err(Error::rendered)?;
        let mut options = args.options.live.clone().followed_by(later.live);
        if !options.output.is_explicit() {
            options.output = past.origin.output.clone();
        }
        as_json = options.output.wants_json_errors();
        past.take_up(options, args.options.resend || later.resend, secrets)
    });
    outcome.map_err(|error| error.echo_if(as_json))
}

impl Past {
    fn read(path: &Path) -> Result<Self, Error> {
        let file = JournalFile::open(load::absolute(path))?;
        let refuse = |cause: JournalError| {
            let advice = match cause {
                JournalError::Damaged { .. } | JournalError::Differs { .. } => {
                    "it was left untouched; look up the job's id in it, and poll with `stepgraph call`"
                }
                _ => "it was left untouched",
            };
            Error::invalid(format!("cannot resume {}: {cause}", path.display())).advise(advice)
        };
        let reader = file.reader().map_err(|cause| refuse(cause.into()))?;
        let recording = Recording::read(reader).map_err(refuse)?;
        let (plan, origin) = (
            recording.plan().clone(),
            Origin::from_json(recording.host())?,
        );
        let secret_flags = recording
            .secret_flags()
            .into_iter()
            .map(str::to_owned)
            .collect();
        let replayed = recording.replay(|_, _| ()).map_err(refuse)?;
        Ok(Self {
            file,
            plan,
            origin,
            secret_flags,
            replayed,
        })
    }

    fn succeeded(&self) -> bool {
        self.replayed
            .report()
            .is_some_and(|report| report.failure.is_none())
    }

    fn take_up(
        mut self,
        mut options: LiveOptions,
        resend: bool,
        secrets: Map<String, Value>,
    ) -> Outcome {
        let printer = Printer::new(&options.output, Shape::of(self.plan.command()))?;
        if let Some(report) = self.replayed.report().filter(|_| self.succeeded()) {
            console::say("This run has already succeeded; nothing is sent.");
            return session::conclude(report, &self.plan, &printer, Journal::resumed(self.file));
        }
        let lacking = self.origin.lacking(&options.servers);
        if !lacking.is_empty() {
            return Err(Error::new(
                FailureKind::Auth,
                "the run had credentials, which a journal does not keep",
            )
            .advise(format!("add {}", lacking.join(", "))));
        }
        self.origin.restore(&mut options.servers);
        if let Some(directory) = &self.origin.directory {
            enter(directory)?;
        }
        let (servers, command) = self.read_again(&options.servers)?;

        let mut resume = Resume::default();
        (resume.resend, resume.timing) = (resend, options.timing.0);
        (resume.secrets, resume.command) = (secrets, command);
        let intact = self.replayed.intact_len();
        let session = Session::new(self.replayed.resume(resume)?, servers, printer)?;
        self.file.truncate(intact).map_err(|cause| {
            Error::invalid(format!(
                "cannot write the journal {}: {cause}",
                self.file.path().display()
            ))
        })?;
        let withheld = self.origin.lacking(&ServerOptions::default());
        session
            .withholding(withheld)
            .run(Journal::resumed(self.file))
    }

    /// The servers, and the command with its download headers if it has any.
    fn read_again(
        &self,
        options: &ServerOptions,
    ) -> Result<(Servers, Option<Command>), Error> {
        let recorded = self.plan.command();
        let path = self.origin.envelope.as_deref();
        let loaded = path.ok_or_else(|| Error::invalid("the journal does not name its envelope"));
        let loaded = match loaded.and_then(load::envelope) {
            Ok(loaded) => loaded,
            Err(error) if recorded.has_download_headers() => {
                return Err(
                    error.advise("put the envelope back; the download headers come from it")
                );
            }
            Err(error) => {
                let servers = options.sources(None)?.for_plan(&self.plan);
                let advice =
                    "put the envelope back, or give its servers with --server or --mcp-config";
                return Ok((servers.map_err(|_| error.advise(advice))?, None));
            }
        };
        let mut command = None;
        if recorded.has_download_headers() {
            let words: Vec<_> = recorded.words().iter().map(String::as_str).collect();
            let fresh = loaded.envelope.command(&words).map_err(Error::rendered)?;
            command = Some(recorded.with_headers_of(&fresh).map_err(Error::rendered)?);
        }
        Ok((options.for_plan(&loaded, &self.plan)?, command))
    }
}

/// Relative outputs and server commands must mean what they meant to the first run.
fn enter(directory: &Path) -> Result<(), Error> {
    if env::current_dir().is_ok_and(|here| here == directory) {
        return Ok(());
    }
    let shown = directory.display();
    env::set_current_dir(directory).map_err(|cause| {
        Error::invalid(format!(
            "cannot enter {shown}, where the run began: {cause}"
        ))
        .advise("create that directory again")
    })?;
    console::say(format_args!("Resuming in {shown}"));
    Ok(())
}

/// Lists the state folder, which is how a run that was killed is found.
fn no_journal_named() -> Error {
    let folder = journals::folder().unwrap_or_default();
    let mut found: Vec<_> = journals::list(&folder).collect();
    found.sort();
    let mut message = match found.len() {
        0 => format!(
            "error: name a journal; there is none in {}",
            folder.display()
        ),
        1..=MOST_LISTED => {
            "error: name a journal. These runs have not finished, newest first:".to_owned()
        }
        all => format!("error: name a journal. These are the newest of {all}:"),
    };
    for (_, path) in found.iter().rev().take(MOST_LISTED) {
        let is_locked = matches!(
            JournalFile::read(path),
            Err(JournalFileError::Locked { .. })
        );
        let note = if is_locked { "  # still running" } else { "" };
        let path = path.to_string_lossy();
        message += &format!("\n  stepgraph resume {}{note}", text::quoted(&path));
    }
    Error::rendered(message)
}
