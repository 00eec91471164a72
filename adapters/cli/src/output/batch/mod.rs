//! The results of a batch. They are printed a row at a time, unless the format needs them all.

mod columns;
mod summary;

use std::io::{self, IsTerminal};

use serde_json::{Value, json};
use stepgraph_engine::{Failure, FailureKind};
use stepgraph_live::{Ledger, RowResult};

use self::columns::Columns;
pub(crate) use self::summary::Summary;
use super::grid::{align, escape_formula};
use super::{Format, Printer, errors};
use crate::error::Error;
use crate::terminal::{console, text};

const BUFFER_BYTES: usize = 64 << 10;

/// Prints every row with `printer`, if there is one, and adds it to `summary`.
pub(crate) fn print_rows(
    ledger: &Ledger,
    printer: Option<&Printer>,
    summary: &mut Summary,
) -> Result<(), Error> {
    let mut rows = ledger.rows().map(|row| {
        let row = row?;
        summary.add(&row);
        Ok::<_, Error>(row)
    });
    let Some(printer) = printer else {
        return rows.try_for_each(|row| row.map(drop));
    };
    let is_whole = printer.filter.is_none() && printer.fields.is_empty();
    match printer.format {
        Format::Json if is_whole => print_list(rows),
        Format::Ndjson if is_whole => {
            print_pieces(rows.map(|row| Ok(text::escape_json(format!("{}\n", to_json(row?))))))
        }
        Format::Csv | Format::Table if printer.filter.is_none() => {
            let columns = Columns::of(ledger, &printer.fields)?;
            let header = std::iter::once(Ok(columns.header()));
            let lines = header.chain(rows.map(|row| Ok(columns.cells(&row?))));
            match printer.format {
                Format::Csv => print_pieces(lines.map(|cells| csv_line(&cells?))),
                _ => print_table(lines),
            }
        }
        _ => {
            let rows = rows.map(|row| row.map(to_json));
            printer.print(&rows.collect::<Result<Value, _>>()?)
        }
    }
}

/// Says why a batch started no more rows.
pub(crate) fn report_halt(halt: &Failure) {
    let mut error = Error::from(halt.clone());
    match halt.kind {
        FailureKind::Pending => {
            error.failure.kind = FailureKind::Failed;
            error = error.advise("look for a common cause below, or raise --max-failures");
        }
        FailureKind::Interrupted(_) => error = Error::new(halt.kind, "the batch was interrupted"),
        _ => {}
    }
    errors::report(&error);
}

fn to_json(row: RowResult) -> Value {
    let mut json = json!({
        "key": row.key,
        "state": row.state.name(),
        "jobId": row.job_id,
        "files": row.files,
        "error": row.error,
    });
    (json["input"], json["result"]) = (row.input.into(), row.result);
    json
}

fn print_list(rows: impl Iterator<Item = Result<RowResult, Error>>) -> Result<(), Error> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return console::print("[]\n");
    }
    let items = rows.enumerate().map(|(index, row)| {
        let item = format!("{:#}", to_json(row?)).replace('\n', "\n  ");
        let before = if index == 0 { '[' } else { ',' };
        Ok(text::escape_json(format!("{before}\n  {item}")))
    });
    print_pieces(items.chain([Ok("\n]\n".to_owned())]))
}

fn csv_line(cells: &[String]) -> Result<String, Error> {
    let mut line = Vec::new();
    let mut writer = csv::WriterBuilder::new();
    let mut writer = writer.buffer_capacity(256).from_writer(&mut line);
    (writer.write_record(cells.iter().map(|cell| escape_formula(cell))))
        .map_err(|cause| Error::new(FailureKind::Failed, format!("cannot write CSV: {cause}")))?;
    drop(writer);
    Ok(String::from_utf8_lossy(&line).into_owned())
}

fn print_table(lines: impl Iterator<Item = Result<Vec<String>, Error>>) -> Result<(), Error> {
    let escape = |cell: &String| text::escape_line(cell).into_owned();
    let lines = lines.map(|cells| Ok(cells?.iter().map(escape).collect()));
    console::print(align(&lines.collect::<Result<Vec<_>, Error>>()?))
}

fn print_pieces(pieces: impl Iterator<Item = Result<String, Error>>) -> Result<(), Error> {
    let is_terminal = io::stdout().is_terminal();
    let mut buffer = String::new();
    for piece in pieces {
        match is_terminal {
            true => buffer += &text::escape_block(&piece?),
            false => buffer += &piece?,
        }
        if buffer.len() >= BUFFER_BYTES {
            console::print(std::mem::take(&mut buffer))?;
        }
    }
    console::print(buffer)
}
