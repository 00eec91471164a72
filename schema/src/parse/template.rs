//! Templates: any JSON, with references, interpolation and operators in it.

use serde_json::Value;

use super::reference::{ROOTS, near_miss, split_root};
use super::{Parser, all, path};
use crate::json::{Kind, Node, Unknown};
use crate::model::{Part, Root, Template};
use crate::text::quoted;

const OPERATORS: [&str; 4] = ["$first", "$match", "$parse", "$literal"];
const AS_LITERAL: &str = "to send it as it is, write {\"$literal\": …}";

/// A stretch of a string.
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    /// What stands between `${` and `}`.
    Reference(&'a str),
    Unclosed,
}

/// Whether `text` is one whole reference.
pub(crate) fn is_reference(text: &str) -> bool {
    let root = text.trim().strip_prefix('$');
    root.is_some_and(|text| starts_with_root(text, &['.', '['], false))
}

fn starts_with_root(text: &str, followers: &[char], has_key: bool) -> bool {
    let (word, rest) = split_root(text);
    (ROOTS.contains(&word) || (has_key && word == "key"))
        && (rest.is_empty() || rest.starts_with(followers))
}

/// Cuts `text` at each `${…}` that holds a reference.
///
/// `${key}` is one only if the text `has_key`, since envelopes may send it as plain text elsewhere.
pub(crate) fn pieces(mut text: &str, has_key: bool) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    loop {
        let opening = text.match_indices("${").find_map(|(at, _)| {
            let (before, inner) = (text.get(..at)?, text.get(at + 2..)?);
            starts_with_root(inner, &['.', '[', '}', '|'], has_key).then_some((before, inner))
        });
        let before = opening.map_or(text, |(before, _)| before);
        if !before.is_empty() {
            pieces.push(Piece::Literal(before));
        }
        let Some((_, inner)) = opening else {
            return pieces;
        };
        let Some((end, _)) = path::unquoted(inner).find(|(_, letter)| *letter == '}') else {
            pieces.push(Piece::Unclosed);
            return pieces;
        };
        let (reference, rest) = inner.split_at(end);
        pieces.push(Piece::Reference(reference));
        text = rest.get(1..).unwrap_or_default();
    }
}

