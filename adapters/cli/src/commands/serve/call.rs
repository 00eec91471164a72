//! One call of a tool: a run of its command.

use serde_json::{Map, Value};
use stepgraph_engine::{Driver, Machine, Notice, Plan, Signal, Update};
use stepgraph_live::{LiveTransport, SmolClock};

use super::catalogue::Entry;
use super::folder::{Confined, OutputDir};
use crate::error::Error;
use crate::live_run::journals::Journal;
use crate::mcp_server::service::{Call, ToolResult};
use crate::output::errors;
use crate::terminal::console;

pub(super) async fn run(entry: &Entry, folder: Option<&OutputDir>, call: Call) -> ToolResult {
    let Call {
        arguments,
        mut progress,
        cancelled,
        ..
    } = call;
    let plan = &entry.tool.plan;
    let transport = Confined {
        transport: &*entry.transport,
        root: folder.map(OutputDir::root),
    };
    let mut machine = match prepare(entry, folder, &transport, arguments) {
        Ok(machine) => machine,
        Err(error) => return failed(&error),
    };
    let mut journal = Journal::default();
    if !plan.command().pipeline().plain {
        machine = machine.journaled(entry.origin.to_json());
        journal = Journal::in_state_folder(plan.command().words());
    }
    let report = Driver::new(&SmolClock::new(), &transport)
        .journal(&mut journal)
        .observe(|_, notice: &Notice| {
            if let Some(news) = news(notice, plan) {
                progress.report(&news);
            }
        })
        .stop_on(async {
            let _closed = cancelled.recv().await;
            Signal::Interrupt
        })
        .run(machine)
        .await;

    let resumable = report.failure.as_ref().and(journal.resumable(&report));
    if resumable.is_none() {
        journal.discard();
    }
    let links = report
        .files
        .iter()
        .filter_map(|file| folder?.publish(file))
        .collect();
    let result = match report.failure.clone() {
        None => ToolResult::success(report.result),
        Some(failure) => {
            let error = errors::from_report(failure, &report, plan, resumable.as_deref());
            // A cancelled call gets no answer, so the log may be the only place that names its job.
            console::say(format_args!(
                "{}: {}",
                entry.tool.name,
                errors::to_text(&error)
            ));
            failed(&error)
        }
    };
    ToolResult { links, ..result }
}

pub(super) fn failed(error: &Error) -> ToolResult {
    ToolResult {
        structured: Some(errors::to_json(error)),
        ..ToolResult::failure(errors::to_text(error).to_string())
    }
}

/// Makes every check that needs no server.
fn prepare(
    entry: &Entry,
    folder: Option<&OutputDir>,
    transport: &Confined<'_, LiveTransport>,
    arguments: Map<String, Value>,
) -> Result<Machine, Error> {
    let inputs = entry.tool.bind(arguments, folder)?;
    let machine = Machine::new(&entry.tool.plan, inputs, fastrand::u64(..))?;
    for target in machine.outputs() {
        (transport.admit(&target))
            .and_then(|()| {
                entry
                    .transport
                    .check_output(&target)
                    .map_err(|fault| fault.message)
            })
            .map_err(|reason| {
                Error::invalid(reason).advise("choose another output; nothing was sent")
            })?;
    }
    Ok(machine)
}

/// What a notice means to someone who waits for the call.
fn news(notice: &Notice, plan: &Plan) -> Option<String> {
    let (step, news) = match notice {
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
    Some(format!("{}: {news}", plan.describe(step)))
}
