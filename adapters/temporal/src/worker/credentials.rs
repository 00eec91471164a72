//! Keeps the credentials that an MCP server repeats in its results out of the history.
//!
//! A link may need one, so each has a placeholder that a worker with the same credential undoes.

use serde_json::Value;
use stepgraph_live::{Runner, internal};
use stepgraph_schema::mask::{Masker, Matcher};

use crate::ids;
use crate::messages::RowId;

pub(super) struct Credentials {
    secrets: Vec<String>,
    placeholders: Vec<String>,
}

impl Credentials {
    /// As they are now, since a login's token changes. Each row has placeholders of its own.
    pub(super) fn of(runner: &Runner, row: &RowId) -> Self {
        Self::new(
            internal::credentials(runner),
            &ids::row(&row.batch, &row.key),
        )
    }

    fn new(secrets: Vec<String>, salt: &str) -> Self {
        // Enough bits to tell a few credentials apart, and too few to confirm a guess of one.
        let placeholder = |secret| {
            format!(
                "~credential.{:.6}~",
                ids::hash(&format!("{salt}\n{secret}"))
            )
        };
        Self {
            placeholders: secrets.iter().map(placeholder).collect(),
            secrets,
        }
    }

    pub(super) fn hide(&self, text: &mut String) {
        replace(text, &self.secrets, &self.placeholders);
    }

    pub(super) fn reveal(&self, text: &mut String) {
        replace(text, &self.placeholders, &self.secrets);
    }

    /// For a result, which has to stay JSON and is never revealed.
    pub(super) fn mask_json(&self, json: &mut String) {
        if self.secrets.iter().any(|secret| json.contains(secret)) {
            let mut masker = Masker::default();
            self.secrets.iter().for_each(|secret| masker.add(secret));
            let mut value: Value = serde_json::from_str(json).unwrap_or_default();
            masker.mask_json(&mut value);
            *json = value.to_string();
        }
    }
}

fn replace(text: &mut String, old: &[String], new: &[String]) {
    match Matcher::new(old) {
        Some(matcher) => matcher.replace(text, |found| Some(new.get(found.index)?)),
        // Text that cannot be searched must not be stored.
        None => text.clear(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_worker_with_the_credential_gets_it_back() {
        let with = |secret: &str| Credentials::new(vec![secret.into()], "row");
        let original = r#"{"url":"https://files.example/a?key=sk-12345678"}"#;
        let mut text = original.to_owned();
        with("sk-12345678").hide(&mut text);
        with("sk-87654321").reveal(&mut text);
        assert!(!text.contains("sk-"), "{text}");
        with("sk-12345678").reveal(&mut text);
        assert_eq!(text, original);
        with("sk-12345678").mask_json(&mut text);
        assert_eq!(text, r#"{"url":"https://files.example/a?key=***"}"#);
    }
}
