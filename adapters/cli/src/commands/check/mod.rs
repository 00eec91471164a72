//! `stepgraph check`.

mod arguments;
mod online;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stepgraph_engine::FailureKind;
use stepgraph_sim::Scenario;

use self::online::OnlineChecker;
use crate::error::{Error, Outcome};
use crate::input;
use crate::output::errors;
use crate::server_config::ServerOptions;
use crate::terminal::{console, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also check tool names and arguments against the servers' schemas
    #[arg(long)]
    online: bool,
    /// The envelope files
    #[arg(value_name = "ENVELOPE", required = true)]
    envelopes: Vec<PathBuf>,
    #[command(flatten)]
    servers: ServerOptions,
}

/// Goes through every file, and exits as the first that failed.
pub(crate) fn run(args: &Args) -> Outcome {
    let mut checker = args
        .online
        .then(|| OnlineChecker::new(&args.servers))
        .transpose()?;
    let mut first_failure = None;
    for path in &args.envelopes {
        let failure = match check(path, checker.as_mut()) {
            Ok(failure) => failure,
            Err(error) if matches!(error.failure.kind, FailureKind::Interrupted(_)) => {
                return Err(error);
            }
            Err(error) => {
                errors::report(&error);
                Some(error.failure.kind)
            }
        };
        first_failure = first_failure.or(failure);
    }
    Ok(first_failure.map_or(ExitCode::SUCCESS, |kind| kind.exit_code().into()))
}

fn check(
    path: &Path,
    checker: Option<&mut OnlineChecker<'_>>,
) -> Result<Option<FailureKind>, Error> {
    let loaded = input::load_envelope(path).map_err(|error| {
        let message = format!("{} is a scenario, and not an envelope", path.display());
        match path.is_file() && Scenario::load(path).is_ok() {
            true => Error::invalid(message).advise("run it with `stepgraph test`"),
            false => error,
        }
    })?;
    let mut diagnostics = loaded.envelope.check();
    let server_errors = match checker {
        Some(checker) => checker.check(&loaded, &mut diagnostics)?,
        None => Vec::new(),
    };
    if !diagnostics.is_empty() {
        console::message(&diagnostics);
    }
    server_errors
        .iter()
        .map(errors::to_text)
        .for_each(console::message);

    let counts = [
        (diagnostics.errors() + server_errors.len(), "error"),
        (diagnostics.warnings(), "warning"),
    ];
    let [errors, warnings] = counts.map(|(count, noun)| match count {
        0 => None,
        1 => Some(format!("1 {noun}")),
        _ => Some(format!("{count} {noun}s")),
    });
    let summary: Vec<_> = [errors.unwrap_or("ok".to_owned())]
        .into_iter()
        .chain(warnings)
        .collect();
    console::print(format!(
        "{}: {}\n",
        text::escape_line(&path.to_string_lossy()),
        summary.join(", ")
    ))?;
    let invalid = diagnostics.has_errors().then_some(FailureKind::Invalid);
    Ok(invalid.or(server_errors.first().map(|error| error.failure.kind)))
}
