//! Errors and what a run has left behind, as text and as JSON.

use std::fmt::{self, Display};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{Job, Plan, Report, StepId};
use stepgraph_live::EndedRun;

use crate::error::{Error, RecoveryInfo};
use crate::terminal::{console, text};

const MAX_OTHER_FAILURES: usize = 10;
const RESEND: &str =
    "add --resend only once you know from the server that no call in doubt has taken effect";
const RESEND_ANSWERED: &str = "the call ran or may have, so a resume repeats this error; only \
    --resend sends it again, with --reload if you have corrected the envelope";

pub(crate) fn recovery_info(ended: &EndedRun, plan: &Plan) -> RecoveryInfo {
    let report = ended.report();
    let describe = |&step: &StepId| (step, plan.describe(step));
    let mut recovery = RecoveryInfo {
        in_doubt: report.in_doubt.iter().map(describe).collect(),
        jobs: (report.jobs.iter())
            .map(|job| (job.clone(), plan.describe(job.step)))
            .collect(),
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

/// Never with `--resend`, so that running it without reading it cannot pay twice.
pub(crate) fn resume_command(journal: &Path) -> String {
    format!(
        "stepgraph resume {}",
        text::shell_quote(&journal.to_string_lossy())
    )
}

/// Prints the error on stderr and gives its exit code.
pub(crate) fn report(error: &Error) -> ExitCode {
    console::message(to_text(error));
    error.failure.kind.exit_code().into()
}

/// Also prints the error on stdout, if that is where a program expects JSON.
pub(crate) fn echo_json_if(as_json: bool, error: Error) -> Error {
    if as_json {
        // The error is still reported on stderr.
        let _ = console::print(super::pretty(&to_json(&error)));
    }
    error
}

pub(crate) fn to_json(error: &Error) -> Value {
    let (failure, recovery) = (&error.failure, &error.recovery);
    let in_doubt = recovery.in_doubt.keys().map(StepId::to_string);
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
    }})
}

pub(crate) fn jobs_to_json(recovery: &RecoveryInfo) -> Value {
    let jobs = recovery.jobs.iter();
    jobs.map(|(job, _)| json!({"step": job.step.to_string(), "jobId": job.id}))
        .collect()
}

/// The warning for a run that succeeded under `onError: continue`, if it left work undone.
pub(crate) fn unfinished_warning(report: &Report, recovery: &RecoveryInfo) -> Option<String> {
    let summary = match recovery.jobs.len() {
        0 if !report.is_resumable() || recovery.resume.is_none() => return None,
        0 => "some steps failed, and a resume can try them again".to_owned(),
        1 => "1 job was started but not collected".to_owned(),
        count => format!("{count} jobs were started but not collected"),
    };
    let jobs = fmt::from_fn(|out| {
        let mut jobs = recovery.jobs.iter();
        jobs.try_for_each(|(job, call)| write_job(out, job, call))
    });
    Some(format!(
        "warning: {summary}{jobs}{}",
        resume_lines(recovery)
    ))
}

pub(crate) fn to_text(error: &Error) -> impl Display {
    fmt::from_fn(|out| {
        let failure = &error.failure;
        if error.rendered {
            out.write_str(&failure.message)?;
        } else {
            // The margin keeps a server's text from being mistaken for a line of ours.
            let message = failure.message.trim_end().replace('\n', "\n  | ");
            write!(out, "error: {message}")?;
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
    for (job, call) in recovery.jobs.iter().filter(|(job, _)| !is_on_job_line(job)) {
        write_job(out, job, call)?;
    }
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
    for call in recovery.in_doubt.values() {
        line("in doubt", call)?;
    }
    match recovery.files.as_slice() {
        [] => {}
        [file] => line("saved", file)?,
        [first, rest @ ..] => line("saved", &format!("{first} and {} more", rest.len()))?,
    }
    Ok(())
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

fn write_job(out: &mut fmt::Formatter<'_>, job: &Job, call: &str) -> fmt::Result {
    let description = match &job.id {
        Some(id) => format!("job {id}, from {call}"),
        None => format!("the job of {call}"),
    };
    write_line(out, "uncollected", &description)
}

fn write_line(out: &mut fmt::Formatter<'_>, label: &str, value: &str) -> fmt::Result {
    write!(out, "\n  {label}: {}", text::escape_line(value))
}
