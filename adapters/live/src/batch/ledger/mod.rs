//! A batch's ledger: one SQLite file with the state and the journal of each row.

mod database;
mod lock;
mod tables;
mod writer;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension};
use serde_json::{Map, Value};
use stepgraph_engine::{Failure, Plan, Recording, RowState};
use stepgraph_schema::Command;

pub(super) use self::database::{
    LedgerError, Result as LedgerResult, checkpoint, create_temporary,
};
pub(super) use self::lock::LedgerLock;
pub use self::tables::Header;
pub(super) use self::tables::{
    Change, RowProgress, RunId, no_such_row, read_journal, shown_state, text,
};
pub(super) use self::writer::Writer;

/// How many rows are read at a time.
const PAGE: usize = 500;

/// A ledger that is only read. Its batch may be running meanwhile.
#[derive(Debug)]
pub struct Ledger {
    connection: Connection,
    path: PathBuf,
    header: Header,
    plan: Plan,
    pub(super) is_running: bool,
    /// The rows that have left the sheet, and were finished by the batch that has just ended.
    finished_removed_rows: Vec<String>,
}

/// One row in the results of a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RowResult {
    /// What identifies it.
    pub key: String,
    /// Where it is in the sheet, unless it has left it.
    pub line: Option<usize>,
    /// Where it stands.
    pub state: RowState,
    /// Where its latest run stands, which differs from `state` only for a changed row.
    pub run_state: RowState,
    /// The id of its latest job, if one is known.
    pub job_id: Option<String>,
    /// The files that it has saved.
    pub files: Vec<String>,
    /// Why it is not done. It may quote a server, control characters included.
    pub error: Option<String>,
    /// Its cells by column, without those of secret flags.
    pub input: Map<String, Value>,
    /// What its run gave, or null.
    pub result: Value,
}

