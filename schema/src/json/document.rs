//! From a file's bytes to an index of its values.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::Node;
use super::source::Source;
use crate::model::MAX_DEPTH;
use crate::{Diagnostics, text};

/// A file of JSON that may have comments, trailing commas and a byte-order mark, or a file of
/// YAML or TOML.
pub struct Document {
    pub(crate) name: String,
    /// As written, comments included, unless it was made from `source`.
    pub(super) json: String,
    pub(super) source: Option<Source>,
    /// Every key and value, in the order written.
    pub(super) tokens: Vec<Token>,
}

#[derive(Clone, Copy)]
pub(super) struct Token {
    pub(super) start: u32,
    pub(super) end: u32,
    /// The index of the first token that is not inside this one.
    pub(super) next: u32,
}

pub(super) struct SyntaxError {
    pub(super) span: Range<usize>,
    pub(super) message: String,
    pub(super) help: &'static str,
}

impl Document {
    /// The size of the largest file that is read.
    pub const MAX_BYTES: usize = 32 << 20;

    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Arc<Self>, Diagnostics> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(Diagnostics::about_file(
                file_name,
                "the file is larger than the limit of 32 MiB",
                "split it into several files",
            ));
        }
        match text::decode(bytes) {
            Ok(text) => Self::convert(file_name, text),
            Err(lossy) => {
                let before = lossy.split(char::REPLACEMENT_CHARACTER).next();
                let line = before.unwrap_or_default().matches('\n').count() + 1;
                let message = format!("line {line} is not valid UTF-8");
                let help = "save the file as UTF-8";
                Err(Diagnostics::about_file(file_name, message, help))
            }
        }
    }

    pub(crate) fn from_text(file_name: &str, text: String) -> Result<Arc<Self>, Diagnostics> {
        let check = |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).err();
        // Large catalogues are generated, and plain JSON needs no copy.
        let (tokens, problem) = if check(text.as_bytes()).is_none() {
            index(text.as_bytes())
        } else {
            let bare = without_comments(&text);
            let (tokens, problem) = index(&bare);
            let problem = problem.or_else(|| Some(syntax_error(&bare, &text, &check(&bare)?)));
            (tokens, problem)
        };
        let document = Arc::new(Self {
            name: file_name.to_owned(),
            json: text,
            source: None,
            tokens,
        });
        document.unless(problem)
    }

    /// This document, unless there are `errors` in it.
    pub(super) fn unless(
        self: Arc<Self>,
        errors: impl IntoIterator<Item = SyntaxError>,
    ) -> Result<Arc<Self>, Diagnostics> {
        let mut report = Diagnostics::default();
        for error in errors {
            report
                .error_at(&self, error.span, error.message)
                .help(error.help);
        }
        report.or_value(Some(self))
    }

    pub fn root(self: &Arc<Self>) -> Node<'_> {
        Node {
            document: self,
            index: 0,
        }
    }

    /// Every key and value, in the order written.
    pub(crate) fn nodes(self: &Arc<Self>) -> impl Iterator<Item = Node<'_>> {
        (0..self.tokens.len() as u32).map(|index| Node {
            document: self,
            index,
        })
    }
}

/// Leaves out the text, which may hold credentials.
impl fmt::Debug for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Document").field(&self.name).finish()
    }
}

/// `text` with blanks in place of its comments and trailing commas.
fn without_comments(text: &str) -> Vec<u8> {
    let mut bare = text.as_bytes().to_vec();
    if json_strip_comments::strip_slice(&mut bare).is_err() {
        // It stopped just after blanking a `/` that starts no comment. Let serde_json place it.
        let mut pairs = bare.iter_mut().zip(text.bytes());
        if let Some((blanked, slash)) = pairs.rfind(|(now, before)| **now != *before) {
            *blanked = slash;
        }
    }
    bare
}

