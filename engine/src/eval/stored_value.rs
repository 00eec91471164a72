//! A finished step's value, which can be packed away while nothing reads it.

use std::sync::OnceLock;

use serde_json::Value;

use super::value::deeper_than;

/// Leaves room under the parser's limit for the list that a for-each puts around it.
const MAX_PACKED_DEPTH: usize = 120;

/// As JSON text a value takes a tenth of the memory, which matters with thousands of items.
#[derive(Clone)]
pub(crate) enum StoredValue {
    Parsed(Box<Value>),
    Packed {
        text: Box<str>,
        parsed: OnceLock<Box<Value>>,
    },
}

impl StoredValue {
    /// The list of `items`, which stays packed until it is read if they all are.
    pub(crate) fn list<'a>(items: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let texts = items.clone().map(|item| match item {
            Self::Packed { text, .. } => Some(&**text),
            Self::Parsed(_) => None,
        });
        match texts.collect::<Option<Vec<_>>>() {
            Some(texts) => Self::packed(format!("[{}]", texts.join(","))),
            None => items.map(Self::to_value).collect::<Value>().into(),
        }
    }

    pub(crate) fn pack(&mut self) {
        if let Self::Parsed(value) = self
            && !deeper_than(value, MAX_PACKED_DEPTH)
        {
            *self = Self::packed(value.to_string());
        }
    }

    pub(crate) fn get(&self) -> &Value {
        match self {
            Self::Parsed(value) => value,
            Self::Packed { parsed, .. } => parsed.get_or_init(|| Box::new(self.to_value())),
        }
    }

    /// A copy that leaves it packed.
    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Parsed(value) => Value::clone(value),
            Self::Packed { text, .. } => serde_json::from_str(text).unwrap_or_default(),
        }
    }

    /// A copy of one of its fields, likewise.
    pub(crate) fn field(&self, key: &str) -> Option<Value> {
        match self {
            Self::Parsed(value) => value.get(key).cloned(),
            Self::Packed { .. } => self.to_value().get_mut(key).map(Value::take),
        }
    }

    /// Changes the value in place.
    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        if let Self::Packed { .. } = self {
            *self = self.to_value().into();
        }
        if let Self::Parsed(value) = self {
            change(value);
        }
    }

    fn packed(text: String) -> Self {
        Self::Packed {
            text: text.into(),
            parsed: OnceLock::new(),
        }
    }
}

impl From<Value> for StoredValue {
    fn from(value: Value) -> Self {
        Self::Parsed(Box::new(value))
    }
}
