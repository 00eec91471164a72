//! Finding the list in a result.

use std::collections::VecDeque;

use serde_json::Value;

/// Under these keys a list counts as rows even if it is empty or holds no objects.
const LIST_KEYS: [&str; 7] = [
    "items", "results", "result", "data", "list", "records", "rows",
];

/// Where a pipeline's result keeps the last call's content.
pub(super) const CONTENT: &str = "/response/content";

/// The part of a pipeline's result that a table shows.
pub(super) fn table_source(result: &Value, prefer_downloads: bool) -> &Value {
    let downloads = result.get("downloads");
    downloads
        .filter(|downloads| prefer_downloads && downloads.get(0).is_some())
        .or(result.pointer(CONTENT))
        .unwrap_or(result)
}

/// `value` if it is a list, else the list of rows that is nearest to its top.
pub(super) fn find(value: &Value) -> Option<&Vec<Value>> {
    value.pointer(&locate(value)?)?.as_array()
}

/// The JSON pointer of what [`find`] finds.
pub(super) fn locate(value: &Value) -> Option<String> {
    if value.is_array() {
        return Some(String::new());
    }
    let mut objects = VecDeque::from([(String::new(), value.as_object()?)]);
    while let Some((parent, object)) = objects.pop_front() {
        for (key, field) in object {
            let pointer = || pointer_into(&parent, key);
            match field {
                Value::Array(items) if are_rows(key, items) => return Some(pointer()),
                Value::Object(inner) => objects.push_back((pointer(), inner)),
                _ => {}
            }
        }
    }
    None
}

/// The JSON pointer of `key` in the object at `parent`.
fn pointer_into(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn are_rows(key: &str, items: &[Value]) -> bool {
    LIST_KEYS.contains(&key) || !items.is_empty() && items.iter().all(Value::is_object)
}

/// The entry of `row` that is called `name`, in that letter case if there is one, else in any.
pub(super) fn entry<'a>(row: &'a Value, name: &str) -> Option<(&'a String, &'a Value)> {
    let row = row.as_object()?;
    (row.get_key_value(name)).or_else(|| row.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)))
}