/// Finds where each value starts and ends. serde_json judges the syntax but keeps no positions.
///
/// Broken text is indexed as well as it can be, so that its secrets can be hidden in the report.
pub(super) fn index(bare: &[u8]) -> (Vec<Token>, Option<SyntaxError>) {
    let mut tokens: Vec<Token> = Vec::with_capacity(bare.len() / 12);
    let mut open = Vec::new();
    let mut problem = None;
    let mut at = 0;
    while let Some(&byte) = bare.get(at) {
        let start = at;
        at += 1;
        match byte {
            b' ' | b'\n' | b'\r' | b'\t' | b',' | b':' => continue,
            b'}' | b']' => {
                close(&mut tokens, open.pop(), at);
                continue;
            }
            b'{' | b'[' if open.len() == MAX_DEPTH => {
                problem = Some(SyntaxError {
                    span: start..at,
                    message: format!("the JSON is nested deeper than the limit of {MAX_DEPTH}"),
                    help: "flatten this value",
                });
                break;
            }
            b'{' | b'[' => open.push(tokens.len()),
            _ => at = start + scalar_len(bare.get(start..).unwrap_or_default()),
        }
        tokens.push(Token {
            start: start as u32,
            end: at as u32,
            next: tokens.len() as u32 + 1,
        });
    }
    for container in open {
        close(&mut tokens, Some(container), at);
    }
    (tokens, problem)
}

fn close(tokens: &mut [Token], container: Option<usize>, end: usize) {
    let next = tokens.len() as u32;
    if let Some(token) = container.and_then(|index| tokens.get_mut(index)) {
        (token.end, token.next) = (end as u32, next);
    }
}

/// The length of the scalar that `rest` starts with.
fn scalar_len(rest: &[u8]) -> usize {
    if rest.first() != Some(&b'"') {
        let end = rest.iter().position(|byte| b" \n\r\t,:]}\"".contains(byte));
        return end.unwrap_or(rest.len());
    }
    let mut length = 1;
    while let Some(byte) = rest.get(length) {
        length += if *byte == b'\\' { 2 } else { 1 };
        if matches!(byte, b'"' | b'\n') {
            break;
        }
    }
    length.min(rest.len())
}

/// What `error` says, without a position that would be wrong for the file.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.split(" at line ").next().unwrap_or(&text).to_owned()
}

fn syntax_error(checked: &[u8], text: &str, error: &serde_json::Error) -> SyntaxError {
    // Lines are counted in `checked`, where a block comment has lost its line breaks.
    let lines = checked.split_inclusive(|byte| *byte == b'\n');
    let line_start: usize = lines
        .take(error.line().saturating_sub(1))
        .map(<[u8]>::len)
        .sum();
    let offset = (line_start + error.column()).min(text.trim_end().len());
    let start = text.floor_char_boundary(offset.saturating_sub(1));
    let found = text.get(start..).and_then(|rest| rest.chars().next());
    let cause = cause(error);
    let help = match found {
        _ if text.trim_ascii().is_empty() => "the file is empty; it should hold a JSON object",
        _ if checked.trim_ascii().is_empty() => {
            "it is all comment; `//` runs to the next line feed"
        }
        _ if error.is_eof() => "the file ends early; look for an unclosed bracket or quote",
        Some('\'' | '“' | '”' | '‘' | '’') => "JSON takes straight double quotes: \"",
        Some('`') => "remove the Markdown fence around the JSON",
        Some('N' | 'I') if cause.contains("expected value") || cause.contains("number") => {
            "JSON has no NaN, Infinity or None; text goes in double quotes"
        }
        Some('\0') => "save the file as UTF-8",
        Some(letter) if !letter.is_ascii() && !letter.is_alphanumeric() => {
            "this character is not ASCII; retype it as a plain space, comma or colon"
        }
        _ if cause.contains("escape") => "in text, write a backslash as `\\\\`",
        _ if cause.contains("control") => "close the quote, or write `\\n` and `\\t` in text",
        _ if cause.contains("`,`") => "a comma or a closing bracket is missing before this",
        _ if cause.contains("trailing") => "the file must hold one JSON value; check the brackets",
        _ => "names and text go in double quotes, as in {\"name\": \"text\"}",
    };
    SyntaxError {
        span: start..start + found.map_or(0, char::len_utf8),
        message: format!("this is not valid JSON: {cause}"),
        help,
    }
}
