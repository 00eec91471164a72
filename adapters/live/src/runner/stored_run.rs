//! A stopped run, read from its journal.

use std::path::{self, Path};

use serde_json::Value;
use stepgraph_engine::{Failure, JournalError, Plan, Recording, Replayed, Report};

use super::invalid;
use super::journal::open_failure;
use crate::JournalFile;

/// A stopped run, for [`Runner::resume`](super::Runner::resume). It holds the journal's lock.
#[derive(Debug)]
pub struct StoredRun {
    pub(super) file: JournalFile,
    pub(super) replayed: Replayed,
    host: Value,
    secret_flags: Vec<String>,
}

impl StoredRun {
    /// Reads and replays the journal at `path`, without changing it.
    ///
    /// # Errors
    /// If it is missing, in use, damaged, or from a newer release.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let path = path.as_ref();
        // The host may change its working directory before it resumes.
        let absolute = path::absolute(path).unwrap_or_else(|_| path.into());
        let file = JournalFile::open(absolute).map_err(open_failure)?;
        let refuse = |cause| read_failure(path, &cause);
        let reader = file.reader().map_err(|cause| refuse(cause.into()))?;
        let recording = Recording::read(reader).map_err(refuse)?;
        let host = recording.host().clone();
        let secret_flags = recording.secret_flags().into_iter().map(str::to_owned);
        let secret_flags = secret_flags.collect();
        let replayed = recording.replay(|_, _| ()).map_err(refuse)?;
        Ok(Self {
            file,
            replayed,
            host,
            secret_flags,
        })
    }

    /// The plan that the run had last, without the literal text of its download headers.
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

    /// Whether the run succeeded and left nothing for a resume to do.
    pub fn is_complete(&self) -> bool {
        self.completed_report().is_some()
    }

    pub(super) fn completed_report(&self) -> Option<&Report> {
        let report = self.replayed.report();
        report.filter(|report| report.failure.is_none() && !report.is_resumable())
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
