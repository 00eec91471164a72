//! What the end of a run means for its row.

use serde::{Deserialize, Serialize};

use super::stored;
use crate::report::FailureOrigin;
use crate::{Doubt, Failure, FailureKind, Report, RunStatus, StepState, StepStatus};

/// Where a row of a batch stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum RowState {
    /// Its run succeeded.
    Done,
    /// Its run failed, and is not tried again unasked.
    Failed,
    /// It has begun and not ended. The batch continues it.
    Running,
    /// One of its calls may or may not have run.
    Unknown,
    /// Nothing has been started for it.
    Pending,
    /// It was started with other flags than the sheet now gives it.
    Changed,
    /// Its job was cancelled.
    Cancelled,
}

impl RowState {
    /// Every state, in the order of a summary.
    pub const ALL: &[Self] = &[
        Self::Done,
        Self::Running,
        Self::Pending,
        Self::Failed,
        Self::Unknown,
        Self::Changed,
        Self::Cancelled,
    ];

    /// Its name in the command line's output and in a ledger.
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Running => "running",
            Self::Unknown => "unknown",
            Self::Pending => "pending",
            Self::Changed => "changed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// How a row's run was left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowOutcome {
    /// Never [`RowState::Changed`], which only the sheet can tell.
    #[serde(with = "stored::State")]
    pub state: RowState,
    /// A job of it may be on the server, uncollected.
    pub has_open_job: bool,
    /// The next batch resumes it without being asked.
    pub continues: bool,
    /// Some call of it has run or may have. Otherwise a new run can take its place.
    pub has_started: bool,
    /// What ended it.
    #[serde(with = "stored::failure")]
    pub failure: Option<Failure>,
}

impl RowOutcome {
    /// A row that has never run.
    pub const PENDING: Self = Self {
        state: RowState::Pending,
        has_open_job: false,
        continues: false,
        has_started: false,
        failure: None,
    };

    /// A row that has begun, and of which no more is known.
    pub const RUNNING: Self = Self {
        state: RowState::Running,
        has_open_job: true,
        continues: true,
        has_started: true,
        failure: None,
    };

    /// The outcome of a run that ended with `report`.
    pub fn of_report(report: &Report) -> Self {
        let has_jobs = !report.jobs.is_empty();
        let state = match &report.failure {
            _ if !report.doubts.is_empty() => RowState::Unknown,
            None => RowState::Done,
            Some(failure) => {
                let is_unfinished = failure.affects_every_row()
                    || matches!(
                        failure.kind,
                        FailureKind::Pending | FailureKind::Timeout | FailureKind::Cancelled
                    );
                let is_cancelled =
                    failure.kind == FailureKind::Cancelled || !report.cancelled.is_empty();
                match is_unfinished {
                    false => RowState::Failed,
                    true if !report.has_started => RowState::Pending,
                    true if is_cancelled && !has_jobs => RowState::Cancelled,
                    true => RowState::Running,
                }
            }
        };
        Self {
            has_started: report.has_started,
            failure: report.failure.clone(),
            ..Self::new(state, has_jobs, &report.doubts)
        }
    }

    /// The outcome of a run whose process was killed.
    pub fn of_crash(status: &RunStatus) -> Self {
        let is_untouched = |step: &StepStatus| {
            matches!(
                step.state,
                StepState::Pending | StepState::Running | StepState::Skipped
            )
        };
        let has_started = !status.jobs.is_empty() || !status.steps.iter().all(is_untouched);
        let state = match status.doubts.is_empty() {
            false => RowState::Unknown,
            true if has_started => RowState::Running,
            true => RowState::Pending,
        };
        Self {
            has_started: state != RowState::Pending,
            ..Self::new(state, !status.jobs.is_empty(), &status.doubts)
        }
    }

    /// The outcome of a row whose run could not begin.
    pub fn unstarted(failure: Failure) -> Self {
        Self {
            has_started: false,
            failure: Some(failure),
            ..Self::new(RowState::Failed, false, &[])
        }
    }

    fn new(state: RowState, has_jobs: bool, doubts: &[Doubt]) -> Self {
        let can_settle = doubts.iter().any(|doubt| doubt.resume_can_settle);
        Self {
            state,
            has_open_job: has_jobs || !doubts.is_empty(),
            continues: match state {
                RowState::Running => true,
                RowState::Unknown => can_settle || has_jobs,
                _ => false,
            },
            has_started: true,
            failure: None,
        }
    }
}

impl Failure {
    /// It is no fault of its row: a signal, the account or the disk would stop the others too.
    pub(super) fn affects_every_row(&self) -> bool {
        matches!(self.kind, FailureKind::Interrupted(_) | FailureKind::Auth)
            || self.http_status == Some(402)
            || self.origin == FailureOrigin::Local
    }
}
