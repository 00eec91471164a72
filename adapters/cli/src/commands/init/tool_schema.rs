//! What a tool's JSON Schemas say about its arguments and its reply.

use serde_json::{Map, Value, json};

use crate::terminal::text;

/// A top-level property of a tool's `inputSchema` or `outputSchema`.
pub(super) struct Property<'a> {
    pub(super) name: &'a str,
    pub(super) is_required: bool,
    description: Option<&'a str>,
    default: &'a Value,
    /// After a `$ref`, and without the null of an optional value.
    schema: &'a Value,
}

pub(super) fn properties(root: &Value) -> Vec<Property<'_>> {
    let required = root["required"].as_array();
    let all = root["properties"].as_object().into_iter().flatten();
    all.map(|(name, written)| {
        let schema = resolve(root, without_null(resolve(root, written)));
        Property {
            name,
            is_required: required.is_some_and(|names| names.iter().any(|other| other == name)),
            description: (written["description"].as_str()).or(schema["description"].as_str()),
            default: &written["default"],
            schema,
        }
    })
    .collect()
}

fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let pointer = schema["$ref"].as_str();
    let target = pointer.and_then(|pointer| root.pointer(pointer.strip_prefix('#')?));
    target.unwrap_or(schema)
}

fn without_null(schema: &Value) -> &Value {
    let lists = ["anyOf", "oneOf", "allOf"].map(|key| schema[key].as_array());
    let options = lists.into_iter().flatten().flatten();
    only(options.filter(|option| option["type"] != "null")).unwrap_or(schema)
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// `name` in kebab case, unless it has no letter or digit.
pub(super) fn flag_name(name: &str) -> Option<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && (previous.is_lowercase() || previous.is_numeric()) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        previous = letter;
    }
    let words = spaced.split(|letter: char| !letter.is_alphanumeric() || letter.is_uppercase());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| words.join("-"))
}

impl Property<'_> {
    /// Whether the last words of its name are one of `endings`, which are in kebab case.
    pub(super) fn ends_with(&self, endings: &[&str]) -> bool {
        let name = format!("-{}", flag_name(self.name).unwrap_or_default());
        (endings.iter()).any(|ending| name.ends_with(&format!("-{ending}")))
    }

    /// The values of its `enum`.
    pub(super) fn choices(&self) -> impl Iterator<Item = &Value> {
        let choices = self.schema["enum"].as_array().into_iter().flatten();
        choices.filter(|choice| !choice.is_null())
    }

    fn flag_type(&self) -> &'static str {
        let json_type = match &self.schema["type"] {
            Value::Array(types) => only(types.iter().filter(|name| *name != "null")),
            single => Some(single),
        };
        match json_type.and_then(Value::as_str) {
            Some("string") => "string",
            Some("integer") => "int",
            Some("number") => "number",
            Some("boolean") => "bool",
            Some("array") if self.schema["items"]["type"] == "string" => "stringSlice",
            None if self.choices().next().is_some() && self.choices().all(Value::is_string) => {
                "string"
            }
            _ => "json",
        }
    }

    /// The flag for it. A default is only described, since the server applies it.
    pub(super) fn to_flag(&self) -> Value {
        let mut flag = Map::new();
        if self.flag_type() != "string" {
            flag.insert("type".into(), self.flag_type().into());
        } else if self.ends_with(&["api-key", "apikey", "token", "password", "secret"]) {
            flag.insert("secret".into(), true.into());
        }
        if self.is_required {
            flag.insert("required".into(), true.into());
        }
        let summary = self.description.and_then(|text| text.trim().lines().next());
        let choices: Vec<_> = self.choices().map(text::from_value).collect();
        let notes = [
            summary.map(|summary| summary.trim_end_matches('.').to_owned()),
            (!choices.is_empty()).then(|| format!("One of {}", choices.join(", "))),
            (!self.default.is_null())
                .then(|| format!("The default is {}", text::from_value(self.default))),
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        if !notes.is_empty() {
            flag.insert("description".into(), notes.join(". ").into());
        }
        flag.into()
    }

    /// A value of its type, as it is typed for its flag.
    pub(super) fn example(&self) -> String {
        let choice = self.choices().find(|choice| *choice != "");
        match self.flag_type() {
            "string" => choice.and_then(Value::as_str).unwrap_or("example").into(),
            "stringSlice" => "example".into(),
            "int" | "number" => "1".into(),
            "bool" => "true".into(),
            _ if self.schema["type"] == "array" => json!([{}]).to_string(),
            _ => json!({"example": 1}).to_string(),
        }
    }
}
