//! Compares a sheet with its ledger, and decides what each row gets.

mod checks;
mod edits;
mod work;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{self, Path, PathBuf};

use rusqlite::Connection;
use serde_json::{Map, Value};
use stepgraph_engine::{Failure, FailureKind, RowStart, RowState};
use stepgraph_schema::Rows;

use self::edits::Edits;
pub(super) use self::work::{StoredRow, Work};
use super::ledger::{self, Change, Header, LedgerResult, RowProgress, text};
use super::{Action, BatchOptions};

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
        let path = path.as_ref();
        let stored = ledger::open_if_started(path).map_err(|error| error.to_failure(path))?;
        Ok(Schedule::new(rows, stored.as_ref(), Store::Ledger(path), options)?.preview)
    }
}

/// Where a batch's state is kept, for messages.
#[derive(Clone, Copy)]
pub(super) enum Store<'a> {
    Ledger(&'a Path),
    /// Elsewhere, under this batch id.
    Remote(&'a str),
}

impl Store<'_> {
    pub(super) fn failure(self, error: &ledger::LedgerError) -> Failure {
        match self {
            Self::Ledger(path) => error.to_failure(path),
            Self::Remote(id) => {
                let message = format!("cannot keep a temporary copy of the batch `{id}`: {error}");
                Failure::new(FailureKind::Download, message)
                    .advise("Make room in the folder for temporary files.")
            }
        }
    }
}

/// The outputs of rows that have changed or left the sheet, each with the keys of those rows.
#[derive(Debug, Default)]
pub(super) struct EarlierOutputs(HashMap<PathBuf, Vec<String>>);

impl EarlierOutputs {
    fn normalize(output: &str) -> PathBuf {
        path::absolute(output).unwrap_or_else(|_| output.into())
    }

    pub(super) fn is_of_another_row(&self, output: &str, key: &str) -> bool {
        let owners = (!self.0.is_empty()).then(|| self.0.get(&Self::normalize(output)));
        owners
            .flatten()
            .is_some_and(|owners| owners.iter().any(|owner| owner != key))
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    pub(super) preview: BatchPreview,
    /// Open rows first.
    pub(super) work: Vec<Work>,
    pub(super) earlier_outputs: EarlierOutputs,
    pub(super) edits: Edits,
    /// Some row is marked as redone, or is about to be.
    pub(super) has_redone_rows: bool,
}

/// What a scan of the ledger has found.
#[derive(Default)]
struct Scan {
    /// For each row of the sheet, whether the ledger has it.
    is_known: Vec<bool>,
    pending: Vec<Work>,
    has_started_rows: bool,
    /// The keys and cells of the started rows that the previous sheet had and this one lacks.
    leaving: HashMap<Vec<String>, (String, Map<String, Value>)>,
    /// The rows that options name, with their states.
    named: HashMap<String, RowState>,
    /// The rows to redo for which an unfinished batch has done that.
    redone: HashSet<String>,
    /// For each job that is to be adopted, another row that has it.
    job_owners: HashMap<String, Option<String>>,
}

impl Schedule {
    /// `stored` is the ledger, unless no batch has been started in it.
    pub(super) fn new(
        rows: &Rows,
        stored: Option<&Connection>,
        store: Store<'_>,
        options: &BatchOptions,
    ) -> Result<Self, Failure> {
        let header = Header::new(rows, &options.host);
        let mut schedule = Self::default();
        let adopted = options.adopt.values();
        let mut scan = Scan {
            is_known: vec![false; rows.len()],
            job_owners: adopted
                .map(|reply| (checks::adopted_job(reply), None))
                .collect(),
            ..Scan::default()
        };
        let failed = |error| store.failure(&error);
        let earlier = stored
            .map(Header::read)
            .transpose()
            .map_err(failed)?
            .flatten();
        if let Some((connection, earlier)) = stored.zip(earlier.as_ref()) {
            (schedule.scan(connection, rows, options, &mut scan)).map_err(failed)?;
            let words = ledger::command_of(earlier)
                .map_err(failed)?
                .words()
                .to_vec();
            checks::check_is_same_batch(&words, earlier, rows, &header, &scan, store)?;
        }
        if earlier.as_ref() != Some(&header) {
            schedule.edits.header = Some(header);
        }
        checks::check_leading_zeros(rows, &scan)?;
        checks::check_adoptions(options, &scan)?;
        schedule.preview.warnings = checks::check_named_rows(rows, options, &scan)?;
        schedule.has_redone_rows = !options.redo.is_empty();
        schedule.add_new_rows(scan, options.limit);
        Ok(schedule)
    }

