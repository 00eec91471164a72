//! The lists of responses for one kind of request, and a run's position in them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Response;

/// Responses, sorted into one list for each filter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Replies {
    /// The most specific first. A request costs one look-up for each, however long the script is.
    shapes: BTreeMap<FilterShape, BTreeMap<Vec<String>, usize>>,
    lists: Vec<Vec<Response>>,
    /// A filter's names are dotted paths.
    has_paths: bool,
}

/// The names that a filter tests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct FilterShape {
    rank: Reverse<(usize, usize)>,
    exact: Vec<String>,
    any: Vec<String>,
}

impl FilterShape {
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
#[derive(Clone, Debug, Default)]
pub(crate) struct Cursors(BTreeMap<(usize, Vec<String>), Cursor>);

#[derive(Clone, Debug, Default)]
struct Cursor {
    index: usize,
    used: u64,
}

/// Which response of its list a request gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pick {
    Next,
    /// The first, which is not used up by that.
    First,
    NextAfterFirst,
}

impl Replies {
    pub(super) fn with_paths() -> Self {
        Self {
            has_paths: true,
            ..Self::default()
        }
    }

    pub(super) fn extend(&mut self, responses: impl IntoIterator<Item = Response>) {
        for mut response in responses {
            let filter = std::mem::take(&mut response.filter);
            let shape = FilterShape::of(&filter);
            let key = argument_values(&shape.exact, |name| filter.get(name)).unwrap_or_default();
            let lists = self.shapes.entry(shape).or_default();
            let list = *lists.entry(key).or_insert(self.lists.len());
            match self.lists.get_mut(list) {
                Some(list) => list.push(response),
                None => self.lists.push(vec![response]),
            }
        }
    }

    /// The next response for a request with these arguments.
    pub(crate) fn next_response(
        &self,
        arguments: &Value,
        cursors: &mut Cursors,
        pick: Pick,
    ) -> Option<&Response> {
        let get = |name: &str| match self.has_paths {
            true => arguments.pointer(&format!("/{}", name.replace('.', "/"))),
            false => arguments.get(name),
        };
        let key = self.shapes.iter().find_map(|(shape, lists)| {
            let list = lists.get(&argument_values(&shape.exact, get)?)?;
            Some((*list, argument_values(&shape.any, get)?))
        })?;
        let list = self.lists.get(key.0)?;
        if pick == Pick::First {
            return list.first();
        }
        let cursor = cursors.0.entry(key).or_default();
        if pick == Pick::NextAfterFirst && cursor.index == 0 && list.len() > 1 {
            *cursor = Cursor { index: 1, used: 0 };
        }
        let response = list.get(cursor.index)?;
        cursor.used += 1;
        if cursor.used >= response.times && cursor.index + 1 < list.len() {
            cursor.index += 1;
            cursor.used = 0;
        }
        Some(response)
    }
}

/// The named arguments as text that does not depend on the order of keys.
fn argument_values<'a>(
    names: &[String],
    get: impl Fn(&str) -> Option<&'a Value>,
) -> Option<Vec<String>> {
    let mut values = Vec::new();
    for name in names {
        let mut value = get(name)?.clone();
        value.sort_all_objects();
        values.push(value.to_string());
    }
    Some(values)
}
