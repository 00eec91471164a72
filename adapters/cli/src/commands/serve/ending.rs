//! How a served run ended, in the form in which it is kept until a caller gets it.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepgraph_engine::{FailureKind, Report};
use stepgraph_live::EndedRun;

use super::output_dir::OutputDir;
use super::tool::Tool;
use crate::error::Error;
use crate::mcp_server::service::ToolResult;
use crate::output::{Shape, errors};
use crate::terminal::console;

const STILL_IN_DOUBT: &str = "Calling again with the same arguments submits nothing, and gives \
    this answer for as long as the doubt lasts. Ask the user to look the job up and settle it.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ending {
    pub(super) kind: EndingKind,
    /// Whether the journal is still of use once a caller has this.
    pub(super) keeps_journal: bool,
    text: String,
    notes: Vec<String>,
    structured: Option<Value>,
    files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum EndingKind {
    Succeeded,
    Failed,
    /// A call may have run, so an identical call must not start afresh.
    InDoubt,
    Cancelled,
    /// It stopped for lack of a caller, and can go on.
    Interrupted,
}

impl Ending {
    /// Nobody may be there to get it, so whatever names a job also goes to stderr.
    ///
    /// A run also ends as cancelled when it only stops so that another can cancel its jobs. It
    /// `is_cancelling` if it is that other.
    pub(super) fn log_new(
        tool: &Tool,
        ended: &EndedRun,
        is_abandoned: bool,
        is_cancelling: bool,
    ) -> Self {
        let (name, report) = (&tool.name, ended.report());
        let kind = EndingKind::of(report, tool);
        let mut recovery = errors::recovery_info(ended, &tool.plan);
        // A plain command is one call, which a resume cannot improve on once it has its answer.
        let is_answered = kind != EndingKind::Interrupted && report.jobs.is_empty();
        let keeps_journal =
            report.is_resumable() && !(tool.command.pipeline().plain && is_answered);
        if !keeps_journal && !is_abandoned {
            (recovery.resume, recovery.run_id) = (None, None);
        }
        let mut notes = Vec::new();
        let result = if let Some(failure) = &report.failure {
            let error = Error::from(failure.clone()).with_recovery(recovery);
            let mut result = error_result(&error);
            match kind {
                EndingKind::Cancelled if is_cancelling => result = cancelled_result(&error),
                EndingKind::InDoubt => notes.push(STILL_IN_DOUBT.to_owned()),
                _ => {}
            }
            console::message(format_args!("{name}: {}", result.text));
            result
        } else {
            let mut result = report.result.clone();
            if let Some(warning) = errors::unfinished_warning(report, &recovery) {
                console::message(format_args!("{name}: {warning}"));
                notes.push(warning);
                // Some clients show only the structured result. An envelope's own `result` keeps
                // its shape.
                if Shape::of(&tool.command).wrapped {
                    result["jobs"] = errors::jobs_to_json(&recovery);
                    result["resume"] = recovery.resume.clone().into();
                }
            }
            if is_abandoned {
                let resume = errors::resume_lines(&recovery);
                console::message(format_args!(
                    "{name}: the call succeeded after it was cancelled\n  result: {result}{resume}"
                ));
            }
            ToolResult::success(result)
        };
        Self {
            kind,
            keeps_journal,
            text: result.text,
            notes,
            structured: result.structured,
            files: report.files.clone(),
        }
    }

    /// Also makes the run's files readable as resources.
    pub(super) fn into_result(self, folder: Option<&OutputDir>) -> ToolResult {
        let files = self.files.iter();
        ToolResult {
            links: files.filter_map(|file| folder?.publish(file)).collect(),
            text: self.text,
            notes: self.notes,
            structured: self.structured,
            is_error: self.kind != EndingKind::Succeeded,
        }
    }
}

impl EndingKind {
    fn of(report: &Report, tool: &Tool) -> Self {
        let Some(failure) = &report.failure else {
            return Self::Succeeded;
        };
        match failure.kind {
            FailureKind::Interrupted(_) => Self::Interrupted,
            FailureKind::Cancelled => Self::Cancelled,
            // Most plain commands only read, and a lost reply must not block them for an hour.
            _ if report.in_doubt.is_empty() || tool.command.pipeline().plain => Self::Failed,
            _ => Self::InDoubt,
        }
    }
}

pub(super) fn error_result(error: &Error) -> ToolResult {
    ToolResult {
        structured: Some(errors::to_json(error)),
        ..ToolResult::failure(errors::to_text(error).to_string())
    }
}

/// Says which jobs were cancelled, and which were not.
fn cancelled_result(error: &Error) -> ToolResult {
    let mut text = "The run was cancelled.".to_owned();
    for (job, _) in &error.recovery.cancelled {
        let id = job.id.as_deref().unwrap_or("without an id");
        text += &format!("\n  cancelled on its server: job {id}");
    }
    for (job, call) in &error.recovery.jobs {
        let id = job.id.as_deref().unwrap_or("without an id");
        text += &format!("\n  not cancelled, and may still run: job {id}, from {call}");
    }
    for call in error.recovery.in_doubt.values() {
        text += &format!("\n  in doubt, and may still run: {call}");
    }
    for failure in &error.recovery.other_failures {
        text += &format!("\n  also: {failure}");
    }
    ToolResult {
        structured: Some(errors::to_json(error)),
        ..ToolResult::failure(text)
    }
}
