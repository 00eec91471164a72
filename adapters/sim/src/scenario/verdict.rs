//! Whether a scenario held.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use stepgraph_engine::{Failure, Job, RowState};
use stepgraph_schema::printable;

use super::expect::Difference;
use crate::batch::{Batch, BatchRun, exit_code};
use crate::timeline::Seconds;
use crate::{Run, SimError, Traffic};

/// The most differences that are shown, and the most lines of a batch's errors.
const MAX_SHOWN: usize = 20;

/// What a user of the command line would have seen of a run.
#[derive(Clone, Debug, Default)]
pub(super) struct Outcome {
    pub(super) exit: u8,
    pub(super) elapsed: Duration,
    pub(super) result: Option<Value>,
    pub(super) files: Vec<String>,
    pub(super) jobs: Vec<String>,
    pub(super) cancelled: Vec<String>,
    pub(super) error: Option<String>,
    pub(super) traffic: Traffic,
    /// The key and the state of each row of a batch.
    pub(super) rows: Vec<(String, RowState)>,
}

impl Outcome {
    /// The command did not get as far as a request.
    pub(super) fn refused(exit: u8, error: String) -> Self {
        Self {
            exit,
            error: Some(error),
            ..Self::default()
        }
    }

    pub(super) fn of(run: Result<Run, SimError>) -> Result<Self, SimError> {
        match run {
            Ok(Run { report, traffic }) => Ok(Self {
                exit: report.exit_code(),
                elapsed: report.elapsed,
                error: report.failure.as_ref().map(format_failure),
                result: Some(report.result),
                files: report.files,
                jobs: job_ids(&report.jobs),
                cancelled: job_ids(&report.cancelled),
                traffic,
                rows: Vec::new(),
            }),
            Err(SimError::Invalid(failure)) => Ok(Self::refused(
                failure.kind.exit_code(),
                format_failure(&failure),
            )),
            Err(error) => Err(error),
        }
    }

    /// The files, jobs, results and errors of all rows, in the sheet's order.
    pub(super) fn of_batch(batch: &Batch, mut run: BatchRun) -> Self {
        let mut all = Self {
            elapsed: run.elapsed,
            traffic: run.traffic,
            ..Self::default()
        };
        let (mut results, mut errors) = (
            Vec::new(),
            Vec::from_iter(run.halt.iter().map(format_failure)),
        );
        for (index, row) in batch.rows.iter().enumerate() {
            let (outcome, report) = run.rows.remove(&index).unzip();
            let state = outcome
                .as_ref()
                .map_or(RowState::Pending, |outcome| outcome.state);
            all.rows.push((row.key.clone(), state));
            let failure = outcome.and_then(|outcome| outcome.failure);
            errors.extend(
                failure.map(|failure| format!("row {}: {}", row.key, format_failure(&failure))),
            );
            let result = report.flatten().map(|report| {
                all.files.extend(report.files);
                all.jobs.extend(job_ids(&report.jobs));
                all.cancelled.extend(job_ids(&report.cancelled));
                report.result
            });
            results.push(
                result
                    .filter(|_| state == RowState::Done)
                    .unwrap_or_default(),
            );
        }
        all.exit = exit_code(run.halt.as_ref(), all.rows.iter().map(|(_, state)| *state));
        all.result = Some(results.into());
        all.error = (!errors.is_empty()).then(|| errors.join("\n"));
        all
    }

    pub(super) fn rows_in(&self, state: RowState) -> usize {
        self.rows.iter().filter(|(_, own)| *own == state).count()
    }
}

/// A job without an id goes by its step.
pub(super) fn job_ids(jobs: &[Job]) -> Vec<String> {
    let id = |job: &Job| {
        job.id
            .clone()
            .unwrap_or_else(|| format!("step {}", job.step))
    };
    jobs.iter().map(id).collect()
}

fn format_failure(failure: &Failure) -> String {
    let mut words = format!("error: {}", failure.message);
    for (label, text) in [("job", &failure.job_id), ("help", &failure.advice)] {
        words.extend(text.iter().map(|text| format!("\n  {label}: {text}")));
    }
    words
}

/// The outcome of [`Scenario::check`](crate::Scenario::check).
///
/// `Display` says how the run ended, and then puts expected beside actual.
#[derive(Clone, Debug)]
#[must_use]
pub struct Verdict {
    pub(super) outcome: Result<Outcome, SimError>,
    pub(super) differences: Vec<Difference>,
}

impl Verdict {
    /// Whether the run met every expectation.
    pub fn passed(&self) -> bool {
        self.outcome.is_ok() && self.differences.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match &self.outcome {
            Ok(outcome) => outcome,
            Err(error) => return write!(out, "no outcome\n{}", printable(&error.to_string())),
        };
        write!(out, "exit {} at {}", outcome.exit, Seconds(outcome.elapsed))?;
        let counts = RowState::ALL
            .iter()
            .map(|state| (outcome.rows_in(*state), state.name()));
        for (count, state) in counts.filter(|(count, _)| *count > 0) {
            write!(out, ", {count} {state}")?;
        }
        if let Traffic {
            refused: refused @ 1..,
            requests,
            ..
        } = outcome.traffic
        {
            write!(out, "; {refused} of {requests} requests refused")?;
        }
        for difference in self.differences.iter().take(MAX_SHOWN) {
            write!(out, "\n{difference}")?;
        }
        if self.differences.len() > MAX_SHOWN {
            write!(out, "\nand {} more", self.differences.len() - MAX_SHOWN)?;
        }
        let error = outcome.error.iter().filter(|_| !self.passed());
        let most = if outcome.rows.is_empty() {
            usize::MAX
        } else {
            MAX_SHOWN
        };
        for line in error.flat_map(|error| error.trim_end().lines()).take(most) {
            write!(out, "\n{}", printable(line))?;
        }
        Ok(())
    }
}
