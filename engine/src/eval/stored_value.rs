//! A finished step's value, of which only what is read gets parsed.

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stepgraph_schema::model::Path;

use super::LazyJson;
use crate::protocol::CALL_KEYS;

#[derive(Clone)]
pub(crate) struct StoredValue {
    json: LazyJson,
    outline: OnceLock<Box<Value>>,
    whole: OnceLock<Box<Value>>,
}

/// Where the plain keys of a path lead.
enum Place<'a> {
    Absent,
    At(&'a LazyJson),
    /// The rest of the path goes on in this part.
    Inside(&'a LazyJson),
}

impl StoredValue {
    pub(crate) fn json(&self) -> &LazyJson {
        &self.json
    }

    /// Turns what is parsed into text.
    pub(crate) fn pack(&mut self) {
        *self = self.json.packed().into();
    }

    /// Parses all of it, and keeps that for the next reader.
    pub(crate) fn whole(&self) -> &Value {
        match &self.json {
            LazyJson::Parsed(value) => value,
            json => self.whole.get_or_init(|| Box::new(json.to_value())),
        }
    }

    /// The value of a call with null for its large parts. A for-each's has its first item alone.
    pub(crate) fn outline(&self) -> &Value {
        match &self.json {
            json if is_small(json) => self.whole(),
            json => self.outline.get_or_init(|| Box::new(outline_of(json))),
        }
    }

    /// Whether `path` finds the same in the outline as in the whole.
    pub(crate) fn is_in_outline(&self, path: &Path) -> bool {
        match self.locate(path) {
            Place::Absent => true,
            Place::At(part) | Place::Inside(part) => is_small(part),
        }
    }

    /// The part that `path` names, if it is a large one.
    pub(super) fn large_part(&self, path: &Path) -> Option<&LazyJson> {
        match self.locate(path) {
            Place::At(part) if !is_small(part) => Some(part),
            _ => None,
        }
    }

    /// Follows keys as a reference does, which looks through a call's value into its `content`.
    fn locate(&self, path: &Path) -> Place<'_> {
        let mut reached = &self.json;
        for key in &path.keys {
            if !CALL_KEYS.contains(&key.as_str()) {
                reached = content_of(reached).unwrap_or(reached);
            }
            let LazyJson::Object(fields) = reached else {
                return Place::Inside(reached);
            };
            match fields.iter().find(|(name, _)| name == key) {
                Some((_, field)) => reached = field,
                // The path gets a second try inside the wrapper.
                None if self.has_wrapper() => return Place::Inside(&self.json),
                None => return Place::Absent,
            }
        }
        match path.query {
            Some(_) => Place::Inside(reached),
            None => Place::At(reached),
        }
    }

    /// Whether it is a call whose `structuredContent` is `{"result": …}`.
    fn has_wrapper(&self) -> bool {
        content_of(&self.json).is_some_and(|content| content.lone_field("result").is_some())
            && self.outline()["raw"].get("structuredContent").is_some()
    }

    pub(crate) fn into_value(self) -> Value {
        match self.json {
            LazyJson::Parsed(value) => Arc::unwrap_or_clone(value),
            json => json.to_value(),
        }
    }

    /// Changes the value in place.
    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        let mut value = std::mem::replace(self, LazyJson::Dropped.into()).into_value();
        change(&mut value);
        *self = value.into();
    }
}

/// These were parsed as a whole once, so doing it again needs no more memory than that did.
fn is_small(json: &LazyJson) -> bool {
    matches!(json, LazyJson::Parsed(_) | LazyJson::Packed(_))
}

fn outline_of(json: &LazyJson) -> Value {
    match json {
        LazyJson::Object(fields) => (fields.iter())
            .map(|(key, field)| (key, outline_of(field)))
            .collect(),
        LazyJson::List(items) => items.iter().take(1).map(outline_of).collect(),
        small if is_small(small) => small.to_value(),
        _ => Value::Null,
    }
}

fn content_of(json: &LazyJson) -> Option<&LazyJson> {
    let LazyJson::Object(fields) = json else {
        return None;
    };
    let is_call = fields.len() == CALL_KEYS.len()
        && (fields.iter()).all(|(key, _)| CALL_KEYS.contains(&key.as_str()));
    let (_, content) = fields.iter().find(|(key, _)| key == "content")?;
    is_call.then_some(content)
}

impl From<LazyJson> for StoredValue {
    fn from(json: LazyJson) -> Self {
        Self {
            json,
            outline: OnceLock::new(),
            whole: OnceLock::new(),
        }
    }
}

impl From<Value> for StoredValue {
    fn from(value: Value) -> Self {
        LazyJson::from(value).into()
    }
}
