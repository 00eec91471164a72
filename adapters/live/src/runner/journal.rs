//! Where a run's journal goes, and the file while the run writes it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};

use stepgraph_engine::{Failure, JournalSink, Recording};

use super::invalid;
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
    is_temporary: bool,
    write_error: Option<ErrorKind>,
}

impl OpenJournal {
    /// A journal that is removed once it is no longer needed.
    pub(super) fn temporary(file: JournalFile) -> Self {
        Self::new(file, true)
    }

    pub(super) fn permanent(file: JournalFile) -> Self {
        Self::new(file, false)
    }

    fn new(file: JournalFile, is_temporary: bool) -> Self {
        Self {
            path: path::absolute(file.path()).unwrap_or_else(|_| file.path().into()),
            file,
            is_temporary,
            write_error: None,
        }
    }

    pub(super) fn create_named(path: &Path) -> Result<Self, Failure> {
        let created = JournalFile::create(path).or_else(|error| match error {
            JournalFileError::Exists { .. } => clear_if_finished(path).ok_or(error),
            _ => Err(error),
        });
        created.map(Self::permanent).map_err(open_failure)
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
        if fs::metadata(&self.path).is_ok_and(|metadata| metadata.len() == 0) {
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
        ErrorKind::NotFound => "check the path; a run that succeeds removes its default journal",
        _ => "check the path and its permissions",
    })
}

/// Empties the journal at `path`, if its run has ended with nothing left to resume.
fn clear_if_finished(path: &Path) -> Option<JournalFile> {
    let mut file = JournalFile::open(path).ok()?;
    let recording = Recording::read(file.reader().ok()?).ok()?;
    let replayed = recording.replay(|_, _| ()).ok()?;
    replayed.report().filter(|report| !report.is_resumable())?;
    file.truncate(0).ok()?;
    Some(file)
}
