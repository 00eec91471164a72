//! The calls in doubt: what is known of each, and the commands that settle it.

use std::fmt;
use std::time::SystemTime;

use jiff::Timestamp;
use serde_json::{Value, json};
use stepgraph_engine::Doubt;

use crate::terminal::text;

/// Not JSON, so that a command that is pasted without being completed changes nothing.
const REPLY_PLACEHOLDER: &str = "REPLY_AS_JSON";

/// `resume` is the command that resumes the run, if it has a journal.
pub(crate) fn to_json(doubt: &Doubt, resume: Option<&str>) -> Value {
    json!({
        "step": doubt.step.to_string(),
        "sent": doubt.sent.and_then(timestamp),
        "key": doubt.key,
        "request": doubt.request,
        "resumeCanSettle": doubt.resume_can_settle,
        "adopt": resume.map(|resume| adopt_command(doubt, resume)),
        "resend": resume.map(|resume| resend_command(doubt, resume)),
    })
}

/// The lines below `in doubt:`. Each starts with a newline.
pub(crate) fn write_details(
    out: &mut fmt::Formatter<'_>,
    doubt: &Doubt,
    resume: Option<&str>,
) -> fmt::Result {
    let first = resume.filter(|_| doubt.resume_can_settle);
    let first =
        first.map(|_| "a plain resume may settle it, using the call's idempotency key or lookup");
    let lines = [
        ("sent", doubt.sent.and_then(timestamp)),
        ("key", doubt.key.clone()),
        ("request", Some(doubt.request.clone())),
        ("try first", first.map(str::to_owned)),
        ("if it ran", resume.map(|run| adopt_command(doubt, run))),
        (
            "if it did not",
            resume.map(|run| resend_command(doubt, run)),
        ),
    ];
    lines.iter().try_for_each(|(label, value)| match value {
        Some(value) => write!(out, "\n    {label}: {}", text::escape_line(value)),
        None => Ok(()),
    })
}

/// In UTC, to the second.
pub(crate) fn timestamp(time: SystemTime) -> Option<String> {
    Some(format!("{:.0}", Timestamp::try_from(time).ok()?))
}

fn adopt_command(doubt: &Doubt, resume: &str) -> String {
    format!("{resume} --adopt '{}={REPLY_PLACEHOLDER}'", doubt.step)
}

fn resend_command(doubt: &Doubt, resume: &str) -> String {
    let step = doubt.step.to_string();
    format!("{resume} --resend={}", text::shell_quote(&step))
}
