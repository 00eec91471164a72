//! From the cells of one row and the command line's defaults to the row's flags.

use std::borrow::Cow;
use std::io;
use std::time::SystemTime;

use serde_json::Value;

use super::columns::Columns;
use super::placeholders::{Context, Defaults, Part, Template};
use super::table::{Cell, Kind, cell_in};
use super::{cell, identity, paths};
use crate::flags::{Flag, Given};
use crate::{Command, Host, Inputs};

pub(super) struct Binder {
    pub(super) command: Command,
    pub(super) columns: Columns,
    pub(super) defaults: Defaults,
    is_for_workers: bool,
    shared_files: Vec<SharedFile>,
}

/// The file that a flag reads for every row that names none itself. It is read once, which is all
/// that standard input allows.
struct SharedFile {
    flag: usize,
    content: Result<Option<Value>, String>,
    hash: Result<Option<Value>, String>,
}

/// A row's flags, typed but not yet bound.
pub(super) struct GivenRow {
    pub(super) given: Given,
    /// The indexes of the flags that its cells set.
    set_flags: Vec<usize>,
}

impl Binder {
    pub(super) fn new(
        command: Command,
        columns: Columns,
        defaults: Defaults,
        is_for_workers: bool,
        host: &dyn Host,
    ) -> Self {
        let flags = command.flag_set();
        let mut given = defaults.given.clone();
        given.take_declared_flags(flags, command.pipeline().plain);
        let loading = flags
            .all
            .iter()
            .enumerate()
            .filter(|(_, flag)| flag.loads_file() && !is_for_workers);
        let shared_files = loading.map(|(index, flag)| {
            given.mistakes.clear();
            let content = given.resolve(index, flag, &StdinOnce(host));
            let content = given.mistakes.pop().map_or(Ok(content), Err);
            let hash = match &content {
                Ok(content) => Ok(content.as_ref().map(identity::hash_content)),
                Err(mistake) => Err(mistake.clone()),
            };
            SharedFile {
                flag: index,
                content,
                hash,
            }
        });
        Self {
            shared_files: shared_files.collect(),
            command,
            columns,
            defaults,
            is_for_workers,
        }
    }

    pub(super) fn bind(&self, cells: &[Cell<'_>], host: &dyn Host) -> Result<Inputs, Vec<String>> {
        let mut row = self.give(cells);
        for file in self.shared_files_of(&row.set_flags) {
            row.given.resolved.insert(file.flag, file.content.clone());
        }
        self.finish(row.given, host)
    }

    /// Binds with a hash in place of each file's content, which spares copying a shared file.
    pub(super) fn bind_hashed(
        &self,
        mut row: GivenRow,
        host: &dyn Host,
    ) -> Result<Inputs, Vec<String>> {
        for file in &self.shared_files {
            let hash = if row.set_flags.contains(&file.flag) {
                let flag = &self.command.flags()[file.flag];
                let content = row.given.resolve(file.flag, flag, &NoStdin(host));
                Ok(content.as_ref().map(identity::hash_content))
            } else {
                file.hash.clone()
            };
            row.given.resolved.insert(file.flag, hash);
        }
        self.finish(row.given, host)
    }

    fn shared_files_of(&self, set_flags: &[usize]) -> impl Iterator<Item = &SharedFile> {
        (self.shared_files.iter()).filter(|file| !set_flags.contains(&file.flag))
    }

    fn finish(&self, mut given: Given, host: &dyn Host) -> Result<Inputs, Vec<String>> {
        if self.is_for_workers {
            given.leave_to_worker(&self.command);
        }
        let plain = self.command.pipeline().plain;
        self.command.flag_set().bind(given, plain, &NoStdin(host))
    }

    pub(super) fn give(&self, cells: &[Cell<'_>]) -> GivenRow {
        let flags = self.command.flag_set();
        let mut given = self.defaults.given.clone();
        let mut set_flags = Vec::new();
        for (index, flag) in flags.all.iter().enumerate() {
            if self.give_flag(&mut given, index, flag, cells) {
                set_flags.push(index);
            }
        }
        for (name, object) in &self.defaults.objects {
            match self.fill(object, Context::Json, cells) {
                Ok(text) => given.object(name, &text),
                Err(cause) => given.mistakes.push(format!("--{name} {cause}")),
            }
        }
        given.take_declared_flags(flags, self.command.pipeline().plain);
        GivenRow { given, set_flags }
    }

    /// Whether the row sets the flag.
    fn give_flag(&self, given: &mut Given, index: usize, flag: &Flag, cells: &[Cell<'_>]) -> bool {
        let own = self.columns.of_flags[index];
        let own = own.map(|own| (own.is_in_default, cell_in(cells, own.index)));
        let templates = self.defaults.flags[index].as_slice();
        let context = Context::of(flag);
        let only_column = match templates {
            [template] => template.only_column(),
            _ => None,
        };
        let only_cell = only_column.map(|name| self.cell_named(name, cells));
        match (own, only_cell) {
            (Some((false, Some(cell))), _) => cell::give(given, index, flag, cell),
            (Some((true, None)), _) | (_, Some(None)) => return false,
            (_, Some(Some(cell))) if context != Context::OutputPath => {
                cell::give(given, index, flag, cell);
            }
            _ if templates.is_empty() => return false,
            _ => {
                let texts = templates.iter().map(|one| self.fill(one, context, cells));
                match texts.collect::<Result<Vec<_>, _>>() {
                    Ok(texts) => given.typed(index, flag, &texts),
                    Err(cause) => given.set(index, Err(format!("{flag} {cause}"))),
                }
            }
        }
        true
    }

    fn cell_named<'a>(&self, name: &str, cells: &[Cell<'a>]) -> Option<Cell<'a>> {
        cell_in(cells, *self.columns.of_placeholders.get(name)?)
    }

