//! Taking signatures and passwords out of the URLs in a recorded run.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::Value;

/// What stands before a query, to be kept but for any `credentials`. In JSON that is quoted within
/// text, `/` and `&` may be escaped. Without a scheme, only `?name=` tells a link from a question.
const URLS: [&str; 2] = [
    r#"(?x) (?<start> (?i:[a-z][a-z0-9+.-]*) : \\?/ \\?/ ) (?<credentials> [^\s"'<>/?\#]* @ )?
       (?<path> (?: [^\s"'<>?\#\\] | \\/ )* ) (?<query> [?\#] REST )?"#,
    r#"(?x) (?<start> / ) (?<path> [^\s"'<>?\#\\/]* ) (?<query> \? [A-Za-z0-9_.%-]+ = REST )"#,
];

/// The rest of a query, without the punctuation of a sentence around it.
const REST: &str = r#"(?: [^\s"'<>\\] | \\[/u] )* [^\s"'<>\\.,;)\]]"#;

#[derive(Debug)]
pub(super) struct Masker {
    urls: Vec<Regex>,
    /// Different queries get different numbers, so that cursors and files stay apart.
    queries: BTreeMap<String, usize>,
}

impl Masker {
    pub(super) fn new() -> Result<Self, regex::Error> {
        let urls = URLS.map(|url| Regex::new(&url.replace("REST", REST)));
        Ok(Self {
            urls: urls.into_iter().collect::<Result<_, _>>()?,
            queries: BTreeMap::new(),
        })
    }

    pub(super) fn mask(&mut self, value: &mut Value) {
        let queries = &mut self.queries;
        rewrite(value, &self.urls, &mut |query| {
            let next = queries.len() + 1;
            let query = query.replace("\\/", "/").replace("\\u0026", "&");
            format!("?masked-{}", queries.entry(query).or_insert(next))
        });
    }

    /// Whether two values differ in nothing but their URLs' queries.
    pub(super) fn alike(&self, one: &Value, other: &Value) -> bool {
        let [one, other] = [one, other].map(|value| {
            let mut value = value.clone();
            rewrite(&mut value, &self.urls, &mut |_| String::new());
            value
        });
        one == other
    }
}

fn rewrite(value: &mut Value, urls: &[Regex], query: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite_text(text, urls, query),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, urls, query)),
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                rewrite(&mut field, urls, query);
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
        Masker::new().unwrap().mask(&mut value);
        let masked = json!([
            "https://h/a.csv?masked-1",
            "See (https://h/b?masked-2), or ['https://h/c?masked-3'].",
            r#"{"u":"https:\/\/h\/a.csv?masked-1"}"#,
            "files.example/e.csv?masked-4 and/or?",
            {"s3://h/d?masked-5": "Is it https://h/plain? No."},
        ]);
        assert_eq!(value, masked);
    }
}
