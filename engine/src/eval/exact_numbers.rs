//! JSONPath filters on integers that a float cannot hold.
//!
//! The JSONPath library compares numbers as floats, so two 19-digit ids can look equal. The
//! query therefore runs on a copy in which each such integer is a float of its own, in the same
//! order, and its matches are traced back to the original.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

const MAX_EXACT: u128 = 1 << 53;

/// What `select` finds in `root`, with large integers told apart.
pub(super) fn select_exactly<'a, E>(
    root: &'a Value,
    select: impl for<'b> Fn(&'b Value) -> Result<Vec<&'b Value>, E>,
) -> Result<Vec<&'a Value>, E> {
    let mut integers = BTreeSet::new();
    collect_large_integers(root, &mut integers);
    if integers.is_empty() {
        return select(root);
    }
    let mut previous = f64::NEG_INFINITY;
    let floats = integers.into_iter().map(|integer| {
        previous = (integer as f64).max(previous.next_up());
        (integer, previous)
    });
    let copy = with_floats(root, &floats.collect());
    let mut originals = BTreeMap::new();
    pair_nodes(&copy, root, &mut originals);
    let matches = select(&copy)?.into_iter();
    Ok(matches
        .filter_map(|node| originals.get(&std::ptr::from_ref(node)).copied())
        .collect())
}

fn large_integer(value: &Value) -> Option<i128> {
    let integer = value.as_number()?.as_i128()?;
    (integer.unsigned_abs() >= MAX_EXACT).then_some(integer)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(|map| map.values()))
}

fn collect_large_integers(value: &Value, found: &mut BTreeSet<i128>) {
    found.extend(large_integer(value));
    children(value).for_each(|child| collect_large_integers(child, found));
}

fn with_floats(value: &Value, floats: &BTreeMap<i128, f64>) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| with_floats(item, floats)).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key, with_floats(field, floats)))
            .collect(),
        _ => large_integer(value)
            .and_then(|integer| floats.get(&integer))
            .map_or_else(|| value.clone(), |float| (*float).into()),
    }
}

fn pair_nodes<'a>(
    copy: &Value,
    original: &'a Value,
    pairs: &mut BTreeMap<*const Value, &'a Value>,
) {
    pairs.insert(copy, original);
    for (copy, original) in children(copy).zip(children(original)) {
        pair_nodes(copy, original, pairs);
    }
}
