//! Error reports, as text and as JSON.

use std::fmt::{self, Display};
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use stepgraph_engine::{Failure, Plan, Report, StepId};

use crate::error::{Error, RecoveryInfo};
use crate::terminal::{console, text};

const MOST_OTHER_FAILURES: usize = 10;
const RESEND: &str =
    "add --resend only once you know from the server that no call in doubt has taken effect";
const RESEND_ANSWERED: &str = "the call ran or may have, so a resume repeats this error; only \
    --resend sends it again, with --reload if you have corrected the envelope";

/// `failure`, with all that `report` adds to it.
pub(crate) fn from_report(
    failure: Failure,
    report: &Report,
    plan: &Plan,
    journal: Option<&Path>,
) -> Error {
    let describe = |&step: &StepId| (step, plan.describe(step));
    let mut recovery = RecoveryInfo {
        in_doubt: report.in_doubt.iter().map(describe).collect(),
        needs_resend: failure.needs_resend,
        files: report.files.clone(),
        resume: journal.map(resume_command),
        ..RecoveryInfo::default()
    };
    for other in &report.other_failures {
        match other.step.and_then(|step| recovery.in_doubt.get_mut(&step)) {
            // The message has the item's value, by which the user can look the job up.
            Some(words) => words.clone_from(&other.message),
            None => recovery.other_failures.push(other.clone()),
        }
    }
    let mut error = Error::from(failure);
    *error.recovery = recovery;
    error
}

/// Never with `--resend`, so that whoever runs it unread does not pay twice.
pub(crate) fn resume_command(journal: &Path) -> String {
    format!(
        "stepgraph resume {}",
        text::quoted(&journal.to_string_lossy())
    )
}

/// Prints the error on stderr and gives its exit code.
pub(crate) fn report(error: &Error) -> ExitCode {
    console::say(to_text(error));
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
        "files": recovery.files,
        "resume": recovery.resume,
    }})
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
            write!(out, "\n  job: {}", text::line(job))?;
        }
        if let Some(advice) = &failure.advice {
            write!(out, "\n  help: {}", text::line(advice))?;
        }
        write_recovery(&error.recovery, out)
    })
}

/// Each line starts with a newline, to follow the error's own.
fn write_recovery(recovery: &RecoveryInfo, out: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut line = |label, words: &str| write!(out, "\n  {label}: {}", text::line(words));
    for failure in recovery.other_failures.iter().take(MOST_OTHER_FAILURES) {
        match &failure.job_id {
            Some(job) => line("also", &format!("{failure} (job {job})"))?,
            None => line("also", &failure.message)?,
        }
    }
    if let more @ 1.. = recovery
        .other_failures
        .len()
        .saturating_sub(MOST_OTHER_FAILURES)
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
    let Some(command) = &recovery.resume else {
        return Ok(());
    };
    line("resume", command)?;
    if !recovery.withheld.is_empty() {
        line("add to it", &recovery.withheld.join(", "))?;
    }
    if !recovery.in_doubt.is_empty() {
        line("resend", RESEND)?;
    } else if recovery.needs_resend {
        line("resend", RESEND_ANSWERED)?;
    }
    Ok(())
}
