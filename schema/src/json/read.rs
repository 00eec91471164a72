//! Reading a value of an expected type, and reporting any other.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::document::cause;
use super::{Entry, Kind, Node};
use crate::Diagnostics;
use crate::text::quoted;

/// About 31 years, so that sums of times cannot overflow.
const MAX_SECONDS: f64 = 1e9;

/// `seconds` as a time, unless it is negative or past the limit.
pub(crate) fn duration(seconds: f64) -> Option<Duration> {
    let in_range = (0.0..=MAX_SECONDS).contains(&seconds);
    in_range.then(|| Duration::from_micros((seconds * 1e6).round() as u64))
}

impl<'a> Node<'a> {
    /// Reports that this is not `wanted`.
    pub(crate) fn expected<T>(self, wanted: &str, report: &mut Diagnostics) -> Option<T> {
        let note = report.error(self, format!("expected {wanted}, found {}", self.kind()));
        if self.kind() == Kind::Null && wanted == "an object" {
            note.help("write `{}` for one without fields");
        }
        None
    }

    pub fn text(self, report: &mut Diagnostics) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::Text => self
                .as_str()
                .or_else(|| self.parsed(report).map(Cow::Owned)),
            _ => self.expected("text in double quotes", report),
        }
    }

    /// A well-formed scalar can still be unreadable: half a surrogate pair, or a huge exponent.
    fn parsed<T: DeserializeOwned>(self, report: &mut Diagnostics) -> Option<T> {
        serde_json::from_str(self.raw())
            .inspect_err(|error| {
                report.error(self, format!("this value cannot be read: {}", cause(error)));
            })
            .ok()
    }

    /// Trimmed text. Empty text counts as none.
    pub(crate) fn word(self, report: &mut Diagnostics) -> Option<String> {
        Some(self.text(report)?.trim().to_owned()).filter(|word| !word.is_empty())
    }

    /// Text, or a number or boolean as it is written.
    pub(crate) fn scalar(self, report: &mut Diagnostics) -> Option<Cow<'a, str>> {
        match self.kind() {
            Kind::Number | Kind::Bool => Some(Cow::Borrowed(self.raw())),
            _ => self.text(report),
        }
    }

    pub fn boolean(self, report: &mut Diagnostics) -> Option<bool> {
        self.as_bool()
            .or_else(|| self.expected("true or false", report))
    }

    /// A finite number, with or without quotes.
    pub fn number(self, report: &mut Diagnostics) -> Option<f64> {
        let number = self.raw().trim_matches('"').trim().parse::<f64>().ok();
        let number = number.filter(|number| number.is_finite());
        if number.is_none() && matches!(self.kind(), Kind::Text | Kind::Number) {
            report
                .error(self, format!("{} is not a number", quoted(self.raw())))
                .help("write a plain number without a unit, such as 2 or 0.5");
            return None;
        }
        number.or_else(|| self.expected("a number", report))
    }

    /// A number of seconds, zero included.
    pub fn seconds(self, report: &mut Diagnostics) -> Option<Duration> {
        let time = duration(self.number(report)?);
        if time.is_none() {
            report.error(self, "expected from 0 to 1,000,000,000 seconds");
        }
        time
    }

    /// A whole number of at least `min`.
    pub fn count(self, min: u64, report: &mut Diagnostics) -> Option<u64> {
        let number = self.number(report)?;
        if number.fract() != 0.0 || number < min as f64 {
            report.error(self, format!("expected a whole number of at least {min}"));
            return None;
        }
        Some(self.raw().parse().unwrap_or(number as u64))
    }

    /// One of the named `choices`, in any letter case.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)], report: &mut Diagnostics) -> Option<T> {
        let word = self.text(report)?;
        let named = |(name, _): &&(&str, T)| name.eq_ignore_ascii_case(word.trim());
        let chosen = choices.iter().find(named).map(|(_, value)| *value);
        if chosen.is_none() {
            report
                .error(self, format!("{} is not allowed here", quoted(&word)))
                .suggest(&word, choices.iter().map(|(name, _)| *name));
        }
        chosen
    }

    pub fn list(self, report: &mut Diagnostics) -> Vec<Node<'a>> {
        if self.kind() != Kind::List {
            self.expected::<()>("a list", report);
        }
        self.items().collect()
    }

    /// A list of texts, or one text.
    pub fn texts(self, report: &mut Diagnostics) -> Vec<String> {
        let items = self.one_or_many().into_iter();
        items
            .filter_map(|item| item.scalar(report).map(Cow::into_owned))
            .collect()
    }

    /// The members of an object whose keys are the author's own, so their case counts.
    pub fn map(self, report: &mut Diagnostics) -> Vec<Entry<'a>> {
        if self.kind() != Kind::Object {
            self.expected::<()>("an object", report);
        }
        let mut seen = BTreeSet::new();
        let mut entries: Vec<_> = self.entries().collect();
        entries.retain(|entry| {
            let first = seen.insert(entry.name.clone());
            if !first {
                entry.report_duplicate(report);
            }
            first
        });
        entries
    }

    /// Any JSON.
    pub fn value(self, report: &mut Diagnostics) -> Value {
        match self.kind() {
            Kind::List => self.items().map(|item| item.value(report)).collect(),
            Kind::Object => {
                let entries = self.map(report).into_iter();
                entries
                    .map(|entry| (entry.name, entry.value.value(report)))
                    .collect()
            }
            _ => self.parsed(report).unwrap_or_default(),
        }
    }
}

impl Entry<'_> {
    pub(crate) fn report_duplicate(&self, report: &mut Diagnostics) {
        report
            .error(self.key, format!("duplicate key {}", quoted(&self.name)))
            .help("the key appears twice in this object; remove or rename one");
    }
}
