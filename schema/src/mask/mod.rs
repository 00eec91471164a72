//! Keeps credentials out of everything that is printed or stored.
//!
//! Each crate decides which of its values are secret. Finding and replacing them happens here.

mod matcher;
mod source;
mod urls;

use std::sync::OnceLock;

use percent_encoding::percent_decode_str;
use serde_json::Value;

pub use matcher::{Encoding, Match, Matcher, URL_RESERVED, encodings};
pub(crate) use source::{secret_in_line, secret_spans};
pub use urls::UrlMasker;

/// What is shown in place of a secret.
pub const MASK: &str = "***";
/// Shorter values are switches such as `1` and `off`, and masking them would garble any text.
pub const MIN_LENGTH: usize = 4;
/// From this length on, a match is no coincidence, even inside a word or a key.
pub const DISTINCTIVE_LENGTH: usize = 8;

/// Replaces known credentials with [`MASK`].
#[derive(Clone, Default)]
pub struct Masker {
    secrets: Vec<String>,
    /// Built on first use, since most runs never show a message.
    matcher: OnceLock<Option<Matcher>>,
}

impl Masker {
    /// Adds `value` and its long parts, in the encodings that a server is likely to echo.
    pub fn add(&mut self, value: &str) {
        let parts = value.split(|c: char| c.is_whitespace() || ";,=&:@\"".contains(c));
        let parts = parts.filter(|part| part.len() >= DISTINCTIVE_LENGTH);
        let known = self.secrets.len();
        for plain in parts.chain([value.trim()]) {
            if plain.len() < MIN_LENGTH {
                continue;
            }
            for (encoding, text) in encodings(plain) {
                if encoding == Encoding::Form {
                    // Browsers and Java leave `*` alone and encode `~`.
                    self.secrets
                        .push(text.replace("%2A", "*").replace('~', "%7E"));
                }
                self.secrets.push(text);
            }
            let decoded = percent_decode_str(plain).decode_utf8_lossy();
            self.secrets.push(decoded.into_owned());
        }
        self.secrets.retain(|secret| secret.len() >= MIN_LENGTH);
        self.secrets.sort_unstable();
        self.secrets.dedup();
        if self.secrets.len() != known {
            self.matcher.take();
        }
    }

    /// Each form of each credential that is too long to turn up by chance.
    pub fn distinctive(&self) -> impl Iterator<Item = &str> {
        let secrets = self.secrets.iter().map(String::as_str);
        secrets.filter(|secret| secret.len() >= DISTINCTIVE_LENGTH)
    }

    /// Masks a message. A short secret is left alone inside a longer word.
    pub fn mask(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.mask_where(&mut text, |found| {
            found.text.len() >= DISTINCTIVE_LENGTH || !found.touches_word
        });
        text
    }

    /// Masks the long secrets only: conditions read this JSON, and `ERROR` may be a log level too.
    pub fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                self.mask_where(text, |found| found.text.len() >= DISTINCTIVE_LENGTH);
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }

    fn mask_where(&self, text: &mut String, is_secret: impl Fn(&Match<'_>) -> bool) {
        match self.matcher.get_or_init(|| Matcher::new(&self.secrets)) {
            Some(matcher) => matcher.replace(text, |found| is_secret(found).then_some(MASK)),
            // Text that cannot be searched must not be shown.
            None => MASK.clone_into(text),
        }
    }
}

impl std::fmt::Debug for Masker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Masker").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secret: &str, text: &str) -> String {
        let mut masker = Masker::default();
        masker.add(secret);
        masker.mask(text)
    }

    #[test]
    fn other_encodings_and_parts_are_masked() {
        assert_eq!(masked("k/ey+12\\3", "a k%2Fey%2B12%5C3"), "a ***");
        assert_eq!(
            masked("k/ey+12\\3", r#"{"a":"k/ey+12\\3"}"#),
            r#"{"a":"***"}"#
        );
        assert_eq!(masked("a=1; sid=0123456789", "bad 0123456789"), "bad ***");
        assert_eq!(masked("pg://me:hunter2222@db", "no hunter2222"), "no ***");
    }

    #[test]
    fn settings_do_not_garble_the_text() {
        assert_eq!(masked("1", "line 1"), "line 1");
        assert_eq!(
            masked("info", "info: no information"),
            "***: no information"
        );
    }
}