impl Parser<'_> {
    pub(crate) fn template(&mut self, node: Node<'_>) -> Option<Template> {
        match node.kind() {
            Kind::Text => {
                let text = node.text(self.report)?;
                self.string(node, &text)
            }
            Kind::List => Some(list(all(node.items().map(|item| self.template(item)))?)),
            Kind::Object => self.operator_or_object(node),
            _ => Some(Template::Literal(node.value(self.report))),
        }
    }

    /// A template whose value is looked into. A run sees only a placeholder for a secret flag.
    pub(super) fn template_without_secrets(&mut self, node: Node<'_>) -> Option<Template> {
        let in_url = std::mem::take(&mut self.scope.in_url);
        let template = self.template(node);
        self.scope.in_url = in_url;
        let template = template?;
        let mut reads_secret = false;
        template.visit(&mut |reference| {
            reads_secret |= matches!(&reference.root, Root::Flag(name) if self.flags.named(name).is_some_and(|flag| flag.secret));
        });
        if reads_secret {
            let help = "a secret flag can only be sent, or tested with `exists`";
            return self.report.fail(
                node,
                "a secret flag's value can only be used as a whole",
                help,
            );
        }
        Some(template)
    }

    fn string(&mut self, node: Node<'_>, text: &str) -> Option<Template> {
        if !text.contains('$') {
            self.warn_of_lookalike(node, text);
            return Some(Template::Literal(text.into()));
        }
        // As plain text it would be the same key in every run, and fetch the first run's job.
        let names_key = text.trim() == "$key" || text.contains("${key}");
        if names_key && self.scope.in_http_request && !self.scope.has_key {
            let help = format!("have `idempotencyKey` or `keyArg` send the key. Or, {AS_LITERAL}");
            return (self.report).fail(node, "`$key` can only be read inside `lookup`", help);
        }
        if let Some(body) = text.trim().strip_prefix('$') {
            if is_reference(text) || (self.scope.has_key && body == "key") {
                return self.reference(node, body).map(Template::Reference);
            }
            if let Some(root) = near_miss(body) {
                let message = format!("`${}` is not a reference", split_root(body).0);
                return self.report.fail(
                    node,
                    message,
                    format!("did you mean `${root}`? Or, {AS_LITERAL}"),
                );
            }
        }
        let pieces = pieces(text, self.scope.has_key).into_iter().enumerate();
        let parts = all(pieces.map(|(position, piece)| self.part(node, piece, position == 0)))?;
        Some(match parts.as_slice() {
            [Part::Literal(_)] => Template::Literal(text.into()),
            _ => Template::Text(parts),
        })
    }

    fn part(&mut self, node: Node<'_>, piece: Piece<'_>, is_first: bool) -> Option<Part> {
        let inner = match piece {
            Piece::Literal(text) => {
                self.warn_of_lookalike(node, text);
                return Some(Part::Literal(text.to_owned()));
            }
            Piece::Unclosed => {
                return self.report.fail(
                    node,
                    "a `${` is not closed",
                    format!("add `}}`; or, {AS_LITERAL}"),
                );
            }
            Piece::Reference(inner) => inner,
        };
        let filtered = inner
            .rsplit_once('|')
            .filter(|(_, filter)| !filter.contains(']'));
        let percent_encode = match filtered.map(|(_, filter)| filter.trim()) {
            None => self.scope.in_url && !is_first,
            Some("url") => true,
            Some("raw") if self.scope.in_url => false,
            Some(filter) => {
                let message = format!("unknown filter {}", quoted(filter));
                let help = "the only filter is `|url`, and in a `url` also `|raw`";
                return self.report.fail(node, message, help);
            }
        };
        let reference = filtered.map_or(inner, |(reference, _)| reference);
        Some(Part::Reference {
            reference: self.reference(node, reference.trim_end())?,
            percent_encode,
        })
    }

    fn operator_or_object(&mut self, node: Node<'_>) -> Option<Template> {
        // MongoDB has a `$match` and a `$first` of other shapes, which stay plain data.
        let operator = node.entries().find_map(|entry| {
            let name = OPERATORS
                .into_iter()
                .find(|name| name.eq_ignore_ascii_case(&entry.name))?;
            let fits = match name {
                "$first" => entry.value.kind() == Kind::List,
                "$match" => entry.value.kind() == Kind::Text,
                _ => true,
            };
            fits.then_some((name, entry.value))
        });
        let Some((name, operand)) = operator else {
            return self.object(node);
        };
        let known: &[&str] = if name == "$match" {
            &["$match", "in", "all"]
        } else {
            &[name]
        };
        let fields = node.fields(known, Unknown::Error, self.report)?;
        match name {
            "$literal" => Some(Template::Literal(operand.value(self.report))),
            "$parse" => Some(Template::Parse(Box::new(
                self.template_without_secrets(operand)?,
            ))),
            "$first" if operand.is_blank() => self.report.fail(
                operand,
                "`$first` has nothing to choose from",
                "list at least one value",
            ),
            "$first" => all(operand.items().map(|item| self.template(item))).map(Template::First),
            _ => {
                let pattern = self.pattern(operand);
                let all = fields.is_on("all", self.report);
                let input = fields.require("in", self.report)?;
                Some(Template::Match {
                    input: Box::new(self.template_without_secrets(input)?),
                    pattern: pattern?,
                    all,
                })
            }
        }
    }

    fn object(&mut self, node: Node<'_>) -> Option<Template> {
        let fields = all(node.map(self.report).into_iter().map(|entry| {
            let misspelt = |name: &&str| {
                entry.name.starts_with('$')
                    && entry.name.len() < 12
                    && strsim::osa_distance(name, &entry.name) == 1
            };
            if let Some(operator) = OPERATORS.into_iter().find(misspelt) {
                self.report
                    .run_warning(
                        entry.key,
                        format!("{} is sent as a plain key", quoted(&entry.name)),
                    )
                    .help(format!("did you mean `{operator}`?"));
            }
            Some((entry.name.into_owned(), self.template(entry.value)?))
        }))?;
        if !fields
            .iter()
            .all(|(_, field)| matches!(field, Template::Literal(_)))
        {
            return Some(Template::Object(fields));
        }
        let values = fields
            .into_iter()
            .filter_map(|(name, field)| Some((name, literal(field)?)));
        Some(Template::Literal(values.collect()))
    }
}

fn list(items: Vec<Template>) -> Template {
    if items
        .iter()
        .all(|item| matches!(item, Template::Literal(_)))
    {
        Template::Literal(items.into_iter().filter_map(literal).collect())
    } else {
        Template::List(items)
    }
}

fn literal(template: Template) -> Option<Value> {
    match template {
        Template::Literal(value) => Some(value),
        _ => None,
    }
}
