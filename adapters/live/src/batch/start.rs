//! Taking a ledger and checking a batch, before anything is sent.

use std::future::pending;
use std::path::Path;

use rusqlite::Connection;
use stepgraph_engine::{BatchPolicy, Failure, Plan, Resume, StopPolicy};
use stepgraph_schema::{Host, Rows};

use super::agenda::{Action, Agenda};
use super::ledger::{self, LedgerError, LedgerLock};
use super::machines::{Machines, Unresumable};
use super::{Batch, BatchOptions};
use crate::Runner;
use crate::runner::{Preflight, cancel_request, invalid, paced};

/// A cancellation should not wait for its turn.
const CANCEL_JOBS: usize = 64;

fn row_policy(mut policy: StopPolicy) -> StopPolicy {
    policy.in_batch = true;
    paced(policy)
}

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
        let is_wanted = cancel_request::is_requested(&LedgerLock::path(path));
        let lock = LedgerLock::try_take(path)?.filter(|_| !is_wanted);
        let mut lock = lock.ok_or_else(|| {
            let message = format!("another batch is using the ledger {}", path.display());
            invalid(message).advise("Wait for it to end, or stop it. Nothing was sent.")
        })?;
        lock.check_ledger(path)?;
        let mut agenda = Agenda::read(rows, path, options)?;
        let mut resume = Resume::default();
        (resume.timing, resume.policy) = (options.timing, row_policy(options.stop));
        resume.command = Some(rows.command().clone());
        let machines = Machines {
            sheet: Some((rows, Box::new(move |row| row.inputs(host)))),
            plan: Plan::compile(rows.command()),
            resume,
            reload: options.reload,
        };
        let stored = ledger::open_if_started(path).map_err(failed)?;
        let stored = stored.map(|(connection, _)| connection);
        self.check_rows(&machines, &agenda, stored.as_ref(), path)?;
        let connection = match stored {
            Some(connection) if agenda.edits.is_empty() && agenda.work.is_empty() => connection,
            _ => {
                drop(stored);
                let mut connection = ledger::open_for_writing(path).map_err(failed)?;
                let edits = std::mem::take(&mut agenda.edits);
                edits.store(&mut connection, rows).map_err(failed)?;
                ledger::checkpoint(&connection);
                connection
            }
        };
        let ledger = (path, connection, lock);
        Ok(self.batch(machines, agenda, options.policy, ledger))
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
        &self,
        path: impl AsRef<Path>,
        mut resume: Resume,
        reload: bool,
    ) -> Result<Batch<'_>, Failure> {
        let path = path.as_ref();
        let failed = |error: LedgerError| error.to_failure(path);
        let plan = super::Ledger::read(path)?.plan().clone();
        let lock_path = LedgerLock::path(path);
        let mut lock =
            cancel_request::stop_holder(&lock_path, || LedgerLock::try_take(path)).await?;
        lock.check_ledger(path)?;
        let connection = ledger::open_for_writing(path).map_err(failed)?;
        let agenda = Agenda::of_open_rows(&connection).map_err(failed)?;
        (resume.cancel, resume.policy) = (true, row_policy(resume.policy));
        let machines = Machines {
            sheet: None,
            plan,
            resume,
            reload,
        };
        let mut policy = BatchPolicy::default();
        policy.jobs = CANCEL_JOBS.try_into().unwrap_or(policy.jobs);
        Ok(self.batch(machines, agenda, policy, (path, connection, lock)))
    }

    fn batch<'a>(
        &'a self,
        machines: Machines<'a>,
        agenda: Agenda,
        policy: BatchPolicy,
        (path, connection, lock): (&Path, Connection, LedgerLock),
    ) -> Batch<'a> {
        Batch {
            runner: self,
            machines,
            agenda,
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
    fn check_rows(
        &self,
        machines: &Machines<'_>,
        agenda: &Agenda,
        stored: Option<&Connection>,
        path: &Path,
    ) -> Result<(), Failure> {
        let mut preflight = Preflight::new(self, Some(("ledger", path)));
        for work in &agenda.work {
            let run = work.stored.as_ref().and_then(|row| row.progress.run);
            let machine = match (&work.action, stored.zip(run)) {
                (Action::Start, _) => machines.start(work).map(|run| run.machine),
                (Action::Continue, _) if !machines.reload => continue,
                (_, None) => continue,
                (_, Some((connection, run))) => {
                    let journal = ledger::read_journal(connection, run);
                    let journal = journal.map_err(|error| error.to_failure(path))?;
                    match machines.resume(work, &journal) {
                        Ok(machine) => Ok(machine),
                        Err(Unresumable::Refused(failure)) => Err(failure),
                        Err(Unresumable::Damaged(_)) => continue,
                    }
                }
            };
            let checked = machine.and_then(|machine| preflight.check(&machine));
            checked.map_err(|failure| machines.attribute(work, failure))?;
        }
        Ok(())
    }
}
