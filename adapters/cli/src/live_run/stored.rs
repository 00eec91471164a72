//! Finding a run by what the user calls it, and saying what state it is in.

use std::path::{Path, PathBuf};

use stepgraph_engine::{FailureKind, Report, RunStatus, StepState};
use stepgraph_live::{JournalStore, RunSnapshot};

use crate::input;

/// A run as the argument RUN names it.
pub(crate) struct Located {
    pub(crate) journal: PathBuf,
    /// Its id in the store, else its journal's path.
    pub(crate) id: String,
}

/// A file wins over an id. What is neither is taken for a path, and fails when it is opened.
/// A sheet stands for its ledger.
pub(crate) fn locate(run: &Path) -> Located {
    let ledger = run.with_extension("stepgraph");
    let run = if input::is_sheet(run) && ledger.is_file() {
        &ledger
    } else {
        run
    };
    let id = run.to_str().filter(|_| !run.is_file());
    let entry = id.and_then(|id| JournalStore::for_user()?.get(id));
    Located {
        journal: entry.map_or_else(|| run.into(), |entry| entry.path().into()),
        id: run.to_string_lossy().into_owned(),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RunState {
    Running,
    Succeeded,
    /// It succeeded under `onError: continue`, and a resume has work to do.
    Incomplete,
    Ended(FailureKind),
    /// Its journal stops before the end.
    Crashed,
}

impl RunState {
    pub(crate) fn of_snapshot(run: &RunSnapshot, status: &RunStatus) -> Self {
        match run.is_running() {
            true => Self::Running,
            false => Self::of_stopped(run.report(), status),
        }
    }

    pub(crate) fn of_stopped(report: Option<&Report>, status: &RunStatus) -> Self {
        let has_cancelled_job =
            (status.steps.iter()).any(|step| step.state == StepState::Cancelled);
        match report.map(|report| (&report.failure, report.is_resumable())) {
            Some((None, false)) => Self::Succeeded,
            _ if has_cancelled_job => Self::Ended(FailureKind::Cancelled),
            Some((None, true)) => Self::Incomplete,
            Some((Some(failure), _)) => Self::Ended(failure.kind),
            None => Self::Crashed,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Incomplete => "incomplete",
            Self::Crashed => "crashed",
            Self::Ended(
                kind @ (FailureKind::Pending
                | FailureKind::Cancelled
                | FailureKind::Unknown
                | FailureKind::Timeout
                | FailureKind::Interrupted(_)),
            ) => kind.name(),
            Self::Ended(_) => "failed",
        }
    }
}
