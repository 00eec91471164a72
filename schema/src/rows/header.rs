//! Finding the header of a table, and the rows below it that are no jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use unicode_normalization::UnicodeNormalization;

use super::report::Report;
use super::table::{Cell, Format, HEADER_ROWS, Table, column_letters};
use crate::flags::{Flag, Flags};
use crate::text::{listed, quoted};

/// A longer cell is no column's name, and is not worth normalising.
const MAX_NAME_BYTES: usize = 1024;

#[rustfmt::skip]
const TOTAL_LABELS: [&str; 13] = [
    "total", "totals", "grandtotal", "subtotal", "sum", "summe", "gesamt", "totale", "totaal",
    "итого", "合计", "总计", "合計",
];

/// `name` in lower case and NFC, without spaces, `_` and `-`. Keys depend on this for good.
pub fn normalize(name: &str) -> String {
    let is_kept = |letter: &char| !letter.is_whitespace() && !"_-\u{feff}".contains(*letter);
    let letters = name.chars().filter(is_kept).flat_map(char::to_lowercase);
    match name.is_ascii() {
        true => letters.collect(),
        false => letters.nfc().collect(),
    }
}

/// The names that a header is expected to have.
pub(super) struct Names {
    normalized: BTreeSet<String>,
    /// For messages.
    listed: String,
    has_secrets: bool,
}

pub(super) struct Header {
    row: usize,
    /// How many of its cells are expected names, and how many cells it has.
    pub(super) fit: (usize, usize),
}

impl Names {
    /// The names of `flags`, and the `columns` that the command line mentions.
    pub(super) fn new<'a>(flags: &'a Flags, columns: impl Iterator<Item = &'a str>) -> Self {
        let columns: BTreeSet<_> = columns.collect();
        let all = flags
            .all
            .iter()
            .flat_map(Flag::names)
            .chain(columns.clone());
        let shown = flags.all.iter().filter(|flag| !flag.hidden);
        let shown: BTreeSet<_> = shown
            .map(|flag| flag.name.as_str())
            .chain(columns)
            .collect();
        Self {
            normalized: all.map(normalize).collect(),
            listed: listed(shown),
            has_secrets: flags.all.iter().any(|flag| flag.secret),
        }
    }

    /// The first of the top rows with the most expected names.
    pub(super) fn find_header(&self, table: &Table) -> Option<Header> {
        let headers = (0..table.len().min(HEADER_ROWS)).map(|row| {
            let names = table.cells(row).filter_map(name_in);
            let known: BTreeSet<_> = names
                .filter(|name| self.normalized.contains(name))
                .collect();
            let fit = (known.len(), table.cells(row).count());
            Header { row, fit }
        });
        headers
            .filter(|header| header.fit.0 > 0)
            .min_by_key(|header| Reverse(header.fit))
    }

    fn missing_header(&self, table: &Table) -> String {
        // Without a header, the first row may hold secrets.
        let found = match self.has_secrets {
            true => String::new(),
            false => {
                let cells = listed(table.cells(0).map(|cell| cell.text));
                format!(" ({} has {cells})", table.place(0))
            }
        };
        let advice = match self.listed.as_str() {
            "" => "the command has no flags, so use a column as in --json '{\"a\": \"{COLUMN}\"}'"
                .to_owned(),
            names => format!("name a column one of {names}, or use one in a flag as {{COLUMN}}"),
        };
        format!("no header names a flag{found}; {advice}")
    }
}

fn name_in(cell: Cell<'_>) -> Option<String> {
    (cell.text.len() <= MAX_NAME_BYTES).then(|| normalize(cell.text))
}

