//! Diagnostics as text for a terminal.

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Diagnostic, Diagnostics, Origin};
use crate::json::Document;
use crate::mask::{MASK, secret_in_line, secret_spans};
use crate::text::{is_unsafe, printable};

/// The most bytes of a line that are shown before a span, and from its start.
const BEFORE: usize = 80;
const AFTER: usize = 120;

/// Moves forward through one document, so that many diagnostics cost one pass.
struct Cursor<'a> {
    document: &'a Arc<Document>,
    secrets: Vec<Range<usize>>,
    offset: usize,
    line: usize,
    line_start: usize,
    column: usize,
}

impl Diagnostics {
    /// The report in file order, with or without ANSI colours and with no final line break.
    pub fn render(&self, color: bool) -> String {
        let renderer = if color {
            Renderer::styled()
        } else {
            Renderer::plain()
        };
        let renderer = renderer.term_width(2 * (BEFORE + AFTER));
        let mut sorted: Vec<&Diagnostic> = self.kept.iter().collect();
        sorted.sort_by_key(|diagnostic| match &diagnostic.origin {
            Origin::File(name) => (name, 0),
            Origin::Span(document, span) => (&document.name, span.start),
        });
        let mut cursor = None;
        let mut blocks: Vec<String> = sorted
            .into_iter()
            .map(|diagnostic| renderer.render(&[group(diagnostic, &mut cursor)]))
            .map(|block| without_second_origin(&block))
            .collect();
        let unshown = self.errors + self.warnings - self.kept.len();
        if unshown > 0 {
            blocks.push(format!("… and {unshown} more"));
        }
        blocks.join("\n\n")
    }
}

/// Drops the empty `:::` line between an origin and a snippet that has no path of its own.
fn without_second_origin(block: &str) -> String {
    let lines = block.lines().enumerate();
    let kept =
        lines.filter(|(index, line)| *index != 3 || !line.contains(":::") || line.contains('='));
    kept.map(|(_, line)| line).collect::<Vec<_>>().join("\n")
}

fn group<'a>(diagnostic: &'a Diagnostic, cursor: &mut Option<Cursor<'a>>) -> Group<'a> {
    let level = if diagnostic.is_error {
        Level::ERROR
    } else {
        Level::WARNING
    };
    let group = Group::with_title(level.primary_title(printable(&diagnostic.message)));
    let group = match &diagnostic.origin {
        Origin::File(name) => group.element(annotate_snippets::Origin::path(printable(name))),
        Origin::Span(document, span) => {
            cursor.take_if(|cursor| !Arc::ptr_eq(cursor.document, document));
            let cursor = cursor.get_or_insert_with(|| Cursor::new(document, span.start));
            cursor.advance(span.start);
            let (excerpt, marked) = cursor.excerpt(span.end);
            // The snippet would count the column in the excerpt, which may be a cut line.
            let origin = annotate_snippets::Origin::path(printable(&document.name))
                .line(cursor.line)
                .char_column(cursor.column);
            let snippet = Snippet::source(excerpt)
                .line_start(cursor.line)
                .annotation(AnnotationKind::Primary.span(marked));
            group.element(origin).element(snippet)
        }
    };
    let help = diagnostic.help.as_deref();
    group.elements(help.map(|help| Level::HELP.message(printable(help))))
}

impl<'a> Cursor<'a> {
    fn new(document: &'a Arc<Document>, first_offset: usize) -> Self {
        let secrets = match document.is_unparsed() {
            true => Vec::from_iter(secret_in_line(document, first_offset)),
            false => secret_spans(document),
        };
        Self {
            document,
            secrets,
            offset: 0,
            line: 1,
            line_start: 0,
            column: 1,
        }
    }

    fn advance(&mut self, offset: usize) {
        let text = self.document.text();
        let passed = text.get(self.offset..offset).unwrap_or_default();
        match passed.rsplit_once('\n') {
            Some((lines, last)) => {
                self.line += lines.matches('\n').count() + 1;
                self.line_start = offset - last.len();
                self.column = last.chars().count() + 1;
            }
            None => self.column += passed.chars().count(),
        }
        self.offset = offset;
    }

    /// The line around the cursor, fit to be shown, and the part of it from there up to `end`.
    fn excerpt(&self, end: usize) -> (String, Range<usize>) {
        let text = self.document.text();
        let from = text.ceil_char_boundary(self.offset.saturating_sub(BEFORE).max(self.line_start));
        let window = text.get(from..text.floor_char_boundary(self.offset + AFTER));
        let window = window.unwrap_or_default();
        let line = window.lines().next().unwrap_or_default();
        let to = from + line.len();
        let near = |secret: &&Range<usize>| secret.start < to && secret.end > from;
        let secrets: Vec<_> = self.secrets.iter().filter(near).collect();

        let mut shown = String::from(if from > self.line_start { "…" } else { "" });
        let mut marked = shown.len()..shown.len();
        for (index, letter) in line.char_indices() {
            let at = from + index;
            match secrets.iter().find(|secret| secret.contains(&at)) {
                Some(secret) if at == secret.start.max(from) => shown.push_str(MASK),
                Some(_) => {}
                None if letter != '\t' && is_unsafe(letter) => {
                    shown.extend(letter.escape_default());
                }
                None => shown.push(letter),
            }
            if at < self.offset {
                marked.start = shown.len();
            }
            if at < end.max(self.offset) {
                marked.end = shown.len();
            }
        }
        if line.len() == window.len() && to < text.len() {
            shown.push('…');
        }
        (shown, marked)
    }
}
