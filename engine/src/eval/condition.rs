//! Deciding conditions, and what it means for two values to be equal.

use std::cmp::Ordering;

use serde_json::Value;
use stepgraph_schema::model::{Comparison, Condition, Test};

use super::{Scope, text_of};

impl<'a> Scope<'a> {
    pub(crate) fn holds(&self, condition: &'a Condition) -> bool {
        match condition {
            Condition::All(parts) => parts.iter().all(|part| self.holds(part)),
            Condition::Any(parts) => parts.iter().any(|part| self.holds(part)),
            Condition::Not(inner) => !self.holds(inner),
            Condition::Test { value, test } => match self.evaluate(value) {
                Ok(value) => self.passes(&value, test),
                Err(_) => matches!(**test, Test::Exists(false)),
            },
        }
    }

    fn passes(&self, value: &Value, test: &'a Test) -> bool {
        let (whole, value) = (value, unwrap_single(value));
        match test {
            Test::Exists(expected) => exists(whole) == *expected,
            Test::Matches(pattern) => !value.is_null() && pattern.is_match(&text_of(value)),
            Test::Equals(other) => self
                .evaluate(other)
                .is_ok_and(|other| equal(value, unwrap_single(&other))),
            Test::In(list) => self.evaluate(list).is_ok_and(|list| match &*list {
                Value::Array(items) => items.iter().any(|item| equal(value, item)),
                single => equal(value, single),
            }),
            Test::Compare(comparison, other) => {
                let order = self
                    .evaluate(other)
                    .ok()
                    .and_then(|other| by_value(value, &other));
                order.is_some_and(|order| match comparison {
                    Comparison::Greater => order.is_gt(),
                    Comparison::GreaterOrEqual => order.is_ge(),
                    Comparison::Less => order.is_lt(),
                    Comparison::LessOrEqual => order.is_le(),
                })
            }
        }
    }
}

/// A filter that picks one status out of a list still gives a list, which tests look through.
pub(crate) fn unwrap_single(value: &Value) -> &Value {
    match value.as_array().map(Vec::as_slice) {
        Some([only]) => only,
        _ => value,
    }
}

pub(crate) fn exists(value: &Value) -> bool {
    !value.is_null() && value.as_str() != Some("")
}

/// Scalars as text in any letter case, numbers by value.
pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(_), _) | (_, Value::Number(_)) => {
            by_value(left, right) == Some(Ordering::Equal)
        }
        (Value::String(_) | Value::Bool(_), Value::String(_) | Value::Bool(_)) => {
            let (left, right) = (text_of(left), text_of(right));
            if left.is_ascii() && right.is_ascii() {
                left.eq_ignore_ascii_case(&right)
            } else {
                left.to_lowercase() == right.to_lowercase()
            }
        }
        _ => left == right,
    }
}

/// Orders numbers, also those written as text. Integers too long for a float stay exact.
fn by_value(left: &Value, right: &Value) -> Option<Ordering> {
    let digits = |value| match value {
        &Value::Number(_) | &Value::String(_) => Some(text_of(value)),
        _ => None,
    };
    let (left, right) = (digits(left)?, digits(right)?);
    if let (Ok(left), Ok(right)) = (left.parse::<i128>(), right.parse::<i128>()) {
        return Some(left.cmp(&right));
    }
    let finite = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    finite(&left)?.partial_cmp(&finite(&right)?)
}
