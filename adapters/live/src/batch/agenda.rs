//! Compares a sheet with its ledger, and decides what each row gets.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use rusqlite::{Connection, params};
use serde_json::Value;
use stepgraph_engine::{Failure, Recording, RowStart, RowState};
use stepgraph_schema::{Row, Rows};

use super::BatchOptions;
use super::ledger::{
    self, Change, Header, LedgerResult, RowProgress, no_such_row, read_journal, text,
};
use crate::runner::invalid;

/// What a batch is about to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchPreview {
    /// How many rows are in each state now.
    pub counts: BTreeMap<RowState, usize>,
    /// How many rows are run from their start, those to redo included.
    pub starts: usize,
    /// The index of the first of them in the sheet.
    pub first_start: Option<usize>,
    /// How many open rows are continued.
    pub continues: usize,
    /// How many failed rows are tried again.
    pub retries: usize,
    /// How many of the retries repeat a submit that the server answered with an error.
    pub repeated_submits: usize,
    /// How many new rows [`BatchOptions::limit`] holds back.
    pub held: usize,
    /// What was asked for and is not needed.
    pub warnings: Vec<String>,
}

impl BatchPreview {
    /// Compares `rows` with the ledger at `path`, if there is one, and changes nothing.
    ///
    /// # Errors
    /// If the ledger is damaged or belongs to another batch, or `options` name a wrong row.
    pub fn new(
        rows: &Rows,
        path: impl AsRef<Path>,
        options: &BatchOptions,
    ) -> Result<Self, Failure> {
        Ok(Agenda::read(rows, path.as_ref(), options)?.preview)
    }
}

/// One row that is to be run.
#[derive(Debug)]
pub(super) struct Work {
    /// Its place in the sheet, unless it has left it.
    pub(super) index: Option<usize>,
    /// `None` for a row of which the ledger has nothing that matters.
    pub(super) stored: Option<Box<StoredRow>>,
    pub(super) action: Action,
}

#[derive(Debug)]
pub(super) struct StoredRow {
    pub(super) key: String,
    pub(super) progress: RowProgress,
    pub(super) is_changed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Start,
    Continue,
    Retry,
    Resend,
    Adopt(Box<Value>),
    Cancel,
}

impl Work {
    pub(super) fn start_kind(&self) -> RowStart {
        let state = self.stored.as_ref().map(|row| row.progress.outcome.state);
        match (&self.action, state) {
            (Action::Start | Action::Retry, _) => RowStart::New,
            (Action::Continue | Action::Cancel, Some(RowState::Unknown)) => RowStart::InDoubt,
            _ => RowStart::Open,
        }
    }
}

#[derive(Default)]
pub(super) struct Agenda {
    pub(super) preview: BatchPreview,
    /// Open rows first.
    pub(super) work: Vec<Work>,
    /// The outputs of rows that have changed or left the sheet, each with the keys of those rows.
    pub(super) earlier_outputs: HashMap<String, Vec<String>>,
    edits: Edits,
}

/// What the ledger lacks in order to mirror the sheet.
#[derive(Default)]
struct Edits {
    header: Option<Header>,
    /// The index of each row to write, and whether its flags have changed.
    rows: Vec<(usize, bool)>,
    left: Vec<String>,
    /// The rows that were active at a kill, and are not continued.
    recovered: Vec<Change>,
}

/// What a scan of the ledger has found.
#[derive(Default)]
struct Scan {
    /// For each row of the sheet, whether the ledger has it.
    is_known: Vec<bool>,
    pending: Vec<Work>,
    has_started_rows: bool,
    has_lost_started_row: bool,
    /// The rows that options name, with their states.
    named: HashMap<String, RowState>,
}

impl Agenda {
    pub(super) fn read(rows: &Rows, path: &Path, options: &BatchOptions) -> Result<Self, Failure> {
        let header = Header {
            definition: rows.command().definition(),
            key_column: rows.key_column().map(str::to_owned),
            identity_columns: match rows.key_column() {
                Some(_) => Vec::new(),
                None => rows.identity_columns(),
            },
            columns: rows.columns().map(str::to_owned).collect(),
            host: options.host.clone(),
        };
        let mut agenda = Self::default();
        let mut scan = Scan {
            is_known: vec![false; rows.len()],
            ..Scan::default()
        };
        let failed = |error: ledger::LedgerError| error.to_failure(path);
        let stored = ledger::open_if_started(path).map_err(failed)?;
        if let Some((connection, stored)) = &stored {
            (agenda.scan(connection, rows, options, &mut scan)).map_err(failed)?;
            let words = ledger::command_of(stored).map_err(failed)?.words().to_vec();
            check_is_same_batch(&words, stored, rows, &header, &scan, path)?;
        }
        if stored.is_none_or(|(_, stored)| stored != header) {
            agenda.edits.header = Some(header);
        }
        agenda.check_named_rows(rows, options, &scan)?;
        agenda.add_new_rows(scan, options.limit);
        Ok(agenda)
    }

