//! `$flag`, `$step`, `$reply`, `$item` and `$index`, checked against what is in scope.

use super::{Parser, path};
use crate::json::Node;
use crate::model::{Path, Reference, Root, StepRef};
use crate::text::{quoted, suggestion};

pub(super) const ROOTS: [&str; 5] = ["flag", "step", "reply", "item", "index"];

const INTERPOLATE: &str = "to put a value inside other text, write it as in \"a ${flag.name} b\"";

/// Splits `text` after its first word.
pub(super) fn split_root(text: &str) -> (&str, &str) {
    let end = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
    text.split_at(end.unwrap_or(text.len()))
}

/// The root that `text`, which followed a `$`, seems to misspell.
pub(super) fn near_miss(text: &str) -> Option<&'static str> {
    let (word, rest) = split_root(text);
    if word.len() > 8 || !rest.starts_with(['.', '[']) {
        return None;
    }
    let word = word.to_lowercase().replace("replies", "reply");
    ROOTS
        .into_iter()
        .find(|root| strsim::osa_distance(&word, root) <= 1)
}

impl Parser<'_> {
    /// Reads `text`, which is a reference without its `$` and starts with one of [`ROOTS`].
    pub(super) fn reference(&mut self, node: Node<'_>, text: &str) -> Option<Reference> {
        let (root, rest) = split_root(text);
        let (root, rest) = match root {
            "key" if rest.is_empty() => (Root::Key, rest),
            "key" => {
                return self
                    .report
                    .fail(node, "`$key` is text and has no path", INTERPOLATE);
            }
            "flag" => self.flag_root(node, rest)?,
            "step" => self.step_root(node, rest)?,
            "reply" if self.scope.has_reply => (Root::Reply, rest),
            "reply" => {
                let help = "it can be used in until, failWhen, failMessage, retryWhen, paginate and \
                            a poll's args; elsewhere use `$step.REF`";
                return self.report.fail(node, "there is no `$reply` here", help);
            }
            _ if self.scope.nested.is_none() => {
                let help = "it can be used inside a step with `forEach`, but not in that step's own \
                            `when` or `forEach`";
                return self
                    .report
                    .fail(node, format!("there is no `${root}` here"), help);
            }
            "item" => (Root::Item, rest),
            _ if rest.is_empty() => (Root::Index, rest),
            _ => {
                return self
                    .report
                    .fail(node, "`$index` is a number and has no path", INTERPOLATE);
            }
        };
        let path = self.path(node, rest)?;
        let text = format!("${text}");
        Some(Reference { root, path, text })
    }

    pub(super) fn path(&mut self, node: Node<'_>, written: &str) -> Option<Path> {
        match path::parse(written, self.scope.has_key) {
            Ok(path) => {
                let odd = |(_, letter): (usize, char)| matches!(letter, ' ' | '$' | '/');
                if path.query.is_none() && path::unquoted(written).any(odd) {
                    let message = format!("all of {} is read as a path", quoted(&path.text));
                    self.report.run_warning(node, message).help(INTERPOLATE);
                }
                Some(path)
            }
            Err(cause) => {
                let message = format!("the path {} cannot be read: {cause}", quoted(written));
                let help = "paths look like a.b, a[0], a['b c'], a[*].id or a[?@.size > 0]";
                self.report.fail(node, message, help)
            }
        }
    }

    fn flag_root<'t>(&mut self, node: Node<'_>, rest: &'t str) -> Option<(Root, &'t str)> {
        let Some(rest) = rest.strip_prefix('.').filter(|name| !name.is_empty()) else {
            return self
                .report
                .fail(node, "`$flag` names no flag", "write `$flag.NAME`");
        };
        // A flag's own name may have dots, so the longest one that is declared wins.
        let cuts: Vec<_> = rest
            .match_indices(['.', '['])
            .take(16)
            .map(|(at, _)| at)
            .collect();
        for end in cuts.iter().copied().chain([rest.len()]).rev() {
            let (name, path) = rest.split_at(end);
            if let Some(flag) = self.flags.named(name) {
                let root = Root::Flag(flag.name.clone());
                self.flags_read.insert(flag.name.clone());
                if path.is_empty() || flag.has_parts() {
                    return Some((root, path));
                }
                let message = format!("the flag {} has no {}", quoted(name), quoted(path));
                return self.report.fail(node, message, INTERPOLATE);
            }
        }
        let name = rest.get(..cuts.first().copied().unwrap_or(rest.len()))?;
        self.report_unknown_flag(node, name);
        None
    }

    pub(super) fn report_unknown_flag(&mut self, node: Node<'_>, name: &str) {
        let message = format!("this command has no flag {}", quoted(name));
        self.report.error(node, message).help_with(|| {
            let first_word = name.split([' ', '/', '$', ':', ',']).next();
            let in_text = first_word.is_some_and(|word| self.flags.named(word).is_some());
            Some(if in_text {
                INTERPOLATE.to_owned()
            } else {
                self.flags.advice(name)
            })
        });
    }

    fn step_root<'t>(&mut self, node: Node<'_>, rest: &'t str) -> Option<(Root, &'t str)> {
        let Some(rest) = rest.strip_prefix('.') else {
            let help = "write `$step.0.PATH` or `$step.ID.PATH`";
            return self.report.fail(node, "`$step` names no step", help);
        };
        let (name, path) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        Some((Root::Step(self.earlier_step(node, name)?), path))
    }

    /// The step with the index or id `name`.
    pub(super) fn earlier_step(&mut self, node: Node<'_>, name: &str) -> Option<StepRef> {
        let (top, nested) = (&self.scope.top, self.scope.nested.as_ref());
        let sibling = nested.and_then(|level| Some((*level.ids.get(name)?, level)));
        let in_range = name.parse().ok().filter(|index| *index < top.len);
        let (step, index, current) =
            match (sibling, in_range.or_else(|| top.ids.get(name).copied())) {
                (Some((index, level)), _) => (StepRef::Sibling(index), index, level.current),
                (None, Some(index)) => (StepRef::Top(index), index, top.current),
                (None, None) => {
                    let message = format!("there is no step {}", quoted(name));
                    self.report.error(node, message).help_with(|| {
                        let levels = nested.into_iter().chain([top]);
                        let ids = levels.flat_map(|level| level.ids.keys().map(String::as_str));
                        let by_id =
                            suggestion(name, ids).filter(|_| name.contains(char::is_alphabetic));
                        let last = top.len.saturating_sub(1);
                        by_id.or(Some(format!(
                            "name a step by its index, 0 to {last}, or its `id`"
                        )))
                    });
                    return None;
                }
            };
        if index < current {
            return Some(step);
        }
        let help = match step {
            StepRef::Top(_) if nested.is_some() => {
                "indexes count the top-level steps from 0; name a nested step by its `id`"
            }
            _ if index == current => "steps count from 0; a step's own reply is `$reply`",
            _ => "a step can refer only to those before it",
        };
        self.report.fail(
            node,
            format!("step {} is not an earlier step", quoted(name)),
            help,
        )
    }
}
