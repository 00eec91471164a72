//! Where a run's journal goes, and the file while the run writes it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use stepgraph_engine::{Failure, JournalSink, Recording};

use super::{JournalStore, invalid};
use crate::{JournalFile, JournalFileError};

/// Where a new run's journal goes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Journal {
    /// In the runner's [store](super::JournalStore), until nothing is left to resume.
    #[default]
    Store,
    /// The same, but if it cannot be created the run starts without one, and
    /// [`Run::journal_error`](super::Run::journal_error) says why.
    StoreIfPossible,
    /// In this file, which is never removed. An earlier journal there is replaced only if it has
    /// nothing left to resume.
    File(PathBuf),
    /// Nowhere. The run cannot be resumed.
    None,
}

impl Journal {
    pub(super) fn named_path(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            _ => None,
        }
    }
}

/// The journal of a run that is under way.
#[derive(Debug)]
pub(super) struct OpenJournal {
    file: JournalFile,
    /// Absolute.
    path: PathBuf,
    /// Only a journal in the store has one.
    id: Option<String>,
    is_temporary: bool,
    write_error: Option<ErrorKind>,
}

impl OpenJournal {
    /// One that `store` has named is removed once it is no longer needed.
    pub(super) fn new(file: JournalFile, store: Option<&JournalStore>) -> Self {
        let entry = store.and_then(|store| store.entry_at(file.path()));
        Self {
            path: path::absolute(file.path()).unwrap_or_else(|_| file.path().into()),
            file,
            id: entry.as_ref().map(|entry| entry.id().to_owned()),
            is_temporary: entry.is_some_and(|entry| !entry.is_named()),
            write_error: None,
        }
    }

    pub(super) fn create_named(path: &Path) -> Result<Self, Failure> {
        let created = JournalFile::create(path).or_else(|error| match error {
            JournalFileError::Exists { .. } => clear_if_finished(path).ok_or(error),
            _ => Err(error),
        });
        Ok(Self::new(created.map_err(open_failure)?, None))
    }

    pub(super) fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Fails unless every record so far is on disk.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.append(&[], true)
    }

    pub(super) fn remove_if_temporary(&self) {
        if self.is_temporary {
            // One that stays is pruned in time.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A run that was never executed has written nothing, and there is nothing to resume.
impl Drop for OpenJournal {
    fn drop(&mut self) {
        if self.file.is_empty() {
            self.remove_if_temporary();
        }
    }
}

impl JournalSink for OpenJournal {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        // A failed write may leave half a line, which a resume accepts only at the very end.
        let appended = match self.write_error {
            Some(kind) => Err(kind.into()),
            None => self.file.append(lines, sync),
        };
        appended.map_err(|cause| {
            self.write_error = Some(cause.kind());
            io::Error::new(cause.kind(), format!("{}: {cause}", self.path.display()))
        })
    }
}

pub(super) fn open_failure(error: JournalFileError) -> Failure {
    let failure = invalid(error.to_string());
    // The other messages hold their own advice.
    let JournalFileError::Io { source, .. } = error else {
        return failure;
    };
    failure.advise(match source.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on its disk",
        ErrorKind::NotFound => "check the path; a run that succeeds removes its default journal, and `stepgraph runs` lists the others",
        _ => "check the path and its permissions",
    })
}

/// Empties the journal at `path`, if its run has ended with nothing left to resume.
fn clear_if_finished(path: &Path) -> Option<JournalFile> {
    let mut file = JournalFile::open(path).ok()?;
    let recording = Recording::read(file.reader().ok()?).ok()?;
    let replayed = recording.replay_low_memory(false).ok()?;
    replayed.report().filter(|report| !report.is_resumable())?;
    file.truncate(0).ok()?;
    Some(file)
}
