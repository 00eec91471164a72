//! Errors and what a run has left behind, as text and as JSON.

use std::fmt::{self, Display};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{FailureKind, Job, Plan, Report, StepId};
use stepgraph_live::EndedRun;

use super::doubts;
use crate::error::{Error, RecoveryInfo};
use crate::terminal::{console, text};

const MAX_OTHER_FAILURES: usize = 10;
/// `status` shows them all.
const MAX_DETAILED_DOUBTS: usize = 3;
const MAX_NAMED_DOUBTS: usize = 20;
const RESEND: &str =
    "add --resend only once you know from the server that no call in doubt has taken effect";
const RESEND_ANSWERED: &str = "the call may have had an effect, so a resume only repeats this \
    error; add --resend to send it again, and --reload if you have corrected the envelope";

pub(crate) fn recovery_info(ended: &EndedRun, plan: &Plan) -> RecoveryInfo {
    let report = ended.report();
    let describe = |&step: &StepId| (step, plan.describe(step));
    let with_call = |job: &Job| (job.clone(), plan.describe(job.step));
    let mut recovery = RecoveryInfo {
        in_doubt: report.in_doubt.iter().map(describe).collect(),
        doubts: report.doubts.clone(),
        jobs: report.jobs.iter().map(with_call).collect(),
        cancelled: report.cancelled.iter().map(with_call).collect(),
        run_id: run_id(ended.id(), ended.journal_path()),
        needs_resend: (report.failure.as_ref()).is_some_and(|failure| failure.needs_resend),
        files: report.files.clone(),
        resume: ended.journal_path().map(resume_command),
        ..RecoveryInfo::default()
    };
    for other in &report.other_failures {
        match other.step.and_then(|step| recovery.in_doubt.get_mut(&step)) {
            // The message has the item's value, by which the user can look the job up.
            Some(description) => description.clone_from(&other.message),
            None => recovery.other_failures.push(other.clone()),
        }
    }
    recovery
}

/// A run outside the store is known by its journal's path.
pub(crate) fn run_id(id: Option<&str>, journal: Option<&Path>) -> Option<String> {
    let path = || Some(journal?.to_string_lossy().into_owned());
    id.map(str::to_owned).or_else(path)
}

/// Never with `--resend`, so that running it without reading it cannot pay twice.
pub(crate) fn resume_command(journal: &Path) -> String {
    format!(
        "stepgraph resume {}",
        text::shell_quote(&journal.to_string_lossy())
    )
}

/// Prints the error on stderr and gives its exit code.
pub(crate) fn report(error: &Error) -> ExitCode {
    if console::prints_events() {
        console::event("error", [("error", to_json(error)["error"].take())]);
    } else {
        console::message(to_text(error));
    }
    error.failure.kind.exit_code().into()
}

/// Also prints the error on stdout, if that is where a program expects JSON. A run that
/// has detached always does.
pub(crate) fn echo_json_if(as_json: bool, error: Error) -> Error {
    if as_json || error.failure.kind == FailureKind::Pending {
        // The error is still reported on stderr.
        let _ = console::print(super::pretty(&to_json(&error)));
    }
    error
}

pub(crate) fn to_json(error: &Error) -> Value {
    let (failure, recovery) = (&error.failure, &error.recovery);
    let in_doubt = recovery.in_doubt.keys().map(StepId::to_string);
    let doubts = recovery.doubts.iter();
    let doubts = doubts.map(|doubt| doubts::to_json(doubt, recovery.resume.as_deref()));
    json!({"error": {
        "kind": failure.kind.name(),
        "message": failure.message.trim_start_matches("error: "),
        "step": failure.step.map(StepId::index),
        "item": failure.step.and_then(StepId::item),
        "jobId": failure.job_id,
        "advice": failure.advice,
        "inDoubt": in_doubt.collect::<Value>(),
        "jobs": jobs_to_json(recovery),
        "files": recovery.files,
        "resume": recovery.resume,
        "runId": recovery.run_id,
        "doubts": doubts.collect::<Value>(),
        "cancelled": job_list(recovery.cancelled.iter().map(|(job, _)| job)),
    }})
}

pub(crate) fn jobs_to_json(recovery: &RecoveryInfo) -> Value {
    job_list(recovery.jobs.iter().map(|(job, _)| job))
}

pub(crate) fn job_list<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Value {
    jobs.into_iter()
        .map(|job| json!({"step": job.step.to_string(), "jobId": job.id}))
        .collect()
}

/// The warning for a run that succeeded under `onError: continue`, if it left work undone.
pub(crate) fn unfinished_warning(report: &Report, recovery: &RecoveryInfo) -> Option<String> {
    let summary = match recovery.jobs.len() {
        0 if !recovery.cancelled.is_empty() => "some jobs were cancelled".to_owned(),
        0 if !report.is_resumable() || recovery.resume.is_none() => return None,
        0 => "some steps failed, and a resume can try them again".to_owned(),
        1 => "1 job was started but not collected".to_owned(),
        count => format!("{count} jobs were started but not collected"),
    };
    let jobs = fmt::from_fn(|out| {
        write_jobs(out, "uncollected", &recovery.jobs)?;
        write_jobs(out, "cancelled", &recovery.cancelled)?;
        match report.is_resumable() {
            true => resume_lines(recovery).fmt(out),
            false => Ok(()),
        }
    });
    Some(format!("warning: {summary}{jobs}"))
}

