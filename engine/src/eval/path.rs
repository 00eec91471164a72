//! Following a reference to its value.

use std::borrow::Cow;

use jsonpath_rust::parser::model::{JpQuery, Segment, Selector};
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
            reached = content_of(reached).unwrap_or(reached);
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
    let Some(query) = &reference.path.query else {
        return Ok(Cow::Borrowed(reached));
    };
    let Some(contents) = contents_for(reference, reached) else {
        return select(reference, query, content_of(reached).unwrap_or(reached));
    };
    match select(reference, query, &contents) {
        Ok(selected) => Ok(Cow::Owned(selected.into_owned())),
        Err(Absent::NoneSelected(_)) => Err(Absent::NoneSelected(reference)),
        Err(absent) => Err(Absent::Other(absent.to_string())),
    }
}

/// Looks through a call's value, wherever it stands: a for-each hands them on as items.
fn content_of(value: &Value) -> Option<&Value> {
    let fields = value
        .as_object()
        .filter(|fields| fields.len() == CALL_KEYS.len())?;
    let is_call = fields.keys().all(|key| CALL_KEYS.contains(&key.as_str()));
    fields.get("content").filter(|_| is_call)
}

/// The contents of a for-each's calls, for a query that names a key but none of a call's own.
/// `..id` would otherwise find each id twice, in `content` and again in `raw`.
fn contents_for(reference: &Reference, list: &Value) -> Option<Value> {
    let calls = list.as_array().filter(|calls| !calls.is_empty())?;
    let words = reference
        .path
        .text
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let mut names = words
        .filter(|word| word.contains(char::is_alphabetic))
        .peekable();
    if names.peek().is_none() || names.any(|name| CALL_KEYS.contains(&name)) {
        return None;
    }
    calls.iter().map(|call| content_of(call).cloned()).collect()
}

fn select<'a>(reference: &'a Reference, query: &Query, reached: &'a Value) -> Found<'a> {
    let nodes = run(reference, &query.compiled, reached)?;
    match nodes.first() {
        Some(&node) if query.singular => return Ok(Cow::Borrowed(node)),
        Some(_) => return Ok(Cow::Owned(nodes.into_iter().cloned().collect())),
        None => {}
    }
    // `items[*].ulr` on a list that has items is a typo, and must not pass for an empty list.
    let mut stem = query.compiled.clone();
    let is_name = |segment: &mut Segment| matches!(segment, Segment::Selector(Selector::Name(_)));
    while stem.segments.pop_if(is_name).is_some() {}
    let holds_nothing = match reached {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    let reached = match run(reference, &stem, reached)?.first() {
        None if !query.singular && (query.selective || holds_nothing) => {
            return Err(Absent::NoneSelected(reference));
        }
        first => first.copied().unwrap_or(reached),
    };
    Err(Absent::DeadEnd {
        reference,
        reached,
        key: None,
    })
}

fn run<'a>(
    reference: &Reference,
    query: &JpQuery,
    root: &'a Value,
) -> Result<Vec<&'a Value>, Absent<'a>> {
    let nodes = js_path_process(query, root)
        .map_err(|error| Absent::Other(format!("{} failed: {error}", reference.text)))?;
    Ok(nodes.into_iter().map(|node| node.val()).collect())
}
