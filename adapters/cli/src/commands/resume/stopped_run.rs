//! A stopped run, joined with what its journal leaves out: the envelope, servers and secrets.

use std::env;
use std::path::Path;

use clap::ArgMatches;
use serde_json::{Map, Value};
use stepgraph_engine::{FailureKind, Plan, Resume};
use stepgraph_live::StoredRun;
use stepgraph_schema::{Command, Diagnostics, UsageError};

use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile, SystemHost};
use crate::live_run::Foreground;
use crate::live_run::origin::Origin;
use crate::options::LiveOptions;
use crate::output::{Printer, Shape};
use crate::server_config::{ServerOptions, Servers};
use crate::terminal::console;

pub(super) struct StoppedRun {
    stored: StoredRun,
    pub(super) origin: Origin,
    /// The envelope as it is now. Not every resume needs it.
    loaded: Result<EnvelopeFile, Error>,
}

impl StoppedRun {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let stored = StoredRun::open(path)?;
        let origin = Origin::from_json(stored.host())?;
        let loaded = (origin.envelope.as_deref())
            .ok_or_else(|| Error::invalid("the journal does not name its envelope"))
            .and_then(input::load_envelope);
        Ok(Self {
            stored,
            origin,
            loaded,
        })
    }

    /// Parses what was typed after the journal: secret flags, and `options`.
    pub(super) fn bind_secrets(
        &self,
        words: &[&str],
        options: &clap::Command,
    ) -> Result<(Map<String, Value>, ArgMatches), UsageError> {
        let names = if self.stored.is_complete() {
            &[][..]
        } else {
            self.stored.secret_flags()
        };
        // Only the envelope has a secret flag's `default`.
        let declares = |command: &Command, name: &String| {
            command.flags().iter().any(|flag| flag.name == *name)
        };
        let current = (self.loaded.as_ref().ok())
            .and_then(|loaded| same_command_in(loaded, self.stored.plan().command()).ok())
            .filter(|current| names.iter().all(|name| declares(current, name)));
        let command = current.as_ref().unwrap_or(self.stored.plan().command());
        command.bind_secrets(names, words, &SystemHost::default(), options)
    }

    pub(super) fn resume(
        self,
        mut options: LiveOptions,
        mut resume: Resume,
        reload: bool,
    ) -> Outcome {
        let plan = self.stored.plan().clone();
        let printer = Printer::new(&options.output, Shape::of(plan.command()))?;
        if self.stored.is_complete() {
            console::message("This run has already succeeded; nothing is sent.");
            return Foreground::new(Servers::new(), printer)?
                .execute(&plan, |runner| runner.resume(self.stored, resume));
        }
        let missing = self.origin.missing_options(&options.servers);
        if !missing.is_empty() {
            return Err(Error::new(
                FailureKind::Auth,
                "the run had credentials, which a journal does not keep",
            )
            .advise(format!("add {}", missing.join(", "))));
        }
        self.origin.restore(&mut options.servers);
        if let Some(directory) = &self.origin.directory {
            enter_directory(directory)?;
        }
        let (servers, command) = if reload {
            let loaded = self.loaded?;
            let current =
                same_command_in(&loaded, self.stored.plan().command()).map_err(Error::rendered)?;
            (
                options
                    .servers
                    .for_plan(&loaded, &Plan::compile(&current))?,
                Some(current),
            )
        } else {
            restore_servers_and_headers(self.loaded, &plan, &options.servers)?
        };
        let plan = command.as_ref().map_or(plan, Plan::compile);
        (resume.command, resume.timing) = (command, options.timing.0);
        let mut foreground = Foreground::new(servers, printer)?;
        foreground.options_to_repeat = self.origin.missing_options(&ServerOptions::default());
        foreground.execute(&plan, |runner| runner.resume(self.stored, resume))
    }
}

/// The servers, and the command with its download headers if it has any.
fn restore_servers_and_headers(
    loaded: Result<EnvelopeFile, Error>,
    plan: &Plan,
    options: &ServerOptions,
) -> Result<(Servers, Option<Command>), Error> {
    let recorded = plan.command();
    match (loaded, recorded.has_download_headers()) {
        (Ok(loaded), false) => Ok((options.for_plan(&loaded, plan)?, None)),
        (Ok(loaded), true) => {
            let current = same_command_in(&loaded, recorded).map_err(Error::rendered)?;
            let restored = recorded
                .with_headers_of(&current)
                .map_err(Error::rendered)?;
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
fn enter_directory(directory: &Path) -> Result<(), Error> {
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
    console::message(format_args!("Resuming in {shown}"));
    Ok(())
}
