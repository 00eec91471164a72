//! A tool's result whose `structuredContent` stays text.

use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::CALL_KEYS;
use super::mcp::{blocks, text_of_result};
use crate::eval::{LazyJson, MAX_TEXT_DEPTH, ReplyPart, deeper_than, members_of, split_content};

const STRUCTURED: &str = "structuredContent";
/// A smaller one takes a few MiB when parsed, which is not worth the time to read it in parts.
const MIN_BYTES: usize = 256 << 10;

/// A tool's successful result with a large `structuredContent`, which is not parsed.
///
/// It means the same to a run as the [`Reply::Result`](crate::Reply::Result) of
/// [`to_value`](Self::to_value), which takes ten to twenty times the memory.
#[derive(Clone)]
pub struct LargeResult {
    /// The result, with its `structuredContent` as a string of JSON.
    members: Arc<Value>,
    structured: LazyJson,
}

impl LargeResult {
    /// Reads the `result` of a `tools/call`. `None` means that it has to be parsed as usual: it
    /// is small, is an error, has members of other kinds of results, or is not strictly JSON.
    pub fn from_json(json: &str) -> Option<Self> {
        if json.len() < MIN_BYTES {
            return None;
        }
        let members = members_of(json)?;
        let (_, structured) = members.iter().rfind(|(key, _)| key == STRUCTURED)?;
        if structured.get().len() < MIN_BYTES {
            return None;
        }
        let mut parsed = Map::new();
        for (key, json) in members {
            let member = match (key.as_str(), json.get()) {
                (STRUCTURED, json) if !parsed.contains_key(STRUCTURED) => json.into(),
                ("content" | "_meta", json)
                | ("isError", json @ ("false" | "null"))
                | ("resultType", json @ r#""complete""#) => serde_json::from_str(json).ok()?,
                _ => return None,
            };
            if deeper_than(&member, MAX_TEXT_DEPTH) {
                return None;
            }
            parsed.insert(key, member);
        }
        let members = Arc::new(parsed.into());
        let structured = split_content(&ReplyPart::new(&members, "/structuredContent"))?;
        Some(Self {
            members,
            structured,
        })
    }

    /// Parses all of it.
    pub fn to_value(&self) -> Value {
        self.json().to_value()
    }

    pub(crate) fn json(&self) -> LazyJson {
        let members = self.members.as_object().into_iter().flatten();
        LazyJson::object(members.map(|(key, member)| match key.as_str() {
            STRUCTURED => (key, self.structured.clone()),
            "content" => (key, self.share("/content")),
            _ => (key, member.clone().into()),
        }))
    }

    /// What templates see of it, unless its outline could be read otherwise than the whole.
    pub(crate) fn call_value(&self) -> Option<LazyJson> {
        // Verdicts look for fields inside a wrapper, and only a list is known to have none.
        let hides_fields = (self.structured.lone_field("result"))
            .is_some_and(|wrapped| !matches!(wrapped, LazyJson::Chunks(_)));
        if hides_fields || self.members["content"].is_object() {
            return None;
        }
        let text = match blocks(&self.members) {
            [block] if block["text"].is_string() => self.share("/content/0/text"),
            _ => {
                let joined = Arc::new(text_of_result(&self.members).into());
                LazyJson::Shared(ReplyPart::new(&joined, ""))
            }
        };
        let values = [self.structured.clone(), text, self.json()];
        Some(LazyJson::object(CALL_KEYS.into_iter().zip(values)))
    }

    fn share(&self, pointer: &'static str) -> LazyJson {
        LazyJson::Shared(ReplyPart::new(&self.members, pointer))
    }
}

/// Compares the text once. A derived comparison would do so again for each part.
impl PartialEq for LargeResult {
    fn eq(&self, other: &Self) -> bool {
        self.members == other.members
    }
}

impl fmt::Debug for LargeResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.json().fmt(formatter)
    }
}
