//! Hides an API's credentials where a reply echoes them, and puts them back in its links.
//!
//! A placeholder such as `***query.key***` is named after the setting, so it means the same to a
//! resumed run. Templates percent-encode its `*`, so a value in a URL cannot spell one.

use std::collections::{BTreeMap, HashSet};

use percent_encoding::percent_decode_str;
use stepgraph_schema::mask::{DISTINCTIVE_LENGTH, MASK, Masker, Matcher, encodings};

use crate::http::Address;
use crate::secrets::add_path_secrets;

/// A name with one of these in it holds a credential.
const SECRET_WORDS: [&str; 10] = [
    "auth", "key", "token", "secret", "pass", "sig", "cred", "cookie", "session", "jwt",
];
/// Failing that, a name with one of these holds a setting, which replies repeat as data.
#[rustfmt::skip]
const SETTING_WORDS: [&str; 22] = [
    "accept", "account", "agent", "beta", "cache", "content", "fields", "format", "host", "lang",
    "locale", "location", "model", "org", "origin", "prefer", "project", "referer", "region",
    "target", "version", "workspace",
];
/// A part of a value that is this long is taken for a secret even without a digit.
const LONG_PART: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Header,
    Query,
    Password,
}

#[derive(Default)]
pub(super) struct Echoes {
    /// Replacing a part of one of these would break every link.
    hosts: Vec<String>,
    added: HashSet<(Place, String, String)>,
    /// What stands in for each form of each secret, also of a token that has been renewed since.
    placeholders: BTreeMap<String, String>,
    /// What each placeholder stands for now.
    secrets: BTreeMap<String, String>,
    /// For the keys of `placeholders`, and what replaces each. Built on first use.
    matcher: Option<(Matcher, Vec<String>)>,
    masker: Masker,
}

pub(crate) fn has_placeholder(text: &str) -> bool {
    text.contains(MASK)
        && [Place::Header, Place::Query, Place::Password]
            .iter()
            .any(|place| text.contains(&format!("{MASK}{}.", place.name())))
}

impl Place {
    fn name(self) -> &'static str {
        match self {
            Self::Header => "header",
            Self::Query => "query",
            Self::Password => "url",
        }
    }
}

impl Echoes {
    pub(super) fn new(origins: &[Address]) -> Self {
        Self {
            hosts: origins.iter().map(Address::origin).collect(),
            ..Self::default()
        }
    }

    pub(super) fn add_url(&mut self, address: &Address) {
        // A key that is given as the user comes with no password, or with a dummy one.
        let (user, password) = (address.url().username(), address.url().password());
        let password = password.filter(|password| password.len() >= DISTINCTIVE_LENGTH);
        let secret = percent_decode_str(password.unwrap_or(user)).decode_utf8_lossy();
        self.add(Place::Password, "password", &secret);
        self.masker
            .add(address.url().password().unwrap_or_default());
        add_path_secrets(&mut self.masker, address);
    }

    /// Hides `value` from now on, unless it is a harmless setting.
    pub(super) fn add(&mut self, place: Place, name: &str, value: &str) {
        let (value, lower_name) = (value.trim(), name.to_ascii_lowercase());
        let has_any = |words: &[&str]| words.iter().any(|word| lower_name.contains(word));
        let is_setting = has_any(&SETTING_WORDS) || !is_distinctive(value);
        if value.is_empty()
            || is_setting && !has_any(&SECRET_WORDS)
            || !self.added.insert((place, name.into(), value.into()))
        {
            return;
        }
        let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
        let (lead, secret) = match value.split_once(' ') {
            Some((scheme, token)) if place == Place::Header && is_scheme(scheme) => {
                (format!("{scheme} "), token)
            }
            _ => (format!("{name}="), value),
        };
        self.masker.add(value);
        self.masker.add(secret);

        let label = lower_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let parts = secret.split(|c: char| c.is_whitespace() || ";,=&:@\"".contains(c));
        let parts = parts.filter(|part| {
            let has_digit = part.contains(|c: char| c.is_ascii_digit());
            is_distinctive(part) && (has_digit || part.len() >= LONG_PART)
        });
        for (part, plain) in [secret].into_iter().chain(parts).enumerate() {
            for (form, (text, in_url)) in forms(plain).into_iter().enumerate() {
                let suffix = match (part, form) {
                    (0, 0) => String::new(),
                    _ => format!(".{part}.{form}"),
                };
                let placeholder = format!("{MASK}{}.{label}{suffix}{MASK}", place.name());
                self.secrets.insert(placeholder.clone(), in_url);
                let surroundings: &[(&str, &str)] = match is_distinctive(plain) {
                    true => &[("", "")],
                    false if plain.len() >= DISTINCTIVE_LENGTH => &[(&lead, ""), ("\"", "\"")],
                    false => &[(&lead, "")],
                };
                for (before, after) in surroundings {
                    let text = format!("{before}{text}{after}");
                    if self.hosts.iter().all(|host| !host.contains(&text)) {
                        let replacement = format!("{before}{placeholder}{after}");
                        self.placeholders.entry(text).or_insert(replacement);
                    }
                }
            }
        }
        self.matcher = None;
    }

    /// Replaces each credential in the data `text` with its placeholder.
    pub(super) fn conceal(&mut self, text: &mut String) {
        if self.placeholders.is_empty() {
            return;
        }
        if self.matcher.is_none() {
            let replacements = self.placeholders.values().cloned().collect();
            self.matcher = Matcher::new(self.placeholders.keys()).zip(Some(replacements));
        }
        match &self.matcher {
            Some((matcher, replacements)) => matcher.replace(text, |found| {
                replacements.get(found.index).map(String::as_str)
            }),
            // Text that cannot be searched must not be shown.
            None => MASK.clone_into(text),
        }
    }

