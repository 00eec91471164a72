//! A run as its journal tells it, joined with what a journal leaves out.

use std::env;
use std::path::Path;

use clap::ArgMatches;
use serde_json::{Map, Value};
use stepgraph_engine::{FailureKind, JournalError, Plan, Recording, Replayed, Resume};
use stepgraph_live::JournalFile;
use stepgraph_schema::{Command, Diagnostics, UsageError};

use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile, SystemHost};
use crate::live_run::journals::Journal;
use crate::live_run::origin::Origin;
use crate::live_run::{self, Session};
use crate::options::LiveOptions;
use crate::output::{Printer, Shape};
use crate::server_config::{ServerOptions, Servers};
use crate::terminal::console;

/// A journal that has been read to its end, and not changed.
pub(super) struct StoredRun {
    file: JournalFile,
    plan: Plan,
    pub(super) origin: Origin,
    /// The envelope as it is now. Not every resume needs it.
    loaded: Result<EnvelopeFile, Error>,
    secret_flags: Vec<String>,
    replayed: Replayed,
}

impl StoredRun {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let file = JournalFile::open(input::absolute(path))?;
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
        let origin = Origin::from_json(recording.host())?;
        let secret_flags = recording
            .secret_flags()
            .into_iter()
            .map(str::to_owned)
            .collect();
        let replayed = recording.replay(|_, _| ()).map_err(refuse)?;
        let loaded = (origin.envelope.as_deref())
            .ok_or_else(|| Error::invalid("the journal does not name its envelope"))
            .and_then(input::load_envelope);
        Ok(Self {
            loaded,
            file,
            plan: replayed.plan().clone(),
            origin,
            secret_flags,
            replayed,
        })
    }

    /// Parses what was typed after the journal: secret flags, and `options`.
    pub(super) fn bind_secrets(
        &self,
        words: &[&str],
        options: &clap::Command,
    ) -> Result<(Map<String, Value>, ArgMatches), UsageError> {
        let names = if self.succeeded() {
            &[][..]
        } else {
            &self.secret_flags
        };
        // Only the envelope has a secret flag's `default`.
        let declares = |command: &Command, name: &String| {
            command.flags().iter().any(|flag| flag.name == *name)
        };
        let fresh = (self.loaded.as_ref().ok())
            .and_then(|loaded| same_command_in(loaded, self.plan.command()).ok())
            .filter(|fresh| names.iter().all(|name| declares(fresh, name)));
        let command = fresh.as_ref().unwrap_or(self.plan.command());
        command.bind_secrets(names, words, &SystemHost::default(), options)
    }

    fn succeeded(&self) -> bool {
        self.replayed
            .report()
            .is_some_and(|report| report.failure.is_none())
    }

    pub(super) fn take_up(
        mut self,
        mut options: LiveOptions,
        mut resume: Resume,
        reload: bool,
    ) -> Outcome {
        let printer = Printer::new(&options.output, Shape::of(self.plan.command()))?;
        if let Some(report) = self.replayed.report().filter(|_| self.succeeded()) {
            console::say("This run has already succeeded; nothing is sent.");
            return live_run::conclude(report, &self.plan, &printer, Journal::resumed(self.file));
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
        let (servers, command) = if reload {
            let loaded = self.loaded?;
            let fresh = same_command_in(&loaded, self.plan.command()).map_err(Error::rendered)?;
            (
                options.servers.for_plan(&loaded, &Plan::compile(&fresh))?,
                Some(fresh),
            )
        } else {
            read_again(self.loaded, &self.plan, &options.servers)?
        };
        (resume.command, resume.timing) = (command, options.timing.0);
        let intact = self.replayed.intact_len();
        let session = Session::new(self.replayed.resume(resume)?, servers, printer)?;
        session.spare(self.file.path())?;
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
}

/// The servers, and the command with its download headers if it has any.
fn read_again(
    loaded: Result<EnvelopeFile, Error>,
    plan: &Plan,
    options: &ServerOptions,
) -> Result<(Servers, Option<Command>), Error> {
    let recorded = plan.command();
    match (loaded, recorded.has_download_headers()) {
        (Ok(loaded), false) => Ok((options.for_plan(&loaded, plan)?, None)),
        (Ok(loaded), true) => {
            let fresh = same_command_in(&loaded, recorded).map_err(Error::rendered)?;
            let restored = recorded.with_headers_of(&fresh).map_err(Error::rendered)?;
            Ok((options.for_plan(&loaded, plan)?, Some(restored)))
        }
        (Err(error), false) => {
            let servers = options.sources(None)?.for_plan(plan);
            let advice = "put the envelope back, or give its servers with --server or --mcp-config";
            Ok((servers.map_err(|_| error.advise(advice))?, None))
        }
        (Err(error), true) => {
            Err(error.advise("put the envelope back; the download headers come from it"))
        }
    }
}

fn same_command_in(loaded: &EnvelopeFile, recorded: &Command) -> Result<Command, Diagnostics> {
    let words: Vec<_> = recorded.words().iter().map(String::as_str).collect();
    loaded.envelope.command(&words)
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
