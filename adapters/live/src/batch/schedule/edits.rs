//! What a ledger lacks in order to mirror its sheet.

use rusqlite::{Connection, params};
use stepgraph_schema::{Row, Rows};

use crate::batch::ledger::{Change, Header, LedgerResult, text};

#[derive(Default)]
pub(in crate::batch) struct Edits {
    pub(super) header: Option<Header>,
    /// The conclusions of the rows that were active at a kill.
    pub(super) recovered: Vec<Change>,
    /// The index of each row to write, and whether its flags have changed.
    pub(super) rows: Vec<(usize, bool)>,
    left: Vec<String>,
    /// The rows that become pending again, so that a redo outlasts a kill.
    pub(super) redone: Vec<String>,
    /// The rows whose redo is no longer being asked for.
    pub(super) no_longer_redone: Vec<String>,
}

impl Edits {
    /// Notes what the ledger's `row` lacks, and tells whether its flags have changed.
    pub(super) fn mirror(
        &mut self,
        row: &rusqlite::Row<'_>,
        in_sheet: Option<(usize, Row<'_>)>,
        is_started: bool,
    ) -> LedgerResult<bool> {
        let position: Option<i64> = row.get("position")?;
        let Some((index, current)) = in_sheet else {
            if position.is_some() || !is_started {
                self.left.push(row.get("key")?);
            }
            return Ok(false);
        };
        let is_changed = is_started && text(row, "digest")? != current.digest();
        let is_mirrored = position == Some(index as i64)
            && row.get::<_, i64>("line")? == current.line() as i64
            && row.get::<_, bool>("changed")? == is_changed
            && text(row, "input")? == serde_json::to_string(&current.input())?;
        if !is_mirrored {
            self.rows.push((index, is_changed));
        }
        Ok(is_changed)
    }

    pub(in crate::batch) fn is_empty(&self) -> bool {
        let keys = [&self.left, &self.redone, &self.no_longer_redone];
        self.header.is_none()
            && self.recovered.is_empty()
            && self.rows.is_empty()
            && keys.iter().all(|keys| keys.is_empty())
    }

    pub(in crate::batch) fn store(
        self,
        connection: &mut Connection,
        rows: &Rows,
    ) -> LedgerResult<()> {
        const WRITE: &str = "INSERT INTO rows (key, position, line, input, digest, changed) \
            VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
            ON CONFLICT DO UPDATE SET position = ?2, line = ?3, input = ?4, changed = ?6";
        const REDO: &str = "UPDATE rows SET state = 'pending', redone = 1, changed = 0, \
            started = 0, open_job = 0, continues = 0, error = NULL, result = NULL WHERE key = ?";
        let transaction = connection.transaction()?;
        let for_each = |keys: &[String], statement| -> LedgerResult<()> {
            let mut statement = transaction.prepare(statement)?;
            keys.iter()
                .try_for_each(|key| Ok(statement.execute([key]).map(drop)?))
        };
        if let Some(header) = &self.header {
            header.write(&transaction)?;
        }
        (self.recovered.iter()).try_for_each(|change| change.apply(&transaction))?;
        for_each(
            &self.left,
            "DELETE FROM rows WHERE key = ? AND state = 'pending'",
        )?;
        for_each(
            &self.left,
            "UPDATE rows SET position = NULL, changed = 0 WHERE key = ?",
        )?;
        for (index, is_changed) in self.rows {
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
        for_each(&self.redone, REDO)?;
        for_each(
            &self.no_longer_redone,
            "UPDATE rows SET redone = 0 WHERE key = ?",
        )?;
        Ok(transaction.commit()?)
    }
}
