//! Runs one row, as an ordinary run whose journal is in the ledger.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use stepgraph_engine::{
    Failure, FailureKind, Fault, FileName, Machine, Notice, Progress, Reply, Report, Request,
    RowOutcome, RowState, Signal, Target, Transport, Update,
};

use super::agenda::{Action, EarlierOutputs, StoredRow, Work};
use super::ledger::{Change, RowJournal, RunId, Writer, shown_state};
use super::machines::{Machines, NewRun, Unresumable};
use super::{BatchNotice, Observer};
use crate::Runner;
use crate::runner::RunTransport;

pub(super) type SharedSignal<'a> = Shared<BoxFuture<'a, Signal>>;

/// What the rows of one batch share.
pub(super) struct RowRunner<'a, 'o> {
    pub(super) runner: &'a Runner,
    pub(super) machines: &'a Machines<'a>,
    pub(super) writer: &'a Writer,
    pub(super) next_run: AtomicI64,
    pub(super) earlier_outputs: EarlierOutputs,
    pub(super) drain: SharedSignal<'a>,
    pub(super) stop: SharedSignal<'a>,
    pub(super) tally: Mutex<Tally<'o>>,
}

pub(super) struct Tally<'a> {
    pub(super) counts: BTreeMap<RowState, usize>,
    /// The rows that have left the sheet, and were run all the same.
    pub(super) strays: Vec<String>,
    pub(super) observer: Observer<'a>,
}

/// A row between its start and its end.
struct OpenRow<'w> {
    key: &'w str,
    work: &'w Work,
    job_id: Option<String>,
    is_changed: bool,
}

