//! `stepgraph cancel` for a batch.

use std::path::Path;
use std::process::ExitCode;

use clap::FromArgMatches;
use serde_json::{Value, json};
use stepgraph_engine::{Resume, RowState};
use stepgraph_live::{BatchNotice, Ledger};

use super::{Options, within_stop_timeout};
use crate::error::{Error, Outcome};
use crate::live_run::setup::RunSetup;
use crate::options::{self, ConnectionOptions, TrailingArgs};
use crate::output::{Printer, Shape};
use crate::terminal::{console, text};

/// What became of one row that was open.
struct Ending {
    key: String,
    job_id: Option<String>,
    /// Why its job may still be running.
    error: Option<String>,
}

pub(super) fn cancel(path: &Path, tail: &TrailingArgs<'_>, early: &Options) -> Outcome {
    let ledger = Ledger::read(path)?;
    let names = ledger.secret_flags();
    let setup = RunSetup::read(
        ledger.host(),
        ledger.plan(),
        early.envelope.find(tail, &names),
    )?;
    let late_options = tail.options::<Options>("cancel");
    let (secrets, matches) = match setup.bind_secrets(&names, &tail.words, &late_options) {
        Ok(parsed) => parsed,
        Err(usage) => return options::report_envelope_usage(&usage),
    };
    let options = early
        .clone()
        .merge(Options::from_arg_matches(&matches).map_err(Error::rendered)?);
    options.log.apply();
    let printer = Printer::new(&options.output, Shape::default())?;
    let mut resume = Resume::default();
    (resume.cancel, resume.secrets) = (true, secrets);
    let (foreground, plan) = setup.prepare(
        options.servers,
        ConnectionOptions::default(),
        printer,
        &mut resume,
        options.reload,
    )?;
    if ledger.is_running() {
        console::message("The batch is still going; asking it to stop.");
    }
    drop(ledger);

    let stopping = (foreground.runner).cancel_batch(path, resume, options.reload);
    let batch = foreground.wait_for(within_stop_timeout(stopping))??;
    let mut endings = Vec::new();
    let ended =
        foreground.execute_batch(&plan, batch, |notice| endings.extend(ending_of(notice)))?;
    let printer = foreground.into_printer();
    match printer.owns_stdout() {
        true => printer.print(&to_json(path, &endings))?,
        false => console::print(to_text(&endings))?,
    }
    match ended.halt {
        Some(halt) => Err(halt.into()),
        None if endings.iter().all(|row| row.error.is_none()) => Ok(ExitCode::SUCCESS),
        None => Ok(ExitCode::FAILURE),
    }
}

fn ending_of(notice: &BatchNotice<'_>) -> Option<Ending> {
    match *notice {
        BatchNotice::Ended {
            key,
            state,
            job_id,
            error,
            ..
        } if state != RowState::Pending => Some(Ending {
            key: key.to_owned(),
            job_id: job_id.map(str::to_owned),
            error: error.map(str::to_owned),
        }),
        _ => None,
    }
}

fn to_json(ledger: &Path, endings: &[Ending]) -> Value {
    let job = |Ending { key, job_id, error }: &Ending| json!({"key": key, "jobId": job_id, "cancelled": error.is_none(), "error": error});
    json!({"ledger": ledger.to_string_lossy(), "jobs": endings.iter().map(job).collect::<Value>()})
}

fn to_text(endings: &[Ending]) -> String {
    let line = |Ending { key, job_id, error }: &Ending| {
        let job = job_id.as_ref().map(|id| format!(", job {id}"));
        let row = format!("row {key}{}", job.unwrap_or_default());
        let line = match error {
            Some(error) => format!("not cancelled: {row}: {error}"),
            None => format!("cancelled: {row}"),
        };
        text::escape_line(&line).into_owned() + "\n"
    };
    match endings {
        [] => "The batch has no job to cancel.\n".to_owned(),
        _ => endings.iter().map(line).collect(),
    }
}
