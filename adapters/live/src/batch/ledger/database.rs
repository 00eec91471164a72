//! Opening a ledger's SQLite file, and saying what is wrong with it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};
use stepgraph_engine::{Failure, FailureKind};

use crate::state;

/// "StGr", which tells a ledger from other SQLite files.
const APPLICATION_ID: i32 = 0x5374_4772;
const VERSION: i32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const SQLITE_MAGIC: &[u8] = b"SQLite format 3\0";

/// Why a ledger cannot be used.
#[derive(Debug, thiserror::Error)]
pub(in crate::batch) enum LedgerError {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("it is the database of another program")]
    Foreign,
    #[error("it has format version {0}, and this release reads up to {VERSION}")]
    Newer(i32),
    #[error("no batch has been started in it")]
    Empty,
    #[error("it is empty")]
    Truncated,
}

pub(in crate::batch) type Result<T> = std::result::Result<T, LedgerError>;

impl From<serde_json::Error> for LedgerError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a value is not the JSON that was stored: {error}"))
    }
}

impl LedgerError {
    pub(in crate::batch) fn to_failure(&self, path: &Path) -> Failure {
        const RESTORE: &str = "It was left as it is. Restore a copy of it, or rescue its rows with \
            sqlite3's `.recover`. A new ledger would submit every row again.";
        let path = path.display();
        let code = match self {
            Self::Sqlite(error) => error.sqlite_error_code(),
            Self::Io(error) if error.kind() == ErrorKind::StorageFull => Some(ErrorCode::DiskFull),
            _ => None,
        };
        let invalid = |message, advice| Failure::new(FailureKind::Invalid, message).advise(advice);
        let unusable = format!("cannot use the ledger {path}: {self}");
        match (self, code) {
            (_, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)) => {
                let message = format!("cannot write the ledger {path}: {self}");
                Failure::new(FailureKind::Download, message)
                    .advise("Make room on its disk, and type the command again.")
            }
            (_, Some(ErrorCode::DatabaseBusy)) => {
                invalid(unusable, "Close the program that is editing it.")
            }
            (Self::Io(_), _) | (_, Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly)) => {
                invalid(unusable, "Check the path and its permissions.")
            }
            (Self::Foreign | Self::Empty, _) => invalid(unusable, "Name another ledger."),
            (Self::Truncated, _) => invalid(
                format!("the ledger {path} is empty, so it is damaged or was made by hand"),
                "Restore a copy of it, or remove it to submit every row as new.",
            ),
            (Self::Newer(_), _) => invalid(unusable, "Use a newer stepgraph."),
            (_, Some(ErrorCode::NotADatabase)) => {
                invalid(format!("{path} is damaged, or is not a ledger"), RESTORE)
            }
            _ => invalid(format!("the ledger {path} is damaged: {self}"), RESTORE),
        }
    }
}

/// Whether the file starts as every ledger does.
pub(super) fn is_sqlite(path: &Path) -> bool {
    let mut start = [0; SQLITE_MAGIC.len()];
    let read = || File::open(path)?.read_exact(&mut start);
    path.is_file() && { read }().is_ok() && start == SQLITE_MAGIC
}

/// The file whose name is the ledger's and `suffix`, beside the one that any link points to.
pub(super) fn sibling(ledger: &Path, suffix: &str) -> PathBuf {
    let mut path = fs::canonicalize(ledger).unwrap_or_else(|_| ledger.into());
    path.as_mut_os_string().push(suffix);
    path
}

/// Opens a ledger that exists.
pub(super) fn open(path: &Path) -> Result<Connection> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file").into());
    }
    // SQLite would take it for a new database, and delete its log.
    if metadata.len() <= 1 {
        return Err(LedgerError::Truncated);
    }
    let connection = connect(path)?;
    let read = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (read("application_id")?, read("user_version")?) {
        (APPLICATION_ID, ..=VERSION) => Ok(connection),
        (APPLICATION_ID, version) => Err(LedgerError::Newer(version)),
        _ => Err(LedgerError::Foreign),
    }
}

/// Makes a ledger without rows. It gets its name only once it is whole, so that an empty file is
/// always a sign of damage.
pub(super) fn create(path: &Path) -> Result<Connection> {
    let mut new = tempfile::Builder::new();
    let new = new
        .prefix(".stepgraph-")
        .tempfile_in(state::parent(path))?
        .into_temp_path();
    connect(&new)?.execute_batch(&format!(
        "BEGIN;
         {}
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {VERSION};
         COMMIT;
         PRAGMA journal_mode = WAL;",
        include_str!("schema.sql")
    ))?;
    // The log of a ledger that was deleted would be applied to this one.
    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(sibling(path, suffix));
    }
    new.persist(path).map_err(|error| error.error)?;
    state::sync_directory(state::parent(path));
    connect(path)
}

/// Makes a ledger without rows or a name, which is gone once it is closed.
pub(in crate::batch) fn create_temporary() -> Result<Connection> {
    let connection = Connection::open("")?;
    connection.execute_batch(include_str!("schema.sql"))?;
    Ok(connection)
}

/// Moves what the log holds into the main file, as far as readers allow.
pub(in crate::batch) fn checkpoint(connection: &Connection) {
    // The log keeps everything if this fails.
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
}

fn connect(path: &Path) -> Result<Connection> {
    // An absolute path is never taken for a URI or for `:memory:`.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    Ok(connection)
}

/// A row that damage has hidden would be submitted again, so this comes before any request.
pub(super) fn check_integrity(connection: &Connection) -> Result<()> {
    for check in ["PRAGMA quick_check(1)", "PRAGMA integrity_check(rows)"] {
        let verdict: String = connection.query_row(check, [], |row| row.get(0))?;
        if verdict != "ok" {
            let reason = verdict.lines().last().unwrap_or_default();
            return Err(LedgerError::Damaged(reason.to_owned()));
        }
    }
    Ok(())
}
