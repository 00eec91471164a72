//! The cells of a sheet, packed into one buffer.

use serde_json::Value;

use super::Sheet;

pub(super) const MAX_ROWS: usize = 1_000_000;
/// As many as Excel has.
pub(super) const MAX_COLUMNS: usize = 16_384;
/// How many rows that are not empty are searched for the header.
pub(super) const HEADER_ROWS: usize = 50;

/// Ends a cell's text. UTF-8 never has this byte.
const END: u8 = 0xff;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Delimited(u8),
    Workbook,
    Json { is_list: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Text as a spreadsheet shows it, which may be a number or a date in any locale.
    Text,
    /// A number or a date of a workbook, written out by us.
    Formatted,
    JsonString,
    /// The source of any other JSON value.
    Json,
}

/// A cell that is not empty.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub(super) column: usize,
    pub(super) kind: Kind,
    pub(super) text: &'a str,
}

impl Cell<'_> {
    /// The list or object that its text spells in JSON, if any.
    pub(super) fn to_container(self) -> Option<Value> {
        let json = Some(self.text).filter(|text| text.starts_with(['[', '{']))?;
        serde_json::from_str(json).ok()
    }

    pub(super) fn to_value(self) -> Value {
        let json = (self.kind == Kind::Json).then(|| serde_json::from_str::<Value>(self.text).ok());
        // Without `arbitrary_precision`, a long id would lose digits as a number.
        let is_exact = |value: &Value| !value.is_f64() || self.text.contains(['.', 'e', 'E']);
        (json.flatten().filter(is_exact)).unwrap_or_else(|| self.text.into())
    }
}

#[derive(Clone, Copy)]
struct Record {
    /// Where its cells end in the buffer.
    end: usize,
    line: u32,
    /// The fields of a delimited line, empty ones included.
    fields: u16,
}

/// Only cells that are not empty take space, so a far corner of a workbook costs nothing.
pub(super) struct Table {
    pub(super) format: Format,
    /// By column. One that is not in use has an empty name.
    pub(super) names: Vec<String>,
    /// For each cell: its column in two bytes, its kind, its text and [`END`].
    buffer: Vec<u8>,
    text_bytes: u64,
    records: Vec<Record>,
    /// How many records are the header or stand above it.
    skipped: usize,
}

impl Table {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            names: Vec::new(),
            buffer: Vec::new(),
            text_bytes: 0,
            records: Vec::new(),
            skipped: 0,
        }
    }

    /// Adds a cell to the row being read, unless it is blank.
    pub(super) fn push_cell(
        &mut self,
        column: usize,
        kind: Kind,
        text: &str,
    ) -> Result<(), String> {
        if column >= MAX_COLUMNS {
            return Err("it has more than the limit of 16,384 columns".to_owned());
        }
        let text = match text.trim() {
            "" => return Ok(()),
            _ if kind == Kind::JsonString => text,
            trimmed => trimmed,
        };
        // A workbook can repeat one long text in any number of cells.
        self.text_bytes += text.len() as u64;
        if self.text_bytes > Sheet::MAX_BYTES {
            return Err(too_large("its cells hold"));
        }
        self.buffer.extend((column as u16).to_le_bytes());
        self.buffer.push(kind as u8);
        self.buffer.extend(text.as_bytes());
        self.buffer.push(END);
        Ok(())
    }

    /// Ends the row being read, and drops it if it is empty.
    pub(super) fn end_row(&mut self, line: usize, fields: usize) -> Result<(), String> {
        let end = self.buffer.len();
        if end > self.records.last().map_or(0, |record| record.end) {
            self.records.push(Record {
                end,
                line: line.try_into().unwrap_or(u32::MAX),
                fields: fields.try_into().unwrap_or(u16::MAX),
            });
        }
        self.check_len(MAX_ROWS + HEADER_ROWS)
    }

    /// Makes the row after the first `count` the first one.
    pub(super) fn skip_rows(&mut self, count: usize) -> Result<(), String> {
        self.skipped = count.min(self.records.len());
        self.buffer.shrink_to_fit();
        self.records.shrink_to_fit();
        self.check_len(MAX_ROWS)
    }

    fn check_len(&self, limit: usize) -> Result<(), String> {
        if self.len() > limit {
            return Err("it has more than the limit of 1,000,000 rows; split it".to_owned());
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.records.len() - self.skipped
    }

    pub(super) fn line(&self, row: usize) -> usize {
        self.record(row).map_or(0, |record| record.line as usize)
    }

    pub(super) fn fields(&self, row: usize) -> usize {
        self.record(row).map_or(0, |record| record.fields.into())
    }

    /// Where `row` is, for a message. A whole JSON list may be on one line.
    pub(super) fn place(&self, row: usize) -> String {
        match self.format {
            Format::Json { is_list: true } => format!("line {} (item {})", self.line(row), row + 1),
            _ => format!("line {}", self.line(row)),
        }
    }

    pub(super) fn name(&self, column: usize) -> &str {
        self.names.get(column).map_or("", String::as_str)
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        let names = self.names.iter().map(String::as_str).enumerate();
        names.filter(|(_, name)| !name.is_empty())
    }

    pub(super) fn cells(&self, row: usize) -> impl Iterator<Item = Cell<'_>> {
        let previous = (self.skipped + row).checked_sub(1);
        let start = previous.and_then(|index| self.records.get(index));
        let range = start.map_or(0, |record| record.end)..self.record(row).map_or(0, |r| r.end);
        let mut rest = self.buffer.get(range).unwrap_or_default();
        std::iter::from_fn(move || {
            let (&[low, high, kind], after) = rest.split_first_chunk()?;
            let (text, after) = after.split_at(after.iter().position(|byte| *byte == END)?);
            rest = after.get(1..)?;
            let kinds = [Kind::Text, Kind::Formatted, Kind::JsonString, Kind::Json];
            Some(Cell {
                column: u16::from_le_bytes([low, high]).into(),
                kind: *kinds.get(usize::from(kind))?,
                text: str::from_utf8(text).ok()?,
            })
        })
    }

    fn record(&self, row: usize) -> Option<&Record> {
        self.records.get(self.skipped + row)
    }
}

pub(super) fn cell_in<'a>(cells: &[Cell<'a>], column: usize) -> Option<Cell<'a>> {
    cells.iter().find(|cell| cell.column == column).copied()
}

pub(super) fn too_large(subject: &str) -> String {
    let limit = Sheet::MAX_BYTES >> 20;
    format!("{subject} more than the limit of {limit} MiB; split it")
}

/// `A`, `Z`, `AA` for the columns 0, 25 and 26.
pub(super) fn column_letters(column: usize) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    match column / 26 {
        0 => letter.to_string(),
        higher => format!("{}{letter}", column_letters(higher - 1)),
    }
}
