//! YAML 1.2 with merge keys, as far as JSON can hold it.

mod scalar;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::str::Chars;

use saphyr_parser::{BufferedInput, Event, Marker, Parser, ScalarStyle, ScanError, Tag};

use super::Document;
use super::document::SyntaxError;
use super::tree::{Content, Tree};
use crate::model::MAX_DEPTH;

const NO_BREAK_SPACE: char = '\u{a0}';
const RETYPE_THE_SPACE: &str =
    "replace the no-break space in this line or the one above with a plain one";

type Located<'a> = (Event<'a>, Range<usize>);

/// The file's value, and the errors in it that did not stop the reading.
pub(super) fn parse(text: &str) -> Result<(Rc<Tree>, Vec<SyntaxError>), SyntaxError> {
    // The parser would take it for the end of the file.
    if let Some(at) = text.find('\0') {
        let message = "this is not valid YAML: it has a NUL character";
        return Err(error(at..at + 1, message, "save the file as UTF-8"));
    }
    let mut reader = Reader {
        parser: Parser::new_from_iter(text.chars()),
        text,
        cursor: (0, 0),
        anchors: BTreeMap::new(),
        aliased_bytes: 0,
        errors: Vec::new(),
    };
    Ok((reader.only_document()?, reader.errors))
}

fn error(span: Range<usize>, message: impl Into<String>, help: &'static str) -> SyntaxError {
    SyntaxError {
        span,
        message: message.into(),
        help,
    }
}

struct Reader<'a> {
    parser: Parser<'a, BufferedInput<Chars<'a>>>,
    text: &'a str,
    /// One position in characters, as the parser counts, and in bytes.
    cursor: (usize, usize),
    anchors: BTreeMap<usize, Rc<Tree>>,
    /// What the aliases so far expand to.
    aliased_bytes: usize,
    errors: Vec<SyntaxError>,
}

