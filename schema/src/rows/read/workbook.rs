//! XLSX workbooks.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Cursor;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Style, Xlsx};

use super::{archive, with_line_feeds};
use crate::rows::header::{Names, normalize};
use crate::rows::identity::float_text;
use crate::rows::table::{Format, HEADER_ROWS, Kind, Table, column_letters};
use crate::text::{listed, quoted};

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// Excel keeps 15 digits of a number, so a longer whole number has lost some.
const MAX_EXACT: f64 = 1e15;
/// The day after 9999-12-31.
const MAX_DAYS: f64 = 2_958_466.0;

pub(super) fn read(bytes: &[u8], worksheet: Option<&str>, names: &Names) -> Result<Table, String> {
    archive::check_size(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let name = match worksheet {
        Some(name) => find_worksheet(&workbook, name)?,
        None => choose_worksheet(&mut workbook, names)?,
    };
    let (table, has_empty_cells) = read_rows(&mut workbook, &name, usize::MAX)?;
    if has_empty_cells {
        check_formulas(&mut workbook, &name)?;
    }
    Ok(table)
}

pub(super) fn unreadable(cause: impl Display) -> String {
    format!("it cannot be read as an XLSX workbook ({cause}); save it again as .xlsx or as CSV")
}

fn find_worksheet(workbook: &Workbook<'_>, wanted: &str) -> Result<String, String> {
    let all = workbook.sheet_names();
    let is_alike = |name: &&String| normalize(name) == normalize(wanted);
    let exact = all.iter().find(|name| *name == wanted);
    let found = exact.or_else(|| all.iter().find(is_alike));
    found.cloned().ok_or_else(|| {
        let all = listed(all.iter().map(String::as_str));
        format!("it has no worksheet {}; choose from {all}", quoted(wanted))
    })
}

/// The order of the tabs decides nothing, since moving one must not start other jobs.
fn choose_worksheet(workbook: &mut Workbook<'_>, names: &Names) -> Result<String, String> {
    const MAX_SEARCHED: usize = 100;
    let visible: Vec<_> = (workbook.sheets_metadata().iter())
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect();
    let mut fitting = Vec::new();
    if (2..=MAX_SEARCHED).contains(&visible.len()) {
        for name in &visible {
            let (top, _) = read_rows(workbook, name, HEADER_ROWS)?;
            fitting.extend(names.find_header(&top).map(|_| name.clone()));
        }
    }
    match if fitting.is_empty() { visible } else { fitting }.as_slice() {
        [] => Err("it has no visible worksheet; name one with --sheet".to_owned()),
        [only] => Ok(only.clone()),
        several => Err(format!(
            "it has the worksheets {}; choose one with --sheet",
            listed(several.iter().map(String::as_str))
        )),
    }
}

/// Also tells whether a cell was stored without a value.
fn read_rows(
    workbook: &mut Workbook<'_>,
    name: &str,
    max_rows: usize,
) -> Result<(Table, bool), String> {
    let mut reader = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let widths: Vec<_> = reader.styles().iter().map(padded_width).collect();
    let mut table = Table::new(Format::Workbook);
    let (mut last, mut has_empty_cells) = (None::<(u32, u32)>, false);
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(unreadable)? {
        let (row, column) = cell.get_position();
        match last.replace((row, column)) {
            Some(last) if last >= (row, column) => return Err(unreadable("cells out of order")),
            Some((last, _)) if last < row => table.end_row(last as usize + 1, 0)?,
            _ => {}
        }
        if table.len() >= max_rows {
            break;
        }
        has_empty_cells |= *cell.get_value() == DataRef::Empty;
        let (kind, text) = text_of(cell.get_value(), widths.get(style).copied().unwrap_or(0));
        table.push_cell(column as usize, kind, &text)?;
    }
    table.end_row(last.map_or(0, |(row, _)| row as usize + 1), 0)?;
    Ok((table, has_empty_cells))
}

/// Scripts write formulas without their results, which would read as empty cells.
fn check_formulas(workbook: &mut Workbook<'_>, name: &str) -> Result<(), String> {
    let mut reader = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    while let Some(cell) = reader
        .next_cell_with_formula_metadata()
        .map_err(unreadable)?
    {
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            let (line, column) = (cell.pos.0 as usize + 1, column_letters(cell.pos.1 as usize));
            return Err(format!(
                "line {line}, column {column}: the formula has no stored result; \
                 open the workbook in a spreadsheet program and save it"
            ));
        }
    }
    Ok(())
}

/// 3 for the format `000`, which shows 7 as `007`; else 0.
fn padded_width(style: &Style) -> usize {
    let code = style.number_format.as_ref();
    let code = code.map_or("", |format| &format.format_code);
    let is_padding = code.len() < 32 && code.bytes().all(|byte| byte == b'0');
    if is_padding { code.len() } else { 0 }
}

fn text_of<'a>(value: &'a DataRef<'_>, width: usize) -> (Kind, Cow<'a, str>) {
    let formatted = match value {
        DataRef::Empty => String::new(),
        DataRef::String(text) => return (Kind::Text, with_line_feeds(text)),
        DataRef::SharedString(text) => return (Kind::Text, with_line_feeds(text)),
        DataRef::Error(error) => return (Kind::Text, error.to_string().into()),
        DataRef::Bool(on) => on.to_string(),
        DataRef::Int(number) => format!("{number:0width$}"),
        DataRef::Float(number) => number_text(*number, width),
        DataRef::DateTime(time) => time_text(time),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
    };
    (Kind::Formatted, formatted.into())
}

fn number_text(number: f64, width: usize) -> String {
    if number.abs() >= MAX_EXACT {
        format!("{number:E}").replace('E', "E+")
    } else if number.fract() == 0.0 {
        format!("{:0width$}", number as i64)
    } else {
        float_text(number)
    }
}

/// ISO 8601, or hours, minutes and seconds for a duration or a time of day.
fn time_text(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if !(0.0..MAX_DAYS).contains(&days) {
        return number_text(days, 0);
    }
    let clock = |hour: u64, minute: u64, second: u64, milli: u64| match milli {
        0 => format!("{hour:02}:{minute:02}:{second:02}"),
        _ => format!("{hour:02}:{minute:02}:{second:02}.{milli:03}"),
    };
    if time.is_duration() || days < 1.0 {
        let millis = (days * 86_400_000.0).round() as u64;
        let seconds = millis / 1000;
        return clock(
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            millis % 1000,
        );
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match clock(hour.into(), minute.into(), second.into(), milli.into()) {
        midnight if midnight == "00:00:00" => date,
        clock => format!("{date}T{clock}"),
    }
}