    /// Masks a message, in which short secrets are hidden too.
    pub(super) fn mask(&mut self, text: &str) -> String {
        let mut text = self.masker.mask(text);
        self.conceal(&mut text);
        text
    }

    /// `url` with the credentials in place of their placeholders.
    pub(super) fn restore(&self, url: &str) -> String {
        let secrets = self.secrets.iter().filter(|_| url.contains(MASK));
        secrets.fold(url.to_owned(), |url, (placeholder, secret)| {
            url.replace(placeholder, secret)
        })
    }
}

/// Whether `text` can be replaced wherever it stands. A short one could be any word of the data,
/// and a placeholder in a number would make JSON invalid.
fn is_distinctive(text: &str) -> bool {
    text.len() >= DISTINCTIVE_LENGTH && !text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The ways in which servers write `plain`, each with what it is once JSON has been read.
/// Placeholders in journals hold these positions, so a new form goes at the end.
fn forms(plain: &str) -> Vec<(String, String)> {
    let [_, (_, percent), (_, form), (_, escaped), (_, base64)] = encodings(plain);
    let lower_case = ["%2B", "%2F", "%3D", "%3A"].iter();
    let lower_case = lower_case.fold(percent.clone(), |text, escape| {
        text.replace(escape, &escape.to_lowercase())
    });
    let with_slashes = percent.replace("%2F", "/");
    // A link inside a link is encoded twice, and Go leaves some signs alone in a path.
    let in_other_urls = [
        percent.replace('%', "%25"),
        percent.replace("%2B", "+").replace("%3D", "="),
    ];
    let in_urls = [
        plain.to_owned(),
        percent,
        form,
        lower_case,
        with_slashes,
        base64,
    ];
    // As PHP, .NET and Gson escape JSON.
    let in_json = [
        escaped.replace('/', "\\/"),
        escaped.replace('+', "\\u002B"),
        escaped.replace('=', "\\u003d"),
        escaped,
    ];
    let in_urls = in_urls.into_iter().map(|text| (text.clone(), text));
    let in_json = in_json.into_iter().map(|text| (text, plain.to_owned()));
    let in_other_urls = in_other_urls.into_iter().map(|text| (text.clone(), text));
    in_urls.chain(in_json).chain(in_other_urls).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concealed(place: Place, name: &str, value: &str, text: &str) -> (String, String) {
        let mut echoes = Echoes::new(&[Address::parse("https://tenant-0042.api.test").unwrap()]);
        echoes.add(place, name, value);
        let mut text = text.to_owned();
        echoes.conceal(&mut text);
        let restored = echoes.restore(&text);
        (text, restored)
    }

    #[test]
    fn each_form_is_hidden_and_comes_back_fit_for_a_url() {
        for (echo, in_url) in [
            ("a/b+cdefg=", "a/b+cdefg="),
            ("a%2Fb%2Bcdefg%3D", "a%2Fb%2Bcdefg%3D"),
            ("a%2fb%2bcdefg%3d", "a%2fb%2bcdefg%3d"),
            ("a/b%2Bcdefg%3D", "a/b%2Bcdefg%3D"),
            ("a%252Fb%252Bcdefg%253D", "a%252Fb%252Bcdefg%253D"),
            ("a%2Fb+cdefg=", "a%2Fb+cdefg="),
            (r"a\/b+cdefg=", "a/b+cdefg="),
            (r"a/b\u002Bcdefg=", "a/b+cdefg="),
            (r"a/b+cdefg\u003d", "a/b+cdefg="),
        ] {
            let (shown, restored) = concealed(Place::Header, "X-Custom", "Key a/b+cdefg=", echo);
            assert!(
                has_placeholder(&shown) && !shown.contains("cdefg"),
                "{shown}"
            );
            assert_eq!(restored, in_url);
        }
    }

    #[test]
    fn settings_are_left_in_the_data() {
        for (name, value) in [
            ("api-version", "2024-01-01"),
            ("anthropic-version", "2023-06-01"),
            ("Accept", "application/json"),
            ("X-Goog-User-Project", "my-project-123"),
            ("X-Tenant", "tenant-0042"),
            ("f", "json"),
        ] {
            let text = format!("{name}={value}");
            assert_eq!(concealed(Place::Query, name, value, &text).0, text);
        }
    }

    #[test]
    fn a_number_stays_valid_json() {
        let body = r#"[1234567890, "12345678", "?key=12345678"]"#;
        let (shown, _) = concealed(Place::Query, "key", "12345678", body);
        assert_eq!(
            shown,
            r#"[1234567890, "***query.key***", "?key=***query.key***"]"#
        );
        assert_eq!(
            concealed(Place::Query, "customer", "12345678", body).0,
            body
        );
    }

    #[test]
    fn only_a_scheme_is_left_before_a_space() {
        for (place, name, value, echo) in [
            (Place::Header, "Cookie", "sid=hunter2222; a=1", "hunter2222"),
            (Place::Query, "key", "hunter two", "?key=hunter%20two"),
        ] {
            assert!(!concealed(place, name, value, echo).0.contains("hunter"));
        }
    }

    #[test]
    fn a_short_secret_is_hidden_only_beside_its_name() {
        let (shown, restored) = concealed(Place::Query, "key", "done", "done ?key=done");
        assert_eq!(shown, "done ?key=***query.key***");
        assert_eq!(restored, "done ?key=done");
        let (shown, _) = concealed(Place::Header, "Authorization", "Bearer ok", "ok Bearer ok");
        assert_eq!(shown, "ok Bearer ***header.authorization***");
    }
}
