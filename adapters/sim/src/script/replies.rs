//! The lists of responses for one kind of request, and a run's place in them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Response;

/// Responses, sorted into one list for each filter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replies {
    /// The most specific first. A request costs one look-up for each, however long the script is.
    shapes: BTreeMap<Shape, BTreeMap<Vec<String>, usize>>,
    lists: Vec<Vec<Response>>,
}

/// The names that a filter tests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    rank: Reverse<(usize, usize)>,
    exact: Vec<String>,
    any: Vec<String>,
}

impl Shape {
    fn of(filter: &Map<String, Value>) -> Self {
        let mut names: Vec<String> = filter.keys().cloned().collect();
        names.sort();
        let (any, exact): (Vec<_>, Vec<_>) = names
            .into_iter()
            .partition(|name| filter.get(name).is_some_and(|value| value == "*"));
        Self {
            rank: Reverse((exact.len(), any.len())),
            exact,
            any,
        }
    }
}

/// How far one run has come in each list.
#[derive(Debug, Default)]
pub(crate) struct Places(BTreeMap<(usize, Vec<String>), Place>);

#[derive(Debug, Default)]
struct Place {
    index: usize,
    used: u64,
}

impl Replies {
    pub(super) fn extend(&mut self, responses: impl IntoIterator<Item = Response>) {
        for mut response in responses {
            let filter = std::mem::take(&mut response.filter);
            let shape = Shape::of(&filter);
            let key = values(&shape.exact, &Value::Object(filter)).unwrap_or_default();
            let lists = self.shapes.entry(shape).or_default();
            let list = *lists.entry(key).or_insert(self.lists.len());
            match self.lists.get_mut(list) {
                Some(list) => list.push(response),
                None => self.lists.push(vec![response]),
            }
        }
    }

    /// The next response for a request with these arguments.
    pub(crate) fn take(&self, arguments: &Value, places: &mut Places) -> Option<&Response> {
        let key = self.shapes.iter().find_map(|(shape, lists)| {
            let list = lists.get(&values(&shape.exact, arguments)?)?;
            Some((*list, values(&shape.any, arguments)?))
        })?;
        let list = self.lists.get(key.0)?;
        let place = places.0.entry(key).or_default();
        let response = list.get(place.index)?;
        place.used += 1;
        if place.used >= response.times && place.index + 1 < list.len() {
            place.index += 1;
            place.used = 0;
        }
        Some(response)
    }
}

/// The named arguments as text that does not depend on the order of keys.
fn values(names: &[String], arguments: &Value) -> Option<Vec<String>> {
    let mut values = Vec::new();
    for name in names {
        let mut value = arguments.get(name)?.clone();
        value.sort_all_objects();
        values.push(value.to_string());
    }
    Some(values)
}
