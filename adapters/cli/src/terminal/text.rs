//! Text from users and servers, made safe for a terminal.

use std::borrow::Cow;

use serde_json::Value;

/// `text` on one line, with every control character escaped.
pub(crate) fn escape_line(text: &str) -> Cow<'_, str> {
    escape(text, steers)
}

/// `text` with its newlines and tabs, and every other control character escaped.
pub(crate) fn escape_block(text: &str) -> Cow<'_, str> {
    escape(text, |c| steers(c) && !matches!(c, '\n' | '\t'))
}

/// The same JSON, with `\u` escapes for the control characters that JSON lets through.
pub(crate) fn escape_json(json: String) -> String {
    let raw = |c| steers(c) && c != '\n';
    let encode = |c| format!("\\u{:04x}", u32::from(c));
    match escape_with(&json, raw, encode) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => json,
    }
}

/// A string without its quotes, or any other value as JSON. Nothing is escaped.
pub(crate) fn from_value(value: &Value) -> Cow<'_, str> {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Cow::from)
}

/// `word`, quoted for a shell.
pub(crate) fn shell_quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).unwrap_or(word.into())
}

/// Control characters, line separators, and the marks that reorder what a terminal shows.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool) -> Cow<'_, str> {
    escape_with(text, unsafe_char, |c| c.escape_default().collect())
}

fn escape_with(
    text: &str,
    unsafe_char: impl Fn(char) -> bool,
    encode: impl Fn(char) -> String,
) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) {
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