    /// `Err` continues a sentence about the flag, and repeats no cell.
    fn fill(
        &self,
        template: &Template,
        context: Context,
        cells: &[Cell<'_>],
    ) -> Result<String, String> {
        let mut filled = String::new();
        for part in &template.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Cell { name, is_quoted } => {
                    let text = write_cell(self.cell_named(name, cells), context, *is_quoted);
                    filled += &text.map_err(|wanted| format!("needs {wanted} for {{{name}}}"))?;
                }
            }
        }
        Ok(filled)
    }
}

/// A cell as it stands in a longer text. `Err` says what it should have been.
fn write_cell(
    cell: Option<Cell<'_>>,
    context: Context,
    is_quoted: bool,
) -> Result<Cow<'_, str>, &'static str> {
    let text = cell.map_or("", |cell| cell.text);
    Ok(match context {
        Context::Text => text.into(),
        Context::InputPath | Context::OutputPath if cell.is_none() => {
            return Err("a cell that is not empty");
        }
        Context::OutputPath => paths::safe_name(text).into(),
        Context::InputPath if text.contains(['/', '\\']) || text.bytes().all(|b| b == b'.') => {
            return Err("one file name, without a folder,");
        }
        Context::InputPath => text.into(),
        Context::Json if is_quoted => {
            let string = Value::from(text).to_string();
            string[1..string.len() - 1].to_owned().into()
        }
        Context::Json => match cell {
            None => "null".into(),
            Some(cell) if cell.kind == Kind::JsonString => Value::from(text).to_string().into(),
            Some(_) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => text.into(),
            Some(_) => return Err("JSON in the cell, or double quotes around the braces,"),
        },
    })
}

/// Refuses standard input, which a cell may name as `-`.
struct NoStdin<'a>(&'a dyn Host);

impl Host for NoStdin<'_> {
    fn var(&self, name: &str) -> Option<String> {
        self.0.var(name)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        match path {
            "-" => Err(io::Error::other("a row cannot read standard input")),
            _ => self.0.read(path),
        }
    }

    fn now(&self) -> Option<(SystemTime, i32)> {
        self.0.now()
    }
}

/// Refuses an empty standard input: the rows or another flag may have used it up.
struct StdinOnce<'a>(&'a dyn Host);

impl Host for StdinOnce<'_> {
    fn var(&self, name: &str) -> Option<String> {
        self.0.var(name)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        match self.0.read(path)? {
            bytes if bytes.is_empty() && path == "-" => Err(io::Error::other(
                "standard input is empty, or was read for the rows or another flag",
            )),
            bytes => Ok(bytes),
        }
    }
}
