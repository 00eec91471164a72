//! A finished step's value, which can be packed away while nothing reads it.

use std::sync::OnceLock;

use serde_json::Value;

use super::value::deeper_than;

/// Leaves room under the parser's limit for the list that a for-each puts around it.
const DEEPEST_PACKED: usize = 120;

/// As JSON text a value takes a tenth of the memory, which tells with thousands of items.
#[derive(Clone)]
pub(crate) enum Kept {
    Open(Box<Value>),
    Packed {
        text: Box<str>,
        opened: OnceLock<Box<Value>>,
    },
}

impl Kept {
    /// The list of `items`, which stays packed until it is read if they all are.
    pub(crate) fn list<'a>(items: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let texts = items.clone().map(|item| match item {
            Self::Packed { text, .. } => Some(&**text),
            Self::Open(_) => None,
        });
        match texts.collect::<Option<Vec<_>>>() {
            Some(texts) => Self::packed(format!("[{}]", texts.join(","))),
            None => items.map(Self::to_value).collect::<Value>().into(),
        }
    }

    pub(crate) fn pack(&mut self) {
        if let Self::Open(value) = self
            && !deeper_than(value, DEEPEST_PACKED)
        {
            *self = Self::packed(value.to_string());
        }
    }

    pub(crate) fn get(&self) -> &Value {
        match self {
            Self::Open(value) => value,
            Self::Packed { opened, .. } => opened.get_or_init(|| Box::new(self.to_value())),
        }
    }

    /// A copy that leaves it packed.
    pub(crate) fn to_value(&self) -> Value {
        match self {
            Self::Open(value) => Value::clone(value),
            Self::Packed { text, .. } => serde_json::from_str(text).unwrap_or_default(),
        }
    }

    /// A copy of one of its fields, likewise.
    pub(crate) fn field(&self, key: &str) -> Option<Value> {
        match self {
            Self::Open(value) => value.get(key).cloned(),
            Self::Packed { .. } => self.to_value().get_mut(key).map(Value::take),
        }
    }

    /// Changes the value in place.
    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        if let Self::Packed { .. } = self {
            *self = self.to_value().into();
        }
        if let Self::Open(value) = self {
            change(value);
        }
    }

    fn packed(text: String) -> Self {
        Self::Packed {
            text: text.into(),
            opened: OnceLock::new(),
        }
    }
}

impl From<Value> for Kept {
    fn from(value: Value) -> Self {
        Self::Open(Box::new(value))
    }
}
