//! Finding secrets in text, in the encodings in which servers echo them.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

/// Every character that has, or may have, a meaning in some part of a URL.
pub const URL_RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// How a secret is written. Journals hold these numbers, inside placeholders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Plain = 0,
    /// As a JSON number.
    Number = 1,
    Percent = 2,
    /// Percent-encoded, with `+` for a space.
    Form = 3,
    /// As inside a JSON string.
    Escaped = 4,
    Base64 = 5,
}

/// `secret` in each encoding that text can have.
pub fn encodings(secret: &str) -> [(Encoding, String); 5] {
    let percent = utf8_percent_encode(secret, URL_RESERVED).to_string();
    let quoted = Value::from(secret).to_string();
    let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default();
    [
        (Encoding::Plain, secret.to_owned()),
        (Encoding::Percent, percent.clone()),
        (Encoding::Form, percent.replace("%20", "+")),
        (Encoding::Escaped, escaped.to_owned()),
        (Encoding::Base64, STANDARD.encode(secret)),
    ]
}

/// Finds any of several texts in one pass, the longest first.
#[derive(Clone)]
pub struct Matcher(AhoCorasick);

/// A place where a [`Matcher`] found one of its texts.
#[derive(Debug)]
pub struct Match<'a> {
    /// The text's position among those given to [`Matcher::new`].
    pub index: usize,
    pub text: &'a str,
    /// A letter or digit stands directly before or after it.
    pub touches_word: bool,
}

impl Matcher {
    /// `None` if the texts are too long to be searched for.
    pub fn new(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<Self> {
        let mut builder = AhoCorasick::builder();
        let built = builder.match_kind(MatchKind::LeftmostLongest).build(texts);
        built.ok().map(Self)
    }

    /// Replaces each match for which `replacement` gives a text.
    pub fn replace<'r>(
        &self,
        text: &mut String,
        mut replacement: impl FnMut(&Match<'_>) -> Option<&'r str>,
    ) {
        if !self.0.is_match(text.as_str()) {
            return;
        }
        let is_letter = |at| {
            text.as_bytes()
                .get(at)
                .is_some_and(u8::is_ascii_alphanumeric)
        };
        let mut replaced = String::with_capacity(text.len());
        self.0
            .replace_all_with(text, &mut replaced, |found, original, replaced| {
                let before = found.start().checked_sub(1);
                let found = Match {
                    index: found.pattern().as_usize(),
                    text: original,
                    touches_word: before.is_some_and(is_letter) || is_letter(found.end()),
                };
                replaced.push_str(replacement(&found).unwrap_or(original));
                true
            });
        *text = replaced;
    }
}

impl std::fmt::Debug for Matcher {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Matcher").finish_non_exhaustive()
    }
}
