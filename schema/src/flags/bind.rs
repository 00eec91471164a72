//! From what a user gave to a run's [`Inputs`]: defaults, transforms and checks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;
use serde_json::{Map, Value};

use super::{Flag, FlagKind, Flags, RuntimeDefault, Transform, arguments};
use crate::text::quoted;
use crate::{Host, Inputs};

/// The texts of a command line, before they are given a type.
pub(crate) struct Typed {
    /// By the flag's index.
    pub(crate) flags: Vec<Vec<String>>,
    /// The name and the text of `--json` and `--params`.
    pub(crate) objects: Vec<(&'static str, String)>,
}

/// What a user gave for one command.
#[derive(Clone, Default)]
pub(crate) struct Given {
    /// By the flag's index, and of its type. `None` stands for a value that was refused.
    values: BTreeMap<usize, Option<Value>>,
    /// By the flag's index, final values that are known already, such as the content of a file
    /// that all rows share.
    pub(crate) resolved: BTreeMap<usize, Result<Option<Value>, String>>,
    /// The `--json` and `--params` objects.
    pub(crate) extra: Map<String, Value>,
    pub(crate) mistakes: Vec<String>,
}

impl Given {
    pub(crate) fn from_typed(typed: &Typed, flags: &Flags) -> Self {
        let mut given = Self::default();
        for (index, (flag, texts)) in flags.all.iter().zip(&typed.flags).enumerate() {
            given.typed(index, flag, texts);
        }
        for (name, text) in &typed.objects {
            given.object(name, text);
        }
        given
    }

    /// Takes the text of the option `name`, which is `--json` or `--params`.
    pub(crate) fn object(&mut self, name: &str, text: &str) {
        match FlagKind::Json.parse(text) {
            Ok(Value::Object(object)) => self.extra.extend(object),
            Ok(_) => self
                .mistakes
                .push(format!("--{name} takes an object, such as {{\"a\": 1}}")),
            Err(wanted) => self.mistakes.push(format!("--{name} takes {wanted}")),
        }
    }

    /// The value of the flag at `index`, before any transform.
    pub(crate) fn value(&self, index: usize) -> Option<&Value> {
        self.values.get(&index)?.as_ref()
    }

    /// Takes the texts typed for the flag at `index`: all of them for a list, else the last.
    pub(crate) fn typed(&mut self, index: usize, flag: &Flag, texts: &[impl AsRef<str>]) {
        let mut items = Vec::new();
        for text in texts.iter().map(AsRef::as_ref) {
            let parsed = flag.kind.parse(text);
            match parsed.map_err(|wanted| flag.refusal(&Value::from(text), &wanted)) {
                Ok(Value::Array(more)) if flag.kind == FlagKind::List => {
                    items.extend(more);
                    self.set(index, Ok(Value::Array(Vec::new())));
                }
                other => self.set(index, other),
            }
        }
        if let Some(Some(list)) = self.values.get_mut(&index).filter(|_| !items.is_empty()) {
            *list = Value::Array(items);
        }
    }

    /// Takes a JSON value for the flag at `index`. Null leaves the flag unset.
    pub(crate) fn json(&mut self, index: usize, flag: &Flag, value: &Value) {
        if !value.is_null() {
            let accepted = flag.accept(value.clone());
            self.set(
                index,
                accepted.map_err(|wanted| flag.refusal(value, &wanted)),
            );
        }
    }

    pub(crate) fn set(&mut self, index: usize, value: Result<Value, String>) {
        let value = value.map_err(|mistake| self.mistakes.push(mistake)).ok();
        self.values.insert(index, value);
    }

    /// Moves the values of declared flags out of `extra`. A typed flag wins.
    pub(crate) fn take_declared_flags(&mut self, flags: &Flags, plain: bool) {
        for (index, flag) in flags.all.iter().enumerate() {
            let mut value = arguments::take(&mut self.extra, &flag.parameter, flags);
            // Left among the extra arguments, a secret would not be masked.
            if flag.secret && flag.transform.is_none() {
                value = value.or_else(|| arguments::take(&mut self.extra, flag.target(), flags));
            }
            if !plain {
                value = value.or_else(|| self.extra.remove(&flag.name));
            }
            let Some(value) = value.filter(|_| !self.values.contains_key(&index)) else {
                continue;
            };
            // Most flags declare no type, and JSON is how one sends them a number.
            if flag.kind == FlagKind::Text && !flag.output {
                self.set(index, Ok(value));
            } else {
                self.json(index, flag, &value);
            }
        }
        if !plain {
            let extra = std::mem::take(&mut self.extra);
            let unknown = extra.keys().take(20).map(|key| flags.unknown(key));
            self.mistakes.extend(unknown);
        }
    }