pub(crate) fn to_text(error: &Error) -> impl Display {
    fmt::from_fn(|out| {
        let failure = &error.failure;
        if error.rendered {
            out.write_str(&failure.message)?;
        } else {
            // The margin keeps a server's text from being mistaken for a line of ours.
            let message = failure.message.trim_end().replace('\n', "\n  | ");
            match failure.kind {
                FailureKind::Pending => write!(out, "pending: {message}")?,
                _ => write!(out, "error: {message}")?,
            }
        }
        if let Some(job) = &failure.job_id {
            write!(out, "\n  job: {}", text::escape_line(job))?;
        }
        if let Some(advice) = &failure.advice {
            write!(out, "\n  help: {}", text::escape_line(advice))?;
        }
        write_leftovers(error, out)?;
        resume_lines(&error.recovery).fmt(out)
    })
}

/// Each line starts with a newline, to follow the error's own.
fn write_leftovers(error: &Error, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let recovery = &error.recovery;
    let is_on_job_line = |job: &Job| job.id.is_some() && job.id == error.failure.job_id;
    let others = recovery.jobs.iter().filter(|(job, _)| !is_on_job_line(job));
    write_jobs(out, "uncollected", others)?;
    write_jobs(out, "cancelled", &recovery.cancelled)?;
    let mut line = |label, value: &str| write_line(out, label, value);
    for failure in recovery.other_failures.iter().take(MAX_OTHER_FAILURES) {
        match &failure.job_id {
            Some(job) => line("also", &format!("{failure} (job {job})"))?,
            None => line("also", &failure.message)?,
        }
    }
    if let more @ 1.. = recovery
        .other_failures
        .len()
        .saturating_sub(MAX_OTHER_FAILURES)
    {
        line("also", &format!("{more} more"))?;
    }
    write_doubts(recovery, out)?;
    let mut line = |label, value: &str| write_line(out, label, value);
    match recovery.files.as_slice() {
        [] => {}
        [file] => line("saved", file)?,
        [first, rest @ ..] => line("saved", &format!("{first} and {} more", rest.len()))?,
    }
    Ok(())
}

/// Without a journal this is the only record, so nothing is left out.
fn write_doubts(recovery: &RecoveryInfo, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (detailed, named) = match recovery.run_id {
        Some(_) => (MAX_DETAILED_DOUBTS, MAX_NAMED_DOUBTS),
        None => (usize::MAX, usize::MAX),
    };
    for (place, doubt) in recovery.doubts.iter().take(named).enumerate() {
        let call = recovery.in_doubt.get(&doubt.step);
        write_line(out, "in doubt", call.unwrap_or(&doubt.request))?;
        if place < detailed {
            doubts::write_details(out, doubt, recovery.resume.as_deref())?;
        }
    }
    match (&recovery.run_id, recovery.doubts.len()) {
        (Some(id), count) if count > detailed => {
            let label = format!("all {count} calls in doubt, in full");
            write_line(out, &label, &command_for("status", id))
        }
        _ => Ok(()),
    }
}

/// The subcommand with the run as its argument, quoted for a shell.
pub(crate) fn command_for(subcommand: &str, run: &str) -> String {
    format!("stepgraph {subcommand} {}", run_argument(run))
}

/// `run` as it is typed after a subcommand.
pub(crate) fn run_argument(run: &str) -> String {
    let separator = if run.starts_with('-') { "-- " } else { "" };
    format!("{separator}{}", text::shell_quote(run))
}

/// The command that resumes the run, and what it needs. Each line starts with a newline.
pub(crate) fn resume_lines(recovery: &RecoveryInfo) -> impl Display {
    fmt::from_fn(|out| {
        let Some(command) = &recovery.resume else {
            return Ok(());
        };
        write_line(out, "resume", command)?;
        if !recovery.options_to_repeat.is_empty() {
            write_line(out, "add to it", &recovery.options_to_repeat.join(", "))?;
        }
        if !recovery.in_doubt.is_empty() {
            write_line(out, "resend", RESEND)?;
        } else if recovery.needs_resend {
            write_line(out, "resend", RESEND_ANSWERED)?;
        }
        Ok(())
    })
}

fn write_jobs<'a>(
    out: &mut fmt::Formatter<'_>,
    label: &str,
    jobs: impl IntoIterator<Item = &'a (Job, String)>,
) -> fmt::Result {
    let mut jobs = jobs.into_iter();
    jobs.try_for_each(|(job, call)| write_line(out, label, &describe_job(job, call)))
}

/// `call` describes the step that started the job.
pub(crate) fn describe_job(job: &Job, call: &str) -> String {
    match &job.id {
        Some(id) => format!("job {id}, from {call}"),
        None => format!("the job of {call}"),
    }
}

fn write_line(out: &mut fmt::Formatter<'_>, label: &str, value: &str) -> fmt::Result {
    write!(out, "\n  {label}: {}", text::escape_line(value))
}
