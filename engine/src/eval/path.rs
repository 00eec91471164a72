//! Following a reference to its value.

use std::borrow::Cow;

use jsonpath_rust::query::js_path_process;
use serde_json::Value;
use stepgraph_schema::model::{Query, Reference, Root};

use super::value::CALL_KEYS;
use super::{Absent, Found, Scope};

impl<'a> Scope<'a> {
    pub(crate) fn read(&self, reference: &'a Reference) -> Found<'a> {
        let root = match &reference.root {
            Root::Flag(name) => Some(
                self.inputs
                    .flags
                    .get(name)
                    .ok_or(Absent::Unset(reference))?,
            ),
            Root::Step(step) => self.step(*step),
            Root::Reply => self.reply,
            Root::Item => self.item.map(|(_, item)| item),
            Root::Index => match self.item {
                Some((index, _)) => return Ok(Cow::Owned(index.into())),
                None => None,
            },
        };
        follow(reference, root.ok_or(Absent::NoValue(reference))?)
    }
}

fn follow<'a>(reference: &'a Reference, root: &'a Value) -> Found<'a> {
    let mut reached = root;
    for key in &reference.path.keys {
        if !CALL_KEYS.contains(&key.as_str()) {
            reached = content_or_itself(reached);
        }
        let child = match reached {
            Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            other => other.get(key),
        };
        reached = child.ok_or(Absent::DeadEnd {
            reference,
            reached,
            key: Some(key),
        })?;
    }
    match &reference.path.query {
        Some(query) => select(reference, query, content_or_itself(reached)),
        None => Ok(Cow::Borrowed(reached)),
    }
}

/// Looks through a call's value, wherever it stands: a for-each hands them on as items.
fn content_or_itself(value: &Value) -> &Value {
    match value {
        Value::Object(fields)
            if fields.len() == CALL_KEYS.len()
                && fields.keys().all(|key| CALL_KEYS.contains(&key.as_str())) =>
        {
            fields.get("content").unwrap_or(value)
        }
        _ => value,
    }
}

fn select<'a>(reference: &'a Reference, query: &Query, reached: &'a Value) -> Found<'a> {
    let selected = js_path_process(&query.compiled, reached)
        .map_err(|error| Absent::Other(format!("{} failed: {error}", reference.text)))?;
    let mut nodes = selected.into_iter().map(|node| node.val()).peekable();
    let holds_nothing = match reached {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    match nodes.peek() {
        Some(&node) if query.singular => Ok(Cow::Borrowed(node)),
        Some(_) => Ok(Cow::Owned(nodes.cloned().collect())),
        None if !query.singular && (query.selective || holds_nothing) => {
            Err(Absent::NoneSelected(reference))
        }
        // `items[*].ulr` on a full list is a typo, and must not pass for an empty list.
        None => Err(Absent::DeadEnd {
            reference,
            reached,
            key: None,
        }),
    }
}