impl<'o> RowRunner<'_, 'o> {
    pub(super) fn count(&self, state: RowState) -> usize {
        self.tally().counts.get(&state).copied().unwrap_or_default()
    }

    pub(super) fn into_tally(self) -> Tally<'o> {
        (self.tally.into_inner()).unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn run(&self, work: Work) -> RowOutcome {
        if let Some(signal) = self.drain.clone().now_or_never() {
            let kind = FailureKind::Interrupted(signal);
            return RowOutcome::unstarted(Failure::new(kind, "interrupted"));
        }
        let stored = work.stored.as_deref();
        let resumed = stored.filter(|_| work.action != Action::Start);
        let mut row = OpenRow {
            key: self.machines.key_of(&work),
            work: &work,
            job_id: resumed.and_then(|row| row.progress.job_id.clone()),
            is_changed: resumed.is_some_and(|row| row.is_changed),
        };
        let before = stored.map(|row| row.progress.shown_state(row.is_changed));
        self.move_row(before.unwrap_or(RowState::Pending), RowState::Running);
        self.notify(|counts, observer| {
            observer(&BatchNotice::Started {
                key: row.key,
                counts,
            })
        });
        let opened = match resumed {
            Some(stored) => self.reopen(&work, stored),
            None => self.open(&row),
        };
        match opened {
            Ok((machine, run)) => Box::pin(self.execute(&mut row, machine, run)).await,
            Err(outcome) => {
                let error = outcome.failure.as_ref().map(describe);
                self.end(&row, &outcome, error, None);
                *outcome
            }
        }
    }

    fn open(&self, row: &OpenRow<'_>) -> Result<(Machine, RunId), Box<RowOutcome>> {
        let started = self.machines.start(row.work);
        let NewRun {
            machine,
            digest,
            outputs,
        } = started.map_err(|why| Box::new(RowOutcome::unstarted(why)))?;
        let run = self.next_run.fetch_add(1, Ordering::Relaxed);
        let start = Change::Start {
            key: row.key.into(),
            run,
            digest,
            outputs,
        };
        self.writer.push(start, false);
        Ok((machine.journaled(serde_json::Value::Null), run))
    }

    fn reopen(&self, work: &Work, row: &StoredRow) -> Result<(Machine, RunId), Box<RowOutcome>> {
        let run = row.progress.run.unwrap_or_default();
        let journal = self.writer.read_journal(run);
        let journal = journal.map_err(|error| Unresumable::Damaged(error.to_string()));
        let resumed = journal.and_then(|lines| self.machines.resume(work, &lines));
        let machine = resumed.map_err(|why| {
            let mut outcome = row.progress.outcome.clone();
            if let Unresumable::Damaged(_) = why {
                (outcome.state, outcome.continues) = (RowState::Failed, false);
            }
            outcome.failure = Some(why.into_failure());
            outcome
        })?;
        let key = row.key.clone();
        self.writer.push(Change::Continue { key }, false);
        Ok((machine, run))
    }

    async fn execute(&self, row: &mut OpenRow<'_>, machine: Machine, run: RunId) -> RowOutcome {
        let journal = RowJournal::new(self.writer, run);
        let is_resumed = row.work.action != Action::Start;
        let transport = RowTransport {
            inner: RunTransport::new(self.runner, machine.outputs(), true, is_resumed),
            journal: &journal,
            key: row.key,
            earlier_outputs: &self.earlier_outputs,
        };
        let (key, job_id) = (row.key, &mut row.job_id);
        let observe = |_, notice: &Notice| {
            if let Some(id) = started_job(notice).filter(|id| job_id.as_deref() != Some(id)) {
                let (key, id) = (key.to_owned(), id.to_owned());
                *job_id = Some(id.clone());
                self.writer.push(Change::JobStarted { key, run, id }, true);
            }
            self.notify(|_, observer| observer(&BatchNotice::Step { key, notice }));
        };
        let report = (self.runner.driver(&transport))
            .journal(&mut &journal)
            .observe(observe)
            .drain_on(self.drain.clone())
            .stop_on(self.stop.clone())
            .run(machine)
            .await;
        let outcome = conclude(row.work, &report);
        let named = report.failure.as_ref().and_then(|f| f.job_id.clone());
        row.job_id = row.job_id.take().or(named);
        let mark = self.end(row, &outcome, error_of(row.work, &report), Some(&report));
        let is_resumable = report.is_resumable() && outcome.has_started;
        drop(report);
        let is_synced = self.writer.stored(mark).await;
        (transport.inner).clean_up(|| is_synced, is_resumable || !is_synced);
        outcome
    }

    fn end(
        &self,
        row: &OpenRow<'_>,
        outcome: &RowOutcome,
        error: Option<String>,
        report: Option<&Report>,
    ) -> u64 {
        let state = shown_state(outcome.state, row.is_changed);
        self.move_row(RowState::Running, state);
        self.notify(|counts, observer| {
            observer(&BatchNotice::Ended {
                key: row.key,
                state,
                job_id: row.job_id.as_deref(),
                error: error.as_deref(),
                counts,
            });
        });
        if row.work.index.is_none() {
            self.tally().strays.push(row.key.into());
        }
        let succeeded = report.filter(|report| report.failure.is_none());
        let end = Change::End {
            key: row.key.into(),
            outcome: Box::new(outcome.clone()),
            job_id: row.job_id.clone(),
            error,
            files: report.map(|report| report.files.clone()),
            result: succeeded.map(|report| report.display_result().to_string()),
        };
        self.writer.push(end, true)
    }

    fn tally(&self) -> MutexGuard<'_, Tally<'o>> {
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

fn started_job(notice: &Notice) -> Option<&str> {
    match notice {
        Notice::JobStarted { id, .. } => Some(id),
        Notice::Settled {
            outcome: Ok(Reply::Task(task)),
            ..
        } => Some(&task.id),
        _ => None,
    }
}

fn conclude(work: &Work, report: &Report) -> RowOutcome {
    let mut outcome = RowOutcome::of_report(report);
    let earlier = work.stored.as_ref().map(|row| row.progress.outcome.state);
    // A cancellation does not reopen a row that had ended, or take back its success.
    if let (Action::Cancel, Some(earlier)) = (&work.action, earlier)
        && (earlier == RowState::Done || earlier == RowState::Failed && outcome.continues)
    {
        (outcome.state, outcome.continues) = (earlier, false);
    }
    outcome
}

fn describe(failure: &Failure) -> String {
    match &failure.advice {
        Some(advice) if failure.step.is_none() => format!("{failure}. {advice}"),
        _ => failure.message.clone(),
    }
}

/// Why the row is not done, unless it was only stopped.
fn error_of(work: &Work, report: &Report) -> Option<String> {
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
            let earlier = work
                .stored
                .as_ref()
                .and_then(|row| row.progress.error.clone());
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

/// Holds each request back until the records before it are on disk.
struct RowTransport<'a> {
    inner: RunTransport<'a>,
    journal: &'a RowJournal<'a>,
    key: &'a str,
    earlier_outputs: &'a EarlierOutputs,
}

impl RowTransport<'_> {
    /// A file that another row was given in an earlier sheet is not replaced.
    fn avoid_earlier_output(&self, target: &mut Target) {
        let output = &target.output;
        if self.earlier_outputs.is_of_another_row(output, self.key) && !Path::new(output).is_dir() {
            let (folder, name) = output.rsplit_once('/').unwrap_or((".", output));
            let name = FileName::Supplied(name.into());
            *target = Target::new(format!("{folder}/"), name, None, target.key.clone());
        }
    }
}

impl Transport for RowTransport<'_> {
    async fn send(&self, mut request: Request, progress: Progress) -> Result<Reply, Fault> {
        if !self.journal.synced().await {
            // The batch is draining, which ends this attempt without a doubt.
            progress.report(Update::Connecting);
            return pending().await;
        }
        match &mut request {
            Request::Download(download) => self.avoid_earlier_output(&mut download.target),
            Request::Save(save) => self.avoid_earlier_output(&mut save.target),
            _ => {}
        }
        self.inner.send(request, progress).await
    }

    fn supports_http(&self) -> bool {
        self.inner.supports_http()
    }
}
