//! `$file`, and the proof that no server chooses which local file is sent.

use super::Parser;
use crate::json::{Kind, Node, Unknown};
use crate::model::{Part, Reference, Root, StepRef, Template, Upload};

pub(crate) const UPLOAD_FIELDS: &[&str] = &["$file", "filename", "contentType"];

/// Where a value comes from.
#[derive(Clone, Debug, Default)]
pub(super) enum Source {
    /// The envelope, and these flags.
    User(Vec<String>),
    /// It is the value of a download or a save.
    SavedFile,
    /// It is a for-each's list of such values.
    SavedFiles,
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
        let flags = match self.source_of(&path) {
            Source::User(flags) | Source::SavedPath(flags) => flags,
            Source::SavedFile | Source::SavedFiles | Source::Server => {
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

    pub(super) fn source_of(&self, template: &Template) -> Source {
        let parts: Vec<Source> = match template {
            Template::Reference(reference) => return self.source_of_reference(reference),
            Template::Literal(_) => Vec::new(),
            Template::Arguments => return Source::Server,
            Template::First(items) | Template::List(items) => {
                let sources = items.iter().map(|item| self.source_of(item));
                return sources.fold(Source::User(Vec::new()), source_of_choice);
            }
            Template::Object(fields) => fields.iter().map(|(_, one)| self.source_of(one)).collect(),
            Template::Match { input, .. } | Template::Parse(input) => vec![self.source_of(input)],
            Template::Text(parts) => (parts.iter())
                .filter_map(|part| match part {
                    Part::Reference { reference, .. } => Some(self.source_of_reference(reference)),
                    Part::Literal(_) => None,
                })
                .collect(),
        };
        source_of_parts(parts)
    }

    fn source_of_reference(&self, reference: &Reference) -> Source {
        let step_source = |step| {
            let (level, index) = match step {
                StepRef::Top(index) => (Some(&self.scope.top), index),
                StepRef::Sibling(index) => (self.scope.nested.as_ref(), index),
            };
            level.and_then(|level| level.sources.get(index)).cloned()
        };
        let root = match &reference.root {
            Root::Flag(name) => Source::User(vec![name.clone()]),
            Root::Index => Source::User(Vec::new()),
            Root::Item => match self.scope.item_source.clone() {
                Source::SavedFiles => Source::SavedFile,
                other => other,
            },
            Root::Step(step) => step_source(*step).unwrap_or_default(),
            Root::Reply | Root::Key => Source::Server,
        };
        // The other keys of a file's value, such as `jobId`, come from a server.
        let path = reference.path.text.as_str();
        let item = path.strip_suffix("output").filter(|_| !path.contains(".."));
        let is_item = item.is_some_and(|item| is_item_selector(item.trim_matches(['[', ']', '.'])));
        match root {
            Source::SavedFile if path == "output" => Source::SavedPath(Vec::new()),
            Source::SavedFiles if is_item => Source::SavedPath(Vec::new()),
            Source::SavedFile | Source::SavedFiles if !path.is_empty() => Source::Server,
            other => other,
        }
    }
}

fn is_item_selector(text: &str) -> bool {
    text == "*" || text.parse::<i64>().is_ok()
}

/// The source of a value that is one of two, untouched.
fn source_of_choice(left: Source, right: Source) -> Source {
    use Source::{SavedPath, User};
    match (left, right) {
        (User(left), User(right)) => User([left, right].concat()),
        (User(left) | SavedPath(left), User(right) | SavedPath(right)) => {
            SavedPath([left, right].concat())
        }
        _ => Source::Server,
    }
}

/// A server names some saved files, so a value that is made from such a name is the server's.
fn source_of_parts(parts: Vec<Source>) -> Source {
    let flags = parts.into_iter().map(|source| match source {
        Source::User(flags) => Some(flags),
        _ => None,
    });
    let flags: Option<Vec<_>> = flags.collect();
    flags.map_or(Source::Server, |flags| Source::User(flags.concat()))
}

/// Where the value of the step at `node` comes from.
pub(super) fn step_source(node: Node<'_>) -> Source {
    let last = node.get("steps").and_then(|steps| steps.items().last());
    let kind = last.unwrap_or(node).get_word("type").unwrap_or_default();
    let saves_file = ["download", "save"]
        .iter()
        .any(|name| kind.eq_ignore_ascii_case(name));
    let is_list = node
        .get("forEach")
        .is_some_and(|list| list.kind() != Kind::Null);
    match (saves_file, is_list) {
        (true, true) => Source::SavedFiles,
        (true, false) => Source::SavedFile,
        (false, _) => Source::Server,
    }
}
