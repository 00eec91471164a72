//! CSV, with any of the usual delimiters.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::rows::header::Names;
use crate::rows::table::{Format, HEADER_ROWS, Kind, Table};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How much of the text is searched for the header with each delimiter.
const SAMPLE_BYTES: usize = 1 << 20;

/// Reads `text` with the delimiter that gives the best header, or with `usual` if none is better.
pub(super) fn read(text: &str, usual: u8, names: &Names) -> Result<Table, String> {
    // Excel's way to name the delimiter.
    let (text, first_line, delimiter) = match text.as_bytes() {
        [b's', b'e', b'p', b'=', delimiter, b'\n', ..] => (&text[6..], 2, *delimiter),
        _ => (text, 1, find_delimiter(text, usual, names)),
    };
    let mut table = Table::new(Format::Delimited(delimiter));
    read_rows(text, delimiter, first_line, usize::MAX, &mut table)?;
    Ok(table)
}

fn find_delimiter(text: &str, usual: u8, names: &Names) -> u8 {
    let sample = &text[..text.floor_char_boundary(SAMPLE_BYTES)];
    let fit = |&delimiter: &u8| {
        let mut table = Table::new(Format::Delimited(delimiter));
        // A wrong delimiter makes quotes look misplaced. The rows before that still count.
        let _ = read_rows(sample, delimiter, 1, HEADER_ROWS, &mut table);
        let header = names.find_header(&table);
        (header.map(|header| header.fit), delimiter == usual)
    };
    DELIMITERS.into_iter().max_by_key(fit).unwrap_or(usual)
}

/// Reads field by field, so that a line of a million delimiters is refused before it is stored.
fn read_rows(
    text: &str,
    delimiter: u8,
    mut line: usize,
    max_rows: usize,
    table: &mut Table,
) -> Result<(), String> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let (mut rest, mut column, mut row_line) = (text.as_bytes(), 0, line);
    let mut field = vec![0; 1024];
    while table.len() < max_rows {
        if column == 0 {
            let empty_lines = rest.iter().take_while(|byte| **byte == b'\n').count();
            rest = &rest[empty_lines..];
            line += empty_lines;
            row_line = line;
        }
        // After a space, the reader would take an opening quote for text.
        let padding = rest.iter().take_while(|byte| **byte == b' ').count();
        if rest.get(padding) == Some(&b'"') {
            rest = &rest[padding..];
        }
        let (mut taken, mut length) = (0, 0);
        let ends_row = loop {
            let (result, read, written) = reader.read_field(&rest[taken..], &mut field[length..]);
            (taken, length) = (taken + read, length + written);
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => field.resize((length * 2).min(rest.len() + 1), 0),
                ReadFieldResult::Field { record_end } => break record_end,
                ReadFieldResult::End => return Ok(()),
            }
        };
        let (source, after) = rest.split_at(taken);
        if !is_quoted_properly(source, delimiter) {
            return Err(format!(
                "line {line}: cell {} starts with a quote and does not end with it; \
                 put the whole cell in quotes, and write each quote inside it twice",
                column + 1
            ));
        }
        table.push_cell(
            column,
            Kind::Text,
            &String::from_utf8_lossy(&field[..length]),
        )?;
        line += source.iter().filter(|byte| **byte == b'\n').count();
        (rest, column) = (after, column + 1);
        if ends_row {
            table.end_row(row_line, std::mem::take(&mut column))?;
        }
    }
    Ok(())
}

/// The reader accepts anything: a quote that is never closed would swallow the rows after it.
fn is_quoted_properly(source: &[u8], delimiter: u8) -> bool {
    let Some(mut rest) = source.strip_prefix(b"\"") else {
        return true;
    };
    while let Some(quote) = rest.iter().position(|byte| *byte == b'"') {
        match &rest[quote + 1..] {
            [b'"', after @ ..] => rest = after,
            after => {
                return after
                    .iter()
                    .all(|byte| [b' ', b'\n', delimiter].contains(byte));
            }
        }
    }
    false
}
