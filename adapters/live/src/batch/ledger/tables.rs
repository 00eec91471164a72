//! The contents of a ledger's tables, and the statements that read and write them.

use std::io::Cursor;

use rusqlite::types::{FromSqlError, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stepgraph_engine::{Failure, Recording, RowOutcome, RowState};
use stepgraph_schema::{Rows, column_name};

use super::database::{LedgerError, Result};
use crate::batch::end::RowEnd;
use crate::runner::invalid;

/// What a batch was last run with: the one line of the table `batch`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// Its command, as a journal holds it.
    pub definition: Value,
    /// The column that identifies a row.
    pub key_column: Option<String>,
    /// Without a key column, those that do.
    pub identity_columns: Vec<String>,
    /// The sheet's columns.
    pub columns: Vec<String>,
    /// The host's own data.
    pub host: Value,
}

impl Header {
    /// That of a batch of `rows`.
    pub fn new(rows: &Rows, host: &Value) -> Self {
        Self {
            definition: rows.command().definition(),
            key_column: rows.key_column().map(str::to_owned),
            identity_columns: match rows.key_column() {
                Some(_) => Vec::new(),
                None => rows.identity_columns(),
            },
            columns: rows.columns().map(str::to_owned).collect(),
            host: host.clone(),
        }
    }

    /// The key column's name as the sheet has it.
    pub fn spelt_key_column(&self) -> Option<&str> {
        let is_key = |name: &&String| self.key_column == Some(column_name(name));
        self.columns.iter().find(is_key).map(String::as_str)
    }

    pub(in crate::batch) fn read(connection: &Connection) -> Result<Option<Self>> {
        const SELECT: &str =
            "SELECT definition, key_column, identity_columns, columns, host FROM batch";
        let read = |row: &Row<'_>| <(String, _, String, String, String)>::try_from(row);
        let Some((definition, key_column, identity, columns, host)) =
            connection.query_row(SELECT, [], read).optional()?
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            definition: definition.into(),
            key_column,
            identity_columns: serde_json::from_str(&identity)?,
            columns: serde_json::from_str(&columns)?,
            host: serde_json::from_str(&host)?,
        }))
    }

    pub(in crate::batch) fn write(&self, connection: &Connection) -> Result<()> {
        connection.execute(
            "REPLACE INTO batch VALUES (1, ?, ?, ?, ?, ?)",
            params![
                self.definition.as_str(),
                self.key_column,
                serde_json::to_string(&self.identity_columns)?,
                serde_json::to_string(&self.columns)?,
                self.host.to_string(),
            ],
        )?;
        Ok(())
    }
}

/// The id of a row's run in the table `runs`.
pub(in crate::batch) type RunId = i64;

/// What decides whether a row is run.
#[derive(Clone, Debug)]
pub(in crate::batch) struct RowProgress {
    pub(in crate::batch) outcome: RowOutcome,
    pub(in crate::batch) run: Option<RunId>,
    pub(in crate::batch) job_id: Option<String>,
    pub(in crate::batch) error: Option<String>,
    /// Its run has begun and has not been concluded.
    pub(in crate::batch) is_active: bool,
}

impl RowProgress {
    pub(in crate::batch) const COLUMNS: &str =
        "state, open_job, continues, started, run, job_id, error, active";

    /// From a query that starts with [`COLUMNS`](Self::COLUMNS).
    pub(in crate::batch) fn read(row: &Row<'_>) -> Result<Self> {
        Ok(Self {
            outcome: RowOutcome {
                state: parse_state(row.get_ref(0)?)?,
                has_open_job: row.get(1)?,
                continues: row.get(2)?,
                has_started: row.get(3)?,
                failure: None,
            },
            run: row.get(4)?,
            job_id: row.get(5)?,
            error: row.get(6)?,
            is_active: row.get(7)?,
        })
    }

    /// Takes the state of a row that was active at a kill from its journal.
    pub(in crate::batch) fn recover(&mut self, connection: &Connection) -> Result<()> {
        let (true, Some(run)) = (self.is_active, self.run) else {
            return Ok(());
        };
        let journal = read_journal(connection, run)?;
        // A journal that does not replay is reported when its row is continued.
        let Ok(replayed) =
            Recording::read(Cursor::new(&journal)).and_then(|run| run.replay_low_memory(false))
        else {
            return Ok(());
        };
        let status = replayed.status();
        self.outcome = RowOutcome::of_crash(&status);
        let job_id = status.jobs.into_iter().rev().find_map(|job| job.id);
        self.job_id = job_id.or(self.job_id.take());
        self.error = status.doubts.first().map(|doubt| {
            let call = replayed.plan().describe(doubt.step);
            format!("{call}: the batch stopped before the reply came, so the call may have run")
        });
        Ok(())
    }

    pub(in crate::batch) fn to_end(&self) -> RowEnd {
        RowEnd {
            job_id: self.job_id.clone(),
            error: self.error.clone(),
            ..self.outcome.clone().into()
        }
    }

