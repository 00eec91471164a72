//! The arguments of a plain command: `mapsTo`, dots that nest, and `bodyWrapper`.

use serde_json::{Map, Value};

use super::Flags;
use crate::model::MAX_DEPTH;
use crate::text::quoted;

impl Flags {
    /// The key that the argument `name` moves under, if any.
    pub(crate) fn wrapper_of(&self, name: &str) -> Option<&str> {
        let wrapper = self
            .body_wrapper
            .as_deref()
            .filter(|_| !self.all.is_empty())?;
        let inside = name.split('.').next() == Some(wrapper);
        (!name.starts_with('_') && !inside).then_some(wrapper)
    }

    /// The keys that lead to the argument `name`.
    pub(crate) fn keys_of<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let mut keys: Vec<_> = self.wrapper_of(name).into_iter().collect();
        if name.split('.').any(str::is_empty) {
            keys.push(name);
        } else {
            keys.extend(name.split('.'));
        }
        keys
    }
}

/// Removes the argument `name` from a `--json` object, where it may be flat, nested or wrapped.
pub(super) fn take(object: &mut Map<String, Value>, name: &str, flags: &Flags) -> Option<Value> {
    if object.is_empty() {
        return None;
    }
    let nested: Vec<_> = name.split('.').collect();
    [vec![name], nested, flags.keys_of(name)]
        .into_iter()
        .find_map(|keys| {
            let (last, parents) = keys.split_last()?;
            let descend = parents.iter().try_fold(&mut *object, |parent, key| {
                parent.get_mut(*key)?.as_object_mut()
            });
            descend?.remove(*last)
        })
}

/// What is given beats `extra`, which beats defaults.
pub(super) fn build(
    flags: &Flags,
    values: &Map<String, Value>,
    is_given: impl Fn(usize) -> bool,
    extra: Map<String, Value>,
) -> Result<Map<String, Value>, String> {
    let is_given = &is_given;
    let sent = |given: bool| {
        let chosen = flags.all.iter().enumerate();
        chosen
            .filter(move |(index, flag)| !flag.local && is_given(*index) == given)
            .filter_map(|(_, flag)| {
                Some((flag.target().to_owned(), values.get(&flag.name)?.clone()))
            })
    };
    let mut arguments = Map::new();
    for (name, value) in sent(false).chain(extra).chain(sent(true)) {
        let keys = flags.keys_of(&name);
        if keys.len() >= MAX_DEPTH {
            return Err(format!(
                "{} nests deeper than the limit of {MAX_DEPTH}",
                quoted(&name)
            ));
        }
        let Some((last, parents)) = keys.split_last() else {
            continue;
        };
        let parent = parents.iter().try_fold(&mut arguments, |parent, key| {
            let child = parent.entry(*key).or_insert_with(|| Map::new().into());
            child.as_object_mut().ok_or_else(|| {
                format!(
                    "{} cannot be set, since {} is not an object",
                    quoted(&name),
                    quoted(key)
                )
            })
        })?;
        merge(parent.entry(*last).or_insert(Value::Null), value);
    }
    Ok(arguments)
}

fn merge(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in new {
                merge(old.entry(key).or_insert(Value::Null), value);
            }
        }
        (old, new) => *old = new,
    }
}
