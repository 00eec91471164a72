//! Following a reference to its value.

use std::borrow::Cow;

use jsonpath_rust::parser::model::{JpQuery, Segment, Selector};
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;
use stepgraph_schema::model::{KEY_PLACEHOLDER, Query, Reference, Root};

use super::exact_numbers::select_exactly;
use super::{Found, Missing, Scope};
use crate::protocol::{CALL_KEYS, mcp};
use crate::rules::Rules;

impl<'a> Scope<'a> {
    pub(crate) fn read(&self, reference: &'a Reference) -> Found<'a> {
        let root = match (&reference.root, self.root(reference), self.item) {
            (_, Some(root), _) => root,
            (Root::Flag(_), ..) => return Err(Missing::Unset(reference)),
            (Root::Index, _, Some((index, _))) => return Ok(Cow::Owned(index.into())),
            (Root::Key, ..) if let Some(key) = self.key => return Ok(Cow::Owned(key.into())),
            (Root::Key, ..) => return Err(Missing::NoKey(reference)),
            _ => return Err(Missing::NoValue(reference)),
        };
        match reference
            .path
            .query
            .as_ref()
            .and_then(|query| query.keyed_source.as_ref())
        {
            Some(source) => {
                let keyed =
                    with_key(reference, source, self.key).ok_or(Missing::NoKey(reference))?;
                detach(reference, self.read_from(&keyed, root))
            }
            None => self.read_from(reference, root),
        }
    }

    fn read_from<'b>(&self, reference: &'b Reference, root: &'b Value) -> Found<'b> {
        follow(reference, root, self.rules).or_else(|missing| {
            // A path that names `result` is written for the wrapper, and its own error says more.
            let names_wrapper = reference.path.keys.iter().any(|key| key == "result");
            match unwrapped(root, self.rules).filter(|_| !names_wrapper) {
                Some(root) => detach(reference, follow(reference, &root, self.rules)),
                None => Err(missing),
            }
        })
    }
}

/// `reference` with the key in its filter, whose `source` has a placeholder there.
fn with_key(reference: &Reference, source: &str, key: Option<&str>) -> Option<Reference> {
    let mut keyed = reference.clone();
    let compiled = parse_json_path(&source.replace(KEY_PLACEHOLDER, key?)).ok()?;
    keyed.path.query.as_mut()?.compiled = compiled;
    Some(keyed)
}

/// A call's value, or a for-each's list of them, with the wrapper taken off each `content`.
fn unwrapped(value: &Value, rules: &Rules) -> Option<Value> {
    if let Some(calls) = value.as_array() {
        calls
            .iter()
            .find_map(|call| mcp::unwrapped_content(call, rules))?;
        let each = |call| unwrapped(call, rules).unwrap_or_else(|| Value::clone(call));
        return Some(calls.iter().map(each).collect());
    }
    let content = mcp::unwrapped_content(value, rules)?.into_owned();
    let mut value = value.clone();
    *value.get_mut("content")? = content;
    Some(value)
}

/// What was found in a temporary value, in a form that outlives it.
fn detach<'a>(reference: &'a Reference, found: Found<'_>) -> Found<'a> {
    match found {
        Ok(value) => Ok(Cow::Owned(value.into_owned())),
        Err(Missing::NoneSelected(_)) => Err(Missing::NoneSelected(reference)),
        Err(missing @ (Missing::NoSuchPath { .. } | Missing::NoSuchPathIn(_))) => {
            Err(Missing::NoSuchPathIn(missing.to_string()))
        }
        Err(missing) => Err(Missing::Other(missing.to_string())),
    }
}

fn follow<'a>(reference: &'a Reference, root: &'a Value, rules: &Rules) -> Found<'a> {
    let mut reached = root;
    for key in &reference.path.keys {
        if !CALL_KEYS.contains(&key.as_str()) {
            reached = content_of(reached).unwrap_or(reached);
        }
        let child = match reached {
            Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            other => other.get(key),
        };
        reached = child.ok_or(Missing::NoSuchPath {
            reference,
            reached,
            key: Some(key),
        })?;
    }
    let Some(query) = &reference.path.query else {
        return Ok(Cow::Borrowed(reached));
    };
    let Some(contents) = contents_for(reference, reached) else {
        return select(
            reference,
            query,
            content_of(reached).unwrap_or(reached),
            rules,
        );
    };
    detach(reference, select(reference, query, &contents, rules))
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

fn select<'a>(
    reference: &'a Reference,
    query: &Query,
    reached: &'a Value,
    rules: &Rules,
) -> Found<'a> {
    // A literal is a small number, so only a comparison of two members can go wrong.
    let compares_members = reference.path.text.matches('@').nth(1).is_some();
    let nodes = if rules.exact_filters && compares_members {
        select_exactly(reached, |root| run(reference, &query.compiled, root))?
    } else {
        run(reference, &query.compiled, reached)?
    };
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
            return Err(Missing::NoneSelected(reference));
        }
        first => first.copied().unwrap_or(reached),
    };
    Err(Missing::NoSuchPath {
        reference,
        reached,
        key: None,
    })
}

fn run<'a>(
    reference: &Reference,
    query: &JpQuery,
    root: &'a Value,
) -> Result<Vec<&'a Value>, Missing<'static>> {
    let nodes = js_path_process(query, root)
        .map_err(|error| Missing::Other(format!("{} failed: {error}", reference.text)))?;
    Ok(nodes.into_iter().map(|node| node.val()).collect())
}
