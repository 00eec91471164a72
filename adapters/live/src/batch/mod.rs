//! A batch: one run for each row of a sheet, with their states and journals in a ledger.

mod copy;
mod end;
mod ledger;
mod machines;
mod options;
mod row;
mod run;
mod schedule;
mod sheet;
mod start;

use std::collections::BTreeMap;
use std::fmt;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rusqlite::Connection;
use smol::Timer;
use smol::future::{or, zip};
use smol::lock::OnceCell;
use stepgraph_engine::{
    BatchPolicy, Failure, FailureKind, Notice, RowState, Signal, batch_exit_code, run_rows,
};

pub use self::copy::{LedgerCopy, Order, RowRecord};
pub use self::end::RowEnd;
use self::ledger::{Change, LedgerError, LedgerLock, Writer};
pub use self::ledger::{Header, Ledger, RowResult, is_ledger};
pub use self::machines::{Action, RowMachines, StoredJournal, Unresumable};
pub use self::options::BatchOptions;
use self::row::{RowRunner, Tally};
pub use self::run::{RowHost, RowRun};
pub use self::schedule::BatchPreview;
use self::schedule::Schedule;
use self::sheet::SheetRows;
pub use self::start::cancel_batch;
use crate::Runner;
use crate::runner::cancel_request;

/// A drain takes 5 s. What goes on after that is a cancellation, which cannot be recorded.
const STOP_AFTER_WRITE_ERROR: Duration = Duration::from_secs(6);

type Observer<'a> = Box<dyn FnMut(&BatchNotice<'_>) + Send + 'a>;

/// Something that happened in a batch. Text from sheets and servers is as it came, so escape it
/// before it reaches a terminal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum BatchNotice<'a> {
    /// A row was started or continued.
    #[non_exhaustive]
    Started {
        /// The row.
        key: &'a str,
        /// How many rows are in each state now.
        counts: &'a BTreeMap<RowState, usize>,
    },
    /// Something happened in a row's run.
    #[non_exhaustive]
    Step {
        /// The row.
        key: &'a str,
        /// What happened.
        notice: &'a Notice,
    },
    /// A row has stopped running, so another can start.
    #[non_exhaustive]
    Ended {
        /// The row.
        key: &'a str,
        /// Where it stands.
        state: RowState,
        /// The id of its latest job, if one is known.
        job_id: Option<&'a str>,
        /// Why it is not done.
        error: Option<&'a str>,
        /// How many rows are in each state now.
        counts: &'a BTreeMap<RowState, usize>,
    },
}

/// A batch that has passed its checks and has sent nothing yet. It holds its ledger's lock.
#[must_use = "a batch does nothing until it is executed"]
pub struct Batch<'a> {
    runner: &'a Runner,
    sheet: SheetRows<'a>,
    schedule: Schedule,
    policy: BatchPolicy,
    path: PathBuf,
    connection: Connection,
    lock: LedgerLock,
    observer: Observer<'a>,
    drain: BoxFuture<'a, Signal>,
    stop: BoxFuture<'a, Signal>,
}

impl<'a> Batch<'a> {
    /// What executing it will do.
    pub fn preview(&self) -> &BatchPreview {
        &self.schedule.preview
    }