    /// The agenda of a cancellation: every row that may have a job.
    pub(super) fn of_open_rows(connection: &Connection) -> LedgerResult<Self> {
        let columns = RowProgress::COLUMNS;
        let mut statement = connection.prepare(&format!(
            "SELECT {columns}, key, changed FROM rows WHERE open_job OR continues ORDER BY position"
        ))?;
        let mut agenda = Self::default();
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            let stored = StoredRow {
                key: row.get("key")?,
                progress: RowProgress::read(row)?,
                is_changed: row.get("changed")?,
            };
            agenda.count(stored.progress.shown_state(stored.is_changed));
            agenda.work.push(Work {
                index: None,
                stored: Some(Box::new(stored)),
                action: Action::Cancel,
            });
        }
        Ok(agenda)
    }

    fn count(&mut self, state: RowState) {
        *self.preview.counts.entry(state).or_default() += 1;
    }

    fn scan(
        &mut self,
        connection: &Connection,
        rows: &Rows,
        options: &BatchOptions,
        scan: &mut Scan,
    ) -> LedgerResult<()> {
        let mut statement = connection.prepare(&format!(
            "SELECT {}, key, position, line, input, digest, changed, outputs FROM rows",
            RowProgress::COLUMNS
        ))?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            let (key, mut progress) = (text(row, "key")?, RowProgress::read(row)?);
            progress.recover(connection)?;
            let is_started = progress.outcome.state != RowState::Pending;
            let index = rows.position(key);
            let is_changed =
                self.mirror(row, index.zip(index.and_then(|i| rows.get(i))), is_started)?;
            scan.has_started_rows |= is_started;
            scan.has_lost_started_row |=
                is_started && index.is_none() && row.get::<_, Option<i64>>("position")?.is_some();
            if let Some(is_known) = index.and_then(|index| scan.is_known.get_mut(index)) {
                *is_known = true;
            }
            if progress.outcome.has_started && (is_changed || index.is_none()) {
                for output in serde_json::from_str::<Vec<String>>(text(row, "outputs")?)? {
                    let owners = self.earlier_outputs.entry(output).or_default();
                    owners.push(key.to_owned());
                }
            }
            if index.is_some() || progress.outcome.has_open_job {
                let stored = StoredRow {
                    key: key.to_owned(),
                    progress,
                    is_changed,
                };
                self.add_stored_row(connection, index, stored, options, scan)?;
            }
        }
        Ok(())
    }

    /// Notes what the ledger's `row` lacks, and tells whether its flags have changed.
    fn mirror(
        &mut self,
        row: &rusqlite::Row<'_>,
        in_sheet: Option<(usize, Row<'_>)>,
        is_started: bool,
    ) -> LedgerResult<bool> {
        let position: Option<i64> = row.get("position")?;
        let Some((index, current)) = in_sheet else {
            if position.is_some() || !is_started {
                self.edits.left.push(row.get("key")?);
            }
            return Ok(false);
        };
        let is_changed = is_started && text(row, "digest")? != current.digest();
        let is_mirrored = position == Some(index as i64)
            && row.get::<_, i64>("line")? == current.line() as i64
            && row.get::<_, bool>("changed")? == is_changed
            && text(row, "input")? == serde_json::to_string(&current.input())?;
        if !is_mirrored {
            self.edits.rows.push((index, is_changed));
        }
        Ok(is_changed)
    }

    fn add_stored_row(
        &mut self,
        connection: &Connection,
        index: Option<usize>,
        stored: StoredRow,
        options: &BatchOptions,
        scan: &mut Scan,
    ) -> LedgerResult<()> {
        let StoredRow { key, progress, .. } = &stored;
        let state = progress.outcome.state;
        self.count(progress.shown_state(stored.is_changed));
        if named_keys(options).any(|named| named == key) {
            scan.named.insert(key.clone(), state);
        }
        let Some(action) = choose_action(&stored, index.is_some(), options) else {
            if progress.is_active {
                self.edits.recovered.push(Change::End {
                    key: key.clone(),
                    outcome: Box::new(progress.outcome.clone()),
                    job_id: progress.job_id.clone(),
                    error: progress.error.clone(),
                    files: None,
                    result: None,
                });
            }
            return Ok(());
        };
        match action {
            Action::Start if state == RowState::Pending => {}
            Action::Start if options.redo.contains(key) => self.preview.starts += 1,
            Action::Start | Action::Retry => {
                self.preview.retries += 1;
                self.preview.repeated_submits += usize::from(was_answered(connection, progress)?);
            }
            _ => self.preview.continues += 1,
        }
        let is_plain = state == RowState::Pending && progress.error.is_none();
        let work = Work {
            index,
            stored: (!is_plain).then(|| Box::new(stored)),
            action,
        };
        match state {
            RowState::Pending => scan.pending.push(work),
            _ => self.work.push(work),
        }
        Ok(())
    }

    fn check_named_rows(
        &mut self,
        rows: &Rows,
        options: &BatchOptions,
        scan: &Scan,
    ) -> Result<(), Failure> {
        for key in named_keys(options) {
            let row = rows.position(key).and_then(|index| rows.get(index));
            let is_in_sheet = row.is_some_and(|row| row.key() == key);
            let state = scan.named.get(key).copied();
            let state = state.or(is_in_sheet.then_some(RowState::Pending));
            let state = state.ok_or_else(|| no_such_row(key))?;
            if named_keys(options).filter(|named| *named == key).count() > 1 {
                let message = format!("the row `{key}` can be redone, resent or adopted");
                return Err(invalid(message + ", but only one of these"));
            }
            let name = state.name();
            let warning = match (options.redo.contains(key), state) {
                (true, _) if !is_in_sheet => {
                    return Err(invalid(format!("the row `{key}` has left the sheet"))
                        .advise("Put it back in order to redo it."));
                }
                (true, RowState::Unknown) => {
                    let message = format!("the row `{key}` is in doubt, so a redo could pay twice");
                    return Err(invalid(message).advise("Resend or adopt it. Nothing was sent."));
                }
                (true, RowState::Running) => "is running, so it is continued and not redone".into(),
                (true, _) | (false, RowState::Unknown | RowState::Failed) => continue,
                (false, _) => format!("is {name}, so it has no call to resend or adopt"),
            };
            (self.preview.warnings).push(format!("the row `{key}` {warning}"));
        }
        Ok(())
    }

    fn add_new_rows(&mut self, scan: Scan, limit: Option<usize>) {
        let mut pending = scan.pending;
        for (index, _) in (scan.is_known.iter().enumerate()).filter(|(_, known)| !**known) {
            self.count(RowState::Pending);
            self.edits.rows.push((index, false));
            pending.push(Work {
                index: Some(index),
                stored: None,
                action: Action::Start,
            });
        }
        // A row that was refused goes last, so that it cannot stop every batch at its start.
        pending.sort_by_key(|work| (work.stored.is_some(), work.index));
        let count = pending.len().min(limit.unwrap_or(usize::MAX));
        self.preview.held = pending.len() - count;
        self.preview.starts += count;
        pending.truncate(count);
        (self.work).sort_by_key(|work| (work.start_kind() == RowStart::New, work.index));
        self.work.append(&mut pending);
        let first = self.work.iter().find(|work| work.action == Action::Start);
        self.preview.first_start = first.and_then(|work| work.index);
    }

    pub(super) fn writes_nothing(&self) -> bool {
        let Edits {
            header,
            rows,
            left,
            recovered,
        } = &self.edits;
        let is_mirrored = header.is_none() && rows.is_empty() && left.is_empty();
        is_mirrored && recovered.is_empty() && self.work.is_empty()
    }

    /// Makes the ledger mirror the sheet.
    pub(super) fn store(&mut self, connection: &mut Connection, rows: &Rows) -> LedgerResult<()> {
        const WRITE: &str = "INSERT INTO rows (key, position, line, input, digest, changed) \
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
            ON CONFLICT DO UPDATE SET position = ?2, line = ?3, input = ?4, changed = ?6";
        let edits = std::mem::take(&mut self.edits);
        let transaction = connection.transaction()?;
        if let Some(header) = &edits.header {
            header.write(&transaction)?;
        }
        for key in &edits.left {
            let delete = "DELETE FROM rows WHERE key = ? AND state = 'pending'";
            transaction.prepare_cached(delete)?.execute([key])?;
            let detach = "UPDATE rows SET position = NULL, changed = 0 WHERE key = ?";
            transaction.prepare_cached(detach)?.execute([key])?;
        }
        for (index, is_changed) in edits.rows {
            let Some(row) = rows.get(index) else { continue };
            transaction.prepare_cached(WRITE)?.execute(params![
                row.key(),
                index as i64,
                row.line() as i64,
                serde_json::to_string(&row.input())?,
                row.digest(),
                is_changed,
            ])?;
        }
        (edits.recovered.iter()).try_for_each(|change| change.apply(&transaction))?;
        Ok(transaction.commit()?)
    }
}

