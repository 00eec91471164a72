//! Tests on values, for `when`, `until`, `failWhen` and `retryWhen`.

use regex::Regex;

use super::{Reference, Template};

#[derive(Clone, Debug)]
pub enum Condition {
    Test {
        value: Box<Template>,
        test: Box<Test>,
    },
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
}

#[derive(Clone, Debug)]
pub enum Test {
    Equals(Template),
    /// The template gives a list.
    In(Template),
    Matches(Regex),
    Exists(bool),
    Compare(Comparison, Template),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
}

impl Condition {
    /// Calls `visit` with every reference, in the order written.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Reference)) {
        match self {
            Self::Test { value, test } => {
                value.visit(visit);
                if let Test::Equals(operand) | Test::In(operand) | Test::Compare(_, operand) =
                    &**test
                {
                    operand.visit(visit);
                }
            }
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.visit(visit)),
            Self::Not(inner) => inner.visit(visit),
        }
    }
}