    /// Calls `observer` with each notice.
    pub fn observe(mut self, observer: impl FnMut(&BatchNotice<'_>) + Send + 'a) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Once `signal` is ready, starts nothing new and gives submits in flight 5 s to be answered.
    pub fn drain_on(mut self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        self.drain = Box::pin(signal);
        self
    }

    /// Ends the batch as soon as `signal` is ready, which leaves submits in flight in doubt.
    pub fn stop_on(mut self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        self.stop = Box::pin(signal);
        self
    }

    /// Runs the rows, on any executor. Dropping the future is like a crash, which the next batch
    /// on the same ledger recovers from.
    ///
    /// # Errors
    /// If the ledger could not be brought up to date. The message names the jobs that it lacks.
    pub async fn execute(mut self) -> Result<EndedBatch, Failure> {
        let path = self.path;
        let failed = |error: LedgerError| error.to_failure(&path);
        let next_run = ledger::next_run_id(&self.connection).map_err(failed)?;
        if !self.schedule.work.is_empty() {
            self.lock.reserve_space();
        }
        let writer = Writer::new(
            self.connection,
            self.lock.counter().map_err(|error| failed(error.into()))?,
        );
        let interruptions = Interruptions::default();
        // A batch without a sheet is a cancellation itself.
        let watched = self.sheet.sheet.is_some().then_some(path.as_path());
        let rows = RowRunner {
            runner: self.runner,
            sheet: &self.sheet,
            writer: &writer,
            next_run: next_run.into(),
            earlier_outputs: self.schedule.earlier_outputs,
            drain: or(self.drain, interruptions.drain(watched))
                .boxed()
                .shared(),
            stop: or(self.stop, interruptions.stop()).boxed().shared(),
            tally: Mutex::new(Tally {
                counts: self.schedule.preview.counts,
                removed_rows: Vec::new(),
                observer: self.observer,
            }),
        };
        let work = self.schedule.work.into_iter();
        let work = work.map(|work| {
            let start = work.start_kind();
            (work, start)
        });
        let running = run_rows(self.policy, work, |work| rows.run(work)).inspect(|halt| {
            let is_finished = is_finished(&rows.tally().counts, self.schedule.preview.held);
            if self.schedule.has_redone_rows && halt.is_none() && is_finished {
                writer.push(Change::ForgetRedos, true);
            }
            writer.close();
        });
        let committing = async {
            if let Err(error) = writer.commit_until_closed().await {
                let _ = interruptions.write_error.set(failed(error)).await;
            }
        };
        let (mut halt, ()) = zip(running, committing).await;
        let Tally {
            counts,
            removed_rows,
            ..
        } = rows.into_tally();

        self.lock.release_space();
        if let Some(error) = interruptions.write_error.get() {
            let retried = writer.commit_queued().await;
            retried.map_err(|_| with_unstored_jobs(error.clone(), &writer))?;
            halt = Some(error.clone());
        } else if interruptions.is_cancelled.load(Ordering::Relaxed) {
            let message = "the batch was stopped in order to be cancelled";
            halt = Some(Failure::new(FailureKind::Cancelled, message));
        }
        let ledger = Ledger::new(writer.into_connection().await, &path, removed_rows);
        Ok(EndedBatch {
            ledger: ledger.map_err(failed)?,
            counts,
            held: self.schedule.preview.held,
            halt,
        })
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Batch")
            .field("ledger", &self.path)
            .finish_non_exhaustive()
    }
}

/// What ends a batch early, besides its host's signals.
#[derive(Default)]
struct Interruptions {
    write_error: OnceCell<Failure>,
    is_cancelled: AtomicBool,
}

impl Interruptions {
    /// Ready after a write error, or once someone asks to cancel the batch of `ledger`.
    async fn drain(&self, ledger: Option<&Path>) -> Signal {
        let cancelled = async {
            match ledger {
                Some(ledger) => cancel_request::wait(&LedgerLock::path(ledger)).await,
                None => pending().await,
            }
            self.is_cancelled.store(true, Ordering::Relaxed);
        };
        or(cancelled, async { _ = self.write_error.wait().await }).await;
        Signal::Interrupt
    }

    async fn stop(&self) -> Signal {
        self.write_error.wait().await;
        Timer::after(STOP_AFTER_WRITE_ERROR).await;
        Signal::Interrupt
    }
}

/// Whether no row is left to run, apart from `held` pending ones.
fn is_finished(counts: &BTreeMap<RowState, usize>, held: usize) -> bool {
    let count = |state| counts.get(&state).copied().unwrap_or_default();
    count(RowState::Running) == 0 && count(RowState::Pending) <= held
}

fn with_unstored_jobs(mut failure: Failure, writer: &Writer) -> Failure {
    let jobs = writer.unstored_jobs();
    if !jobs.is_empty() {
        failure.message +=
            "\nThese rows will be in doubt. Adopt each with the job that it started:";
    }
    for (key, id) in jobs {
        failure.message += &format!("\nrow {key}: job {id}");
    }
    failure
}

/// A batch that has ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct EndedBatch {
    /// Has the results of all rows, those done earlier included.
    pub ledger: Ledger,
    /// How many of those rows are in each state.
    pub counts: BTreeMap<RowState, usize>,
    /// How many pending rows [`BatchOptions::limit`] held back.
    pub held: usize,
    /// Why it started no more rows, if it stopped early.
    pub halt: Option<Failure>,
}

impl EndedBatch {
    /// The exit code of the command line for this batch.
    pub fn exit_code(&self) -> u8 {
        batch_exit_code(&self.counts, self.held, self.halt.as_ref())
    }
}