fn named_keys(options: &BatchOptions) -> impl Iterator<Item = &String> {
    (options.redo.iter().chain(&options.resend)).chain(options.adopt.keys())
}

fn choose_action(row: &StoredRow, is_in_sheet: bool, options: &BatchOptions) -> Option<Action> {
    let StoredRow { key, progress, .. } = row;
    let outcome = &progress.outcome;
    let is_settled_by_hand = matches!(outcome.state, RowState::Unknown | RowState::Failed);
    let is_retried = options.retry_failed || options.resend.contains(key);
    Some(match outcome.state {
        RowState::Pending => Action::Start,
        RowState::Running => Action::Continue,
        _ if options.redo.contains(key) => Action::Start,
        _ if is_settled_by_hand && let Some(reply) = options.adopt.get(key) => {
            Action::Adopt(Box::new(reply.clone()))
        }
        RowState::Unknown if options.resend.contains(key) => Action::Resend,
        RowState::Unknown if outcome.continues && is_in_sheet => Action::Continue,
        // A corrected row starts over, unless that would abandon a job.
        RowState::Failed if is_retried && !outcome.has_open_job && row.is_changed => Action::Start,
        RowState::Failed if is_retried && !outcome.has_started => Action::Start,
        RowState::Failed if is_retried => Action::Retry,
        // It has passed over a failed step, under `onError: continue`.
        RowState::Done if options.retry_failed && progress.error.is_some() => Action::Retry,
        _ => return None,
    })
}

