//! The simulated server's download links, which expire, and their files, which change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stepgraph_engine::Cause;

/// The query parameter that tells a fresh link from the one in the script.
const RENEWED: &str = "renewed-link";

#[derive(Debug, Default)]
pub(super) struct Links {
    /// What each expired link answers from now on.
    expired: BTreeMap<String, Cause>,
    /// For each link of the script that has expired, the one that the server gives instead.
    fresh: BTreeMap<String, String>,
    /// The version of each file that has changed, by its link in the script.
    versions: BTreeMap<String, u32>,
}

impl Links {
    pub(super) fn expire(&mut self, url: &str, cause: Cause) {
        let original = self.original(url);
        self.expired.insert(url.into(), cause);
        let separator = if original.contains('?') { '&' } else { '?' };
        let fresh = format!("{original}{separator}{RENEWED}={}", self.expired.len());
        self.fresh.insert(original, fresh);
    }

    pub(super) fn expiry(&self, url: &str) -> Option<Cause> {
        self.expired.get(url).copied()
    }

    pub(super) fn any_expired(&self) -> bool {
        !self.expired.is_empty()
    }

    /// `text` with each fresh link as the script has it.
    pub(super) fn original(&self, text: &str) -> String {
        let numbers = (1..=self.expired.len()).rev();
        numbers.fold(text.into(), |text, number| {
            let text = text.replace(&format!("&{RENEWED}={number}"), "");
            text.replace(&format!("?{RENEWED}={number}"), "")
        })
    }

    /// Puts fresh links in place of the expired ones.
    pub(super) fn refresh(&self, result: &mut Value) {
        for (original, fresh) in &self.fresh {
            replace_link(result, original, fresh);
        }
    }

    pub(super) fn file_version(&self, url: &str) -> u32 {
        let version = self.versions.get(&self.original(url));
        version.copied().unwrap_or_default()
    }

    /// Switches between two versions, as replicas that are out of step do. Only a version that
    /// comes back can show that a client has kept an outdated validator.
    pub(super) fn change_file(&mut self, url: &str) {
        *self.versions.entry(self.original(url)).or_default() ^= 1;
    }

    /// Gives each file that has changed a version that it never had before.
    pub(super) fn retire_versions(&mut self) {
        self.versions.values_mut().for_each(|version| *version += 2);
    }
}

/// Replaces `url` where it is a whole string, also in JSON that is quoted in a text block.
pub(super) fn replace_link(value: &mut Value, url: &str, new: &str) {
    match value {
        Value::String(text) if text == url => *text = new.into(),
        Value::String(text) => *text = text.replace(&format!("\"{url}\""), &format!("\"{new}\"")),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_link(item, url, new)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_link(field, url, new)),
        _ => {}
    }
}

/// A call's `result` without the fields that hold one of `links`, if it has any.
pub(super) fn without_links(result: &Value, links: &BTreeSet<String>) -> Option<Value> {
    let mut stripped = result.clone();
    let blocks = stripped.get_mut("content").and_then(Value::as_array_mut);
    for block in blocks.into_iter().flatten() {
        remove_links(block.get_mut("text"), links);
    }
    remove_links(stripped.get_mut("structuredContent"), links);
    remove_links(stripped.get_mut("body"), links);
    (stripped != *result).then_some(stripped)
}

/// Leaves lists alone, since a client cannot tell that a list is too short.
fn remove_links(value: Option<&mut Value>, links: &BTreeSet<String>) {
    match value {
        Some(Value::Object(fields)) => fields.retain(|_, field| {
            remove_links(Some(field), links);
            !field.as_str().is_some_and(|text| links.contains(text))
        }),
        Some(Value::String(text)) => {
            if let Ok(json @ Value::Object(_)) = serde_json::from_str(text) {
                let mut stripped = json.clone();
                remove_links(Some(&mut stripped), links);
                if stripped != json {
                    *text = stripped.to_string();
                }
            }
        }
        _ => {}
    }
}
