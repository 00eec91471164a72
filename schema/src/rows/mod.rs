//! The rows of a batch: reading a sheet, and binding each row to a command's flags.

mod binder;
mod cell;
mod check;
mod columns;
mod header;
mod identity;
mod keys;
mod paths;
mod placeholders;
mod read;
mod report;
mod table;

use std::fmt;

use serde_json::{Map, Value};

use crate::flags::{Flag, Typed};
use crate::{Command, Host, Inputs, Timing, UsageError};
use binder::Binder;
use columns::Columns;
use header::Names;
pub use header::normalize as column_name;
use keys::Keys;
use placeholders::Defaults;
pub use read::Sheet;
use report::Report;
use table::{Format, Table};

/// A command and the rows to run it for, all of which have passed the check.
pub struct Rows {
    table: Table,
    binder: Binder,
    timing: Timing,
    keys: Keys,
    /// Each row's digest, one after the other.
    digests: String,
    warnings: Vec<String>,
}

/// One row of [`Rows`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    rows: &'a Rows,
    index: usize,
}

impl Rows {
    pub(crate) fn new(
        command: Command,
        typed: &Typed,
        timing: Timing,
        sheet: Sheet,
        host: &dyn Host,
    ) -> Result<Self, UsageError> {
        let flags = command.flag_set();
        let defaults = Defaults::parse(typed, flags).map_err(UsageError::mistakes)?;
        let (key, is_for_workers) = (sheet.key.clone(), sheet.is_for_workers);
        let names = Names::new(flags, key.as_deref().into_iter().chain(defaults.columns()));
        let mut report = Report::new(&sheet.name);
        let table = sheet.read(&names, &mut report)?;
        let if_unset = |flag: &Flag| match is_for_workers && flag.is_left_to_workers() {
            true => None,
            false => flag.fallback(host).err(),
        };
        let columns = Columns::new(
            &table,
            flags,
            &defaults,
            key.as_deref(),
            &if_unset,
            &mut report,
        );
        report.check()?;
        let binder = Binder::new(command, columns, defaults, is_for_workers, host);
        let (keys, digests) = check::check_rows(&table, &binder, host, &mut report);
        report.check()?;
        Ok(Self {
            table,
            binder,
            timing,
            keys,
            digests,
            warnings: report.into_warnings(),
        })
    }

    /// The command that each row runs.
    pub fn command(&self) -> &Command {
        &self.binder.command
    }

    /// The number of rows. Empty lines are not counted.
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// Whether the sheet has only a header.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What may be a mistake, such as a column whose name is close to a flag's.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The columns as the sheet spells them, without those that feed a secret flag.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.public_columns().map(|(_, name)| name)
    }

    /// The key column's name in lower case, and without spaces, `_` and `-`.
    pub fn key_column(&self) -> Option<&str> {
        let key = self.binder.columns.key.as_ref();
        key.map(|(name, _)| name.as_str())
    }

    /// The columns that the keys are made from, sorted and spelt like [`Self::key_column`].
    ///
    /// These are the columns that reach a flag and are not secret. With a key column there are none.
    pub fn identity_columns(&self) -> Vec<String> {
        let columns = self.binder.columns.identity();
        columns.map(|column| column.name.clone()).collect()
    }

    /// The row at `index`, counted from 0.
    pub fn get(&self, index: usize) -> Option<Row<'_>> {
        (index < self.len()).then_some(Row { rows: self, index })
    }

    /// The rows in the sheet's order.
    pub fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len()).map(|index| Row { rows: self, index })
    }

    /// The index of the row whose key is `key`.
    pub fn position(&self, key: &str) -> Option<usize> {
        self.keys.position(&identity::canonical(key))
    }

    fn public_columns(&self) -> impl Iterator<Item = (usize, &str)> {
        (self.table.columns()).filter(|(column, _)| !self.binder.columns.is_secret(*column))
    }
}

impl<'a> Row<'a> {
    /// What identifies the row: its cell in the key column, else a hash of the cells that reach
    /// flags. The second and third of equal rows end in `-2` and `-3`.
    pub fn key(&self) -> &'a str {
        self.rows.keys.get(self.index)
    }

    /// The line that it starts on, or its row in a workbook, counted from 1.
    pub fn line(&self) -> usize {
        self.rows.table.line(self.index)
    }

    /// A hash of its bound flags, which tells whether the row has changed.
    ///
    /// It leaves out secret flags, timing and values from the clock.
    pub fn digest(&self) -> &'a str {
        let start = self.index * identity::HASH_DIGITS;
        let digits = start..start + identity::HASH_DIGITS;
        self.rows.digests.get(digits).unwrap_or_default()
    }

    /// Its cells by column, without secret columns. Only those of a JSON row can be other than text.
    pub fn input(&self) -> Map<String, Value> {
        let Rows { table, binder, .. } = self.rows;
        let mut input = Map::new();
        if !matches!(table.format, Format::Json { .. }) {
            let names = self.rows.columns();
            input.extend(names.map(|name| (name.to_owned(), Value::from(""))));
        }
        for cell in table.cells(self.index) {
            if !binder.columns.is_secret(cell.column) {
                input.insert(table.name(cell.column).to_owned(), cell.to_value());
            }
        }
        input
    }

    /// Binds its flags for a run. The files that its cells name and the clock are read now.
    pub fn inputs(&self, host: &impl Host) -> Result<Inputs, UsageError> {
        let cells: Vec<_> = self.rows.table.cells(self.index).collect();
        let bound = self.rows.binder.bind(&cells, host);
        let mut inputs = bound.map_err(|mistakes| self.refuse(&mistakes))?;
        inputs.timing = self.rows.timing;
        inputs.file_prefix = Some(paths::file_prefix(self.key()));
        Ok(inputs)
    }

    fn refuse(&self, mistakes: &[String]) -> UsageError {
        let place = self.rows.table.place(self.index);
        UsageError::mistakes(mistakes.iter().map(|text| format!("{place}: {text}")))
    }
}

/// The flags that `row` sets, by name and before any transform. It fails for one that
/// [`Sheet::for_workers`] refuses.
pub fn row_flags(row: Row<'_>) -> Result<Map<String, Value>, UsageError> {
    let cells: Vec<_> = row.rows.table.cells(row.index).collect();
    let given = row.rows.binder.give(&cells).given;
    (given.into_remote_values(row.rows.command())).map_err(|mistakes| row.refuse(&mistakes))
}

/// Binds the [flags](row_flags) of the row `key` on a worker, with the worker's variables.
pub fn bind_row(
    command: &Command,
    key: &str,
    flags: &Map<String, Value>,
    host: &impl Host,
) -> Result<Inputs, UsageError> {
    let mut inputs = (command.bind_remote(flags, host)).map_err(UsageError::mistakes)?;
    inputs.file_prefix = Some(paths::file_prefix(key));
    Ok(inputs)
}

/// Shows no cell, since some may be secret.
impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Rows")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Row")
            .field("key", &self.key())
            .field("line", &self.line())
            .finish_non_exhaustive()
    }
}