impl<'a> Reader<'a> {
    fn only_document(&mut self) -> Result<Rc<Tree>, SyntaxError> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => break,
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
                (event, _) if is_empty(&event) => {}
                (_, span) if root.is_some() => {
                    let help = "remove the `---` above, or move this to a file of its own";
                    return Err(error(span, "the file has a second YAML document", help));
                }
                event => root = Some(self.value(event, 0)?),
            }
        }
        let help = "it should hold fields, written as `name: value`";
        root.ok_or_else(|| error(0..0, "the file is empty", help))
    }

    fn next(&mut self) -> Result<Located<'a>, SyntaxError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.offset(span.start)..self.offset(span.end))),
            Some(Err(cause)) => Err(self.syntax_error(&cause)),
            None => Ok((Event::StreamEnd, 0..0)),
        }
    }

    fn offset(&mut self, marker: Marker) -> usize {
        let (chars, bytes) = &mut self.cursor;
        while *chars < marker.index() && *bytes < self.text.len() {
            (*chars, *bytes) = (*chars + 1, self.text.ceil_char_boundary(*bytes + 1));
        }
        while *chars > marker.index() {
            (*chars, *bytes) = (*chars - 1, self.text.floor_char_boundary(*bytes - 1));
        }
        *bytes
    }

    fn value(&mut self, (event, span): Located<'a>, depth: usize) -> Result<Rc<Tree>, SyntaxError> {
        let is_list = matches!(event, Event::SequenceStart(..));
        let (anchor, tree) = match event {
            Event::Alias(anchor) => return self.alias(anchor, span, depth),
            Event::Scalar(text, style, anchor, tag) => {
                (anchor, self.scalar(&text, style, tag.as_deref(), span))
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(too_deep(span));
            }
            Event::SequenceStart(anchor, tag) | Event::MappingStart(anchor, tag) => {
                if tag.is_some_and(|tag| !matches!(core_name(&tag), Some("" | "seq" | "map"))) {
                    self.errors.push(unknown_tag(span.clone()));
                }
                let (content, end) = match is_list {
                    true => self.list(depth + 1)?,
                    false => self.object(depth + 1)?,
                };
                (anchor, Tree::new(span.start..end.max(span.end), content))
            }
            _ => return Err(error(span, "a value is missing here", "add one")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, Rc::clone(&tree));
        }
        Ok(tree)
    }

    fn alias(
        &mut self,
        anchor: usize,
        span: Range<usize>,
        depth: usize,
    ) -> Result<Rc<Tree>, SyntaxError> {
        let Some(tree) = self.anchors.get(&anchor) else {
            let help = "an alias can only repeat a value that ends before it";
            return Err(error(span, "this alias is inside its own anchor", help));
        };
        self.aliased_bytes += tree.size;
        if self.text.len() + self.aliased_bytes > Document::MAX_BYTES {
            let message = "with its aliases expanded, the file is larger than the limit of 32 MiB";
            return Err(error(span, message, "use fewer aliases inside anchors"));
        }
        if depth + tree.depth > MAX_DEPTH {
            return Err(too_deep(span));
        }
        Ok(Rc::clone(tree))
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        span: Range<usize>,
    ) -> Rc<Tree> {
        // The first characters that the JSON of a tagged value may have.
        let starts = match tag.map(core_name) {
            None if style == ScalarStyle::Plain => None,
            None | Some(Some("" | "str")) => return Tree::text(span, text),
            Some(Some("int" | "float")) => Some("-0123456789"),
            Some(Some("bool")) => Some("tf"),
            Some(Some("null")) => Some("n"),
            Some(_) => {
                self.errors.push(unknown_tag(span.clone()));
                return Tree::text(span, text);
            }
        };
        let (message, help) = match scalar::to_json(text) {
            Ok(json) if starts.is_none_or(|starts| json.starts_with(|c| starts.contains(c))) => {
                return Tree::new(span, Content::Scalar(json));
            }
            Ok(_) => ("this value does not fit its tag", "remove the tag"),
            Err(refusal) => refusal,
        };
        self.errors.push(error(span.clone(), message, help));
        Tree::text(span, text)
    }

    /// The items, and where they end.
    fn list(&mut self, depth: usize) -> Result<(Content, usize), SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, span) => return Ok((Content::List(items), span.end)),
                event => items.push(self.value(event, depth)?),
            }
        }
    }

    /// The members, and where they end.
    fn object(&mut self, depth: usize) -> Result<(Content, usize), SyntaxError> {
        let (mut members, mut merged) = (Vec::new(), Vec::new());
        let end = loop {
            let (key, is_merge) = match self.next()? {
                (Event::MappingEnd, span) => break span.end,
                (Event::Scalar(text, ScalarStyle::Plain, 0, None), span) => {
                    self.check_plain_key(&text, &span);
                    (Tree::text(span, &text), text == "<<")
                }
                event => (self.other_key(event, depth)?, false),
            };
            let (event, span) = self.next()?;
            // A value that is left out has no place of its own to point at.
            let span = if is_empty(&event) { &key.span } else { &span }.clone();
            let value = self.value((event, span), depth)?;
            match (is_merge, &value.content) {
                (false, _) => members.extend([key, value]),
                (true, Content::List(sources)) => merged.extend(sources.iter().cloned()),
                (true, _) => merged.push(value),
            }
        };
        Ok((Content::Object(merge(&merged, members)?), end))
    }

    /// Refuses keys that are valid YAML, but are slips that would go unnoticed.
    fn check_plain_key(&mut self, key: &str, span: &Range<usize>) {
        let after = self.text.get(span.end..).unwrap_or_default();
        let (message, help) = if key.contains(NO_BREAK_SPACE) {
            ("this key has a no-break space", RETYPE_THE_SPACE)
        } else if !after.trim_start().starts_with(':') {
            (
                "this is read as a key without a value",
                "put a space after a key's colon; inside `{…}`, text with a comma goes in quotes",
            )
        } else {
            return;
        };
        self.errors.push(error(span.clone(), message, help));
    }

    fn other_key(&mut self, event: Located<'a>, depth: usize) -> Result<Rc<Tree>, SyntaxError> {
        let span = event.1.clone();
        let key = self.value(event, depth)?;
        match &key.content {
            Content::Scalar(json) if json.starts_with('"') => Ok(key),
            Content::Scalar(json) => Ok(Tree::text(span, json)),
            _ => Err(error(
                span,
                "a key cannot be a list or an object",
                "text that starts with `{` or `[` goes in quotes",
            )),
        }
    }

    fn syntax_error(&mut self, cause: &ScanError) -> SyntaxError {
        let start = self.offset(*cause.marker()).min(self.text.trim_end().len());
        let (before, rest) = self.text.split_at(start);
        let line_start = before.rsplit('\n').next().unwrap_or_default();
        let line = [line_start, rest.lines().next().unwrap_or_default()].concat();
        let mut last_lines = before.rsplit('\n').take(2).chain([&*line]);
        let info = cause.info();
        let help = match rest.chars().next() {
            _ if line.trim_start_matches(' ').starts_with('\t') => "indent with spaces, not tabs",
            _ if line.starts_with("```") => "remove the Markdown fence around the YAML",
            _ if last_lines.any(|line| line.contains(NO_BREAK_SPACE)) => RETYPE_THE_SPACE,
            _ if info.contains("anchor") || info.contains("alias") => {
                "write `&name` before `*name`; text that starts with `*` or `&` goes in quotes"
            }
            _ if info.contains("escape") => "write a backslash as `\\\\`, or use single quotes",
            _ if info.contains("quoted") => "look for an unclosed quote",
            _ if info.contains("flow") && line.contains("${") => {
                "inside `{…}` and `[…]`, text with `${…}` goes in quotes"
            }
            _ if info.contains("flow") => {
                "look for a missing comma or bracket; here, text with a bracket goes in quotes"
            }
            Some('@' | '`' | '%') => "if it is text, put it in quotes",
            _ => "check the indentation; text that has `: ` in it goes in quotes",
        };
        let span = start..self.text.ceil_char_boundary(start + 1);
        error(span, format!("this is not valid YAML: {info}"), help)
    }
}

