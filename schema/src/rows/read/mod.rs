//! From the bytes of a sheet to its table.

mod archive;
mod delimited;
mod json;
mod workbook;

use std::borrow::Cow;
use std::fmt;

use encoding_rs::{Encoding, UTF_8};

use super::header::{self, Names};
use super::report::Report;
use super::table::{Format, Table, too_large};
use crate::UsageError;

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Starts an `.xls` file, and an `.xlsx` file that has a password.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

/// A file of rows: CSV, TSV, XLSX, JSON Lines or a JSON list.
///
/// It is read by [`Envelope::invoke_rows`](crate::Envelope::invoke_rows), where the names of the
/// flags help to find its header.
#[derive(Clone)]
pub struct Sheet {
    pub(super) name: String,
    pub(super) key: Option<String>,
    pub(super) is_for_workers: bool,
    bytes: Vec<u8>,
    worksheet: Option<String>,
}

impl Sheet {
    /// The largest sheet, also once a workbook is unpacked.
    pub const MAX_BYTES: u64 = 256 << 20;

    /// `name` is for messages. Its extension decides the format where the content does not.
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        Self {
            name: name.to_owned(),
            key: None,
            is_for_workers: false,
            bytes,
            worksheet: None,
        }
    }

    /// Reads this worksheet of a workbook. By default it is the only one whose header fits.
    #[must_use]
    pub fn worksheet(mut self, name: &str) -> Self {
        self.worksheet = Some(name.to_owned());
        self
    }

    /// Identifies each row by its cell in `column`.
    #[must_use]
    pub fn key(mut self, column: &str) -> Self {
        self.key = Some(column.to_owned());
        self
    }

    /// Checks the rows for workers on other machines, which have their own variables and files.
    ///
    /// No `envDefault` is read. A row may not set a flag that is secret, is hidden or names a
    /// file to read, and its outputs must be relative paths without `..`.
    #[must_use]
    pub fn for_workers(mut self) -> Self {
        self.is_for_workers = true;
        self
    }

    pub(super) fn read(self, names: &Names, report: &mut Report) -> Result<Table, UsageError> {
        let mut table = self.cells(names).map_err(|cause| report.fatal(cause))?;
        let named = match table.format {
            _ if table.len() == 0 => Err("it has no rows".to_owned()),
            Format::Json { .. } => table.skip_rows(0),
            _ => header::take_header(&mut table, names, report),
        };
        named.map_err(|cause| report.fatal(cause))?;
        Ok(table)
    }

    fn cells(&self, names: &Names) -> Result<Table, String> {
        if self.bytes.len() as u64 > Self::MAX_BYTES {
            return Err(too_large("it has"));
        }
        if self.bytes.starts_with(ZIP_SIGNATURE) {
            return workbook::read(&self.bytes, self.worksheet.as_deref(), names);
        }
        if self.bytes.starts_with(COMPOUND_FILE_SIGNATURE) {
            return Err("it is an .xls workbook, or has a password; \
                        save it as .xlsx without a password, or as CSV"
                .to_owned());
        }
        if self.worksheet.is_some() {
            return Err(
                "it is not an XLSX workbook, so it has no worksheets; leave out --sheet".into(),
            );
        }
        let text = decode(&self.bytes)?;
        let extension = self.name.rsplit_once('.').unwrap_or_default().1;
        match &*extension.to_ascii_lowercase() {
            "json" | "jsonl" | "ndjson" => json::read(&text),
            _ if json::starts_like_rows(&text) => json::read(&text),
            "tsv" | "tab" => delimited::read(&text, b'\t', names),
            _ => delimited::read(&text, b',', names),
        }
    }
}

/// Shows no content, since some cells may be secret.
impl fmt::Debug for Sheet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Sheet")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// `bytes` as text whose lines end in `\n`. No encoding is guessed: a wrong guess changes keys.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let line_after = |before: &str| with_line_feeds(before).matches('\n').count() + 1;
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let Some(text) = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..])
    else {
        if encoding != UTF_8 {
            return Err("its UTF-16 text is damaged or cut off; save the file again".to_owned());
        }
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        return Err(format!(
            "line {} has bytes that are not UTF-8; save the file as UTF-8 (\"CSV UTF-8\" in Excel)",
            line_after(valid)
        ));
    };
    if let Some((before, _)) = text.split_once('\0') {
        return Err(format!(
            "line {} has a NUL; remove it, or if the file is UTF-16, save it as UTF-8",
            line_after(before)
        ));
    }
    Ok(match with_line_feeds(&text) {
        Cow::Owned(changed) => Cow::Owned(changed),
        Cow::Borrowed(_) => text,
    })
}

/// `text` with `\n` for each `\r\n` and `\r`.
pub(super) fn with_line_feeds(text: &str) -> Cow<'_, str> {
    let Some((first, rest)) = text.split_once('\r') else {
        return Cow::Borrowed(text);
    };
    let mut changed = String::with_capacity(text.len());
    changed.push_str(first);
    for part in rest.split('\r') {
        changed.push('\n');
        changed.push_str(part.strip_prefix('\n').unwrap_or(part));
    }
    Cow::Owned(changed)
}
