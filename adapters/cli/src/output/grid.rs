//! Tables and CSV.

use std::borrow::Cow;
use std::collections::HashSet;
use std::{iter, slice};

use serde_json::{Number, Value};
use unicode_width::UnicodeWidthStr;

use super::rows;
use crate::terminal::text;

/// One long cell would otherwise pad every row to its length.
const MAX_PADDED_WIDTH: usize = 60;

/// A result as rows and columns.
pub(super) struct Grid<'a> {
    rows: &'a [Value],
    /// `None` is the column of the rows that are not objects.
    columns: Vec<Option<&'a str>>,
    /// The columns are the envelope's, which may spell them in another letter case.
    chosen: bool,
    /// There was no list, so the only row is the result itself.
    lone: bool,
}

impl<'a> Grid<'a> {
    pub(super) fn of(value: &'a Value, chosen: &'a [String]) -> Self {
        let list = rows::find(value);
        let rows = list.map_or(slice::from_ref(value), Vec::as_slice);
        let mut columns: Vec<_> = chosen.iter().map(|name| Some(name.as_str())).collect();
        if columns.is_empty() {
            let mut known = HashSet::new();
            let keys = rows.iter().filter_map(Value::as_object).flatten();
            let keys = keys.map(|(key, _)| key.as_str());
            columns.extend(keys.filter(|key| known.insert(*key)).map(Some));
        }
        if !rows.iter().all(Value::is_object) {
            columns.push(None);
        }
        Self {
            rows,
            columns,
            chosen: !chosen.is_empty(),
            lone: list.is_none(),
        }
    }

    fn header(&self) -> impl Iterator<Item = &'a str> {
        self.columns.iter().map(|name| name.unwrap_or("value"))
    }

    fn cells(&self, row: &'a Value) -> impl Iterator<Item = Cow<'a, str>> {
        self.columns.iter().map(move |column| {
            let cell = match column {
                Some(name) if self.chosen => rows::entry(row, name).map(|(_, cell)| cell),
                Some(name) => row.get(name),
                None => Some(row).filter(|row| !row.is_object()),
            };
            let cell = cell.filter(|cell| !cell.is_null());
            cell.map(text::from_value).unwrap_or_default()
        })
    }

    pub(super) fn table(&self) -> String {
        let safe = |cell: &str| text::escape_line(cell).into_owned();
        let lines: Vec<Vec<_>> = match self.rows {
            [record] if self.lone => (self.header().zip(self.cells(record)))
                .map(|(name, cell)| vec![safe(name), safe(&cell)])
                .collect(),
            rows => iter::once(self.header().map(safe).collect())
                .chain((rows.iter()).map(|row| self.cells(row).map(|cell| safe(&cell)).collect()))
                .collect(),
        };
        align(&lines)
    }

    pub(super) fn csv(&self) -> csv::Result<String> {
        let mut bytes = Vec::new();
        if !self.columns.is_empty() {
            let mut writer = csv::Writer::from_writer(&mut bytes);
            writer.write_record(self.header().map(escape_formula))?;
            for row in self.rows {
                writer.write_record(self.cells(row).map(|cell| escape_formula(&cell)))?;
            }
            writer.flush()?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Keeps a spreadsheet from running a cell as a formula.
pub(super) fn escape_formula(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && cell.parse::<Number>().is_err() {
        format!("'{cell}")
    } else {
        cell.to_owned()
    }
}

/// Pads cells that are safe for a terminal into columns.
pub(crate) fn align(lines: &[Vec<String>]) -> String {
    let mut widths = vec![0; lines.iter().map(Vec::len).max().unwrap_or(0)];
    for line in lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.width().min(MAX_PADDED_WIDTH).max(*width);
        }
    }
    let mut table = String::new();
    for line in lines.iter().filter(|line| !line.is_empty()) {
        for (width, cell) in widths.iter().zip(line) {
            table.push_str(cell);
            table.extend(iter::repeat_n(' ', width.saturating_sub(cell.width()) + 2));
        }
        table.truncate(table.trim_end_matches(' ').len());
        table.push('\n');
    }
    table
}
