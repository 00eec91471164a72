//! What a run that stopped has left behind, and how to take it up again.

use std::fmt::{self, Display};
use std::path::Path;

use stepgraph_engine::{Failure, Plan, Report, StepId};

use crate::error::Error;
use crate::text;

const MOST_OTHER_FAILURES: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct Aftermath {
    other_failures: Vec<Failure>,
    /// Each call that may have run, with its description.
    pub(crate) in_doubt: Vec<(StepId, String)>,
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
    let mut error = Error::from(failure);
    if error.failure.advice.is_none() && !report.in_doubt.is_empty() {
        error = error
            .advise("ask the server whether each call in doubt has run before you send it again");
    }
    *error.aftermath = Aftermath {
        other_failures: report.other_failures.clone(),
        in_doubt: report.in_doubt.iter().map(describe).collect(),
        files: report.files.clone(),
        resume: journal.map(|journal| resume_command(journal, report)),
        withheld: Vec::new(),
    };
    error
}

pub(crate) fn resume_command(journal: &Path, report: &Report) -> String {
    let resend = report
        .failure
        .as_ref()
        .is_some_and(|failure| failure.needs_resend);
    let option = if resend { " --resend" } else { "" };
    format!(
        "stepgraph resume{option} {}",
        text::quoted(&journal.to_string_lossy())
    )
}

/// Each line starts with a newline, to follow the error's own.
impl Display for Aftermath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label, words: &str| write!(out, "\n  {label}: {}", text::line(words));
        let others = self
            .other_failures
            .iter()
            .filter(|failure| !self.is_in_doubt(failure));
        for failure in others.clone().take(MOST_OTHER_FAILURES) {
            match &failure.job_id {
                Some(job) => line("also", &format!("{failure} (job {job})"))?,
                None => line("also", &failure.message)?,
            }
        }
        if let more @ 1.. = others.skip(MOST_OTHER_FAILURES).count() {
            line("also", &format!("{more} more"))?;
        }
        for (_, call) in &self.in_doubt {
            line("in doubt", call)?;
        }
        match self.files.as_slice() {
            [] => {}
            [file] => line("saved", file)?,
            [first, rest @ ..] => line("saved", &format!("{first} and {} more", rest.len()))?,
        }
        if let Some(command) = &self.resume {
            line("resume", command)?;
            if !self.withheld.is_empty() {
                line("add to it", &self.withheld.join(", "))?;
            }
        }
        Ok(())
    }
}

impl Aftermath {
    fn is_in_doubt(&self, failure: &Failure) -> bool {
        (self.in_doubt.iter()).any(|(step, _)| Some(*step) == failure.step)
    }
}
