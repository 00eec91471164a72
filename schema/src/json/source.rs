//! Documents that were written in YAML or TOML. They are read as JSON, and shown as written.

use std::ops::Range;
use std::sync::Arc;

use super::document::{SyntaxError, index};
use super::{Document, Node, toml, yaml};
use crate::Diagnostics;

/// What a document's JSON was made from.
pub(super) struct Source {
    pub(super) text: String,
    /// Where each token stands in `text`. Those of an alias stand at its anchor.
    pub(super) spans: Vec<Range<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Toml,
}

impl Format {
    /// The format that a file's name asks for.
    pub fn of(file_name: &str) -> Self {
        let extension = file_name.rsplit_once('.').unwrap_or_default().1;
        match &*extension.to_ascii_lowercase() {
            "yaml" | "yml" => Self::Yaml,
            "toml" => Self::Toml,
            _ => Self::Json,
        }
    }
}

impl Document {
    /// Reads `text` in the format of its name. JSON is read as JSON under any name.
    pub(super) fn convert(name: &str, text: String) -> Result<Arc<Self>, Diagnostics> {
        let format = Format::of(name);
        if format == Format::Json {
            return Self::from_text(name, text);
        }
        if let Ok(document) = Self::from_text(name, text.clone()) {
            return Ok(document);
        }
        let parsed = match format {
            Format::Toml => toml::parse(&text).map(|tree| (tree, Vec::new())),
            _ => yaml::parse(&text),
        };
        let (mut json, mut spans) = (String::new(), Vec::new());
        let errors: Vec<SyntaxError> = match parsed {
            Ok((tree, errors)) => {
                tree.write(&mut json, &mut spans);
                errors
            }
            Err(error) => vec![error],
        };
        Self::with_source(name, json, Some(Source { text, spans })).unless(errors)
    }

    fn with_source(name: &str, json: String, source: Option<Source>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            tokens: index(json.as_bytes()).0,
            json,
            source,
        })
    }

    /// The file as it was written, comments included.
    pub(crate) fn text(&self) -> &str {
        self.source
            .as_ref()
            .map_or(&self.json, |source| &source.text)
    }

    /// Whether this is YAML or TOML with a syntax error, of which no value is known.
    pub(crate) fn is_unparsed(&self) -> bool {
        self.source.is_some() && self.tokens.is_empty()
    }
}

impl Node<'_> {
    /// This value as a document of its own, called `name`.
    pub(crate) fn to_document(self, name: &str) -> Result<Arc<Document>, Diagnostics> {
        let json = self.raw().to_owned();
        let Some(Source { text, spans }) = &self.document.source else {
            return Document::from_text(name, json);
        };
        let source = Source {
            text: text.clone(),
            spans: spans.iter().skip(self.index as usize).cloned().collect(),
        };
        Ok(Document::with_source(name, json, Some(source)))
    }
}
