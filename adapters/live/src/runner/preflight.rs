//! The checks that need no server, made before a job has been paid for.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};

use stepgraph_engine::{Failure, Machine, Target};
use stepgraph_schema::model::{Action, Step, Template};

use super::{Runner, invalid};
use crate::api::check_upload;
use crate::http::check_header;

const CORRECT_IT: &str = "correct it; nothing was sent";

pub(super) fn check(
    runner: &Runner,
    machine: &Machine,
    journal: Option<&Path>,
) -> Result<(), Failure> {
    Preflight::new(runner, journal.map(|path| ("journal", path))).check(machine)
}

/// Checks any number of runs, and probes each folder once.
pub(crate) struct Preflight<'a> {
    runner: &'a Runner,
    /// The file that the runs are recorded in, and what messages call it.
    record: Option<(&'a str, &'a Path)>,
    writable_folders: HashSet<PathBuf>,
}

impl<'a> Preflight<'a> {
    pub(crate) fn new(runner: &'a Runner, record: Option<(&'a str, &'a Path)>) -> Self {
        Self {
            runner,
            record,
            writable_folders: HashSet::new(),
        }
    }

    pub(crate) fn check(&mut self, machine: &Machine) -> Result<(), Failure> {
        let transport = &self.runner.transport;
        for name in machine.plan().servers() {
            let checked = transport.check_server(name);
            checked.map_err(|fault| invalid(fault.message).advise(CORRECT_IT))?;
        }
        let outputs = machine.outputs();
        (outputs.iter()).try_for_each(|target| self.check_output(target))?;
        // Without an output, a download only reports its link.
        let downloads = !outputs.is_empty();
        check_step_headers(&machine.plan().command().pipeline().steps, downloads)?;
        machine.uploads().iter().try_for_each(|file| {
            check_upload(transport.output_base(), file).map_err(|fault| {
                invalid(fault.message).advise("name a file that can be read; nothing was sent")
            })
        })
    }

    fn check_output(&mut self, target: &Target) -> Result<(), Failure> {
        let transport = &self.runner.transport;
        (self.runner.check_output_rule(target))
            .map_err(|reason| invalid(reason).advise("choose another output; nothing was sent"))?;
        let output = transport.output_base().join(&target.output);
        let folder = match target.names_directory() {
            true => Some(output.as_path()),
            false if is_missing(&output) => output.parent(),
            false => None,
        };
        let is_record =
            (self.record).is_some_and(|(_, path)| path.file_name() == output.file_name());
        if !is_record && folder.is_some_and(|folder| !self.writable_folders.insert(folder.into())) {
            return Ok(());
        }
        transport.check_output(target).map_err(|fault| {
            invalid(fault.message)
                .advise("choose another output, or make this one writable; nothing was sent")
        })?;
        match self.record {
            // The output would replace it, or need a folder in its place.
            Some((what, path)) if resolve(&output).starts_with(resolve(path)) => {
                let message = format!("the {what} {} is also where an output goes", path.display());
                Err(invalid(message).advise(format!("give the {what} a path of its own")))
            }
            _ => Ok(()),
        }
    }
}

fn is_missing(path: &Path) -> bool {
    (path.symlink_metadata()).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn check_step_headers(steps: &[Step], downloads: bool) -> Result<(), Failure> {
    steps.iter().try_for_each(|step| match &step.action {
        Action::ForEach(each) => check_step_headers(&each.steps, downloads),
        Action::Download(download) if downloads => check_headers("a download", &download.headers),
        Action::Call(call) if let Some(http) = call.http() => {
            check_headers(&http.label, &http.headers)
        }
        _ => Ok(()),
    })
}

/// A value with references can only be checked when it is sent.
fn check_headers(owner: &str, headers: &[(String, Template)]) -> Result<(), Failure> {
    headers.iter().try_for_each(|(name, value)| {
        let literal = match value {
            Template::Literal(value) => value.as_str(),
            _ => None,
        };
        check_header(name, literal.unwrap_or_default())
            .map_err(|fault| invalid(format!("for {owner}, {fault}")).advise(CORRECT_IT))
    })
}

/// `path` without links or `..`, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve_prefix = |prefix: &Path| {
        let rest = path.strip_prefix(prefix).ok()?;
        Some(prefix.canonicalize().ok()?.join(rest))
    };
    let resolved = path.ancestors().find_map(resolve_prefix);
    resolved.unwrap_or(path)
}
