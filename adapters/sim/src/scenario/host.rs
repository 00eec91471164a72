//! What a scenario's flags may read: its own variables, files and date.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use stepgraph_schema::json::{Document, Fields, Node};
use stepgraph_schema::{Diagnostics, Host};

use crate::clock::DEFAULT_START;

#[derive(Clone, Debug)]
pub(super) struct ScenarioHost {
    pub(super) folder: PathBuf,
    variables: BTreeMap<String, String>,
    now: (SystemTime, i32),
}

impl ScenarioHost {
    pub(super) fn new(fields: &Fields<'_>, folder: &Path, report: &mut Diagnostics) -> Self {
        let entries = fields.get("env").map(|env| env.map(report));
        let variables = entries.into_iter().flatten().filter_map(|entry| {
            Some((entry.name.into(), super::scalar_text(entry.value, report)?))
        });
        let variables = variables.collect();
        let now = fields.get("now").and_then(|node| {
            let now = parse_time(&node.text(report)?);
            if now.is_none() {
                report
                    .error(node, "this is not a date and time")
                    .help("write it like 2030-01-31T12:00:00+01:00");
            }
            now
        });
        Self {
            folder: folder.into(),
            variables,
            now: now.unwrap_or((SystemTime::UNIX_EPOCH + DEFAULT_START, 0)),
        }
    }
}

fn parse_time(text: &str) -> Option<(SystemTime, i32)> {
    let pieces = Pieces::parse(text.trim()).ok()?;
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let time = offset.to_timestamp(local).ok()?.try_into().ok()?;
    Some((time, offset.seconds()))
}

impl Host for ScenarioHost {
    fn var(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        if path == "-" {
            return Err(io::Error::other("a scenario has no stdin; name a file"));
        }
        read(&self.folder.join(path))
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        Some(self.now)
    }
}

/// The path that `node` names in the scenario's `folder`, and the file's content.
pub(super) fn read_named(
    node: Node<'_>,
    folder: &Path,
    report: &mut Diagnostics,
) -> Option<(String, Vec<u8>)> {
    let path = folder.join(&*node.text(report)?);
    match read(&path) {
        Ok(bytes) => Some((path.to_string_lossy().into(), bytes)),
        Err(cause) => {
            report
                .error(node, format!("cannot read {}: {cause}", path.display()))
                .help("the path is relative to the scenario's folder");
            None
        }
    }
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = Document::MAX_BYTES;
    let mut file = File::open(path)?.take(limit as u64 + 1);
    if file.read_to_end(&mut bytes)? > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}
