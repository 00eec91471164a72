//! One call of a tool: a run of its command.

use stepgraph_engine::{Notice, Plan, Signal, Update};
use stepgraph_live::{EndedRun, RunOptions, Runner};

use super::catalog::Entry;
use super::output_dir::OutputDir;
use crate::error::Error;
use crate::live_run::{self, duplicates};
use crate::mcp_server::service::{Call, ToolResult};
use crate::output::{Shape, errors};
use crate::terminal::console;
use crate::terminal::signals::Signals;

pub(super) async fn run(
    entry: &Entry,
    runner: &Runner,
    folder: Option<&OutputDir>,
    signals: &Signals,
    call: Call,
) -> Result<ToolResult, Error> {
    let Call {
        arguments,
        mut progress,
        cancelled,
        ..
    } = call;
    let plan = &entry.tool.plan;
    let inputs = entry.tool.bind(arguments, folder)?;
    let duplicates = duplicates::find(plan.command(), &inputs, &entry.origin);
    let mut options = RunOptions::default();
    options.journal = live_run::default_journal(plan.command());
    options.host = entry.origin.to_json();
    let run = runner.start(plan, inputs, &options)?;
    live_run::warn_if_journal_is_missing(&run);
    for duplicate in duplicates.iter().filter(|other| !other.is_running) {
        console::message(format_args!("{}: {duplicate}", entry.tool.name));
    }
    let ended = run
        .observe(|_, notice| {
            if let Some(message) = progress_message(notice, plan) {
                progress.report(&message);
            }
        })
        .drain_on(async {
            let _closed = cancelled.recv().await;
            Signal::Interrupt
        })
        .stop_on(signals.second())
        .execute()
        .await;

    let files = ended.report().files.iter();
    let links = files.filter_map(|file| folder?.publish(file)).collect();
    let result = to_result(entry, ended, cancelled.is_closed());
    Ok(ToolResult { links, ..result })
}

/// A cancelled call gets no answer, so whatever names a job also goes to stderr.
fn to_result(entry: &Entry, ended: EndedRun, is_cancelled: bool) -> ToolResult {
    let (name, report) = (&entry.tool.name, ended.report());
    let recovery = errors::recovery_info(&ended, &entry.tool.plan);
    if let Some(failure) = &report.failure {
        let error = Error::from(failure.clone()).with_recovery(recovery);
        console::message(format_args!("{name}: {}", errors::to_text(&error)));
        return error_result(&error);
    }
    let mut result = report.result.clone();
    let warning = errors::unfinished_warning(report, &recovery);
    if let Some(warning) = &warning {
        console::message(format_args!("{name}: {warning}"));
        // Some clients show only the structured result. An envelope's own `result` keeps its shape.
        if Shape::of(entry.tool.plan.command()).wrapped {
            result["jobs"] = errors::jobs_to_json(&recovery);
            result["resume"] = recovery.resume.clone().into();
        }
    }
    if is_cancelled {
        // Nobody may read this result, so its journal stays.
        let resume = errors::resume_lines(&recovery);
        console::message(format_args!(
            "{name}: the call succeeded after it was cancelled\n  result: {result}{resume}"
        ));
    } else {
        ended.finish();
    }
    ToolResult {
        notes: warning.into_iter().collect(),
        ..ToolResult::success(result)
    }
}

pub(super) fn error_result(error: &Error) -> ToolResult {
    ToolResult {
        structured: Some(errors::to_json(error)),
        ..ToolResult::failure(errors::to_text(error).to_string())
    }
}

fn progress_message(notice: &Notice, plan: &Plan) -> Option<String> {
    let (step, message) = match notice {
        Notice::Waiting { step, status, .. } if status.is_empty() => (*step, "waiting".to_owned()),
        Notice::Waiting { step, status, .. } => (*step, status.to_string()),
        Notice::Retrying { step, cause, .. } => (*step, format!("{cause}; trying again")),
        Notice::Done { step, .. } if step.item().is_none() => (*step, "done".to_owned()),
        Notice::Items {
            step, done, total, ..
        } => (*step, format!("{done} of {total} items")),
        Notice::Progress {
            attempt, update, ..
        } => match update {
            Update::Message(message) | Update::Warning(message) => {
                (attempt.step(), message.clone())
            }
            Update::Bytes { received, .. } => (attempt.step(), format!("{received} bytes")),
            _ => return None,
        },
        _ => return None,
    };
    Some(format!("{}: {message}", plan.describe(step)))
}
