//! Masks the queries and passwords of URLs, wherever they stand in JSON.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::Value;

/// What stands before a query, to be kept but for any `credentials`. In JSON that is quoted within
/// text, `/` and `&` may be escaped. Without a scheme, only `?name=` tells a link from a question.
const URLS: [&str; 2] = [
    r#"(?x) (?<start> (?i:[a-z][a-z0-9+.-]*) : \\?/ \\?/ ) (?<credentials> [^\s"'<>/?\#]* @ )?
       (?<path> (?: [^\s"'<>?\#\\] | \\/ )* ) (?<query> [?\#] QUERY_TAIL )?"#,
    r#"(?x) (?<start> [/\x{E001}] ) (?<path> [^\s"'<>?\#\\/]* ) (?<query> \? [A-Za-z0-9_.%-]+ = QUERY_TAIL )"#,
];

/// The rest of a query, without the punctuation of a sentence around it.
const QUERY_TAIL: &str = r#"(?: [^\s"'<>\\] | \\[/u] )* [^\s"'<>\\.,;)\]]"#;

/// A template's `${…}`, and the private-use characters and number that replace it during masking.
const REFERENCE: &str = r"\$\{[^}]*\}";
const PLACEHOLDER: &str = r"\x{E000}([0-9]+)\x{E001}";

/// Replaces each query with `?masked-N`, and drops user names and passwords.
#[derive(Debug)]
pub struct UrlMasker {
    reference: Regex,
    placeholder: Regex,
    urls: Vec<Regex>,
    /// Different queries get different numbers, so that cursors and files stay apart.
    queries: BTreeMap<String, usize>,
}

impl UrlMasker {
    /// Fails only if one of this file's patterns is invalid.
    pub fn new() -> Result<Self, String> {
        let compile = |pattern: &str| Regex::new(pattern).map_err(|error| error.to_string());
        let urls = URLS.map(|url| compile(&url.replace("QUERY_TAIL", QUERY_TAIL)));
        Ok(Self {
            reference: compile(REFERENCE)?,
            placeholder: compile(PLACEHOLDER)?,
            urls: urls.into_iter().collect::<Result<_, _>>()?,
            queries: BTreeMap::new(),
        })
    }

    /// Masks every string and key of `value`.
    pub fn mask(&mut self, value: &mut Value) {
        let queries = &mut self.queries;
        rewrite_json(value, &self.urls, &mut |query| {
            numbered_query(queries, query)
        });
    }

    /// Masks what an envelope has literally. Its references and patterns must go on working.
    pub fn mask_envelope(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_template(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_envelope(item)),
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    if !(field.is_string() && matches!(key.as_str(), "$match" | "matches")) {
                        self.mask_envelope(&mut field);
                    }
                    fields.insert(self.mask_template(&key), field);
                }
            }
            _ => {}
        }
    }

    fn mask_template(&mut self, text: &str) -> String {
        let mut references = Vec::new();
        let text = self.reference.replace_all(text, |found: &Captures<'_>| {
            references.push(found[0].to_owned());
            format!("\u{E000}{}\u{E001}", references.len() - 1)
        });
        let text = rewrite_text(&text, &self.urls, &mut |query| {
            let kept = self.placeholder.find_iter(query);
            kept.fold(numbered_query(&mut self.queries, query), |query, found| {
                query + "&" + found.as_str()
            })
        });
        let restored = self.placeholder.replace_all(&text, |found: &Captures<'_>| {
            let reference = found[1]
                .parse()
                .ok()
                .and_then(|at: usize| references.get(at));
            reference.map_or(&found[0], String::as_str).to_owned()
        });
        restored.into_owned()
    }

    /// Whether two values differ in nothing but their URLs' queries.
    pub fn equal_without_queries(&self, one: &Value, other: &Value) -> bool {
        let [one, other] = [one, other].map(|value| {
            let mut value = value.clone();
            rewrite_json(&mut value, &self.urls, &mut |_| String::new());
            value
        });
        one == other
    }
}

fn numbered_query(queries: &mut BTreeMap<String, usize>, query: &str) -> String {
    let next = queries.len() + 1;
    let query = query.replace("\\/", "/").replace("\\u0026", "&");
    format!("?masked-{}", queries.entry(query).or_insert(next))
}

fn rewrite_json(value: &mut Value, urls: &[Regex], query: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite_text(text, urls, query),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| rewrite_json(item, urls, query)),
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                rewrite_json(&mut field, urls, query);
                fields.insert(rewrite_text(&key, urls, query), field);
            }
        }
        _ => {}
    }
}

fn rewrite_text(text: &str, urls: &[Regex], query: &mut impl FnMut(&str) -> String) -> String {
    urls.iter().fold(text.to_owned(), |text, url| {
        let masked = url.replace_all(&text, |found: &Captures<'_>| {
            let query = found.name("query").map(|found| query(found.as_str()));
            let (start, path) = (&found["start"], &found["path"]);
            format!("{start}{path}{}", query.unwrap_or_default())
        });
        masked.into_owned()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn queries_and_credentials_go_wherever_a_url_stands() {
        let mut value = json!([
            "https://me:pw@h/a.csv?sig=1&x=2",
            "See (https://h/b?sig=2), or ['https://h/c#key=3'].",
            r#"{"u":"https:\/\/h\/a.csv?sig=1\u0026x=2"}"#,
            "files.example/e.csv?Expires=5&s=a/b and/or?",
            {"s3://h/d?sig=4": "Is it https://h/plain? No."},
        ]);
        UrlMasker::new().unwrap().mask(&mut value);
        let masked = json!([
            "https://h/a.csv?masked-1",
            "See (https://h/b?masked-2), or ['https://h/c?masked-3'].",
            r#"{"u":"https:\/\/h\/a.csv?masked-1"}"#,
            "files.example/e.csv?masked-4 and/or?",
            {"s3://h/d?masked-5": "Is it https://h/plain? No."},
        ]);
        assert_eq!(value, masked);
    }

    #[test]
    fn an_envelope_keeps_its_references_and_patterns() {
        let mut value = json!([
            "https://me:pw@h/hook?key=K",
            "https://h/${step.0.a[?@.b].c}?key=K&id=${item|url}",
            "${flag.base}?key=L",
            {"$match": "https://[^?]+", "in": "https://h/?key=K"},
        ]);
        UrlMasker::new().unwrap().mask_envelope(&mut value);
        let masked = json!([
            "https://h/hook?masked-1",
            "https://h/${step.0.a[?@.b].c}?masked-2&${item|url}",
            "${flag.base}?masked-3",
            {"$match": "https://[^?]+", "in": "https://h/?masked-1"},
        ]);
        assert_eq!(value, masked);
    }
}