    /// The schedule of a cancellation: every row that may have a job.
    pub(super) fn of_open_rows(connection: &Connection) -> LedgerResult<Self> {
        let columns = RowProgress::COLUMNS;
        let mut statement = connection.prepare(&format!(
            "SELECT {columns}, key, changed FROM rows WHERE open_job OR continues ORDER BY position"
        ))?;
        let mut schedule = Self::default();
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            let stored = StoredRow {
                key: row.get("key")?,
                progress: RowProgress::read(row)?,
                is_changed: row.get("changed")?,
            };
            schedule.count(stored.progress.shown_state(stored.is_changed));
            schedule.work.push(Work {
                index: None,
                stored: Some(Box::new(stored)),
                action: Action::Cancel,
            });
        }
        Ok(schedule)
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
            "SELECT {}, key, position, line, input, digest, changed, outputs, redone FROM rows",
            RowProgress::COLUMNS
        ))?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            let (key, mut progress) = (text(row, "key")?, RowProgress::read(row)?);
            if progress.is_active {
                progress.recover(connection)?;
                self.edits.recovered.push(Change::recovery(key, &progress));
            }
            let is_started = progress.outcome.state != RowState::Pending;
            let index = rows.position(key);
            let in_sheet = index.zip(index.and_then(|index| rows.get(index)));
            let is_changed = self.edits.mirror(row, in_sheet, is_started)?;
            scan.has_started_rows |= is_started;
            match index.and_then(|index| scan.is_known.get_mut(index)) {
                Some(is_known) => *is_known = true,
                None if is_started && row.get::<_, Option<i64>>("position")?.is_some() => {
                    let input = serde_json::from_str(text(row, "input")?)?;
                    let loose = checks::without_leading_zeros(rows, key, &input);
                    scan.leaving.insert(loose, (key.to_owned(), input));
                }
                None => {}
            }
            match (row.get("redone")?, options.redo.contains(key)) {
                (true, true) => _ = scan.redone.insert(key.to_owned()),
                (true, false) => self.edits.no_longer_redone.push(key.to_owned()),
                (false, _) => {}
            }
            if progress.outcome.has_started && (is_changed || index.is_none()) {
                for output in serde_json::from_str::<Vec<String>>(text(row, "outputs")?)? {
                    let owners = self
                        .earlier_outputs
                        .0
                        .entry(EarlierOutputs::normalize(&output));
                    owners.or_default().push(key.to_owned());
                }
            }
            let stored = StoredRow {
                key: key.to_owned(),
                progress,
                is_changed,
            };
            scan.note_named_row(&stored, options);
            if index.is_some() || stored.progress.outcome.has_open_job {
                self.add_stored_row(connection, index, stored, options, scan)?;
            }
        }
        Ok(())
    }

    fn add_stored_row(
        &mut self,
        connection: &Connection,
        index: Option<usize>,
        stored: StoredRow,
        options: &BatchOptions,
        scan: &mut Scan,
    ) -> LedgerResult<()> {
        let state = stored.progress.outcome.state;
        let is_redone = options.redo.contains(&stored.key)
            && !scan.redone.contains(&stored.key)
            && !matches!(state, RowState::Running | RowState::Unknown);
        if is_redone {
            self.count(RowState::Pending);
            self.preview.starts += 1;
            self.edits.redone.push(stored.key);
            self.work.push(Work::new_row(index));
            return Ok(());
        }
        self.count(stored.progress.shown_state(stored.is_changed));
        let Some(action) = stored.action(index.is_some(), options) else {
            return Ok(());
        };
        match action {
            Action::Start if state == RowState::Pending => {}
            Action::Start | Action::Retry => {
                let run = stored.replay(connection)?;
                if action == Action::Start && run.as_ref().is_some_and(work::has_finished_work) {
                    return Ok(());
                }
                self.preview.retries += 1;
                let was_answered = run.is_some_and(|run| stored.was_answered(&run));
                self.preview.repeated_submits += usize::from(was_answered);
            }
            _ => self.preview.continues += 1,
        }
        let is_plain = state == RowState::Pending && stored.progress.error.is_none();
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

    fn add_new_rows(&mut self, scan: Scan, limit: Option<usize>) {
        let mut pending = scan.pending;
        for (index, _) in (scan.is_known.iter().enumerate()).filter(|(_, known)| !**known) {
            self.count(RowState::Pending);
            self.edits.rows.push((index, false));
            pending.push(Work::new_row(Some(index)));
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
}

impl Scan {
    fn note_named_row(&mut self, row: &StoredRow, options: &BatchOptions) {
        if options.named_keys().any(|named| *named == row.key) {
            self.named
                .insert(row.key.clone(), row.progress.outcome.state);
        }
        let owner = (row.progress.job_id.as_ref()).and_then(|job| self.job_owners.get_mut(job));
        if let Some(owner) = owner.filter(|_| !options.adopt.contains_key(&row.key)) {
            *owner = Some(row.key.clone());
        }
    }
}
