//! Why a template has no value, and how to say so.

use std::borrow::Cow;
use std::fmt;

use serde_json::Value;
use stepgraph_schema::model::{Reference, Root, StepRef};

use super::excerpt;

/// The most keys that an error lists.
const LISTED_KEYS: usize = 30;

pub(crate) type Found<'a> = Result<Cow<'a, Value>, Missing<'a>>;

/// It borrows what it needs to explain itself, since conditions drop most of these unread.
#[derive(Clone, Debug)]
pub(crate) enum Missing<'a> {
    /// An unset flag, whose object key or list item is left out.
    Unset(&'a Reference),
    /// A sound query that selects nothing: an empty list, but it does not exist.
    NoneSelected(&'a Reference),
    /// A skipped step, `$reply` before the first, or an unset flag inside text.
    NoValue(&'a Reference),
    /// It reads `$key`, and the call was sent without one.
    NoKey(&'a Reference),
    /// The path goes no further than `reached`.
    NoSuchPath {
        reference: &'a Reference,
        reached: &'a Value,
        key: Option<&'a str>,
    },
    /// The same in a temporary value, and so already in words.
    NoSuchPathIn(String),
    Other(String),
}

impl Missing<'_> {
    /// The step that was read, if it has no value at all.
    pub(crate) fn required_step(&self) -> Option<StepRef> {
        match self {
            Self::NoValue(Reference {
                root: Root::Step(step),
                ..
            }) => Some(*step),
            _ => None,
        }
    }
}

impl fmt::Display for Missing<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset(reference) | Self::NoValue(reference) => {
                let text = &reference.text;
                match &reference.root {
                    Root::Flag(name) => {
                        write!(formatter, "{text} needs --{name}, which is not set")
                    }
                    Root::Reply => write!(formatter, "{text} is missing before the first reply"),
                    _ => write!(formatter, "{text} is missing: that step was skipped"),
                }
            }
            Self::NoKey(reference) => {
                let text = &reference.text;
                write!(
                    formatter,
                    "{text} needs the call's key, and it was sent without one"
                )
            }
            Self::NoneSelected(reference) => {
                write!(formatter, "{} selects nothing", reference.text)
            }
            Self::NoSuchPath {
                reference,
                reached,
                key,
            } => {
                write!(formatter, "{} is missing: ", reference.text)?;
                match key {
                    Some(key) => write!(formatter, "there is no `{key}` in ")?,
                    None => write!(formatter, "nothing matches in ")?,
                }
                describe(reached, formatter)
            }
            Self::NoSuchPathIn(reason) | Self::Other(reason) => formatter.write_str(reason),
        }
    }
}

fn describe(value: &Value, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    match value {
        Value::Object(fields) if fields.is_empty() => write!(formatter, "an empty object"),
        Value::Object(fields) => {
            let keys: Vec<_> = fields
                .keys()
                .take(LISTED_KEYS)
                .map(|key| excerpt(key, 80))
                .collect();
            let more = if fields.len() > LISTED_KEYS {
                ", …"
            } else {
                ""
            };
            write!(
                formatter,
                "an object with the keys {}{more}",
                keys.join(", ")
            )
        }
        Value::Array(items) => {
            write!(formatter, "a list of {}", items.len())?;
            match items.first() {
                Some(first @ Value::Object(_)) => {
                    write!(formatter, " that starts with ")?;
                    describe(first, formatter)
                }
                _ => Ok(()),
            }
        }
        Value::String(text) => write!(formatter, "the text \"{}\"", excerpt(text, 300)),
        scalar => write!(formatter, "{scalar}"),
    }
}
