//! Refuses a workbook that would take too much memory, before it is opened.

use std::io::{BufReader, Cursor, Read};

use quick_xml::events::Event;
use zip::ZipArchive;

use super::workbook::unreadable;
use crate::rows::Sheet;
use crate::rows::table::too_large;
use crate::text::quoted;

/// A style, a name or a link takes many times its XML in memory, so the parts that list them have a
/// limit of their own.
const MAX_INDEX_BYTES: u64 = 8 << 20;
/// Real worksheets unpack to about ten times their size.
const MAX_RATIO: u64 = 200;
/// About what a style takes in memory, without its texts.
const STYLE_BYTES: u64 = 256;

/// The sizes that an archive states can be trusted, since `zip` unpacks no more than those.
pub(super) fn check_size(bytes: &[u8]) -> Result<(), String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let in_proportion = (bytes.len() as u64 * MAX_RATIO).max(MAX_INDEX_BYTES);
    let mut total = 0_u64;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        total = total.saturating_add(part.size());
        if total > Sheet::MAX_BYTES {
            return Err(too_large("it unpacks to"));
        }
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        let is_index = ["styles.xml", "workbook.xml", ".rels"].map(|end| name.ends_with(end));
        if total > in_proportion
            || (is_index.contains(&true) && part.size() > MAX_INDEX_BYTES)
            || (name.ends_with("styles.xml") && styles_bytes(part)? > Sheet::MAX_BYTES / 2)
        {
            return Err(format!(
                "its part {} unpacks to more than the limit for a workbook of this size; \
                 save the rows as CSV",
                quoted(&name)
            ));
        }
    }
    Ok(())
}

/// An estimate of what the styles take in memory, where each has a copy of its font and format.
fn styles_bytes(part: impl Read) -> Result<u64, String> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(part));
    let (mut styles, mut longest, mut buffer) = (0, 0, Vec::new());
    loop {
        match reader.read_event_into(&mut buffer).map_err(unreadable)? {
            Event::Start(tag) | Event::Empty(tag) => {
                styles += u64::from(tag.local_name().as_ref() == "xf");
                longest = longest.max(tag.len() as u64);
            }
            Event::Eof => return Ok(styles * (STYLE_BYTES + longest)),
            _ => {}
        }
        buffer.clear();
    }
}
