//! Warnings about a valid command that would not send what its author meant.

use std::collections::BTreeSet;

use super::Parser;
use super::reference::near_miss;
use crate::json::{Fields, Node};

impl Parser<'_> {
    /// Warns if the plain text `literal` has a placeholder in the syntax of another tool.
    pub(super) fn warn_of_lookalike(&mut self, node: Node<'_>, literal: &str) {
        let meant = literal.match_indices('{').find_map(|(at, _)| {
            let (before, after) = (literal.get(..at)?, literal.get(at + 1..)?);
            let (inner, rest) = after.split_at(after.find(['{', '}'])?);
            // Single braces are common in JSON, GraphQL and prose, but not in a URL.
            let is_marked = before.ends_with(['{', '$']) || self.scope.in_url;
            self.reference_in_braces(inner, is_marked)
                .filter(|_| rest.starts_with('}'))
        });
        let after_dollar = || {
            let mut texts = literal.split('$').skip(1);
            let root = texts.find_map(|text| near_miss(text.trim_start_matches(['{', ' '])))?;
            Some(format!("{root}.…"))
        };
        // Inside longer text, `$name` may be a variable of GraphQL or of a shell.
        let whole = || {
            let is_whole = node.as_str().is_some_and(|text| text == literal);
            self.flag_reference(literal.strip_prefix('$').filter(|_| is_whole)?)
        };
        if let Some(meant) = meant.or_else(after_dollar).or_else(whole) {
            self.report
                .run_warning(
                    node,
                    "this looks like a reference, but is sent as plain text",
                )
                .help(format!(
                    "inside text, a reference is written `${{{meant}}}`; plain text that is meant \
                     goes in {{\"$literal\": …}}"
                ));
        }
    }

    /// The reference that `inner` seems to mean. A bare name counts only if it `is_marked`.
    fn reference_in_braces(&self, inner: &str, is_marked: bool) -> Option<String> {
        let inner = inner.split('|').next()?.trim().trim_start_matches('.');
        let (root, rest) = inner.split_once('.').unwrap_or_default();
        match near_miss(inner) {
            Some("flag") => self.flag_reference(rest),
            _ if !is_marked => None,
            Some(root) => Some(format!("{root}.…")),
            None if matches!(root, "input" | "inputs" | "args") => self.flag_reference(rest),
            None => self.flag_reference(inner),
        }
    }

    /// The reference to the flag that has `word` as its name or its key.
    fn flag_reference(&self, word: &str) -> Option<String> {
        let by_key = || self.flags.all.iter().find(|flag| flag.parameter == word);
        let flag = self.flags.named(word).or_else(by_key)?;
        Some(format!("flag.{}", flag.name))
    }

    /// Warns of each required flag of `command` whose value goes nowhere.
    pub(crate) fn warn_of_unread_flags(&mut self, command: &Fields<'_>) {
        let flags = &self.flags.all;
        let read = flags.iter();
        let read = read.filter(|flag| flag.output || self.flags_read.contains(&flag.name));
        let read: BTreeSet<&str> = read.map(|flag| &*flag.parameter).collect();
        let written = command.get("flags").into_iter().flat_map(Node::entries);
        for (flag, entry) in flags.iter().zip(written) {
            if flag.required && !read.contains(&*flag.parameter) && !read.contains(flag.target()) {
                self.report
                    .run_warning(
                        entry.key,
                        format!("{flag} is required, but no step reads it"),
                    )
                    .help(format!(
                        "a pipeline sends only what its steps name; use \"$flag.{}\" in one",
                        flag.name
                    ));
            }
        }
    }
}
