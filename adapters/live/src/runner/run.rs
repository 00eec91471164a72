//! One run, before and after it is executed.

use std::fmt;
use std::future::pending;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use smol::future::or;
use stepgraph_engine::{Failure, FailureKind, Machine, Notice, Report, Signal};

use super::journal::OpenJournal;
use super::run_transport::RunTransport;
use super::{Runner, cancel_request};

type Observer<'a> = Box<dyn FnMut(Duration, &Notice) + Send + 'a>;

/// A run that has passed its checks, and has sent nothing yet.
#[must_use = "a run does nothing until it is executed"]
pub struct Run<'a> {
    runner: &'a Runner,
    work: Work,
    journal: Option<OpenJournal>,
    journal_error: Option<Failure>,
    /// It is cancelling its jobs, so a request to cancel it changes nothing.
    is_cancelling: bool,
    low_memory: bool,
    observer: Observer<'a>,
    drain: BoxFuture<'a, Signal>,
    stop: BoxFuture<'a, Signal>,
}

enum Work {
    Pending(Box<Machine>),
    Completed(Box<Report>),
}

impl<'a> Run<'a> {
    pub(super) fn new(
        runner: &'a Runner,
        machine: Machine,
        journal: Option<OpenJournal>,
        low_memory: bool,
    ) -> Self {
        Self {
            low_memory,
            ..Self::with_work(runner, Work::Pending(Box::new(machine)), journal)
        }
    }

    pub(super) fn completed(runner: &'a Runner, report: Report, journal: OpenJournal) -> Self {
        Self::with_work(runner, Work::Completed(Box::new(report)), Some(journal))
    }

    fn with_work(runner: &'a Runner, work: Work, journal: Option<OpenJournal>) -> Self {
        Self {
            runner,
            work,
            journal,
            journal_error: None,
            is_cancelling: false,
            low_memory: false,
            observer: Box::new(|_, _| ()),
            drain: Box::pin(pending()),
            stop: Box::pin(pending()),
        }
    }

    pub(super) fn lacking_journal(mut self, cause: Failure) -> Self {
        self.journal_error = Some(cause);
        self
    }

    pub(super) fn cancelling(mut self, is_cancelling: bool) -> Self {
        self.is_cancelling = is_cancelling;
        self
    }

    /// The id by which [the store finds it](super::JournalStore::get), if its journal is there.
    pub fn id(&self) -> Option<&str> {
        self.journal.as_ref()?.id()
    }

    /// The absolute path of the run's journal, if it has one.
    pub fn journal_path(&self) -> Option<&Path> {
        self.journal.as_ref().map(OpenJournal::path)
    }

    /// Why a run with [`Journal::StoreIfPossible`](super::Journal::StoreIfPossible) has no journal.
    pub fn journal_error(&self) -> Option<&Failure> {
        self.journal_error.as_ref()
    }

    /// Calls `observer` with each notice and the run's time.
    pub fn observe(mut self, observer: impl FnMut(Duration, &Notice) + Send + 'a) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Once `signal` is ready, starts nothing new and gives submits in flight 5 s to be answered.
    pub fn drain_on(mut self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        self.drain = Box::pin(signal);
        self
    }

    /// Ends the run as soon as `signal` is ready, which leaves submits in flight in doubt.
    pub fn stop_on(mut self, signal: impl Future<Output = Signal> + Send + 'a) -> Self {
        self.stop = Box::pin(signal);
        self
    }

    /// Runs to the end, on any executor.
    ///
    /// If [`StoredRun::stop`](super::StoredRun::stop) asks for it, the run drains and ends as
    /// [`FailureKind::Cancelled`].
    ///
    /// Dropping the future is like a crash: the journal and its partial files stay for a resume.
    pub async fn execute(self) -> EndedRun {
        let mut journal = self.journal;
        let report = match self.work {
            Work::Completed(report) => *report,
            Work::Pending(machine) => {
                let mut transport =
                    RunTransport::new(self.runner, machine.outputs(), journal.is_some(), true);
                transport.low_memory = self.low_memory;
                let watched = journal.as_ref().filter(|_| !self.is_cancelling);
                let watched = watched.map(|journal| journal.path().to_owned());
                let is_requested = AtomicBool::new(false);
                let requested = async {
                    match &watched {
                        Some(path) => cancel_request::wait(path).await,
                        None => pending().await,
                    }
                    is_requested.store(true, Ordering::Relaxed);
                    Signal::Interrupt
                };
                let mut driver = (self.runner.driver(&transport))
                    .observe(self.observer)
                    .drain_on(or(self.drain, requested))
                    .stop_on(self.stop);
                if let Some(journal) = &mut journal {
                    driver = driver.journal(journal);
                }
                let mut report = driver.run(*machine).await;
                if let Some(failure) = &mut report.failure
                    && is_requested.into_inner()
                    && matches!(failure.kind, FailureKind::Interrupted(_))
                {
                    failure.kind = FailureKind::Cancelled;
                    failure.message = "the run was stopped in order to be cancelled".into();
                }
                let sync = || journal.as_mut().is_some_and(|file| file.sync().is_ok());
                transport.clean_up(sync, report.is_resumable());
                report
            }
        };
        if let Some(journal) = journal.take_if(|_| !report.sent) {
            journal.remove_if_temporary();
        }
        EndedRun { report, journal }
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Run")
            .field("journal", &self.journal_path())
            .finish_non_exhaustive()
    }
}

/// A run that has ended, and still has its journal.
///
/// Deliver the result first, and then call [`finish`](Self::finish). If the result could not be
/// delivered, drop this instead: the journal stays, and a resume gives the result again.
#[derive(Debug)]
#[must_use = "the journal stays until `finish` is called"]
pub struct EndedRun {
    report: Report,
    journal: Option<OpenJournal>,
}

impl EndedRun {
    /// How the run ended.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The absolute path of the journal, unless the run had none or sent nothing.
    pub fn journal_path(&self) -> Option<&Path> {
        self.journal.as_ref().map(OpenJournal::path)
    }

    /// The id by which [the store finds it](super::JournalStore::get), if its journal is there.
    pub fn id(&self) -> Option<&str> {
        self.journal.as_ref()?.id()
    }

    /// Gives the report, and removes a journal from the store if nothing is left to resume.
    /// That of a [named run](super::NamedRun) stays.
    pub fn finish(self) -> Report {
        if let Some(journal) = self.journal.filter(|_| !self.report.is_resumable()) {
            journal.remove_if_temporary();
        }
        self.report
    }
}