    /// Its state in the results, given whether its flags have changed since it was started.
    pub(in crate::batch) fn shown_state(&self, is_changed: bool) -> RowState {
        shown_state(self.outcome.state, is_changed)
    }
}

/// A doubt outranks a change.
pub(in crate::batch) fn shown_state(state: RowState, is_changed: bool) -> RowState {
    match state {
        RowState::Unknown | RowState::Pending => state,
        _ if is_changed => RowState::Changed,
        _ => state,
    }
}

pub(in crate::batch) fn text<'a>(row: &'a Row<'_>, column: &str) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

fn parse_state(value: ValueRef<'_>) -> Result<RowState> {
    let name = value.as_str()?;
    let state = RowState::ALL.iter().find(|state| state.name() == name);
    let unknown = || LedgerError::Damaged(format!("a row has the state `{name}`"));
    state.copied().ok_or_else(unknown)
}

impl From<FromSqlError> for LedgerError {
    fn from(error: FromSqlError) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub(in crate::batch) fn read_journal(connection: &Connection, run: RunId) -> Result<Vec<u8>> {
    const SELECT: &str = "SELECT lines FROM records WHERE run = ? ORDER BY id";
    let mut statement = connection.prepare_cached(SELECT)?;
    let (mut records, mut journal) = (statement.query([run])?, Vec::new());
    while let Some(record) = records.next()? {
        journal.extend(record.get_ref(0)?.as_bytes()?);
    }
    Ok(journal)
}

/// The failure for a key that matches no row.
pub(in crate::batch) fn no_such_row(key: &str) -> Failure {
    invalid(format!("no row has the key `{key}`"))
        .advise("Take the key from the results. Nothing was sent.")
}

/// One write of a running batch.
#[derive(Debug)]
pub(in crate::batch) enum Change {
    /// The row gets a new run, with the flags that the sheet gives it now.
    Start {
        key: String,
        run: RunId,
        digest: String,
        outputs: Vec<String>,
    },
    Continue {
        key: String,
    },
    Append {
        run: RunId,
        lines: String,
    },
    JobStarted {
        key: String,
        run: RunId,
        id: String,
    },
    End {
        key: String,
        end: Box<RowEnd>,
    },
    /// The batch has come to its end, so the next redo of a row is a new one.
    ForgetRedos,
}

impl Change {
    /// Concludes a row that was active at a kill.
    pub(in crate::batch) fn recovery(key: &str, progress: &RowProgress) -> Self {
        Self::End {
            key: key.to_owned(),
            end: Box::new(progress.to_end()),
        }
    }

    pub(in crate::batch) fn apply(&self, connection: &Connection) -> Result<()> {
        const ACTIVE: &str = "state = 'running', active = 1, started = 1, open_job = 1, \
            continues = 1, error = NULL, result = NULL";
        let execute = |statement: &str, values: &[&dyn rusqlite::ToSql]| -> Result<()> {
            connection.prepare_cached(statement)?.execute(values)?;
            Ok(())
        };
        let update = |assignments: &str, values: &[&dyn rusqlite::ToSql]| {
            const NOW: &str = "updated = strftime('%Y-%m-%dT%H:%M:%SZ')";
            let statement = format!("UPDATE rows SET {assignments}, {NOW} WHERE key = ?");
            execute(&statement, values)
        };
        match self {
            Self::Start {
                key,
                run,
                digest,
                outputs,
            } => {
                execute("INSERT INTO runs VALUES (?, ?, NULL)", params![run, key])?;
                let new =
                    "run = ?, digest = ?, outputs = ?, changed = 0, job_id = NULL, files = '[]'";
                let outputs = serde_json::to_string(outputs)?;
                update(
                    &format!("{ACTIVE}, {new}"),
                    params![run, digest, outputs, key],
                )
            }
            Self::ForgetRedos => execute("UPDATE rows SET redone = 0 WHERE redone", &[]),
            Self::Continue { key } => update(ACTIVE, params![key]),
            Self::Append { run, lines } => execute(
                "INSERT INTO records VALUES (NULL, ?, ?)",
                params![run, lines],
            ),
            Self::JobStarted { key, run, id } => {
                execute("UPDATE runs SET job_id = ? WHERE id = ?", params![id, run])?;
                update("job_id = ?", params![id, key])
            }
            Self::End { key, end } => update(
                "state = ?, active = 0, started = ?, open_job = ?, continues = ?, job_id = ?, \
                 error = ?, files = coalesce(?, files), result = ?",
                params![
                    end.outcome.state.name(),
                    end.outcome.has_started,
                    end.outcome.has_open_job,
                    end.outcome.continues,
                    end.job_id,
                    end.error,
                    end.files.as_ref().map(serde_json::to_string).transpose()?,
                    end.result,
                    key,
                ],
            ),
        }
    }
}
