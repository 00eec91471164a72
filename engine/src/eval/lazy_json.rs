//! JSON whose parts stay text until they are read or written.
//!
//! A parsed `Value` takes ten to twenty times the memory of its text.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use serde::ser::{Serialize, SerializeSeq, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::value::deeper_than;

/// From this many bytes of text on, a value is worth leaving unparsed.
pub(crate) const LARGE: usize = 16 << 10;
/// Leaves room under the parser's limit.
pub(crate) const MAX_TEXT_DEPTH: usize = 120;

/// Any text in it is known to parse. Cloning is cheap.
#[derive(Clone, PartialEq)]
pub(crate) enum LazyJson {
    Parsed(Arc<Value>),
    /// Compact JSON.
    Packed(Arc<str>),
    Shared(Arc<ReplyPart>),
    /// JSON in a reply's text.
    Span(Span),
    /// A list whose items, without the brackets, are in a reply's text.
    Items(Span),
    /// The items of several lists, one list after another.
    Chunks(Arc<[Self]>),
    List(Arc<[Self]>),
    Object(Arc<[(String, Self)]>),
    /// A value that has had its last reader.
    Dropped,
}

/// A member of a reply, which is not copied out of it.
#[derive(PartialEq)]
pub(crate) struct ReplyPart {
    reply: Arc<Value>,
    pointer: &'static str,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Span {
    pub(super) text: Arc<ReplyPart>,
    pub(super) range: Range<usize>,
}

impl ReplyPart {
    pub(crate) fn new(reply: &Arc<Value>, pointer: &'static str) -> Arc<Self> {
        let reply = reply.clone();
        Arc::new(Self { reply, pointer })
    }

    fn get(&self) -> &Value {
        self.reply.pointer(self.pointer).unwrap_or(&Value::Null)
    }

    pub(crate) fn text(&self) -> &str {
        self.get().as_str().unwrap_or_default()
    }
}

impl Span {
    fn get(&self) -> &str {
        self.text.text().get(self.range.clone()).unwrap_or_default()
    }

    pub(super) fn parse(&self) -> serde_json::Result<Value> {
        serde_json::from_str(self.get())
    }

    pub(super) fn parse_items(&self) -> serde_json::Result<Value> {
        serde_json::from_str(&format!("[{}]", self.get()))
    }
}

impl LazyJson {
    /// Orders the fields and treats a repeated key as a `Value` would.
    pub(crate) fn object<K: Into<String>>(fields: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::edited_object(fields, |_| ())
    }

    /// `edit` may drop and rename the keys of an object whose values stand for the fields.
    pub(crate) fn edited_object<K: Into<String>>(
        fields: impl IntoIterator<Item = (K, Self)>,
        edit: impl FnOnce(&mut Value),
    ) -> Self {
        let (keys, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let mut indexes: Value = keys.into_iter().zip(0_usize..).collect();
        edit(&mut indexes);
        let field = |(key, index): (&String, &Value)| {
            let index = usize::try_from(index.as_u64()?).ok()?;
            Some((key.clone(), values.get(index)?.clone()))
        };
        let fields = indexes.as_object().into_iter().flatten();
        Self::Object(fields.filter_map(field).collect())
    }

    /// The same value with its parsed parts as text.
    pub(crate) fn packed(&self) -> Self {
        match self {
            Self::Parsed(value) if !deeper_than(value, MAX_TEXT_DEPTH) => {
                Self::Packed(value.to_string().into())
            }
            Self::Object(fields) => {
                let pack = |(key, field): &(String, Self)| (key.clone(), field.packed());
                Self::Object(fields.iter().map(pack).collect())
            }
            other => other.clone(),
        }
    }

    pub(crate) fn field(&self, key: &str) -> Option<Self> {
        match self {
            Self::Object(fields) => {
                let (_, field) = fields.iter().find(|(name, _)| name == key)?;
                Some(field.clone())
            }
            other => Some(other.parse().get(key)?.clone().into()),
        }
    }

    /// The field `key` of a split object that has no other.
    pub(crate) fn lone_field(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Object(fields) if let [(name, field)] = &**fields => {
                (name == key).then_some(field)
            }
            _ => None,
        }
    }

    pub(crate) fn parse(&self) -> Cow<'_, Value> {
        Cow::Owned(match self {
            Self::Parsed(value) => return Cow::Borrowed(value),
            Self::Shared(part) => return Cow::Borrowed(part.get()),
            Self::Packed(text) => serde_json::from_str(text).unwrap_or_default(),
            Self::Span(span) => span.parse().unwrap_or_default(),
            Self::Items(span) => span.parse_items().unwrap_or_default(),
            Self::Chunks(chunks) => (chunks.iter())
                .flat_map(|chunk| into_items(chunk.to_value()))
                .collect(),
            Self::List(items) => items.iter().map(Self::to_value).collect(),
            Self::Object(fields) => {
                let parse = |(key, field): &(String, Self)| (key.clone(), field.to_value());
                Value::Object(fields.iter().map(parse).collect::<Map<_, _>>())
            }
            Self::Dropped => Value::Null,
        })
    }

    pub(crate) fn to_value(&self) -> Value {
        self.parse().into_owned()
    }

    /// Writes a line for each item of a list, and one line for any other value.
    pub(crate) fn write_lines(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Chunks(chunks) => chunks.iter().try_for_each(|chunk| chunk.write_lines(out)),
            Self::List(items) => items.iter().try_for_each(|item| write_line(out, item)),
            Self::Object(_) => write_line(out, self),
            Self::Packed(text) if text.starts_with('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(text)?;
                items.iter().try_for_each(|item| write_line(out, item))
            }
            other => match &*other.parse() {
                Value::Array(items) => items.iter().try_for_each(|item| write_line(out, item)),
                single => write_line(out, single),
            },
        }
    }
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

fn into_items(list: Value) -> Vec<Value> {
    match list {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}

impl From<Value> for LazyJson {
    fn from(value: Value) -> Self {
        Self::Parsed(Arc::new(value))
    }
}

/// Parses one part at a time.
impl Serialize for LazyJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Chunks(chunks) => {
                let mut list = serializer.serialize_seq(None)?;
                for item in chunks.iter().flat_map(|chunk| into_items(chunk.to_value())) {
                    list.serialize_element(&item)?;
                }
                list.end()
            }
            Self::List(items) => serializer.collect_seq(items.iter()),
            Self::Object(fields) => {
                serializer.collect_map(fields.iter().map(|(key, field)| (key, field)))
            }
            other => other.parse().serialize(serializer),
        }
    }
}

/// The same text as a `Value` gives, indented with `{:#}`.
impl fmt::Display for LazyJson {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// serde_json never splits a character between two writes, and nor does a `BufWriter`.
        struct Adapter<'a, 'b>(&'a mut fmt::Formatter<'b>);

        impl Write for Adapter<'_, '_> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                let text = str::from_utf8(bytes).map_err(io::Error::other)?;
                self.0.write_str(text).map_err(io::Error::other)?;
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        let is_indented = formatter.alternate();
        let mut out = io::BufWriter::new(Adapter(formatter));
        let written = match is_indented {
            true => serde_json::to_writer_pretty(&mut out, self),
            false => serde_json::to_writer(&mut out, self),
        };
        written.map_err(|_| fmt::Error)?;
        out.flush().map_err(|_| fmt::Error)
    }
}

impl fmt::Debug for LazyJson {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