impl Ledger {
    /// Opens the ledger at `path`.
    ///
    /// # Errors
    /// If it is missing, damaged, or from a newer release.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Failure> {
        let path = path.as_ref();
        let is_running = LedgerLock::is_held(path);
        let opened = database::open(path);
        let ledger = opened.and_then(|connection| Self::new(connection, path, Vec::new()));
        let ledger = ledger.map_err(|error| error.to_failure(path))?;
        Ok(Self {
            is_running,
            ..ledger
        })
    }

    pub(super) fn new(
        connection: Connection,
        path: &Path,
        finished_removed_rows: Vec<String>,
    ) -> LedgerResult<Self> {
        let header = Header::read(&connection)?.ok_or(LedgerError::Empty)?;
        Ok(Self {
            plan: Plan::compile(&command_of(&header)?),
            connection,
            path: path.into(),
            header,
            is_running: false,
            finished_removed_rows,
        })
    }

    /// The plan that the batch had last, without the literal text of its steps' headers.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The batch's latest [`BatchOptions::host`](super::BatchOptions::host).
    pub fn host(&self) -> &Value {
        &self.header.host
    }

    /// The sheet's columns, without those of secret flags.
    pub fn columns(&self) -> &[String] {
        &self.header.columns
    }

    /// Whether a process was working on the batch when the ledger was opened.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The rows in the order of the sheet, and then the unfinished ones that have left it.
    pub fn rows(&self) -> impl Iterator<Item = Result<RowResult, Failure>> {
        let in_sheet = (0..).step_by(PAGE).map(|first: i64| {
            let filter = "position >= ?1 AND position < ?1 + ?2 ORDER BY position";
            self.select(filter, (first, PAGE as i64))
        });
        let in_sheet = in_sheet.take_while(|page| !page.as_ref().is_ok_and(Vec::is_empty));
        let removed_rows = std::iter::once_with(|| {
            let filter =
                "position IS NULL AND (open_job OR key IN (SELECT value FROM json_each(?)))";
            self.select(
                filter,
                [serde_json::to_string(&self.finished_removed_rows)?],
            )
        });
        let mut has_failed = false;
        let pages = (in_sheet.chain(removed_rows))
            .take_while(move |page| !std::mem::replace(&mut has_failed, page.is_err()));
        pages.flat_map(|page| match page {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error.to_failure(&self.path))],
        })
    }

    /// The journal of the row's latest run, for a [`Recording`]. It is empty if there was none.
    ///
    /// # Errors
    /// If there is no such row, or the ledger is damaged.
    pub fn journal(&self, key: &str) -> Result<Vec<u8>, Failure> {
        let failed = |error: LedgerError| error.to_failure(&self.path);
        let select = "SELECT run FROM rows WHERE key = ?";
        let run = (self.connection).query_row(select, [key], |row| row.get::<_, Option<RunId>>(0));
        let run = run.optional().map_err(|error| failed(error.into()))?;
        let run = run.ok_or_else(|| no_such_row(key))?;
        run.map_or(Ok(Vec::new()), |run| {
            read_journal(&self.connection, run).map_err(failed)
        })
    }

    /// The secret flags whose values are needed to cancel the open rows.
    pub fn secret_flags(&self) -> Vec<String> {
        let select = "SELECT run FROM rows WHERE open_job";
        let run = self.connection.query_row(select, [], |row| row.get(0));
        let journal = run
            .ok()
            .and_then(|run| read_journal(&self.connection, run).ok());
        let journal = journal.unwrap_or_default();
        let names = |run: Recording<_>| run.secret_flags().into_iter().map(Into::into).collect();
        Recording::read(&journal[..]).map_or_else(|_| Vec::new(), names)
    }

    fn select(&self, filter: &str, values: impl rusqlite::Params) -> LedgerResult<Vec<RowResult>> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {}, key, position, line, changed, files, input, result FROM rows WHERE {filter}",
            RowProgress::COLUMNS
        ))?;
        let rows = statement.query_and_then(values, |row| self.read_row(row))?;
        rows.collect()
    }

    fn read_row(&self, row: &rusqlite::Row<'_>) -> LedgerResult<RowResult> {
        let mut progress = RowProgress::read(row)?;
        if !self.is_running {
            progress.recover(&self.connection)?;
        }
        let (state, was) = (
            progress.shown_state(row.get("changed")?),
            progress.outcome.state,
        );
        let line: u32 = row.get("line")?;
        let line = row
            .get::<_, Option<i64>>("position")?
            .map(|_| line as usize);
        let note = match state {
            RowState::Done => None,
            _ if line.is_none() => Some("it has left the sheet".to_owned()),
            RowState::Changed => Some(format!(
                "its flags have changed since its last run, whose state is `{}`",
                was.name()
            )),
            _ => None,
        };
        let result = row.get_ref("result")?.as_str_or_null()?;
        Ok(RowResult {
            key: row.get("key")?,
            line,
            state,
            run_state: was,
            job_id: progress.job_id,
            files: serde_json::from_str(text(row, "files")?)?,
            error: match (note, progress.error) {
                (Some(note), Some(error)) => Some(format!("{note}; {error}")),
                (note, error) => note.or(error),
            },
            input: serde_json::from_str(text(row, "input")?)?,
            result: result.map_or(Ok(Value::Null), serde_json::from_str)?,
        })
    }
}

/// Whether `path` is an SQLite file or ends in `.stepgraph`, and so is not a journal.
pub fn is_ledger(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    database::is_sqlite(path) || path.extension().is_some_and(|end| end == "stepgraph")
}

pub(super) fn command_of(header: &Header) -> LedgerResult<Command> {
    Command::from_definition(&header.definition)
        .map_err(|_| LedgerError::Damaged("its command cannot be read".into()))
}

/// The ledger at `path`, unless no batch has been started there.
pub(super) fn open_if_started(path: &Path) -> LedgerResult<Option<Connection>> {
    let connection = match database::open(path) {
        Err(LedgerError::Io(error)) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match Header::read(&connection)? {
        Some(_) => Ok(Some(connection)),
        None if next_run_id(&connection)? > 1 => Err(LedgerError::Damaged(
            "it has runs, and does not name their command".into(),
        )),
        None => Ok(None),
    }
}

/// The ledger at `path` for writing, after a check of every page that it has.
pub(super) fn open_for_writing(path: &Path) -> LedgerResult<Connection> {
    if !path.exists() {
        return database::create(path);
    }
    let connection = database::open(path)?;
    database::check_integrity(&connection).map(|()| connection)
}

pub(super) fn next_run_id(connection: &Connection) -> LedgerResult<RunId> {
    let select = "SELECT coalesce(max(id), 0) + 1 FROM runs";
    Ok(connection.query_row(select, [], |row| row.get(0))?)
}
