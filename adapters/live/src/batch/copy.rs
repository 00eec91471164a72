//! A temporary ledger that follows a batch whose state is kept elsewhere.
//!
//! With it, such a batch is compared with its sheet and printed by the code of a local one.

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::{Connection, params};
use serde_json::{Map, Value};
use stepgraph_engine::{Failure, RowStart, RowState};
use stepgraph_schema::Rows;

use super::ledger::{self, Change, Header, Ledger, LedgerResult, RowProgress, shown_state};
use super::schedule::{EarlierOutputs, Schedule, Store};
use super::{Action, BatchNotice, BatchOptions, BatchPreview, EndedBatch, RowEnd, is_finished};

/// The copy.
#[derive(Debug)]
pub struct LedgerCopy {
    id: String,
    connection: Connection,
    earlier_outputs: EarlierOutputs,
    /// The rows that were removed from the sheet, and have been run since the copy was made.
    removed_rows: Vec<String>,
}

/// One row, as it is kept elsewhere.
#[derive(Debug)]
pub struct RowRecord {
    /// What identifies it.
    pub key: String,
    /// Its index and its line in the sheet, unless it has left it.
    pub place: Option<(usize, usize)>,
    /// Its cells by column.
    pub input: Map<String, Value>,
    /// The hash of the flags that it was started with.
    pub digest: String,
    /// The files that those flags name.
    pub outputs: Vec<String>,
    /// The sheet gives it other flags now.
    pub is_changed: bool,
    /// It was redone by a batch that has not come to its end.
    pub is_redone: bool,
    /// It is being run, or waits for its turn.
    pub is_open: bool,
    /// Where it stands.
    pub end: RowEnd,
    /// Its journal, which only a retry of a failed row reads.
    pub journal: Option<String>,
}

/// A row that is to be run.
#[derive(Debug)]
pub struct Order {
    /// What identifies it.
    pub key: String,
    /// What is done with it.
    pub action: Action,
    /// What that amounts to.
    pub start: RowStart,
}

impl LedgerCopy {
    /// A copy of the batch `id`, which has no header unless it has been started.
    pub fn new(id: &str, header: Option<&Header>, rows: &[RowRecord]) -> Result<Self, Failure> {
        let fill = || {
            let mut connection = ledger::create_temporary()?;
            header.map_or(Ok(()), |header| header.write(&connection))?;
            store(&mut connection, rows).map(|()| connection)
        };
        Ok(Self {
            id: id.into(),
            connection: fill().map_err(|error| Store::Remote(id).failure(&error))?,
            earlier_outputs: EarlierOutputs::default(),
            removed_rows: Vec::new(),
        })
    }

    /// Takes in the sheet, and decides what each row gets.
    pub fn schedule(
        &mut self,
        rows: &Rows,
        options: &BatchOptions,
    ) -> Result<(BatchPreview, Vec<Order>), Failure> {
        let store = Store::Remote(&self.id);
        let schedule = Schedule::new(rows, Some(&self.connection), store, options)?;
        let stored = schedule.edits.store(&mut self.connection, rows);
        stored.map_err(|error| store.failure(&error))?;
        self.earlier_outputs = schedule.earlier_outputs;
        let orders = schedule.work.into_iter().filter_map(|work| {
            let start = work.start_kind();
            let in_sheet = work.index.and_then(|index| rows.get(index));
            let key = in_sheet.map(|row| row.key().to_owned());
            Some(Order {
                key: key.or(work.stored.map(|row| row.key))?,
                action: work.action,
                start,
            })
        });
        Ok((schedule.preview, orders.collect()))
    }

    /// Whether an earlier sheet gave `output` to another row than `key`.
    pub fn is_taken(&self, output: &str, key: &str) -> bool {
        self.earlier_outputs.is_of_another_row(output, key)
    }

    /// Takes in rows that have started or ended, and tells `observer` of each.
    pub fn update(
        &mut self,
        rows: &[RowRecord],
        observer: &mut dyn FnMut(&BatchNotice<'_>),
    ) -> Result<(), Failure> {
        let removed = rows.iter().filter(|row| row.place.is_none());
        self.removed_rows.extend(removed.map(|row| row.key.clone()));
        let counted = store(&mut self.connection, rows).and_then(|()| self.count());
        let counts = &counted.map_err(|error| Store::Remote(&self.id).failure(&error))?;
        for row in rows {
            let key = &row.key;
            observer(&match row.is_open {
                true => BatchNotice::Started { key, counts },
                false => BatchNotice::Ended {
                    key,
                    state: shown_state(row.end.outcome.state, row.is_changed),
                    job_id: row.end.job_id.as_deref(),
                    error: row.end.error.as_deref(),
                    counts,
                },
            });
        }
        Ok(())
    }

    /// Whether no row is left to run, apart from `held` pending ones.
    pub fn is_finished(&self, held: usize) -> bool {
        self.count().is_ok_and(|counts| is_finished(&counts, held))
    }

    /// The results. `held` and `halt` are as in [`EndedBatch`].
    pub fn finish(
        self,
        is_running: bool,
        held: usize,
        halt: Option<Failure>,
    ) -> Result<EndedBatch, Failure> {
        let failed = |error| Store::Remote(&self.id).failure(&error);
        let counts = self.count().map_err(failed)?;
        let ledger = Ledger::new(self.connection, Path::new(&self.id), self.removed_rows);
        let mut ledger = ledger.map_err(failed)?;
        ledger.is_running = is_running;
        Ok(EndedBatch {
            ledger,
            counts,
            held,
            halt,
        })
    }

    fn count(&self) -> LedgerResult<BTreeMap<RowState, usize>> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT {}, changed, count(*) AS count FROM rows \
             WHERE position IS NOT NULL OR open_job OR key IN (SELECT value FROM json_each(?)) \
             GROUP BY state, changed",
            RowProgress::COLUMNS
        ))?;
        let mut groups = statement.query([serde_json::to_string(&self.removed_rows)?])?;
        let mut counts = BTreeMap::new();
        while let Some(group) = groups.next()? {
            let state = RowProgress::read(group)?.shown_state(group.get("changed")?);
            *counts.entry(state).or_default() += group.get::<_, u32>("count")? as usize;
        }
        Ok(counts)
    }
}

/// A row that is known keeps its place and its cells, which may have come from a newer sheet.
fn store(connection: &mut Connection, rows: &[RowRecord]) -> LedgerResult<()> {
    const WRITE: &str = "INSERT INTO rows \
        (key, position, line, input, digest, outputs, changed, redone) \
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT DO UPDATE SET changed = ?7";
    let transaction = connection.transaction()?;
    for row in rows {
        transaction.prepare_cached(WRITE)?.execute(params![
            row.key,
            row.place.map(|(index, _)| index as i64),
            row.place.map_or(0, |(_, line)| line as i64),
            serde_json::to_string(&row.input)?,
            row.digest,
            serde_json::to_string(&row.outputs)?,
            row.is_changed,
            row.is_redone,
        ])?;
        let (key, end) = (row.key.clone(), Box::new(row.end.clone()));
        Change::End { key, end }.apply(&transaction)?;
        if let Some(lines) = row.journal.clone() {
            const LINK: &str = "UPDATE rows SET run = rowid WHERE key = ? RETURNING run";
            let run = transaction.query_row(LINK, [&row.key], |row| row.get(0))?;
            Change::Append { run, lines }.apply(&transaction)?;
        }
    }
    Ok(transaction.commit()?)
}
