//! Text from users and servers, made safe for a terminal.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;
use stepgraph_schema::text::is_unsafe;
pub(crate) use stepgraph_schema::text::printable as escape_line;

/// `text` with its newlines and tabs, and every other unsafe character escaped.
pub(crate) fn escape_block(text: &str) -> Cow<'_, str> {
    let is_layout = |c| matches!(c, '\n' | '\t');
    escape(
        text,
        |c| is_unsafe(c) && !is_layout(c),
        |c| c.escape_default().collect(),
    )
}

/// The same JSON, with `\u` escapes for the unsafe characters that JSON lets through.
pub(crate) fn escape_json(json: String) -> String {
    match escape_json_part(&json) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => json,
    }
}

/// The same for a piece of JSON text.
pub(crate) fn escape_json_part(json: &str) -> Cow<'_, str> {
    let encode = |c| format!("\\u{:04x}", u32::from(c));
    escape(json, |c| is_unsafe(c) && c != '\n', encode)
}

/// Displays JSON indented, and escaped as by [`escape_json`], a piece at a time.
pub(crate) struct EscapedJson<'a>(pub(crate) &'a dyn fmt::Display);

impl fmt::Display for EscapedJson<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaper<'a, 'b>(&'a mut fmt::Formatter<'b>);

        impl fmt::Write for Escaper<'_, '_> {
            fn write_str(&mut self, json: &str) -> fmt::Result {
                self.0.write_str(&escape_json_part(json))
            }
        }

        fmt::write(&mut Escaper(formatter), format_args!("{:#}", self.0))
    }
}

/// A string without its quotes, or any other value as JSON. Nothing is escaped.
pub(crate) fn from_value(value: &Value) -> Cow<'_, str> {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Cow::from)
}

/// "1 row" or "7 rows".
pub(crate) fn count_rows(count: usize) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

/// `word`, quoted for a shell.
pub(crate) fn shell_quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).unwrap_or(word.into())
}

fn escape(
    text: &str,
    needs_escape: impl Fn(char) -> bool,
    encode: impl Fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(&needs_escape) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) {
            safe.push_str(&encode(c));
        } else {
            safe.push(c);
        }
    }
    Cow::Owned(safe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(
            escape_line("a\n\u{1b}[2J\u{202e}é"),
            r"a\n\u{1b}[2J\u{202e}é"
        );
        assert_eq!(escape_block("a\n\tb\r\u{9b}"), "a\n\tb\\r\\u{9b}");
    }
}
