//! Objects whose keys are fixed by the format.

use super::{Entry, Kind, Node};
use crate::Diagnostics;
use crate::text::{field_suggestion, quoted};

/// Keys for editors and people, allowed anywhere.
const ANNOTATIONS: [&str; 2] = ["$schema", "$comment"];

/// What becomes of a key that the format does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    Error,
    Warn,
    Ignore,
}

/// The known members of an object, under their proper spelling.
#[derive(Debug)]
pub struct Fields<'a> {
    pub node: Node<'a>,
    members: Vec<(&'static str, Entry<'a>)>,
}

impl<'a> Node<'a> {
    /// Matches this object's keys with `known`, in any letter case.
    pub fn fields(
        self,
        known: &[&'static str],
        unknown: Unknown,
        report: &mut Diagnostics,
    ) -> Option<Fields<'a>> {
        if self.kind() != Kind::Object {
            return self.expected("an object", report);
        }
        let mut members: Vec<(&str, Entry<'a>)> = Vec::new();
        for entry in self.entries() {
            match known
                .iter()
                .find(|name| name.eq_ignore_ascii_case(&entry.name))
            {
                Some(name) if members.iter().any(|(seen, _)| seen == name) => {
                    entry.report_duplicate(report);
                }
                Some(name) => members.push((name, entry)),
                None if unknown == Unknown::Ignore || ANNOTATIONS.contains(&&*entry.name) => {}
                // A place for YAML anchors, as in Compose files.
                None if self.index == 0 && entry.name.starts_with("x-") => {}
                None => {
                    let message = format!("unknown field {}", quoted(&entry.name));
                    let note = match unknown {
                        Unknown::Error => report.error(entry.key, message),
                        _ => report.warning(entry.key, message),
                    };
                    note.help_with(|| field_suggestion(&entry.name, known));
                }
            }
        }
        Some(Fields {
            node: self,
            members,
        })
    }
}

impl<'a> Fields<'a> {
    /// The field's value, even if that is null.
    pub fn written(&self, name: &str) -> Option<Node<'a>> {
        let member = self.members.iter().find(|(known, _)| *known == name);
        member.map(|(_, entry)| entry.value)
    }

    /// The field's value. Null counts as absent.
    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        self.written(name).filter(|node| node.kind() != Kind::Null)
    }

    /// Like [`Self::get`], and reports the field if it is absent.
    pub fn require(&self, name: &str, report: &mut Diagnostics) -> Option<Node<'a>> {
        let value = self.get(name);
        if value.is_none() {
            report
                .error(self.node, format!("the field `{name}` is missing"))
                .help(format!("add \"{name}\" to this object"));
        }
        value
    }

    /// The field's value, unless it is empty, zero or false.
    pub(crate) fn filled(&self, name: &str) -> Option<Node<'a>> {
        self.written(name).filter(|node| !node.is_blank())
    }

    /// The name and key of each field that is not empty, zero or false.
    pub(crate) fn filled_keys(&self) -> impl Iterator<Item = (&'static str, Node<'a>)> {
        let members = self.members.iter();
        members
            .filter(|(_, entry)| !entry.value.is_blank())
            .map(|(name, entry)| (*name, entry.key))
    }

    pub(crate) fn word(&self, name: &str, report: &mut Diagnostics) -> Option<String> {
        self.get(name)?.word(report)
    }

    /// The field's trimmed texts, without empty ones.
    pub(crate) fn words(&self, name: &str, report: &mut Diagnostics) -> Vec<String> {
        let items = self.get(name).map(Node::one_or_many).unwrap_or_default();
        items
            .into_iter()
            .filter_map(|item| item.word(report))
            .collect()
    }

    pub(crate) fn is_on(&self, name: &str, report: &mut Diagnostics) -> bool {
        self.get(name).and_then(|node| node.boolean(report)) == Some(true)
    }

    pub(crate) fn list(&self, name: &str, report: &mut Diagnostics) -> Vec<Node<'a>> {
        self.get(name)
            .map_or_else(Vec::new, |node| node.list(report))
    }

    pub(crate) fn map(&self, name: &str, report: &mut Diagnostics) -> Vec<Entry<'a>> {
        self.filled(name)
            .map_or_else(Vec::new, |node| node.map(report))
    }
}
