//! Finding the rows in a result's text without parsing them.

use serde::de::Error;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use stepgraph_engine::members_of;

/// A result in which each list holds only its number, inside an object if all its items are
/// objects. That is all that the search for rows looks at.
pub(super) struct Outline<'a> {
    lists: Vec<Vec<&'a RawValue>>,
}

impl<'a> Outline<'a> {
    /// `json` is compact.
    pub(super) fn of(json: &'a str) -> serde_json::Result<(Self, Value)> {
        let mut outline = Self { lists: Vec::new() };
        let value = outline.read(json)?;
        Ok((outline, value))
    }

    /// The items that a list of the outline stands for.
    pub(super) fn items(&self, list: &[Value]) -> &[&'a RawValue] {
        let number = list
            .first()
            .and_then(|first| first.get("list").unwrap_or(first).as_u64());
        let items = number.and_then(|number| self.lists.get(usize::try_from(number).ok()?));
        items.map_or(&[], Vec::as_slice)
    }

    fn read(&mut self, json: &'a str) -> serde_json::Result<Value> {
        if json.starts_with('{') {
            let members =
                members_of(json).ok_or_else(|| serde_json::Error::custom("a broken object"))?;
            let read = |(key, member): (String, &'a RawValue)| Ok((key, self.read(member.get())?));
            return members.into_iter().map(read).collect();
        }
        if !json.starts_with('[') {
            return Ok(Value::Null);
        }
        let (items, number): (Vec<&RawValue>, _) = (serde_json::from_str(json)?, self.lists.len());
        let list = match items.iter().all(|item| item.get().starts_with('{')) {
            _ if items.is_empty() => json!([]),
            true => json!([{"list": number}]),
            false => json!([number]),
        };
        self.lists.push(items);
        Ok(list)
    }
}
