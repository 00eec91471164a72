//! Cells and keys in file names, and keeping two rows from writing one file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use unicode_normalization::UnicodeNormalization;

use super::identity::hash_text;
use crate::flags::Flag;
use crate::model::Action;
use crate::text::is_unsafe;
use crate::{Command, Host};

/// In bytes. File systems allow 255 for a name, of which a cell is often only a part.
const MAX_NAME: usize = 120;
const MAX_PREFIX: usize = 64;

/// `text` as one name that is not hidden, and fits the file systems of Windows too.
///
/// It is part of a row's digest, so it must not change.
pub(super) fn safe_name(text: &str) -> String {
    let is_unfit = |letter| is_unsafe(letter) || "/\\<>:\"|?*".contains(letter);
    let mut name: String = text.trim().replace(is_unfit, "_").nfc().collect();
    if name.len() > MAX_NAME {
        return with_hash(&name, MAX_NAME, text);
    }
    if name.starts_with('.') {
        name.replace_range(..1, "_");
    }
    if name.ends_with('.') {
        name.replace_range(name.len() - 1.., "_");
    }
    if is_device(&name) {
        name.insert(0, '_');
    }
    name
}

fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_lowercase();
    let is_port = |kind| {
        matches!(
            stem.strip_prefix(kind).map(str::as_bytes),
            Some([b'1'..=b'9'])
        )
    };
    ["con", "prn", "aux", "nul"].contains(&&*stem) || is_port("com") || is_port("lpt")
}

/// The start of `name`, and a hash of `original` to tell it from others, in at most `max` bytes.
fn with_hash(name: &str, max: usize, original: &str) -> String {
    let start = name[..name.floor_char_boundary(max - 17)].trim_start_matches('.');
    format!("{start}-{:016x}", hash_text(original))
}

/// `key` if it is a short, safe name. Any other key gets a hash, so that no two give one prefix.
pub(super) fn file_prefix(key: &str) -> String {
    match safe_name(key) {
        name if name == key && key.len() <= MAX_PREFIX => name,
        name => with_hash(&name, MAX_PREFIX, key),
    }
}

/// Which row writes each output file.
pub(super) struct Outputs<'a> {
    /// The flags that can name a file, with their indexes. A for-each always writes to a folder.
    pub(super) flags: Vec<(usize, &'a Flag)>,
    /// By the path's hash. `None` stands for a folder.
    rows: HashMap<u64, Option<usize>>,
}

impl<'a> Outputs<'a> {
    pub(super) fn new(command: &'a Command) -> Self {
        let is_written = |flag: &Flag| {
            (command.pipeline().steps.iter()).any(|step| match &step.action {
                Action::Download(download) => download.output_flag.as_ref() == Some(&flag.name),
                Action::Save(save) => save.output_flag == flag.name,
                Action::Call(_) | Action::ForEach(_) => false,
            })
        };
        let flags = command.flags().iter().enumerate();
        Self {
            flags: flags.filter(|(_, flag)| is_written(flag)).collect(),
            rows: HashMap::new(),
        }
    }

    /// Notes that `row` writes to `path`. `Err` is an earlier row that writes the same file.
    pub(super) fn claim(&mut self, path: &str, row: usize, host: &dyn Host) -> Result<(), usize> {
        if matches!(path.rsplit('/').next(), Some("" | "." | "..")) || path == "/dev/null" {
            return Ok(());
        }
        match self.rows.entry(hash_text(&comparable(path))) {
            Entry::Vacant(entry) => drop(entry.insert(Some(row))),
            Entry::Occupied(mut entry) => match *entry.get() {
                Some(first) if first == row => {}
                Some(first) if !host.is_folder(path) => return Err(first),
                _ => drop(entry.insert(None)),
            },
        }
        Ok(())
    }
}

/// `path` without `.` and `..`. Some file systems ignore letter case and how accents are composed.
fn comparable(path: &str) -> String {
    let mut names = Vec::new();
    for (index, name) in path.split('/').enumerate() {
        match name {
            "" | "." if index > 0 || name == "." => {}
            ".." if names.last().is_some_and(|last| *last != "..") => drop(names.pop()),
            _ => names.push(name),
        }
    }
    match names.join("/").to_lowercase() {
        path if path.is_ascii() => path,
        path => path.nfc().collect(),
    }
}