/// Whether the row failed at a submit that the server answered.
fn was_answered(connection: &Connection, progress: &RowProgress) -> LedgerResult<bool> {
    let (Some(run), RowState::Failed) = (progress.run, progress.outcome.state) else {
        return Ok(false);
    };
    let journal = read_journal(connection, run)?;
    let replayed = Recording::read(&journal[..]).and_then(|run| run.replay(|_, _| ()));
    let report = replayed.as_ref().ok().and_then(|run| run.report());
    Ok(report.is_some_and(|report| {
        let mut failures = report.failure.iter().chain(&report.other_failures);
        failures.any(|failure| failure.needs_resend) || report.sent && !progress.outcome.has_started
    }))
}

/// Under another command or identity, every row would pass for done, or for new.
fn check_is_same_batch(
    words: &[String],
    stored: &Header,
    rows: &Rows,
    header: &Header,
    scan: &Scan,
    path: &Path,
) -> Result<(), Failure> {
    let identity = |header: &Header| match &header.key_column {
        Some(column) => format!("the key column `{column}`"),
        None => format!("their cells in [{}]", header.identity_columns.join(", ")),
    };
    // A new column that is empty in the earlier rows leaves their keys as they were.
    let keeps_keys = stored.identity_columns == header.identity_columns
        || !scan.has_lost_started_row
            && (stored.identity_columns.iter()).all(|name| header.identity_columns.contains(name));
    let difference = if !scan.has_started_rows {
        return Ok(());
    } else if words != rows.command().words() {
        let (was, now) = (words.join(" "), rows.command().words().join(" "));
        format!("belongs to the command `{was}`, and not to `{now}`")
    } else if stored.key_column != header.key_column || !keeps_keys {
        let (was, now) = (identity(stored), identity(header));
        format!("knows its rows by {was}, and they would now go by {now}")
    } else {
        return Ok(());
    };
    let message = format!("the ledger {} {difference}", path.display());
    Err(invalid(message).advise(
        "Run it as before, or name another ledger to submit every row anew. Nothing was sent.",
    ))
}
