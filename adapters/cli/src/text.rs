//! Text from users and servers, made safe for a terminal.

use std::borrow::Cow;

/// `text` on one line, with every control character escaped.
pub(crate) fn line(text: &str) -> Cow<'_, str> {
    escape(text, steers)
}

/// `text` with its newlines and tabs, and every other control character escaped.
pub(crate) fn block(text: &str) -> Cow<'_, str> {
    escape(text, |c| steers(c) && !matches!(c, '\n' | '\t'))
}

/// Control characters, line separators, and the marks that reorder what a terminal shows.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, unsafe_char: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&unsafe_char) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) {
            safe.extend(c.escape_default());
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
    fn control_characters_are_spelled_out() {
        assert_eq!(line("a\n\u{1b}[2J\u{202e}é"), r"a\n\u{1b}[2J\u{202e}é");
        assert_eq!(block("a\n\tb\r\u{9b}"), "a\n\tb\\r\\u{9b}");
    }
}
