//! Taking signatures and passwords out of the URLs in a recorded run.

use std::collections::BTreeMap;

use regex::{Captures, Regex};
use serde_json::Value;

/// The scheme, any credentials, the rest of the address, and the query or fragment. In JSON that
/// is quoted within prose, `/` and `&` may be escaped.
const URL: &str = r#"(?x)
    ( (?i:[a-z][a-z0-9+.-]*) : \\?/ \\?/ )
    ( [^\s"'<>/?\#]* @ )?
    ( (?: [^\s"'<>?\#\\] | \\/ )* )
    ( [?\#] (?: [^\s"'<>\\] | \\[/u] )* (?: [^\s"'<>\\.,;)\]] ) )?"#;

#[derive(Debug)]
pub(super) struct Masker {
    url: Regex,
    /// Different queries get different numbers, so that cursors and files stay apart.
    queries: BTreeMap<String, usize>,
}

impl Masker {
    pub(super) fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            url: Regex::new(URL)?,
            queries: BTreeMap::new(),
        })
    }

    pub(super) fn mask(&mut self, value: &mut Value) {
        let queries = &mut self.queries;
        rewrite(value, &self.url, &mut |query| {
            let next = queries.len() + 1;
            let query = query.replace("\\/", "/").replace("\\u0026", "&");
            format!("?masked-{}", queries.entry(query).or_insert(next))
        });
    }

    /// Whether two values differ in nothing but their URLs' queries.
    pub(super) fn alike(&self, one: &Value, other: &Value) -> bool {
        let [one, other] = [one, other].map(|value| {
            let mut value = value.clone();
            rewrite(&mut value, &self.url, &mut |_| String::new());
            value
        });
        one == other
    }
}

fn rewrite(value: &mut Value, url: &Regex, query: &mut impl FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite_text(text, url, query),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, url, query)),
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                rewrite(&mut field, url, query);
                fields.insert(rewrite_text(&key, url, query), field);
            }
        }
        _ => {}
    }
}

fn rewrite_text(text: &str, url: &Regex, query: &mut impl FnMut(&str) -> String) -> String {
    let masked = url.replace_all(text, |found: &Captures<'_>| {
        let part = |index| found.get(index).map(|part| part.as_str());
        let query = part(4).map(&mut *query).unwrap_or_default();
        [part(1), part(3), Some(&query)]
            .into_iter()
            .flatten()
            .collect::<String>()
    });
    masked.into_owned()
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
            {"s3://h/d?sig=4": "Is it https://h/plain? No."},
        ]);
        Masker::new().unwrap().mask(&mut value);
        let masked = json!([
            "https://h/a.csv?masked-1",
            "See (https://h/b?masked-2), or ['https://h/c?masked-3'].",
            r#"{"u":"https:\/\/h\/a.csv?masked-1"}"#,
            {"s3://h/d?masked-4": "Is it https://h/plain? No."},
        ]);
        assert_eq!(value, masked);
    }
}
