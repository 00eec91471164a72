//! What a row's results say of its latest run.

use serde::{Deserialize, Serialize};
use stepgraph_engine::{Failure, FailureKind, Report, RowOutcome, RowState};

use super::machines::{Action, Unresumable};
use crate::runner::invalid;

const NOT_SETTLED: &str = "; it was not settled: ";

/// How a row was left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowEnd {
    /// Its state.
    pub outcome: RowOutcome,
    /// The id of its latest job, if one is known.
    pub job_id: Option<String>,
    /// Why it is not done.
    pub error: Option<String>,
    /// The files that it has saved. With `None`, those of its earlier run stay.
    pub files: Option<Vec<String>>,
    /// What its run gave, as JSON.
    pub result: Option<String>,
}

impl From<RowOutcome> for RowEnd {
    fn from(outcome: RowOutcome) -> Self {
        Self {
            job_id: None,
            error: outcome.failure.as_ref().map(describe),
            files: None,
            result: None,
            outcome,
        }
    }
}

impl RowEnd {
    pub(super) fn of_report(
        report: &Report,
        action: &Action,
        earlier: Option<Self>,
        job_id: Option<String>,
    ) -> Self {
        let mut outcome = RowOutcome::of_report(report);
        let was = earlier.as_ref().map(|end| end.outcome.state);
        // A cancellation does not reopen a row that had ended, or take back its success.
        if let (Action::Cancel, Some(was)) = (action, was)
            && (was == RowState::Done || was == RowState::Failed && outcome.continues)
        {
            (outcome.state, outcome.continues) = (was, false);
        }
        let named = || report.failure.as_ref()?.job_id.clone();
        let has_succeeded = report.failure.is_none();
        Self {
            outcome,
            job_id: job_id.or_else(named),
            error: error_of(report, earlier.and_then(|end| end.error)),
            files: Some(report.files.clone()),
            result: has_succeeded.then(|| report.display_result().to_string()),
        }
    }

    /// This row after an attempt to continue it has failed.
    #[must_use]
    pub fn not_resumed(mut self, cause: Unresumable) -> Self {
        let failure = match cause {
            Unresumable::Refused(failure) => failure,
            Unresumable::Damaged(cause) => {
                (self.outcome.state, self.outcome.continues) = (RowState::Failed, false);
                invalid(format!("its journal cannot be replayed: {cause}"))
                    .advise("Collect its job by hand, or redo the row.")
            }
        };
        // The text of a doubt has what is needed to look its job up.
        let doubt = self
            .error
            .filter(|_| self.outcome.state == RowState::Unknown);
        self.error = Some(
            match doubt
                .as_deref()
                .and_then(|text| text.split(NOT_SETTLED).next())
            {
                Some(doubt) => format!("{doubt}{NOT_SETTLED}{}", describe(&failure)),
                None => describe(&failure),
            },
        );
        self.outcome.failure = Some(failure);
        self
    }
}

fn describe(failure: &Failure) -> String {
    match &failure.advice {
        Some(advice) if failure.step.is_none() => format!("{failure}. {advice}"),
        _ => failure.message.clone(),
    }
}

/// Why the row is not done, unless it was only stopped.
fn error_of(report: &Report, earlier: Option<String>) -> Option<String> {
    if let Some(doubt) = report.doubts.first() {
        let failures = report.failure.iter().chain(&report.other_failures);
        let mut own = failures.filter(|failure| failure.step == Some(doubt.step));
        let message = own
            .next_back()
            .map_or("a call may have run", |f| &f.message);
        let key = doubt
            .key
            .as_ref()
            .map(|key| format!(", with the key {key}"));
        return Some(format!(
            "{message} ({}{})",
            doubt.request,
            key.unwrap_or_default()
        ));
    }
    match report
        .failure
        .as_ref()
        .map(|failure| (failure, failure.kind))
    {
        None if report.is_resumable() => report.other_failures.first().map(describe),
        Some((_, FailureKind::Cancelled)) if !report.jobs.is_empty() => {
            let refused = (report.other_failures.iter())
                .rfind(|failure| failure.message.contains("could not be cancelled"));
            let no_way = || "its job was not cancelled, since no poll has a `cancel` for it".into();
            Some(refused.map(describe).or(earlier).unwrap_or_else(no_way))
        }
        None
        | Some((_, FailureKind::Cancelled | FailureKind::Pending | FailureKind::Interrupted(_))) => {
            None
        }
        Some((failure, _)) => Some(describe(failure)),
    }
}
