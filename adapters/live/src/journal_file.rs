//! A run's journal on disk.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use stepgraph_engine::JournalSink;

use crate::state;

/// A journal that only its owner can read, and that is locked for as long as this value lives.
#[derive(Debug)]
pub struct JournalFile {
    file: File,
    path: PathBuf,
    /// Whether the file's directory entry would survive a power cut.
    is_directory_synced: bool,
}

/// Why a journal's file cannot be used. The file is left as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalFileError {
    /// Another run is using it.
    #[error("the journal {} is in use by another run; wait for that to end, or stop it", path.display())]
    #[non_exhaustive]
    Locked {
        /// The journal.
        path: PathBuf,
    },
    /// A new journal would overwrite something.
    #[error("{} already exists; resume it, remove it, or choose another file for the journal", path.display())]
    #[non_exhaustive]
    Exists {
        /// The file that is in the way.
        path: PathBuf,
    },
    /// The system refused.
    #[error("cannot open the journal {}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The journal.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
}

impl JournalFile {
    /// Starts a journal, and makes any folder that is missing above it.
    ///
    /// # Errors
    /// If the file holds anything, is in use, or cannot be written.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, JournalFileError> {
        let path = path.as_ref();
        let journal = Self::open_or_create(path)?;
        if !journal.is_empty() {
            return Err(JournalFileError::Exists { path: path.into() });
        }
        Ok(journal)
    }

    pub(crate) fn open_or_create(path: &Path) -> Result<Self, JournalFileError> {
        let failed = |source| io_error(path, source);
        state::create_private_directory(state::parent(path)).map_err(failed)?;
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true);
        let file = open_locked(path, options.mode(state::PRIVATE), lock_for_run)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.len() == 0 {
            state::make_private(&file, &metadata).map_err(failed)?;
        }
        Ok(Self::new(file, path))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.file
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0)
    }

    /// Opens a journal in order to resume it. Nothing changes until it is truncated or appended to.
    ///
    /// # Errors
    /// If the file is missing, in use, or cannot be written.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalFileError> {
        let path = path.as_ref();
        let mut options = OpenOptions::new();
        let file = open_locked(path, options.read(true).append(true), lock_for_run)?;
        Ok(Self::new(file, path))
    }

    /// Opens a journal that is only to be read. No run can resume it while the reader lives.
    ///
    /// # Errors
    /// If the file is missing, unreadable or in use by a run.
    pub fn read<P: AsRef<Path>>(path: P) -> Result<impl BufRead + Seek + use<P>, JournalFileError> {
        let mut options = OpenOptions::new();
        open_locked(path.as_ref(), options.read(true), File::try_lock_shared).map(BufReader::new)
    }

    fn new(file: File, path: &Path) -> Self {
        Self {
            file,
            path: path.into(),
            is_directory_synced: false,
        }
    }

    /// Where the journal is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the journal from its start.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn reader(&self) -> io::Result<impl BufRead + Seek + '_> {
        (&self.file).rewind()?;
        Ok(BufReader::new(&self.file))
    }

    /// Cuts off what follows the first `length` bytes, such as a torn last line.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        if length < self.file.metadata()?.len() {
            self.file.set_len(length)?;
        }
        Ok(())
    }

    /// Deletes the journal.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

impl JournalSink for JournalFile {
    fn append(&mut self, lines: &[u8], sync: bool) -> io::Result<()> {
        self.file.write_all(lines)?;
        if sync {
            self.file.sync_data()?;
            if !std::mem::replace(&mut self.is_directory_synced, true) {
                state::sync_directory(state::parent(&self.path));
            }
        }
        Ok(())
    }
}

/// Whether a run is using the journal now.
pub(crate) fn is_in_use(path: &Path) -> bool {
    matches!(
        JournalFile::read(path),
        Err(JournalFileError::Locked { .. })
    )
}

/// Reads a journal that a run may be appending to.
pub(crate) fn read_unlocked(path: &Path) -> Result<BufReader<File>, JournalFileError> {
    open_locked(path, OpenOptions::new().read(true), |_| Ok(())).map(BufReader::new)
}

/// Outlasts [`is_in_use`], which holds a shared lock for a moment.
fn lock_for_run(file: &File) -> Result<(), TryLockError> {
    for _ in 0..20 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => file.try_lock_shared()?,
            outcome => return outcome,
        }
        file.unlock().map_err(TryLockError::Error)?;
        thread::sleep(Duration::from_millis(5));
    }
    file.try_lock()
}

fn open_locked(
    path: &Path,
    options: &OpenOptions,
    lock: fn(&File) -> Result<(), TryLockError>,
) -> Result<File, JournalFileError> {
    // A device or a pipe can be neither synced nor read back, and must never be removed.
    if fs::metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io_error(path, io::Error::other("it is not a regular file")));
    }
    let file = options.open(path).map_err(|error| io_error(path, error))?;
    match lock(&file) {
        // Whoever had the lock before has removed the file.
        Ok(()) if file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) => {
            open_locked(path, options, lock)
        }
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(JournalFileError::Locked { path: path.into() }),
        Err(TryLockError::Error(error)) => Err(io_error(path, error)),
    }
}

fn io_error(path: &Path, source: io::Error) -> JournalFileError {
    let path = path.into();
    JournalFileError::Io { path, source }
}
