//! A stopped run, read from its journal.

use std::path::{self, Path, PathBuf};

use serde_json::Value;
use smol::Timer;
use stepgraph_engine::{Failure, JournalError, Plan, Recording, Replayed, Report, RunStatus};
use stepgraph_schema::{Command, Inputs};

use super::cancel_request::{self, LOCK_INTERVAL};
use super::invalid;
use super::journal::open_failure;
use crate::{JournalFile, JournalFileError};

/// A run that is known by its journal's path, so that asking for it twice starts it once.
#[derive(Debug)]
pub enum NamedRun {
    /// It has not begun. Give this to [`Runner::start_in`](super::Runner::start_in).
    New(JournalFile),
    /// It has begun, and may have ended.
    Stored(Box<StoredRun>),
}

impl NamedRun {
    /// Locks the journal at `path`, and creates it if it is missing. While another run is using
    /// it, this waits, and calls `on_wait` once.
    ///
    /// # Errors
    /// If the file cannot be written, or holds anything but a sound journal.
    pub async fn claim(path: impl AsRef<Path>, on_wait: impl FnOnce()) -> Result<Self, Failure> {
        let path = path.as_ref();
        let absolute = absolute(path);
        let mut on_wait = Some(on_wait);
        let file = loop {
            // Whoever has stopped the run in order to cancel it goes first.
            if !cancel_request::is_requested(&absolute)
                && let Some(file) = unless_locked(JournalFile::open_or_create(&absolute))?
            {
                break file;
            }
            if let Some(on_wait) = on_wait.take() {
                on_wait();
            }
            Timer::after(LOCK_INTERVAL).await;
        };
        Ok(match file.is_empty() {
            true => Self::New(file),
            false => Self::Stored(Box::new(StoredRun::read(file, path)?)),
        })
    }
}

/// A stopped run, for [`Runner::resume`](super::Runner::resume). It holds the journal's lock.
#[derive(Debug)]
pub struct StoredRun {
    pub(super) file: JournalFile,
    pub(super) replayed: Replayed,
    host: Value,
    inputs: Inputs,
    secret_flags: Vec<String>,
}

impl StoredRun {
    /// Reads and replays the journal at `path`, without changing it.
    ///
    /// # Errors
    /// If it is missing, in use, damaged, or from a newer release.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let path = path.as_ref();
        let file = JournalFile::open(absolute(path)).map_err(open_failure)?;
        Self::read(file, path)
    }

    /// Like [`open`](Self::open), but a run that is going, in this process or another, is asked to
    /// stop and is waited for. Its jobs are left alone; a resume with
    /// [`Resume::cancel`](stepgraph_engine::Resume::cancel) cancels them.
    ///
    /// This has no time limit. Dropping the future withdraws the request.
    ///
    /// # Errors
    /// Those of `open`, or if the journal's folder cannot be written.
    pub async fn stop(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let path = path.as_ref();
        let absolute = absolute(path);
        let try_lock = || unless_locked(JournalFile::open(&absolute));
        Self::read(
            cancel_request::stop_holder(&absolute, try_lock).await?,
            path,
        )
    }

    fn read(file: JournalFile, path: &Path) -> Result<Self, Failure> {
        let refuse = |cause| read_failure(path, &cause);
        let reader = file.reader().map_err(|cause| refuse(cause.into()))?;
        let recording = Recording::read(reader).map_err(refuse)?;
        let host = recording.host().clone();
        let inputs = recording.inputs().clone();
        let secret_flags = recording.secret_flags().into_iter().map(str::to_owned);
        let secret_flags = secret_flags.collect();
        let replayed = recording.replay_low_memory(false).map_err(refuse)?;
        Ok(Self {
            file,
            replayed,
            host,
            inputs,
            secret_flags,
        })
    }

    /// The plan that the run had last, without the literal text of its steps' headers.
    pub fn plan(&self) -> &Plan {
        self.replayed.plan()
    }

    /// The run's [`RunOptions::host`](super::RunOptions::host).
    pub fn host(&self) -> &Value {
        &self.host
    }

    /// The secret flags that were set, whose values a resume needs again.
    pub fn secret_flags(&self) -> &[String] {
        &self.secret_flags
    }

    /// Whether it was started with these command words and flags. Secret flags are not compared,
    /// and neither are values that `inputs` has from the clock.
    pub fn was_started_with(&self, command: &Command, inputs: &Inputs) -> bool {
        self.plan().command().words() == command.words() && inputs.repeats(&self.inputs)
    }

    /// How the run ended, unless it crashed. The report is that of a
    /// [low-memory](stepgraph_engine::Machine::low_memory) run, so its result is unparsed.
    pub fn report(&self) -> Option<&Report> {
        self.replayed.report()
    }

    /// Where each step stands.
    pub fn status(&self) -> RunStatus {
        self.replayed.status()
    }

    /// Whether the run succeeded and left nothing for a resume to do.
    pub fn is_complete(&self) -> bool {
        self.completed_report().is_some()
    }

    pub(super) fn completed_report(&self) -> Option<&Report> {
        let report = self.replayed.report();
        report.filter(|report| report.failure.is_none() && !report.is_resumable())
    }
}

pub(super) fn replay_keeping_values(file: &JournalFile) -> Result<Replayed, Failure> {
    let replay = || Recording::read(file.reader()?)?.replay_low_memory(true);
    replay().map_err(|cause| read_failure(file.path(), &cause))
}

/// The host may change its working directory before it resumes.
fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.into())
}

fn unless_locked(
    opened: Result<JournalFile, JournalFileError>,
) -> Result<Option<JournalFile>, Failure> {
    match opened {
        Err(JournalFileError::Locked { .. }) => Ok(None),
        opened => opened.map(Some).map_err(open_failure),
    }
}

fn read_failure(path: &Path, cause: &JournalError) -> Failure {
    let advice = match cause {
        JournalError::Damaged { .. } | JournalError::Differs { .. } => {
            "it was left untouched; look up the job's id in it, and poll with `stepgraph call`"
        }
        JournalError::NotAJournal => "it was left untouched; `stepgraph resume` lists the journals",
        _ => "it was left untouched",
    };
    invalid(format!("cannot resume {}: {cause}", path.display())).advise(advice)
}
