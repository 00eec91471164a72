//! Turning a template into JSON.

use std::borrow::Cow;

use regex::Regex;
use serde_json::{Map, Value};
use stepgraph_schema::model::{Part, Template};

use super::{Found, LazyJson, Missing, Scope, excerpt, exists, parse_json, text_of};
use crate::rules::Rules;
use crate::secrets;

impl<'a> Scope<'a> {
    pub(crate) fn evaluate(&self, template: &'a Template) -> Found<'a> {
        let value = match template {
            Template::Literal(value) => return Ok(Cow::Borrowed(value)),
            Template::Reference(reference) => return self.read(reference),
            Template::First(choices) => return self.first(choices),
            Template::Text(parts) => Value::String(self.interpolate(parts)?),
            Template::List(items) => {
                let items = items
                    .iter()
                    .filter_map(|item| self.optional(item).transpose());
                items
                    .map(|item| item.map(Cow::into_owned))
                    .collect::<Result<_, _>>()?
            }
            Template::Object(fields) => {
                let mut object = Map::with_capacity(fields.len());
                for (key, field) in fields {
                    if let Some(value) = self.optional(field)? {
                        object.insert(key.clone(), value.into_owned());
                    }
                }
                Value::Object(object)
            }
            Template::Match {
                pattern,
                input,
                all,
            } => capture(pattern, &text_of(&*self.evaluate(input)?), *all)?,
            Template::Parse(input) => return parse(self.evaluate(input)?, self.rules),
            Template::Arguments => Value::Object(self.inputs.arguments.clone()),
        };
        Ok(Cow::Owned(value))
    }

    /// A value that has to be there.
    pub(crate) fn required(&self, template: &'a Template) -> Found<'a> {
        match self.evaluate(template) {
            Err(Missing::NoneSelected(_)) => Ok(Cow::Owned(Value::Array(Vec::new()))),
            found => found,
        }
    }

    /// A value that an unset flag leaves out.
    pub(crate) fn optional(
        &self,
        template: &'a Template,
    ) -> Result<Option<Cow<'a, Value>>, Missing<'a>> {
        match self.required(template) {
            Err(Missing::Unset(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Like [`required`](Self::required), but large parts of steps' values are not parsed.
    pub(crate) fn required_lazy(&self, template: &'a Template) -> Result<LazyJson, Missing<'a>> {
        Ok(match template {
            Template::Reference(reference) if let Some(part) = self.large_part(reference) => {
                part.clone()
            }
            Template::List(items) => {
                let items = items.iter().map(|item| self.optional_lazy(item));
                let items = items.filter_map(Result::transpose);
                LazyJson::List(items.collect::<Result<_, _>>()?)
            }
            Template::Object(fields) => {
                let mut object = Vec::with_capacity(fields.len());
                for (key, field) in fields {
                    object.extend(self.optional_lazy(field)?.map(|value| (key, value)));
                }
                LazyJson::object(object)
            }
            other => self.required(other)?.into_owned().into(),
        })
    }

    pub(crate) fn optional_lazy(
        &self,
        template: &'a Template,
    ) -> Result<Option<LazyJson>, Missing<'a>> {
        match self.required_lazy(template) {
            Err(Missing::Unset(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// A value, if it exists in the sense of conditions.
    pub(crate) fn existing(&self, template: &'a Template) -> Option<Cow<'a, Value>> {
        self.evaluate(template).ok().filter(|value| exists(value))
    }

    fn first(&self, choices: &'a [Template]) -> Found<'a> {
        let Some((last, others)) = choices.split_last() else {
            return Err(Missing::Other("$first has no choices".into()));
        };
        let existing = others.iter().find_map(|choice| self.existing(choice));
        existing.map_or_else(|| self.evaluate(last), Ok)
    }

    pub(crate) fn interpolate(&self, parts: &'a [Part]) -> Result<String, Missing<'a>> {
        let mut text = String::new();
        for part in parts {
            let (reference, percent_encode) = match part {
                Part::Literal(literal) => {
                    text.push_str(literal);
                    continue;
                }
                Part::Reference {
                    reference,
                    percent_encode,
                } => (reference, *percent_encode),
            };
            // Text with a hole in it is neither sent nor silently left out.
            let value = self.read(reference).map_err(|missing| match missing {
                Missing::Unset(_) => Missing::NoValue(reference),
                Missing::NoneSelected(_) => Missing::Other(missing.to_string()),
                other => other,
            })?;
            if value.is_null() {
                return Err(Missing::Other(format!("{} is null", reference.text)));
            }
            if percent_encode {
                text.push_str(&secrets::percent_encode(&text_of(&value), self.seed));
            } else {
                text.push_str(&text_of(&value));
            }
        }
        Ok(text)
    }
}

fn capture(pattern: &Regex, text: &str, all: bool) -> Result<Value, Missing<'static>> {
    let mut found = pattern.captures_iter(text).map(|groups| {
        let first_group = groups.iter().skip(1).flatten().next();
        Value::from(first_group.unwrap_or_else(|| groups.get_match()).as_str())
    });
    let Some(first) = found.next() else {
        let text = excerpt(text, 500);
        return Err(Missing::Other(format!(
            "$match /{pattern}/ finds nothing in \"{text}\""
        )));
    };
    Ok(if all {
        std::iter::once(first).chain(found).collect()
    } else {
        first
    })
}

fn parse<'a>(input: Cow<'a, Value>, rules: &Rules) -> Found<'a> {
    let Value::String(text) = &*input else {
        return Ok(input);
    };
    parse_json(text, rules).map(Cow::Owned).map_err(|error| {
        Missing::Other(format!(
            "$parse found no JSON in \"{}\": {error}",
            excerpt(text, 300)
        ))
    })
}
