//! `$file`, and the proof that no server chooses which local file is sent.

use super::Parser;
use crate::json::{Node, Unknown};
use crate::model::{Part, Reference, Root, StepRef, Template, Upload};

pub(crate) const UPLOAD_FIELDS: &[&str] = &["$file", "filename", "contentType"];

/// Who has a say in a value.
#[derive(Clone, Debug, Default)]
pub(super) enum Author {
    /// The envelope, and these flags.
    User(Vec<String>),
    /// It is the value of a download or a save, or a list of those.
    SavedFile,
    /// It is the path of a file that the run saved, or else comes from these flags.
    SavedPath(Vec<String>),
    #[default]
    Server,
}

impl Parser<'_> {
    pub(super) fn upload(&mut self, node: Node<'_>) -> Option<Box<Upload>> {
        let fields = node.fields(UPLOAD_FIELDS, Unknown::Error, self.report)?;
        let [filename, content_type] = ["filename", "contentType"]
            .map(|name| fields.filled(name).and_then(|node| self.line_of_text(node)));
        let path_node = fields.require("$file", self.report)?;
        let path = self.template_without_secrets(path_node)?;
        let flags = match self.author_of(&path) {
            Author::User(flags) | Author::SavedPath(flags) => flags,
            Author::SavedFile | Author::Server => {
                let help = "take it from a flag, or from a download or save, as in \
                            \"$step.1.output\"";
                let message = "a server's reply cannot choose a file to upload";
                return self.report.fail(path_node, message, help);
            }
        };
        flags.iter().for_each(|name| self.flags.mark_upload(name));
        Some(Box::new(Upload {
            path,
            filename,
            content_type,
        }))
    }

    pub(super) fn author_of(&self, template: &Template) -> Author {
        let parts: Vec<Author> = match template {
            Template::Reference(reference) => return self.author_of_reference(reference),
            Template::Literal(_) => Vec::new(),
            Template::Arguments => return Author::Server,
            Template::First(items) | Template::List(items) => {
                let authors = items.iter().map(|item| self.author_of(item));
                return authors.fold(Author::User(Vec::new()), either);
            }
            Template::Object(fields) => fields.iter().map(|(_, one)| self.author_of(one)).collect(),
            Template::Match { input, .. } | Template::Parse(input) => vec![self.author_of(input)],
            Template::Text(parts) => (parts.iter())
                .filter_map(|part| match part {
                    Part::Reference { reference, .. } => Some(self.author_of_reference(reference)),
                    Part::Literal(_) => None,
                })
                .collect(),
        };
        join(parts)
    }

    fn author_of_reference(&self, reference: &Reference) -> Author {
        let saves_file = |step| {
            let (level, index) = match step {
                StepRef::Top(index) => (Some(&self.scope.top), index),
                StepRef::Sibling(index) => (self.scope.nested.as_ref(), index),
            };
            level.is_some_and(|level| level.saves_file.get(index) == Some(&true))
        };
        let root = match &reference.root {
            Root::Flag(name) => Author::User(vec![name.clone()]),
            Root::Index => Author::User(Vec::new()),
            Root::Item => self.scope.item_author.clone(),
            Root::Step(step) if saves_file(*step) => Author::SavedFile,
            Root::Step(_) | Root::Reply | Root::Key => Author::Server,
        };
        // The other keys of a file's value, such as `jobId`, come from a server.
        let path = reference.path.text.as_str();
        let item = path
            .strip_suffix("output")
            .map(|item| item.trim_matches(['[', ']', '.']));
        match root {
            Author::SavedFile if path.is_empty() => Author::SavedFile,
            Author::SavedFile if !path.contains("..") && item.is_some_and(is_item_selector) => {
                Author::SavedPath(Vec::new())
            }
            Author::SavedFile => Author::Server,
            other => other,
        }
    }
}

fn is_item_selector(text: &str) -> bool {
    matches!(text, "" | "*") || text.parse::<i64>().is_ok()
}

/// The author of a value that is one of two, untouched.
fn either(left: Author, right: Author) -> Author {
    use Author::{SavedPath, User};
    match (left, right) {
        (User(left), User(right)) => User([left, right].concat()),
        (User(left) | SavedPath(left), User(right) | SavedPath(right)) => {
            SavedPath([left, right].concat())
        }
        _ => Author::Server,
    }
}

/// A server names some saved files, so a value that is made from such a name is the server's.
fn join(parts: Vec<Author>) -> Author {
    let flags = parts.into_iter().map(|author| match author {
        Author::User(flags) => Some(flags),
        _ => None,
    });
    let flags: Option<Vec<_>> = flags.collect();
    flags.map_or(Author::Server, |flags| Author::User(flags.concat()))
}

/// Whether the value of the step at `node` is that of a download or a save, or a list of those.
pub(super) fn saves_file(node: Node<'_>) -> bool {
    let last = node.get("steps").and_then(|steps| steps.items().last());
    let kind = last.unwrap_or(node).get_word("type").unwrap_or_default();
    ["download", "save"]
        .iter()
        .any(|name| kind.eq_ignore_ascii_case(name))
}
