//! The checks that need no server, made before a job has been paid for.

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
    for name in machine.plan().servers() {
        let checked = runner.transport.check_server(name);
        checked.map_err(|fault| invalid(fault.message).advise(CORRECT_IT))?;
    }
    let outputs = machine.outputs();
    for target in &outputs {
        runner
            .check_output_rule(target)
            .map_err(|reason| invalid(reason).advise("choose another output; nothing was sent"))?;
        runner.transport.check_output(target).map_err(|fault| {
            invalid(fault.message)
                .advise("choose another output, or make this one writable; nothing was sent")
        })?;
    }
    // Without an output, a download only reports its link.
    let downloads = !outputs.is_empty();
    check_step_headers(&machine.plan().command().pipeline().steps, downloads)?;
    for file in machine.uploads() {
        check_upload(runner.transport.output_base(), &file).map_err(|fault| {
            invalid(fault.message).advise("name a file that can be read; nothing was sent")
        })?;
    }
    let Some(journal) = journal else {
        return Ok(());
    };
    check_journal_path(journal, runner.transport.output_base(), &outputs)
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

/// Refuses an output that would replace the journal, or needs a folder in its place.
fn check_journal_path(journal: &Path, base: &Path, outputs: &[Target]) -> Result<(), Failure> {
    let journal_path = resolve(journal);
    let clashes = |target: &Target| resolve(&base.join(&target.output)).starts_with(&journal_path);
    if outputs.iter().any(clashes) {
        let shown = journal.display();
        let message = format!("the journal {shown} is also where an output goes");
        return Err(invalid(message).advise("give the journal a path of its own"));
    }
    Ok(())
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
