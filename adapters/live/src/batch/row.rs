//! Runs one row of a local batch, with its journal in the ledger.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stepgraph_engine::{
    Failure, FailureKind, Machine, Notice, Request, RowOutcome, RowState, Signal,
};

use super::end::RowEnd;
use super::ledger::{Change, RunId, Writer, shown_state};
use super::machines::{Action, Unresumable};
use super::run::{RowHost, RowRun};
use super::schedule::{EarlierOutputs, StoredRow, Work};
use super::sheet::SheetRows;
use super::{BatchNotice, Observer};
use crate::Runner;

pub(super) type SharedSignal<'a> = Shared<BoxFuture<'a, Signal>>;

/// What the rows of one batch share.
pub(super) struct RowRunner<'a, 'o> {
    pub(super) runner: &'a Runner,
    pub(super) sheet: &'a SheetRows<'a>,
    pub(super) writer: &'a Writer,
    pub(super) next_run: AtomicI64,
    pub(super) earlier_outputs: EarlierOutputs,
    pub(super) drain: SharedSignal<'a>,
    pub(super) stop: SharedSignal<'a>,
    pub(super) tally: Mutex<Tally<'o>>,
}

pub(super) struct Tally<'a> {
    pub(super) counts: BTreeMap<RowState, usize>,
    /// The rows that were removed from the sheet, and were run all the same.
    pub(super) removed_rows: Vec<String>,
    pub(super) observer: Observer<'a>,
}

/// A row between its start and its end.
struct OpenRow<'r, 'a, 'o> {
    rows: &'r RowRunner<'a, 'o>,
    key: &'r str,
    run: RunId,
    is_in_sheet: bool,
    is_changed: bool,
    /// The writer's mark of the latest record that a request has to wait for.
    to_sync: AtomicU64,
}

impl<'o> RowRunner<'_, 'o> {
    pub(super) fn into_tally(self) -> Tally<'o> {
        (self.tally.into_inner()).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn run(&self, work: Work) -> RowOutcome {
        if let Some(signal) = self.drain.clone().now_or_never() {
            let kind = FailureKind::Interrupted(signal);
            return RowOutcome::unstarted(Failure::new(kind, "interrupted"));
        }
        let (key, stored) = (self.sheet.key_of(&work), work.stored.as_deref());
        let resumed = stored.filter(|_| work.action != Action::Start);
        let before = stored.map(|row| row.progress.shown_state(row.is_changed));
        self.move_row(before.unwrap_or(RowState::Pending), RowState::Running);
        self.notify(|counts, observer| observer(&BatchNotice::Started { key, counts }));
        let row = OpenRow {
            rows: self,
            key,
            run: match resumed {
                Some(stored) => stored.progress.run.unwrap_or_default(),
                None => self.next_run.fetch_add(1, Ordering::Relaxed),
            },
            is_in_sheet: work.index.is_some(),
            is_changed: resumed.is_some_and(|row| row.is_changed),
            to_sync: AtomicU64::new(0),
        };
        let opened = match resumed {
            Some(stored) => row.reopen(&work, stored),
            None => row.open(&work),
        };
        let run = match opened {
            Ok(machine) => RowRun {
                runner: self.runner,
                machine,
                action: &work.action,
                earlier: resumed.map(|stored| stored.progress.to_end()),
            },
            Err(end) => {
                let outcome = end.outcome.clone();
                row.record_end(*end);
                return outcome;
            }
        };
        Box::pin(run.execute(&row, self.drain.clone(), self.stop.clone())).await
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally<'o>> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notify(&self, tell: impl FnOnce(&BTreeMap<RowState, usize>, &mut Observer<'_>)) {
        let tally = &mut *self.tally();
        tell(&tally.counts, &mut tally.observer);
    }

    fn move_row(&self, from: RowState, to: RowState) {
        let counts = &mut self.tally().counts;
        let left = counts.entry(from).or_default();
        *left = left.saturating_sub(1);
        *counts.entry(to).or_default() += 1;
    }
}

impl OpenRow<'_, '_, '_> {
    fn open(&self, work: &Work) -> Result<Machine, Box<RowEnd>> {
        let new = self.rows.sheet.start(work);
        let new = new.map_err(|why| Box::new(RowOutcome::unstarted(why).into()))?;
        let start = Change::Start {
            key: self.key.into(),
            run: self.run,
            digest: new.digest,
            outputs: new.outputs,
        };
        self.rows.writer.push(start, false);
        Ok(new.machine.journaled(serde_json::Value::Null))
    }

    fn reopen(&self, work: &Work, stored: &StoredRow) -> Result<Machine, Box<RowEnd>> {
        let journal = self.rows.writer.read_journal(self.run);
        let journal = journal.map_err(|error| Unresumable::Damaged(error.to_string()));
        let resumed = journal.and_then(|lines| self.rows.sheet.resume(work, &lines));
        let machine = resumed.map_err(|why| stored.progress.to_end().not_resumed(why))?;
        let key = self.key.into();
        self.rows.writer.push(Change::Continue { key }, false);
        Ok(machine)
    }

    fn record_end(&self, end: RowEnd) -> u64 {
        let state = shown_state(end.outcome.state, self.is_changed);
        self.rows.move_row(RowState::Running, state);
        self.rows.notify(|counts, observer| {
            observer(&BatchNotice::Ended {
                key: self.key,
                state,
                job_id: end.job_id.as_deref(),
                error: end.error.as_deref(),
                counts,
            });
        });
        if !self.is_in_sheet {
            self.rows.tally().removed_rows.push(self.key.into());
        }
        let (key, end) = (self.key.into(), Box::new(end));
        self.rows.writer.push(Change::End { key, end }, true)
    }
}

impl RowHost for OpenRow<'_, '_, '_> {
    fn append(&self, lines: &[u8], sync: bool) -> io::Result<()> {
        let lines = str::from_utf8(lines).map_err(io::Error::other)?.to_owned();
        let run = self.run;
        let mark = self.rows.writer.push(Change::Append { run, lines }, sync);
        if sync {
            self.to_sync.store(mark, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn allows(&self, _: &Request) -> bool {
        let mark = self.to_sync.load(Ordering::Relaxed);
        self.rows.writer.stored(mark).await
    }

    fn is_taken(&self, output: &str) -> bool {
        (self.rows.earlier_outputs).is_of_another_row(output, self.key)
    }

    fn job_started(&self, id: &str) {
        let (key, run, id) = (self.key.into(), self.run, id.into());
        (self.rows.writer).push(Change::JobStarted { key, run, id }, true);
    }

    fn notice(&self, notice: &Notice) {
        let key = self.key;
        (self.rows).notify(|_, observer| observer(&BatchNotice::Step { key, notice }));
    }

    async fn end(&self, end: RowEnd) -> bool {
        self.rows.writer.stored(self.record_end(end)).await
    }
}
