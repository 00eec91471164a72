//! Finding the rows in a result's text without parsing them.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value, json};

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
            let members = Deserializer::from_str(json).deserialize_map(Members)?;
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

/// Reads the members of an object in their order.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
