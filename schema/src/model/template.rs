//! JSON with references in it.

use jsonpath_rust::parser::model::JpQuery;
use regex::Regex;
use serde_json::Value;

use super::StepRef;

#[derive(Clone, Debug)]
pub enum Template {
    /// JSON that holds no reference at any depth, or a `$literal`.
    Literal(Value),
    /// A whole-string reference, which keeps its JSON type.
    Reference(Reference),
    /// A string with `${…}` in it.
    Text(Vec<Part>),
    List(Vec<Template>),
    Object(Vec<(String, Template)>),
    /// `$first`. Never empty.
    First(Vec<Template>),
    /// `$match`.
    Match {
        pattern: Regex,
        input: Box<Template>,
        all: bool,
    },
    /// `$parse`.
    Parse(Box<Template>),
    /// [`crate::Inputs::arguments`], which a plain command sends.
    Arguments,
}

#[derive(Clone, Debug)]
pub enum Part {
    Literal(String),
    Reference {
        reference: Reference,
        percent_encode: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub root: Root,
    pub path: Path,
    /// In its whole-string form, such as `$step.0.content.jobId`.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// A key of [`crate::Inputs::flags`].
    Flag(String),
    Step(StepRef),
    Reply,
    Item,
    Index,
    /// The key of the call that a lookup belongs to.
    Key,
}

/// Plain keys first; from the first JSONPath segment on, a query on what they reach.
#[derive(Clone, Debug, Default)]
pub struct Path {
    /// Object keys; on a list, an index. A leading quoted name is a key too.
    pub keys: Vec<String>,
    pub query: Option<Query>,
    /// As written, without the root or a leading dot.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub compiled: JpQuery,
    /// It has only names and indexes, so it gives one node and not a list.
    pub singular: bool,
    /// It has a filter or a slice, so finding nothing is no sign of a typo.
    pub selective: bool,
    /// Its source, if a filter compares with `$key`. That stands as [`KEY_PLACEHOLDER`], in quotes.
    pub keyed_source: Option<String>,
}

/// A private-use character, which no path has a reason to hold.
pub const KEY_PLACEHOLDER: &str = "\u{E000}";

impl Template {
    /// Calls `visit` with every reference, in the order written.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Reference)) {
        match self {
            Self::Literal(_) | Self::Arguments => {}
            Self::Reference(reference) => visit(reference),
            Self::Text(parts) => {
                for part in parts {
                    if let Part::Reference { reference, .. } = part {
                        visit(reference);
                    }
                }
            }
            Self::List(items) | Self::First(items) => {
                items.iter().for_each(|item| item.visit(visit));
            }
            Self::Object(fields) => fields.iter().for_each(|(_, field)| field.visit(visit)),
            Self::Match { input, .. } | Self::Parse(input) => input.visit(visit),
        }
    }
}
