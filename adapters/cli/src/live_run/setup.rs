//! A run from its journal, joined with what that leaves out: the envelope, servers and secrets.

use std::path::{Path, PathBuf};
use std::{env, io};

use clap::ArgMatches;
use serde_json::{Map, Value};
use stepgraph_engine::{FailureKind, Plan, Resume};
use stepgraph_live::StoredRun;
use stepgraph_schema::{Command, Diagnostics, UsageError};

use super::Foreground;
use super::origin::Origin;
use crate::error::{Error, Outcome};
use crate::input::{self, EnvelopeFile, SystemHost};
use crate::options::{ConnectionOptions, LiveOptions};
use crate::output::{Printer, Shape};
use crate::server_config::{ServerOptions, Servers};
use crate::terminal::{console, trace};

const GIVE_NEW_PATH: &str = "if it has moved, give its new path with --envelope FILE";

/// What it takes to go on with a run, besides its journal.
pub(crate) struct RunSetup {
    pub(crate) origin: Origin,
    plan: Plan,
    /// The envelope as it is now. Not every resume needs it.
    loaded: Result<EnvelopeFile, Error>,
    /// The envelope's path, if it is not the one in the journal.
    new_envelope: Option<PathBuf>,
    /// The user has named the envelope, so the first directory need not exist.
    may_have_moved: bool,
}

impl RunSetup {
    /// `envelope` replaces the path in the journal.
    pub(crate) fn read(host: &Value, plan: &Plan, envelope: Option<&Path>) -> Result<Self, Error> {
        let origin = Origin::from_json(host)?;
        let loaded = match (envelope, &origin.envelope) {
            (Some(given), _) => Ok(input::load_envelope(given)?),
            (None, Some(first)) => input::load_envelope(first),
            (None, None) => Err(Error::invalid("the journal does not name its envelope")),
        };
        Ok(Self {
            may_have_moved: envelope.is_some(),
            ..Self::new(origin, plan, loaded)
        })
    }

    pub(crate) fn new(origin: Origin, plan: &Plan, loaded: Result<EnvelopeFile, Error>) -> Self {
        let path = loaded.as_ref().ok().map(|loaded| loaded.path.clone());
        Self {
            new_envelope: path.filter(|path| Some(path) != origin.envelope.as_ref()),
            origin,
            plan: plan.clone(),
            loaded,
            may_have_moved: false,
        }
    }

    /// Parses what was typed after the run: the secret flags in `names`, and `options`.
    pub(crate) fn bind_secrets(
        &self,
        names: &[String],
        words: &[&str],
        options: &clap::Command,
    ) -> Result<(Map<String, Value>, ArgMatches), UsageError> {
        // Only the envelope has a secret flag's `default`.
        let declares = |command: &Command, name: &String| {
            command.flags().iter().any(|flag| flag.name == *name)
        };
        let current = (self.loaded.as_ref().ok())
            .and_then(|loaded| same_command_in(loaded, self.plan.command()).ok())
            .filter(|current| names.iter().all(|name| declares(current, name)));
        let command = current.as_ref().unwrap_or(self.plan.command());
        command.bind_secrets(names, words, &SystemHost::default(), options)
    }

    /// Continues the run and prints its result.
    pub(crate) fn resume(
        self,
        stored: StoredRun,
        options: &LiveOptions,
        mut resume: Resume,
        reload: bool,
    ) -> Outcome {
        let printer = Printer::new(&options.output, Shape::of(self.plan.command()))?;
        let (foreground, plan) = if stored.is_complete() {
            if !resume.adopt.is_empty() || !resume.resend_steps.is_empty() {
                return Err(Error::invalid(
                    "the run has succeeded, and no call is in doubt",
                ));
            }
            console::message("This run has already succeeded; nothing is sent.");
            (
                Foreground::new(Servers::new(), printer, options.connections)?,
                self.plan,
            )
        } else {
            self.prepare(
                options.servers.clone(),
                options.connections,
                printer,
                &mut resume,
                reload,
            )?
        };
        (foreground.detaching(resume.policy.detach))
            .execute(&plan, |runner| runner.resume(stored, resume))
    }

    /// Enters the run's directory, finds its servers, and gives `resume` its command.
    pub(crate) fn prepare(
        self,
        mut options: ServerOptions,
        connections: ConnectionOptions,
        printer: Printer,
        resume: &mut Resume,
        reload: bool,
    ) -> Result<(Foreground, Plan), Error> {
        let missing = self.origin.missing_options(&options);
        if !missing.is_empty() {
            return Err(Error::new(
                FailureKind::Auth,
                "the run used credentials, which are not stored in the journal",
            )
            .advise(format!("add {}", missing.join(", "))));
        }
        self.origin.restore(&mut options);
        if let Some(directory) = &self.origin.directory {
            enter_directory(directory, self.may_have_moved || resume.cancel)?;
        }
        let (servers, command) = if reload {
            let loaded = self.loaded?;
            let current = same_command_in(&loaded, self.plan.command()).map_err(Error::rendered)?;
            console::warnings(current.warnings());
            let servers = options.for_plan(&loaded, &Plan::compile(&current))?;
            (servers, Some(current))
        } else {
            restore_servers_and_headers(self.loaded, &self.plan, &options)?
        };
        let plan = command.as_ref().map_or(self.plan, Plan::compile);
        resume.command = command;
        trace::add_secrets(resume.secrets.values());
        let mut foreground = Foreground::new(servers, printer, connections)?;
        foreground.options_to_repeat = self.origin.missing_options(&ServerOptions::default());
        foreground.new_envelope = self.new_envelope;
        Ok((foreground, plan))
    }
}

/// The servers, and the command with its download headers if it has any.
fn restore_servers_and_headers(
    loaded: Result<EnvelopeFile, Error>,
    plan: &Plan,
    options: &ServerOptions,
) -> Result<(Servers, Option<Command>), Error> {
    let recorded = plan.command();
    match (loaded, recorded.has_step_headers()) {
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
            let advice = format!(
                "put the envelope back, or give its servers with --server or --mcp-config; {GIVE_NEW_PATH}"
            );
            Ok((servers.map_err(|_| error.advise(advice))?, None))
        }
        (Err(error), true) => Err(error.advise(format!(
            "put the envelope back, since the steps' headers come from it; {GIVE_NEW_PATH}"
        ))),
    }
}

fn same_command_in(loaded: &EnvelopeFile, recorded: &Command) -> Result<Command, Diagnostics> {
    let words: Vec<_> = recorded.words().iter().map(String::as_str).collect();
    loaded.envelope.command(&words)
}

/// Relative outputs and server commands must mean what they meant to the first run.
fn enter_directory(directory: &Path, may_be_gone: bool) -> Result<(), Error> {
    if env::current_dir().is_ok_and(|here| here == directory) {
        return Ok(());
    }
    let shown = directory.display();
    match env::set_current_dir(directory) {
        Ok(()) => console::message(format_args!("Resuming in {shown}")),
        Err(_) if may_be_gone => console::message(format_args!(
            "The run began in {shown}, which is gone; it goes on in this directory."
        )),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let message = format!("{shown}, where the run began, has been moved or deleted");
            return Err(Error::invalid(message).advise(
                "go to the project's new folder and add --envelope FILE, and --mcp-config FILE if \
                 that has moved too; or create the old folder again",
            ));
        }
        Err(cause) => {
            let message = format!("cannot enter {shown}, where the run began: {cause}");
            return Err(Error::invalid(message).advise(
                "check its permissions, or go to the folder to use and add --envelope FILE",
            ));
        }
    }
    Ok(())
}
