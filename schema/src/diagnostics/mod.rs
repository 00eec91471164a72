//! What is wrong with a file, and where.

mod render;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::json::{Document, Node};
use crate::text;

/// The most errors, and the most warnings, that are kept. Further ones are only counted.
const KEPT: usize = 100;

/// The errors and warnings about a file. `Display` shows each with its line and advice.
#[derive(Clone, Default)]
pub struct Diagnostics {
    kept: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
}

/// One error or warning.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    is_error: bool,
    /// A warning that something else is sent than the author meant.
    affects_run: bool,
    message: String,
    help: Option<String>,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    File(String),
    Span(Arc<Document>, Range<usize>),
}

/// A diagnostic that advice can be added to. Advice for one that was not kept costs nothing.
#[derive(Debug)]
pub struct Note<'a>(Option<&'a mut Diagnostic>);

impl Diagnostic {
    /// Whether this is an error and not a warning.
    pub fn is_error(&self) -> bool {
        self.is_error
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The line, from 1, unless this is about the whole file.
    pub fn line(&self) -> Option<usize> {
        let Origin::Span(document, span) = &self.origin else {
            return None;
        };
        Some(document.text().get(..span.start)?.matches('\n').count() + 1)
    }
}

impl Diagnostics {
    /// Whether there is any error, as opposed to only warnings.
    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Whether there is neither an error nor a warning.
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// The number of errors.
    pub fn errors(&self) -> usize {
        self.errors
    }

    /// The number of warnings.
    pub fn warnings(&self) -> usize {
        self.warnings
    }

    /// The first 100 errors and the first 100 warnings, in the order found.
    pub fn iter(&self) -> impl Iterator<Item = &Diagnostic> {
        self.kept.iter()
    }
}

// For the other stepgraph crates.
#[doc(hidden)]
impl Diagnostics {
    /// One error about a file as a whole.
    pub fn about_file(
        file_name: &str,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        let mut report = Self::default();
        let origin = Origin::File(file_name.to_owned());
        report.add(true, origin, message.into()).help(help);
        report
    }

    pub fn error(&mut self, node: Node<'_>, message: impl Into<String>) -> Note<'_> {
        self.error_at(node.document, node.span(), message.into())
    }

    pub fn warning(&mut self, node: Node<'_>, message: impl Into<String>) -> Note<'_> {
        let origin = Origin::Span(Arc::clone(node.document), node.span());
        self.add(false, origin, message.into())
    }

    /// A warning that is also shown before a run, since ignoring it may cost a job.
    pub(crate) fn run_warning(&mut self, node: Node<'_>, message: impl Into<String>) -> Note<'_> {
        let mut note = self.warning(node, message);
        if let Some(warning) = &mut note.0 {
            warning.affects_run = true;
        }
        note
    }

    pub(crate) fn only_run_warnings(&self) -> Self {
        let kept = self.iter().filter(|found| found.affects_run);
        let kept: Vec<_> = kept.cloned().collect();
        Self {
            errors: 0,
            warnings: kept.len(),
            kept,
        }
    }

    /// Reports an error with advice, for a reader that then has nothing to give.
    pub(crate) fn fail<T>(
        &mut self,
        node: Node<'_>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        self.error(node, message).help(help);
        None
    }

    pub(crate) fn error_at(
        &mut self,
        document: &Arc<Document>,
        span: Range<usize>,
        message: String,
    ) -> Note<'_> {
        self.add(true, Origin::Span(Arc::clone(document), span), message)
    }

    pub fn append(&mut self, other: Self) {
        let totals = (self.errors + other.errors, self.warnings + other.warnings);
        for diagnostic in other.kept {
            self.keep(diagnostic);
        }
        (self.errors, self.warnings) = totals;
    }

    pub(crate) fn only_errors(&self) -> Self {
        Self {
            kept: self
                .iter()
                .filter(|diagnostic| diagnostic.is_error)
                .cloned()
                .collect(),
            errors: self.errors,
            warnings: 0,
        }
    }

    /// `value`, unless there are errors.
    pub(crate) fn or_value<T>(self, value: Option<T>) -> Result<T, Self> {
        value.filter(|_| !self.has_errors()).ok_or(self)
    }

    fn add(&mut self, is_error: bool, origin: Origin, message: String) -> Note<'_> {
        self.keep(Diagnostic {
            is_error,
            affects_run: false,
            message,
            help: None,
            origin,
        })
    }

    fn keep(&mut self, diagnostic: Diagnostic) -> Note<'_> {
        let count = if diagnostic.is_error {
            &mut self.errors
        } else {
            &mut self.warnings
        };
        *count += 1;
        if *count > KEPT {
            return Note(None);
        }
        self.kept.push(diagnostic);
        Note(self.kept.last_mut())
    }
}

impl Note<'_> {
    /// Adds what to do about it.
    pub fn help(self, help: impl Into<String>) {
        self.help_with(|| Some(help.into()));
    }

    /// Names the candidate closest to `word`, or else lists them.
    pub fn suggest<'a>(self, word: &str, candidates: impl IntoIterator<Item = &'a str> + Clone) {
        self.help_with(|| text::suggestion(word, candidates));
    }

    pub(crate) fn help_with(self, help: impl FnOnce() -> Option<String>) {
        if let Some(diagnostic) = self.0 {
            diagnostic.help = help();
        }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.render(false))
    }
}

/// The same as `Display`, so that `unwrap` and `?` in `main` show a readable report.
impl fmt::Debug for Diagnostics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl std::error::Error for Diagnostics {}
