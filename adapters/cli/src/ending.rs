//! What a run that stopped has left behind, and how to take it up again.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::Path;

use stepgraph_engine::{Failure, Plan, Report, StepId};

use crate::error::Error;
use crate::text;

const MOST_OTHER_FAILURES: usize = 10;
const RESEND: &str =
    "add --resend only once you know from the server that no call in doubt has taken effect";
const RESEND_ANSWERED: &str = "the call ran or may have, so a resume repeats this error; only \
    --resend sends it again, with --reload if you have corrected the envelope";

#[derive(Debug, Default)]
pub(crate) struct Aftermath {
    other_failures: Vec<Failure>,
    /// Each call that may have run, in words that tell which it was.
    pub(crate) in_doubt: BTreeMap<StepId, String>,
    needs_resend: bool,
    pub(crate) files: Vec<String>,
    pub(crate) resume: Option<String>,
    /// The options that a resume needs and the journal does not hold.
    pub(crate) withheld: Vec<String>,
}

/// `failure`, with all that `report` adds to it.
pub(crate) fn error(
    failure: Failure,
    report: &Report,
    plan: &Plan,
    journal: Option<&Path>,
) -> Error {
    let describe = |&step: &StepId| (step, plan.describe(step));
    let mut aftermath = Aftermath {
        in_doubt: report.in_doubt.iter().map(describe).collect(),
        needs_resend: failure.needs_resend,
        files: report.files.clone(),
        resume: journal.map(resume_command),
        ..Aftermath::default()
    };
    for other in &report.other_failures {
        match other
            .step
            .and_then(|step| aftermath.in_doubt.get_mut(&step))
        {
            // The message has the item's value, by which the user can look the job up.
            Some(words) => words.clone_from(&other.message),
            None => aftermath.other_failures.push(other.clone()),
        }
    }
    let mut error = Error::from(failure);
    *error.aftermath = aftermath;
    error
}

/// Never with `--resend`, so that whoever runs it unread does not pay twice.
pub(crate) fn resume_command(journal: &Path) -> String {
    format!(
        "stepgraph resume {}",
        text::quoted(&journal.to_string_lossy())
    )
}

/// Each line starts with a newline, to follow the error's own.
impl Display for Aftermath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label, words: &str| write!(out, "\n  {label}: {}", text::line(words));
        for failure in self.other_failures.iter().take(MOST_OTHER_FAILURES) {
            match &failure.job_id {
                Some(job) => line("also", &format!("{failure} (job {job})"))?,
                None => line("also", &failure.message)?,
            }
        }
        if let more @ 1.. = self
            .other_failures
            .len()
            .saturating_sub(MOST_OTHER_FAILURES)
        {
            line("also", &format!("{more} more"))?;
        }
        for call in self.in_doubt.values() {
            line("in doubt", call)?;
        }
        match self.files.as_slice() {
            [] => {}
            [file] => line("saved", file)?,
            [first, rest @ ..] => line("saved", &format!("{first} and {} more", rest.len()))?,
        }
        let Some(command) = &self.resume else {
            return Ok(());
        };
        line("resume", command)?;
        if !self.withheld.is_empty() {
            line("add to it", &self.withheld.join(", "))?;
        }
        if !self.in_doubt.is_empty() {
            line("resend", RESEND)?;
        } else if self.needs_resend {
            line("resend", RESEND_ANSWERED)?;
        }
        Ok(())
    }
}