/// Names the columns of `table`, and leaves only the rows below the header.
pub(super) fn take_header(
    table: &mut Table,
    names: &Names,
    report: &mut Report,
) -> Result<(), String> {
    let header = (names.find_header(table)).ok_or_else(|| names.missing_header(table))?;
    check_titles(table, &header, report)?;
    let (line, fields) = (table.line(header.row), table.fields(header.row));
    let mut columns = Vec::new();
    for cell in table.cells(header.row) {
        columns.resize(cell.column, String::new());
        columns.push(cell.text.to_owned());
    }
    table.skip_rows(header.row + 1)?;
    let normalized: Vec<_> = columns.iter().map(|name| normalize(name)).collect();
    for row in 0..table.len() {
        let mut last = 0;
        for cell in table.cells(row) {
            last = cell.column;
            // Such as the index that pandas writes.
            if let Some(name) = columns.get_mut(last).filter(|name| name.is_empty()) {
                *name = format!("column {}", column_letters(last));
            }
        }
        let repeats = |cell: Cell<'_>| name_in(cell).as_ref() == normalized.get(cell.column);
        let found = table.fields(row);
        let is_delimited = matches!(table.format, Format::Delimited(_));
        let mistake = if is_delimited && !(columns.len()..=fields).contains(&found) {
            ragged(found, fields, line)
        } else if last >= columns.len() {
            let column = column_letters(last);
            format!("column {column} has a cell, but no name on line {line}; name it, or empty it")
        } else if table.cells(row).all(repeats) && table.cells(row).count() == header.fit.1 {
            "this repeats the header; remove it".to_owned()
        } else {
            continue;
        };
        report.row_error(table, row, &[], mistake);
    }
    check_unique(&columns, line)?;
    table.names = columns;
    check_totals(table, report);
    Ok(())
}

fn ragged(found: usize, fields: usize, header_line: usize) -> String {
    let advice = match found > fields {
        true => "put a cell that contains the delimiter in double quotes",
        false => "add a delimiter for each empty cell, or remove the line",
    };
    let cells = if found == 1 { "cell" } else { "cells" };
    format!("it has {found} {cells}, and the header on line {header_line} has {fields}; {advice}")
}

/// A full row above the header is no title: the header may have been sorted in among the rows.
fn check_titles(table: &Table, header: &Header, report: &mut Report) -> Result<(), String> {
    let (line, width) = (table.line(header.row), header.fit.1);
    let is_comment =
        |row| (table.cells(row).next()).is_some_and(|cell| cell.text.starts_with("# "));
    let is_full = |&row: &usize| table.cells(row).count() >= width.max(2) && !is_comment(row);
    if let Some(row) = (0..header.row).find(is_full) {
        return Err(format!(
            "{} looks like a row, but is above the header on line {line}; \
             move the header to the top, or remove the lines above it",
            table.place(row)
        ));
    }
    if header.row > 0 {
        report.warn(format!(
            "the header is on line {line}, and the lines above it are ignored"
        ));
    }
    Ok(())
}

fn check_unique(columns: &[String], line: usize) -> Result<(), String> {
    let mut seen = BTreeMap::new();
    for (column, name) in columns
        .iter()
        .enumerate()
        .filter(|(_, name)| !name.is_empty())
    {
        if let Some(first) = seen.insert(normalize(name), column) {
            let (first, second) = (column_letters(first), column_letters(column));
            return Err(format!(
                "line {line}: the columns {first} and {second} are both called {}; rename one",
                quoted(name)
            ));
        }
    }
    Ok(())
}

/// The last row is taken for totals if it has only a label and numbers, and either one of those is
/// its column's sum, or it has fewer cells than any other row.
fn check_totals(table: &Table, report: &mut Report) {
    let Some(last) = table.len().checked_sub(1).filter(|last| *last > 0) else {
        return;
    };
    let number = |cell: Cell<'_>| cell.text.replace(',', ".").parse::<f64>().ok();
    let (numbers, labels): (Vec<_>, Vec<_>) =
        table.cells(last).partition(|cell| number(*cell).is_some());
    let [label] = labels[..] else {
        return;
    };
    if !name_in(label).is_some_and(|name| TOTAL_LABELS.contains(&name.trim_end_matches(':'))) {
        return;
    }
    let mut sums = vec![0.0; table.names.len()];
    for cell in (0..last).flat_map(|row| table.cells(row)) {
        if let Some((sum, number)) = sums.get_mut(cell.column).zip(number(cell)) {
            *sum += number;
        }
    }
    let is_sum = |cell: &Cell<'_>| {
        let pair = sums.get(cell.column).zip(number(*cell));
        pair.is_some_and(|(sum, total)| (sum - total).abs() <= total.abs() * 1e-3)
    };
    let is_shortest = (0..last).all(|row| table.cells(row).count() > numbers.len() + 1);
    if is_shortest || numbers.iter().any(is_sum) {
        let message = format!(
            "{} looks like a row of totals; remove it, or move it up if it is a job",
            quoted(label.text)
        );
        report.row_error(table, last, &[label.column], message);
    }
}
