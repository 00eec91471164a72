//! A command's flags: what they declare, and how they get their values.

// Its public items cross only to the other stepgraph crates.
#![allow(missing_docs)]

mod arguments;
mod bind;
mod cell;
mod constraint;
mod kind;
mod read;
mod remote;
mod transform;
mod withheld;

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

pub(crate) use bind::{Given, Typed};
pub use constraint::{Constraint, Rule};
pub use kind::FlagKind;
#[cfg(test)]
pub(crate) use read::FLAG_FIELDS;
use transform::Transform;

use crate::text::{printable, quoted, suggestion};

/// Options that a command's flag cannot take over.
pub(crate) const RESERVED: [&str; 3] = ["dry-run", "yes", "help"];

/// One entry of a command's `flags`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Flag {
    /// What `$flag.NAME` and [`crate::Inputs::flags`] call it.
    pub name: String,
    pub kind: FlagKind,
    pub description: String,
    pub required: bool,
    /// Of the flag's type, and not yet transformed.
    pub default: Option<Value>,
    pub env_default: Option<String>,
    pub secret: bool,
    pub hidden: bool,
    /// A step's `outputFlag` names it.
    pub output: bool,
    /// The key in `flags`.
    pub(crate) parameter: String,
    /// Absent for a pure positional.
    pub(crate) long: Option<String>,
    pub(crate) aliases: Vec<String>,
    pub(crate) short: Option<char>,
    /// Its rank among the positionals, if it is one.
    pub(crate) position: Option<u64>,
    pub(crate) runtime_default: Option<RuntimeDefault>,
    pub(crate) local: bool,
    maps_to: Option<String>,
    omit_zero: bool,
    /// Its value reaches the path of a `$file`.
    uploads: bool,
    transform: Option<Transform>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum RuntimeDefault {
    Now,
    Today,
}

/// The flags of one command.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flags {
    pub(crate) all: Vec<Flag>,
    pub(crate) constraints: Vec<Constraint>,
    pub(crate) body_wrapper: Option<String>,
    /// From each name and alias to its index in `all`.
    by_name: BTreeMap<String, usize>,
}

impl Flag {
    /// Whether its value names a file to read.
    pub fn reads_file(&self) -> bool {
        self.uploads
            || matches!(
                self.transform,
                Some(Transform::FileRead | Transform::FileBase64)
            )
    }

    /// Whether only the owner of the machine may set it, and no caller from elsewhere.
    pub fn is_withheld(&self) -> bool {
        self.secret || self.hidden || self.reads_file()
    }

    /// The words that its `enum_map` knows.
    pub fn choices(&self) -> Vec<&str> {
        match &self.transform {
            Some(Transform::EnumMap { choices, .. }) => {
                choices.iter().map(|(word, _)| word.as_str()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The JSON Schema type of its value after any transform, if that is fixed.
    pub(crate) fn json_type(&self) -> Option<&'static str> {
        match &self.transform {
            Some(transform) => transform.json_type(),
            None => self.kind.json_type(),
        }
    }

    /// What to type for it, unless that is any text or nothing.
    pub(crate) fn form(&self) -> Option<&'static str> {
        Some(match (&self.transform, self.kind) {
            (Some(Transform::FileRead | Transform::FileBase64), _) => {
                "a file, or - for standard input"
            }
            (Some(Transform::IsoToMillis), _) => "ISO 8601 time; UTC unless it has an offset",
            (Some(Transform::JsonOrYaml), _) => "JSON or YAML",
            (Some(Transform::Json), _) | (_, FlagKind::Json) => "JSON",
            (Some(Transform::ToInt64), _) | (_, FlagKind::Integer) => "whole number",
            (_, FlagKind::Number) => "number",
            (_, FlagKind::List) => "list: a,b or repeated",
            (Some(Transform::CsvToArray), _) => "list: a,b",
            (_, FlagKind::Text | FlagKind::Bool) => return None,
        })
    }

    /// Whether its value can be a list or an object.
    pub(crate) fn has_parts(&self) -> bool {
        matches!(self.json_type(), None | Some("array"))
    }

    /// The argument that a plain command sends it as.
    pub(crate) fn target(&self) -> &str {
        self.maps_to.as_deref().unwrap_or(&self.parameter)
    }

    pub(crate) fn value_name(&self) -> String {
        printable(&self.name)
            .to_uppercase()
            .replace(['-', '.'], "_")
    }
}

/// As it is typed.
impl fmt::Display for Flag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.long {
            Some(long) => write!(formatter, "--{long}"),
            None => write!(formatter, "<{}>", self.value_name()),
        }
    }
}

/// Leaves out the default, which may be secret.
impl fmt::Debug for Flag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Flag").field(&self.name).finish()
    }
}

impl Flags {
    /// Notes that the flag `name` names a file to upload, and so does any that maps to it.
    pub(crate) fn mark_upload(&mut self, name: &str) {
        let Some(flag) = self.named_mut(name).filter(|flag| !flag.uploads) else {
            return;
        };
        flag.uploads = true;
        let parameter = Some(flag.parameter.clone());
        let mapped = self.all.iter().filter(|other| other.maps_to == parameter);
        let mapped: Vec<_> = mapped.map(|other| other.name.clone()).collect();
        mapped.iter().for_each(|name| self.mark_upload(name));
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Flag> {
        self.all.get(self.index_of(name)?)
    }

    pub(crate) fn named_mut(&mut self, name: &str) -> Option<&mut Flag> {
        let index = self.index_of(name)?;
        self.all.get_mut(index)
    }

    pub(crate) fn unknown(&self, name: &str) -> String {
        format!(
            "this command has no flag {}; {}",
            quoted(name),
            self.advice(name)
        )
    }

    /// What to write instead of `name`, which is no flag.
    pub(crate) fn advice(&self, name: &str) -> String {
        match self.all.iter().find(|flag| flag.parameter == name) {
            Some(flag) => format!(
                "refer to a flag by its alias; did you mean {}?",
                quoted(&flag.name)
            ),
            None => suggestion(name, self.all.iter().map(|flag| flag.name.as_str()))
                .unwrap_or_else(|| "it has none; declare them in `flags`".to_owned()),
        }
    }
}
