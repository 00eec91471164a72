//! Opening a ledger's SQLite file, and saying what is wrong with it.

use std::fs::{self, File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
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

/// Opens a ledger that exists. `None` if it holds nothing yet.
pub(super) fn open(path: &Path) -> Result<Option<Connection>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file").into());
    }
    // SQLite would take it for new, and delete the log.
    if metadata.len() == 0 && fs::metadata(sibling(path, "-wal")).is_ok_and(|log| log.len() > 0) {
        return Err(LedgerError::Damaged(
            "it is empty, and its log is not".into(),
        ));
    }
    let connection = connect(path)?;
    let read = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (read("application_id")?, read("user_version")?) {
        (APPLICATION_ID, ..=VERSION) => Ok(Some(connection)),
        (APPLICATION_ID, version) => Err(LedgerError::Newer(version)),
        (0, 0) if read("schema_version")? == 0 => Ok(None),
        _ => Err(LedgerError::Foreign),
    }
}

/// Makes the tables in a file that is missing or holds nothing.
pub(super) fn create(path: &Path) -> Result<Connection> {
    let mut options = OpenOptions::new();
    let options = options.append(true).create(true).mode(state::PRIVATE);
    drop(options.open(path)?);
    let connection = connect(path)?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL;
         BEGIN;
         {}
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {VERSION};
         COMMIT;",
        include_str!("schema.sql")
    ))?;
    state::sync_directory(state::parent(path));
    Ok(connection)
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
