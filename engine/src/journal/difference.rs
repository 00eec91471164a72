//! The first field in which two JSON values differ.

use serde_json::Value;

use crate::eval::excerpt;

pub(super) struct Difference {
    pub(super) field: String,
    pub(super) recorded: String,
    pub(super) replayed: String,
}

/// `None` on either side means that the field is not there.
pub(super) fn first_difference(
    field: &str,
    recorded: Option<&Value>,
    replayed: Option<&Value>,
) -> Option<Difference> {
    match (recorded, replayed) {
        _ if recorded == replayed => None,
        (Some(Value::Array(recorded)), Some(Value::Array(replayed))) => {
            (0..recorded.len().max(replayed.len())).find_map(|index| {
                first_difference(
                    &format!("{field}[{index}]"),
                    recorded.get(index),
                    replayed.get(index),
                )
            })
        }
        (Some(Value::Object(recorded)), Some(Value::Object(replayed)))
            if recorded.keys().any(|key| replayed.contains_key(key)) =>
        {
            let mut keys = recorded.keys().chain(replayed.keys());
            keys.find_map(|key| {
                first_difference(
                    &format!("{field}.{key}"),
                    recorded.get(key),
                    replayed.get(key),
                )
            })
        }
        _ => {
            let shown = |value: Option<&Value>| {
                value.map_or("nothing".into(), |value| {
                    excerpt(&value.to_string(), 300).into_owned()
                })
            };
            Some(Difference {
                field: field.to_owned(),
                recorded: shown(recorded),
                replayed: shown(replayed),
            })
        }
    }
}
