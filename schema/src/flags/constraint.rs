//! Rules about which flags go together.

// Its public items cross only to the other stepgraph crates.
#![allow(missing_docs)]

use super::Flags;
use super::read::without_dashes;
use crate::Diagnostics;
use crate::json::{Fields, Kind, Node};
use crate::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    AtMostOne,
    AtLeastOne,
    AllOrNone,
}

/// A rule about some of a command's flags. Defaults do not count as given.
#[derive(Clone, Debug)]
pub struct Constraint {
    pub rule: Rule,
    /// The flags' names.
    pub flags: Vec<String>,
}

impl Rule {
    pub(crate) const NAMED: [(&str, Self); 3] = [
        ("mutuallyExclusive", Self::AtMostOne),
        ("requireOneOf", Self::AtLeastOne),
        ("requireTogether", Self::AllOrNone),
    ];
}

impl Flags {
    pub(super) fn read_constraints(&mut self, command: &Fields<'_>, report: &mut Diagnostics) {
        for (field, rule) in Rule::NAMED {
            let mut groups = command.list(field, report);
            if groups
                .first()
                .is_some_and(|first| first.kind() == Kind::Text)
            {
                groups = command.get(field).into_iter().collect();
            }
            for group in groups {
                let constraint = self.constraint(rule, group, report);
                self.constraints.extend(constraint);
            }
        }
    }

    fn constraint(
        &self,
        rule: Rule,
        group: Node<'_>,
        report: &mut Diagnostics,
    ) -> Option<Constraint> {
        let mut flags = Vec::new();
        let mut void = false;
        for node in group.list(report) {
            let name = without_dashes(node.word(report)?);
            if let Some(flag) = self.named(&name) {
                flags.push(flag.name.clone());
                continue;
            }
            void |= rule != Rule::AllOrNone;
            let ignored = if void { "this group" } else { "it" };
            let message = format!(
                "there is no flag {}, so {ignored} is ignored",
                quoted(&name)
            );
            report
                .warning(node, message)
                .help_with(|| Some(self.advice(&name)));
        }
        flags.sort();
        flags.dedup();
        (!void && !flags.is_empty()).then_some(Constraint { rule, flags })
    }

    /// The rule in words, for help and for errors.
    pub(crate) fn describe(&self, constraint: &Constraint) -> String {
        let flags = constraint.flags.iter().filter_map(|name| self.named(name));
        let flags = flags
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        match constraint.rule {
            Rule::AtMostOne => format!("give at most one of {flags}"),
            Rule::AtLeastOne => format!("give at least one of {flags}"),
            Rule::AllOrNone => format!("give all or none of {flags}"),
        }
    }

    /// Describes each rule that is broken if the flags at the indexes `is_given` accepts are given.
    pub(super) fn broken_rules(&self, is_given: impl Fn(usize) -> bool) -> Vec<String> {
        let is_broken = |constraint: &&Constraint| {
            let indexes = constraint
                .flags
                .iter()
                .filter_map(|name| self.index_of(name));
            let given = indexes.filter(|index| is_given(*index)).count();
            match constraint.rule {
                Rule::AtMostOne => given > 1,
                Rule::AtLeastOne => given == 0,
                Rule::AllOrNone => given != 0 && given != constraint.flags.len(),
            }
        };
        let broken = self.constraints.iter().filter(is_broken);
        broken.map(|constraint| self.describe(constraint)).collect()
    }
}
