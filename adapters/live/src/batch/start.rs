//! Taking a ledger and checking a batch, before anything is sent.

use std::future::pending;
use std::path::Path;

use rusqlite::Connection;
use stepgraph_engine::{BatchPolicy, CANCELLATION_POLICY, Failure, Plan, Resume};
use stepgraph_schema::{Host, Rows};

use super::ledger::{self, LedgerError, LedgerLock};
use super::machines::{Action, RowMachines, Unresumable};
use super::schedule::{Schedule, Store};
use super::sheet::SheetRows;
use super::{Batch, BatchOptions};
use crate::Runner;
use crate::runner::{Preflight, cancel_request, invalid};

impl Runner {
    /// Checks every row that is to be run, and records the sheet in the ledger at `path`, which
    /// is created if it is missing. Nothing is sent before [`Batch::execute`].
    ///
    /// `host` binds each row's flags again when it starts.
    ///
    /// ```no_run
    /// # use stepgraph_live::{BatchOptions, LiveTransport, Runner};
    /// # use stepgraph_schema::{Envelope, Sheet};
    /// # async fn export(envelope: Envelope) -> Result<(), Box<dyn std::error::Error>> {
    /// let sheet = Sheet::new("rows.csv", std::fs::read("rows.csv")?).key("node");
    /// let rows = envelope.invoke_rows(["export", "--output", "out/"], sheet, &())?;
    /// let runner = Runner::new(LiveTransport::new().server("sheet", envelope.server("sheet", &())?));
    /// let batch = runner.start_batch(&rows, &(), "rows.stepgraph", &BatchOptions::default())?;
    /// for row in batch.execute().await?.ledger.rows() {
    ///     let row = row?;
    ///     println!("{}: {}", row.key, row.state.name());
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`BatchPreview::new`](super::BatchPreview::new) and, for any row, of
    /// [`check`](Self::check), or if another batch is using the ledger.
    pub fn start_batch<'a>(
        &'a self,
        rows: &'a Rows,
        host: &'a (impl Host + Sync),
        path: impl AsRef<Path>,
        options: &BatchOptions,
    ) -> Result<Batch<'a>, Failure> {
        let path = path.as_ref();
        let failed = |error: LedgerError| error.to_failure(path);
        let is_being_cancelled = cancel_request::is_requested(&LedgerLock::path(path));
        let lock = LedgerLock::try_take(path)?.filter(|_| !is_being_cancelled);
        let mut lock = lock.ok_or_else(|| {
            let message = format!("another batch is using the ledger {}", path.display());
            invalid(message).advise("Wait for it to end, or stop it. Nothing was sent.")
        })?;
        lock.check_ledger(path)?;
        let stored = ledger::open_if_started(path).map_err(failed)?;
        let mut schedule = Schedule::new(rows, stored.as_ref(), Store::Ledger(path), options)?;
        let mut resume = Resume::default();
        (resume.timing, resume.policy) = (options.timing, options.stop_policy);
        resume.command = Some(rows.command().clone());
        let sheet = SheetRows {
            sheet: Some((rows, Box::new(move |row| row.inputs(host)))),
            machines: RowMachines::new(Plan::compile(rows.command()), resume, options.reload),
        };
        self.check_rows(&sheet, &schedule, stored.as_ref(), path)?;
        let connection = match stored {
            Some(connection) if schedule.edits.is_empty() && schedule.work.is_empty() => connection,
            _ => {
                drop(stored);
                let mut connection = ledger::open_for_writing(path).map_err(failed)?;
                let edits = std::mem::take(&mut schedule.edits);
                edits.store(&mut connection, rows).map_err(failed)?;
                ledger::checkpoint(&connection);
                connection
            }
        };
        let ledger = (path, connection, lock);
        Ok(self.batch(sheet, schedule, options.policy, ledger))
    }

    fn batch<'a>(
        &'a self,
        sheet: SheetRows<'a>,
        schedule: Schedule,
        policy: BatchPolicy,
        (path, connection, lock): (&Path, Connection, LedgerLock),
    ) -> Batch<'a> {
        Batch {
            runner: self,
            sheet,
            schedule,
            policy,
            path: path.into(),
            connection,
            lock,
            observer: Box::new(|_| ()),
            drain: Box::pin(pending()),
            stop: Box::pin(pending()),
        }
    }

    /// A row that is only continued is left out, so that it cannot keep the others from running.
    ///
    /// Each machine is dropped and made again when its row starts, so that memory stays bounded.
    fn check_rows(
        &self,
        sheet: &SheetRows<'_>,
        schedule: &Schedule,
        stored: Option<&Connection>,
        path: &Path,
    ) -> Result<(), Failure> {
        let mut preflight = Preflight::new(self, Some(("ledger", path)));
        for work in &schedule.work {
            let run = work.stored.as_ref().and_then(|row| row.progress.run);
            let machine = match (&work.action, stored.zip(run)) {
                (Action::Start, _) => sheet.start(work).map(|run| run.machine),
                (Action::Continue, _) if !sheet.machines.reloads() => continue,
                (_, None) => continue,
                (_, Some((connection, run))) => {
                    let journal = ledger::read_journal(connection, run);
                    let journal = journal.map_err(|error| error.to_failure(path))?;
                    match sheet.resume(work, &journal) {
                        Ok(machine) => Ok(machine),
                        Err(Unresumable::Refused(failure)) => Err(failure),
                        Err(Unresumable::Damaged(_)) => continue,
                    }
                }
            };
            let checked = machine.and_then(|machine| preflight.check(&machine));
            checked.map_err(|failure| sheet.attribute(work, failure))?;
        }
        Ok(())
    }
}

/// Prepares to cancel the jobs of the batch whose ledger is at `path`. If that batch is
/// running, in this process or another, it is asked to stop and is waited for.
///
/// `resume` gives the secret flags and the command as its envelope has it now, whose steps
/// replace the recorded ones if `reload` is set. The batch's counts cover only the open rows.
///
/// # Errors
/// If the ledger is missing, damaged, or from a newer release.
pub async fn cancel_batch(
    runner: &Runner,
    path: impl AsRef<Path>,
    resume: Resume,
    reload: bool,
) -> Result<Batch<'_>, Failure> {
    let path = path.as_ref();
    let failed = |error: LedgerError| error.to_failure(path);
    let plan = super::Ledger::read(path)?.plan().clone();
    let lock_path = LedgerLock::path(path);
    let mut lock = cancel_request::stop_holder(&lock_path, || LedgerLock::try_take(path)).await?;
    lock.check_ledger(path)?;
    let connection = ledger::open_for_writing(path).map_err(failed)?;
    let schedule = Schedule::of_open_rows(&connection).map_err(failed)?;
    let sheet = SheetRows {
        sheet: None,
        machines: RowMachines::new(plan, resume, reload),
    };
    let ledger = (path, connection, lock);
    Ok(runner.batch(sheet, schedule, CANCELLATION_POLICY, ledger))
}
