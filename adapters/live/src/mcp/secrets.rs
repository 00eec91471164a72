//! Keeps a server's credentials out of messages, which are printed and journalled.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use stepgraph_schema::Endpoint;
use url::form_urlencoded::byte_serialize;

use crate::http::Address;

const LOGIN: &str = "`stepgraph login ";
const MASK: &str = "***";
/// Shorter values are switches such as `1` and `off`, and masking them would garble any text.
const SHORTEST: usize = 4;
/// From this length on, a value is masked inside other words too.
const DISTINCTIVE: usize = 8;
/// Some hosts put the key in the URL's path; a segment this long is taken for one.
const KEY_IN_PATH: usize = 24;

/// The values to mask, the longest first.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(endpoint: &Endpoint) -> Self {
        let mut secrets = Self::default();
        match endpoint {
            Endpoint::Stdio(stdio) => stdio.env.iter().for_each(|(_, value)| secrets.add(value)),
            Endpoint::Http(http) => {
                for (_, value) in &http.headers {
                    secrets.add(value);
                    // What follows the scheme in `Bearer abc`.
                    secrets.add(value.split_once(' ').map_or("", |(_, token)| token));
                }
                secrets.add_url(&http.url);
            }
            _ => {}
        }
        secrets
    }

    fn add_url(&mut self, text: &str) {
        let Ok(url) = url::Url::parse(text) else {
            return self.add(text.split_once('?').map_or("", |(_, query)| query));
        };
        self.add(url.password().unwrap_or(url.username()));
        if let Some(basic) = Address::parse(text).ok().and_then(|url| url.basic_auth()) {
            self.add(basic.trim_start_matches("Basic "));
        }
        let segments = url.path().split('/');
        let keys = segments.filter(|part| part.len() >= KEY_IN_PATH);
        keys.for_each(|key| self.add(key));
        self.add(url.query().unwrap_or_default());
        url.query_pairs().for_each(|(_, value)| self.add(&value));
    }

    /// Adds `value` and its long parts, in the spellings that a server is likely to echo.
    pub(super) fn add(&mut self, value: &str) {
        if self.0.iter().any(|known| known == value) {
            return;
        }
        let parts = value.split(|c: char| c.is_whitespace() || ";,=&:@\"".contains(c));
        let parts = parts.filter(|part| part.len() >= DISTINCTIVE);
        for plain in parts.chain([value.trim()]) {
            if plain.len() < SHORTEST {
                continue;
            }
            let quoted = Value::from(plain).to_string();
            self.0.extend([
                plain.to_owned(),
                quoted.trim_matches('"').to_owned(),
                byte_serialize(plain.as_bytes()).collect(),
                percent_decode_str(plain).decode_utf8_lossy().into_owned(),
            ]);
        }
        self.0.retain(|secret| secret.len() >= SHORTEST);
        self.0.sort_by_cached_key(|s| (Reverse(s.len()), s.clone()));
        self.0.dedup();
    }

    pub(super) fn mask(&self, text: &str) -> String {
        let mask = |text: String, secret: &String| mask_one(&text, secret);
        self.0.iter().fold(text.to_owned(), mask)
    }

    /// Like [`mask`](Self::mask), but a login command stays fit to type, or is put in words.
    pub(super) fn mask_around_advice(&self, text: &str) -> String {
        let advice = text.rsplit_once(LOGIN);
        let advice = advice.and_then(|(before, rest)| Some((before, rest.split_once('`')?)));
        let Some((before, (arguments, after))) = advice else {
            return self.mask(text);
        };
        let command = if self.mask(arguments) == arguments {
            format!("{LOGIN}{arguments}`")
        } else {
            let scopes = arguments.split_once(" --scope ");
            let scopes = scopes.map(|(_, scopes)| format!(" and `--scope {}`", self.mask(scopes)));
            let scopes = scopes.unwrap_or_default();
            format!("`stepgraph login` with the server's URL{scopes}")
        };
        self.mask(before) + &command + &self.mask(after)
    }

    /// Masks the long values only: conditions read this JSON, and `ERROR` may be a log level too.
    pub(super) fn mask_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for secret in self.0.iter().take_while(|s| s.len() >= DISTINCTIVE) {
                    *text = text.replace(secret, MASK);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mask_json(field)),
            _ => {}
        }
    }
}

fn mask_one(text: &str, secret: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(secret) {
        masked.push_str(before);
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let inside_a_word = masked.ends_with(is_letter) || after.starts_with(is_letter);
        let coincidence = inside_a_word && secret.len() < DISTINCTIVE;
        masked.push_str(if coincidence { secret } else { MASK });
        rest = after;
    }
    masked + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secret: &str, text: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.add(secret);
        secrets.mask(text)
    }

    #[test]
    fn other_spellings_and_parts_are_masked() {
        assert_eq!(masked("k/ey+12\\3", "a k%2Fey%2B12%5C3"), "a ***");
        assert_eq!(
            masked("k/ey+12\\3", r#"{"a":"k/ey+12\\3"}"#),
            r#"{"a":"***"}"#
        );
        assert_eq!(masked("a=1; sid=0123456789", "bad 0123456789"), "bad ***");
        assert_eq!(masked("pg://me:hunter2222@db", "no hunter2222"), "no ***");
    }

    #[test]
    fn a_login_command_can_be_typed_or_is_put_in_words() {
        let advice = "no k3y-k3y-k3y; run `stepgraph login http://h/k3y-k3y-k3y --scope a`, or not";
        let in_words =
            "no ***; run `stepgraph login` with the server's URL and `--scope a`, or not";
        for (secret, expected) in [
            ("stepgraph", advice),
            ("login", advice),
            ("k3y-k3y-k3y", in_words),
        ] {
            let mut secrets = Secrets::default();
            secrets.add(secret);
            assert_eq!(secrets.mask_around_advice(advice), expected);
        }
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
