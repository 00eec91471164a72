//! The file beside a ledger that lets one process write it.
//!
//! It also reserves some disk space, and counts the ledger's records. It outlasts a kill, so
//! the count shows if the ledger's log was lost afterwards.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use stepgraph_engine::{Failure, JournalSink};

use super::database::{self, LedgerError};
use crate::runner::invalid;
use crate::{JournalFile, JournalFileError, journal_file};

/// Room for the last records of a thousand open rows.
const RESERVE_BYTES: usize = 4 << 20;
const COUNT_BYTES: u64 = size_of::<i64>() as u64;

/// It is a file of its own, since closing any handle of the ledger would drop SQLite's locks.
#[derive(Debug)]
pub(in crate::batch) struct LedgerLock {
    file: JournalFile,
    /// The count that an earlier process left, until the ledger is known to have those records.
    unchecked_count: Option<i64>,
}

/// Notes in the lock file how many records the ledger has.
pub(in crate::batch) struct RecordCounter(File);

impl RecordCounter {
    /// A count that is too low raises no false alarm, so this needs no sync and may fail.
    pub(super) fn update(&self, connection: &Connection) {
        if let Ok(count) = count_records(connection) {
            let _ = self.0.write_all_at(&count.to_le_bytes(), 0);
        }
    }
}

fn count_records(connection: &Connection) -> rusqlite::Result<i64> {
    let mut select = connection.prepare_cached("SELECT coalesce(max(id), 0) FROM records")?;
    select.query_row([], |row| row.get(0))
}

impl LedgerLock {
    pub(in crate::batch) fn path(ledger: &Path) -> PathBuf {
        database::sibling(ledger, "-lock")
    }

    pub(in crate::batch) fn is_held(ledger: &Path) -> bool {
        journal_file::is_in_use(&Self::path(ledger))
    }

    /// `None` while another batch has it.
    pub(in crate::batch) fn try_take(ledger: &Path) -> Result<Option<Self>, Failure> {
        let file = match JournalFile::open_or_create(&Self::path(ledger)) {
            Ok(file) => file,
            Err(JournalFileError::Locked { .. }) => return Ok(None),
            Err(JournalFileError::Io { source, .. }) => {
                return Err(LedgerError::Io(source).to_failure(ledger));
            }
            Err(error) => return Err(invalid(error.to_string())),
        };
        let mut count = [0; COUNT_BYTES as usize];
        let read = File::open(file.path()).and_then(|file| file.read_exact_at(&mut count, 0));
        let unchecked_count = read.ok().map(|()| i64::from_le_bytes(count));
        Ok(Some(Self {
            file,
            unchecked_count,
        }))
    }

    /// Fails if the ledger has fewer records than when its batch was killed.
    pub(in crate::batch) fn check_ledger(&mut self, ledger: &Path) -> Result<(), Failure> {
        if let Some(expected) = self.unchecked_count.filter(|_| ledger.exists()) {
            let found = database::open(ledger).and_then(|opened| Ok(count_records(&opened)?));
            if found.map_err(|error| error.to_failure(ledger))? < expected {
                let (ledger, lock) = (ledger.display(), self.file.path().display());
                return Err(invalid(format!(
                    "the ledger {ledger} is damaged: it has lost its latest records, which were \
                     in {ledger}-wal"
                ))
                .advise(format!(
                    "Rows that it has as pending may have been submitted. Look for their jobs on \
                     the server, and remove {lock} to go on."
                )));
            }
        }
        self.unchecked_count = None;
        let _ = self.file.truncate(0);
        Ok(())
    }

    pub(in crate::batch) fn counter(&self) -> io::Result<RecordCounter> {
        (File::options().write(true).open(self.file.path())).map(RecordCounter)
    }

    /// Takes up space, so that the jobs in flight can still be recorded when the disk fills.
    pub(in crate::batch) fn reserve_space(&mut self) {
        if self.file.append(&vec![0; RESERVE_BYTES], false).is_err() {
            self.release_space();
        }
    }

    pub(in crate::batch) fn release_space(&mut self) {
        let _ = self.file.truncate(COUNT_BYTES);
    }
}

impl Drop for LedgerLock {
    fn drop(&mut self) {
        if self.unchecked_count.is_none() {
            let _ = fs::remove_file(self.file.path());
        }
    }
}