    /// The final value of the flag at `index`, if it has one.
    pub(crate) fn resolve(&mut self, index: usize, flag: &Flag, host: &dyn Host) -> Option<Value> {
        if let Some(value) = self.resolved.remove(&index) {
            return value.map_err(|mistake| self.mistakes.push(mistake)).ok()?;
        }
        let value = match self.values.get_mut(&index) {
            Some(value) => Ok(Some(value.take()?)),
            None => flag.fallback(host),
        };
        let value = value.and_then(|value| flag.finish(value, host));
        value.map_err(|mistake| self.mistakes.push(mistake)).ok()?
    }
}

impl Flags {
    /// Binds `given`, once it has [taken its declared flags](Given::take_declared_flags).
    ///
    /// `Err` holds every mistake. One that concerns a single flag starts with that flag.
    pub(crate) fn bind(
        &self,
        mut given: Given,
        plain: bool,
        host: &dyn Host,
    ) -> Result<Inputs, Vec<String>> {
        let broken = self.broken_rules(|index| given.values.contains_key(&index));
        given.mistakes.extend(broken);
        let mut inputs = Inputs::default();
        for (index, flag) in self.all.iter().enumerate() {
            if let Some(value) = given.resolve(index, flag, host) {
                inputs.flags.insert(flag.name.clone(), value);
                if flag.secret {
                    inputs.secrets.insert(flag.name.clone());
                }
                if !given.values.contains_key(&index) && flag.falls_back_to_clock(host) {
                    inputs.from_clock.insert(flag.name.clone());
                }
            }
        }
        if !given.mistakes.is_empty() {
            return Err(given.mistakes);
        }
        let is_given = |index| given.values.contains_key(&index);
        if plain {
            inputs.arguments = arguments::build(self, &inputs.flags, is_given, given.extra)
                .map_err(|mistake| vec![mistake])?;
        } else {
            self.follow_maps_to(&mut inputs.flags, is_given);
        }
        Ok(inputs)
    }

    /// In a pipeline, a flag that maps to another's parameter stands in for that flag.
    fn follow_maps_to(&self, values: &mut Map<String, Value>, is_given: impl Fn(usize) -> bool) {
        let mapped = self
            .all
            .iter()
            .enumerate()
            .filter(|(_, flag)| flag.maps_to.is_some());
        for (index, flag) in mapped {
            let mut others = self.all.iter().enumerate();
            let other = others.find(|(_, other)| other.parameter == flag.target());
            if let (Some((at, other)), Some(value)) = (other, values.get(&flag.name).cloned())
                && (other.secret || !flag.secret)
                && (!values.contains_key(&other.name) || (is_given(index) && !is_given(at)))
            {
                values.insert(other.name.clone(), value);
            }
        }
    }
}

impl Flag {
    fn falls_back_to_clock(&self, host: &dyn Host) -> bool {
        let is_set = |name: &String| host.var(name).is_some_and(|text| !text.is_empty());
        self.runtime_default.is_some()
            && self.default.is_none()
            && !self.env_default.as_ref().is_some_and(is_set)
    }

    /// The value of a flag that was not given.
    pub(crate) fn fallback(&self, host: &dyn Host) -> Result<Option<Value>, String> {
        if self.default.is_some() {
            return Ok(self.default.clone());
        }
        if let Some(name) = &self.env_default
            && let Some(text) = host.var(name).filter(|text| !text.is_empty())
        {
            let refusal =
                |wanted| format!("{self} takes {wanted}, and the variable {name} is not that");
            return self.kind.parse(&text).map(Some).map_err(refusal);
        }
        if self.required {
            return Err(self.missing_message());
        }
        let Some(runtime) = self.runtime_default else {
            return Ok(None);
        };
        let text = runtime.text(host);
        let text = text.ok_or_else(|| format!("the time is not known here; give {self}"))?;
        let value = self.kind.parse(&text);
        value
            .map(Some)
            .map_err(|wanted| self.refusal(&text.into(), &wanted))
    }

    /// Applies `transform` and `omitWhen`.
    fn finish(&self, value: Option<Value>, host: &dyn Host) -> Result<Option<Value>, String> {
        let is_blank = |value: &Value| value.as_str().is_some_and(|text| text.trim().is_empty());
        let value = match (value, &self.transform) {
            (Some(value), _) if self.omit_zero && is_blank(&value) => None,
            (Some(value), Some(transform)) => {
                let transformed = transform.apply(value.clone(), host);
                Some(transformed.map_err(|wanted| self.refusal(&value, &wanted))?)
            }
            (None, transform) => transform.as_ref().and_then(Transform::fallback),
            (value, None) => value,
        };
        Ok(value.filter(|value| !(self.omit_zero && is_zero(value))))
    }

    pub(crate) fn missing_message(&self) -> String {
        match &self.env_default {
            Some(name) => format!("{self} is required; give it, or set the variable {name}"),
            None => format!("{self} is required"),
        }
    }

    fn refusal(&self, value: &Value, wanted: &str) -> String {
        match value {
            _ if self.secret => format!("{self} takes {wanted}, and its value is not that"),
            Value::String(text) => format!("{self} takes {wanted}, not {}", quoted(text)),
            other => format!("{self} takes {wanted}, not {}", quoted(&other.to_string())),
        }
    }
}

impl RuntimeDefault {
    fn text(self, host: &dyn Host) -> Option<String> {
        let (time, offset) = host.now()?;
        let time = Timestamp::try_from(time).ok()?;
        Some(match self {
            Self::Now => time.as_millisecond().to_string(),
            Self::Today => Offset::from_seconds(offset)
                .ok()?
                .to_datetime(time)
                .date()
                .to_string(),
        })
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(on) => !on,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
