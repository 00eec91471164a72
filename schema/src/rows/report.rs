//! The mistakes and warnings of one sheet.

use std::fmt::Display;

use super::table::Table;
use crate::UsageError;
use crate::text::{printable, quoted};

const MAX_SHOWN: usize = 20;

pub(super) struct Report {
    sheet: String,
    shown: Vec<String>,
    total: usize,
    warnings: Vec<String>,
}

impl Report {
    pub(super) fn new(sheet: &str) -> Self {
        Self {
            sheet: printable(sheet).into_owned(),
            shown: Vec::new(),
            total: 0,
            warnings: Vec::new(),
        }
    }

    /// A mistake that makes the rest of the sheet unreadable.
    pub(super) fn fatal(&self, message: impl Display) -> UsageError {
        UsageError::mistake(format!("{}: {message}", self.sheet))
    }

    pub(super) fn error(&mut self, message: impl Display) {
        self.total += 1;
        if self.shown.len() < MAX_SHOWN {
            self.shown.push(format!("{}: {message}", self.sheet));
        }
    }

    pub(super) fn row_error(
        &mut self,
        table: &Table,
        row: usize,
        columns: &[usize],
        message: impl Display,
    ) {
        let columns = std::fmt::from_fn(|formatter| {
            let mut names = columns.iter().map(|column| quoted(table.name(*column)));
            names.try_for_each(|name| write!(formatter, ", column {name}"))
        });
        let place = std::fmt::from_fn(|formatter| formatter.write_str(&table.place(row)));
        self.error(format_args!("{place}{columns}: {message}"));
    }

    pub(super) fn warn(&mut self, message: impl Display) {
        if self.warnings.len() < MAX_SHOWN {
            self.warnings.push(format!("{}: {message}", self.sheet));
        }
    }

    /// The mistakes so far, and the warnings, which may explain them.
    pub(super) fn check(&self) -> Result<(), UsageError> {
        if self.total == 0 {
            return Ok(());
        }
        let mut text = self.shown.join("\nerror: ");
        for warning in &self.warnings {
            text += &format!("\nwarning: {warning}");
        }
        if self.total > MAX_SHOWN {
            let total = self.total;
            text += &format!("\nthese are the first {MAX_SHOWN} of {total} mistakes");
        }
        Err(UsageError::mistake(text))
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}