/// The members of the objects after `<<`, and then `own`. Own keys win, and then earlier objects.
fn merge(sources: &[Rc<Tree>], mut own: Vec<Rc<Tree>>) -> Result<Vec<Rc<Tree>>, SyntaxError> {
    fn name(key: &Rc<Tree>) -> Option<&str> {
        match &key.content {
            Content::Scalar(json) => Some(json),
            _ => None,
        }
    }
    if sources.is_empty() {
        return Ok(own);
    }
    let mut taken: BTreeSet<_> = own.iter().step_by(2).map(name).collect();
    let mut members = Vec::new();
    for source in sources {
        let Content::Object(inherited) = &source.content else {
            let message = "`<<` takes an object or a list of objects";
            let help = "write it like `<<: *defaults`";
            return Err(error(source.span.clone(), message, help));
        };
        let new = inherited.chunks(2);
        let new = new.filter(|member| !taken.contains(&member.first().and_then(name)));
        members.extend(new.flatten().cloned());
        taken.extend(inherited.iter().step_by(2).map(name));
    }
    members.append(&mut own);
    Ok(members)
}

fn is_empty(event: &Event<'_>) -> bool {
    matches!(event, Event::Scalar(text, ScalarStyle::Plain, _, None) if text.is_empty())
}

/// The `str` of `!!str`, or nothing for a lone `!`. `None` for a tag of the author's own.
fn core_name(tag: &Tag) -> Option<&str> {
    match (&*tag.handle, &*tag.suffix) {
        ("", "!") | ("!", "") => Some(""),
        (_, name) => tag.is_yaml_core_schema().then_some(name),
    }
}

fn unknown_tag(span: Range<usize>) -> SyntaxError {
    let help = "remove it; text that starts with `!` goes in quotes";
    error(span, "this value has a tag that is not supported", help)
}

fn too_deep(span: Range<usize>) -> SyntaxError {
    let message = format!("the YAML is nested deeper than the limit of {MAX_DEPTH}");
    error(span, message, "flatten this value")
}
