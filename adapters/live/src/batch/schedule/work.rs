//! What one row gets.

use std::io::Cursor;

use rusqlite::Connection;
use stepgraph_engine::{Recording, Replayed, RowStart, RowState};

use crate::batch::ledger::{LedgerResult, RowProgress, read_journal};
use crate::batch::{Action, BatchOptions};

/// One row that is to be run.
#[derive(Debug)]
pub(in crate::batch) struct Work {
    /// Its place in the sheet, unless it has left it.
    pub(in crate::batch) index: Option<usize>,
    /// `None` for a row of which the ledger has nothing that matters.
    pub(in crate::batch) stored: Option<Box<StoredRow>>,
    pub(in crate::batch) action: Action,
}

#[derive(Debug)]
pub(in crate::batch) struct StoredRow {
    pub(in crate::batch) key: String,
    pub(in crate::batch) progress: RowProgress,
    pub(in crate::batch) is_changed: bool,
}

impl Work {
    pub(super) fn new_row(index: Option<usize>) -> Self {
        Self {
            index,
            stored: None,
            action: Action::Start,
        }
    }

    pub(in crate::batch) fn start_kind(&self) -> RowStart {
        let state = self.stored.as_ref().map(|row| row.progress.outcome.state);
        match (&self.action, state) {
            (Action::Start | Action::Retry, _) => RowStart::New,
            (Action::Continue | Action::Cancel, Some(RowState::Unknown)) => RowStart::InDoubt,
            _ => RowStart::Open,
        }
    }
}

impl StoredRow {
    /// What a batch does with it unless it is to be redone.
    pub(super) fn action(&self, is_in_sheet: bool, options: &BatchOptions) -> Option<Action> {
        let Self { key, progress, .. } = self;
        let outcome = &progress.outcome;
        let is_settled_by_hand = matches!(outcome.state, RowState::Unknown | RowState::Failed);
        let is_retried = options.retry_failed || options.resend.contains(key);
        Some(match outcome.state {
            RowState::Pending => Action::Start,
            RowState::Running => Action::Continue,
            _ if is_settled_by_hand && let Some(reply) = options.adopt.get(key) => {
                Action::Adopt(Box::new(reply.clone()))
            }
            RowState::Unknown if options.resend.contains(key) => Action::Resend,
            RowState::Unknown if outcome.continues && is_in_sheet => Action::Continue,
            // A corrected row starts over, unless that would abandon a job.
            RowState::Failed if is_retried && !outcome.has_open_job && self.is_changed => {
                Action::Start
            }
            RowState::Failed if is_retried && !outcome.has_started => Action::Start,
            RowState::Failed if is_retried => Action::Retry,
            // It has passed over a failed step, under `onError: continue`.
            RowState::Done if options.retry_failed && progress.error.is_some() => Action::Retry,
            _ => return None,
        })
    }

    /// Its latest run, if that has a journal which replays.
    pub(super) fn replay(&self, connection: &Connection) -> LedgerResult<Option<Replayed>> {
        let Some(run) = self.progress.run else {
            return Ok(None);
        };
        let journal = read_journal(connection, run)?;
        Ok(
            (Recording::read(Cursor::new(&journal)).and_then(|run| run.replay_low_memory(false)))
                .ok(),
        )
    }

    /// Whether `run` failed at a submit that the server answered.
    pub(super) fn was_answered(&self, run: &Replayed) -> bool {
        let report = run.report().filter(|report| report.failure.is_some());
        report.is_some_and(|report| {
            let mut failures = report.failure.iter().chain(&report.other_failures);
            failures.any(|failure| failure.needs_resend)
                || report.sent && !self.progress.outcome.has_started
        })
    }
}

/// Whether `run` has more to show than one failed job, so that starting over would pay again.
pub(super) fn has_finished_work(run: &Replayed) -> bool {
    let steps = run.status().steps;
    let mut jobs = steps.iter().filter_map(|step| step.job_id.as_deref());
    let first = jobs.next();
    steps.iter().any(|step| step.file.is_some()) || jobs.any(|job| Some(job) != first)
}
