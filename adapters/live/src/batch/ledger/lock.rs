//! The file beside a ledger that lets one process write it, and keeps some disk space in hand.

use std::fs;
use std::path::{Path, PathBuf};

use stepgraph_engine::{Failure, JournalSink};

use super::database::{self, LedgerError};
use crate::runner::invalid;
use crate::{JournalFile, JournalFileError, journal_file};

/// Room for the last records of a thousand open rows.
const RESERVE_BYTES: usize = 4 << 20;

/// It is a file of its own, since closing any handle of the ledger would drop SQLite's locks.
#[derive(Debug)]
pub(in crate::batch) struct LedgerLock(JournalFile);

impl LedgerLock {
    pub(in crate::batch) fn path(ledger: &Path) -> PathBuf {
        database::sibling(ledger, "-lock")
    }

    pub(in crate::batch) fn is_held(ledger: &Path) -> bool {
        journal_file::is_in_use(&Self::path(ledger))
    }

    /// `None` while another batch has it.
    pub(in crate::batch) fn try_take(ledger: &Path) -> Result<Option<Self>, Failure> {
        match JournalFile::open_or_create(&Self::path(ledger)) {
            Ok(file) => Ok(Some(Self(file))),
            Err(JournalFileError::Locked { .. }) => Ok(None),
            Err(JournalFileError::Io { source, .. }) => {
                Err(LedgerError::Io(source).to_failure(ledger))
            }
            Err(error) => Err(invalid(error.to_string())),
        }
    }

    /// Takes up space, so that the jobs in flight can still be recorded when the disk fills.
    pub(in crate::batch) fn reserve_space(&mut self) {
        self.release_space();
        if self.0.append(&vec![0; RESERVE_BYTES], false).is_err() {
            self.release_space();
        }
    }

    pub(in crate::batch) fn release_space(&mut self) {
        let _ = self.0.truncate(0);
    }
}

impl Drop for LedgerLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.path());
    }
}
