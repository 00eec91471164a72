//! `stepgraph cancel` for a batch.

use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{Failure, Resume, RowState};
use stepgraph_live::{BatchNotice, Ledger};

use super::{Options, within_stop_timeout};
use crate::error::Outcome;
use crate::live_run::setup::RunSetup;
use crate::options::{ConnectionOptions, TrailingArgs};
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
    let (secrets, options) = match early.parse_rest(&setup, &names, tail)? {
        ControlFlow::Continue(parsed) => parsed,
        ControlFlow::Break(code) => return Ok(code),
    };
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

    let stopping =
        stepgraph_live::internal::cancel_batch(&foreground.runner, path, resume, options.reload);
    let batch = foreground.wait_for(within_stop_timeout(stopping))??;
    let mut endings = Vec::new();
    let ended =
        foreground.execute_batch(&plan, batch, |notice| endings.extend(ending_of(notice)))?;
    let store = ("ledger", &*path.to_string_lossy());
    report(store, &endings, ended.halt, &foreground.into_printer())
}

#[cfg(feature = "temporal")]
pub(super) fn cancel_on_temporal(
    id: &str,
    cluster: &crate::options::ClusterOptions,
    options: &Options,
) -> Outcome {
    use crate::live_run::Foreground;
    use crate::live_run::temporal::Temporal;

    options.servers.refuse_for_workers()?;
    let printer = Printer::new(&options.output, Shape::default())?;
    let temporal = Temporal::connect(cluster)?;
    let foreground = Foreground::new(Vec::new(), printer, ConnectionOptions::default())?;
    let mut cancel = stepgraph_temporal::CancelOptions::default();
    cancel.reload = options.reload;
    let cancelling = temporal.cluster.cancel_batch(id, &cancel);
    let mut batch = temporal.wait_for(&foreground, cancelling)?;
    let mut endings = Vec::new();
    let interruption = temporal.follow(&foreground, &mut batch, |notice| match notice {
        // It came to its end before it could be stopped.
        BatchNotice::Ended {
            state: RowState::Done,
            error: None,
            ..
        } => {}
        notice => endings.extend(ending_of(notice)),
    })?;
    let halt = interruption.or(batch.into_results()?.halt);
    report(("batchId", id), &endings, halt, &foreground.into_printer())
}

/// `store` is the key and the name of what keeps the batch's state.
fn report(
    store: (&str, &str),
    endings: &[Ending],
    halt: Option<Failure>,
    printer: &Printer,
) -> Outcome {
    match printer.owns_stdout() {
        true => printer.print(&to_json(store, endings))?,
        false => console::print(to_text(endings))?,
    }
    match halt {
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

fn to_json(store: (&str, &str), endings: &[Ending]) -> Value {
    let job = |Ending { key, job_id, error }: &Ending| json!({"key": key, "jobId": job_id, "cancelled": error.is_none(), "error": error});
    json!({store.0: store.1, "jobs": endings.iter().map(job).collect::<Value>()})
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
