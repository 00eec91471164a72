//! Which tools a command calls, and with what, for checking them against a server's schemas.

// Its public items cross only to the other stepgraph crates.
#![allow(missing_docs)]

use std::sync::Arc;

use serde_json::Value;

use super::Command;
use super::definition::leaves;
use crate::json::{Node, Place};
use crate::model::{Action, Call, KeyPlace, Root, Template, Tool};

#[derive(Clone, Debug)]
pub struct ToolUse {
    pub server: Arc<str>,
    pub tool: Arc<str>,
    pub place: Place,
    pub arguments: Vec<ArgumentUse>,
    /// Further arguments may come at run time.
    pub open: bool,
}

#[derive(Clone, Debug)]
pub struct ArgumentUse {
    pub name: String,
    pub value: ArgumentValue,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ArgumentValue {
    Literal(Value),
    /// Of this JSON Schema type.
    Typed(&'static str),
    Unknown,
}

impl Command {
    #[doc(hidden)]
    pub fn tool_uses(&self) -> Vec<ToolUse> {
        let calls = leaves(&self.pipeline.steps).filter_map(|step| match &step.action {
            Action::Call(call) => Some(call),
            _ => None,
        });
        let places = self.about.calls.iter().chain([&self.about.source]);
        calls
            .zip(places)
            .filter_map(|(call, place)| Some(self.tool_use(call, call.tool()?, place.node())))
            .collect()
    }

    fn tool_use(&self, call: &Call, tool: &Tool, step: Node<'_>) -> ToolUse {
        let known: Option<Vec<(&str, ArgumentValue)>> = match &tool.args {
            Template::Literal(Value::Object(fields)) => {
                let literal = |value: &Value| ArgumentValue::Literal(value.clone());
                Some(
                    fields
                        .iter()
                        .map(|(name, value)| (&**name, literal(value)))
                        .collect(),
                )
            }
            Template::Object(fields) => Some(
                fields
                    .iter()
                    .map(|(name, value)| (&**name, self.value_of(value)))
                    .collect(),
            ),
            _ => None,
        };
        let open = known.is_none();
        let keys = step.get("args").into_iter().flat_map(Node::entries);
        let keys: std::collections::BTreeMap<_, _> =
            keys.map(|entry| (entry.name, entry.key)).collect();
        let mut arguments: Vec<_> = (known.into_iter().flatten())
            .map(|(name, value)| ArgumentUse {
                name: name.to_owned(),
                value,
                place: keys.get(name).unwrap_or(&step).place(),
            })
            .collect();
        let key_args = call
            .key_places()
            .into_iter()
            .filter_map(|place| match place {
                KeyPlace::Argument(path) => path.split('.').next().map(str::to_owned),
                _ => None,
            });
        let page_arg = call.paginate.as_ref().and_then(|pages| pages.arg.clone());
        let place = step
            .get("paginate")
            .or(step.get("idempotencyKey"))
            .or(step.get("lookup"));
        for name in key_args
            .chain(page_arg)
            .filter(|name| !keys.contains_key(&**name))
        {
            arguments.push(ArgumentUse {
                name,
                value: ArgumentValue::Unknown,
                place: place.unwrap_or(step).place(),
            });
        }
        if self.pipeline.plain {
            arguments = self.flag_arguments(step);
        }
        ToolUse {
            server: Arc::clone(&tool.server),
            tool: Arc::clone(&tool.name),
            place: step.get("tool").unwrap_or(step).place(),
            arguments,
            open,
        }
    }

    fn value_of(&self, template: &Template) -> ArgumentValue {
        let json_type = match template {
            Template::Literal(value) => return ArgumentValue::Literal(value.clone()),
            Template::Text(_) | Template::Match { all: false, .. } => Some("string"),
            Template::List(_) | Template::Match { all: true, .. } => Some("array"),
            Template::Object(_) => Some("object"),
            Template::Reference(reference) => match &reference.root {
                Root::Index => Some("integer"),
                Root::Flag(name) if reference.path.text.is_empty() => self
                    .flag_set()
                    .named(name)
                    .and_then(|flag| flag.json_type()),
                _ => None,
            },
            _ => None,
        };
        json_type.map_or(ArgumentValue::Unknown, ArgumentValue::Typed)
    }

    /// The top-level arguments that a plain command's flags become.
    fn flag_arguments(&self, command: Node<'_>) -> Vec<ArgumentUse> {
        let flags = self.flag_set();
        let written = command.get("flags").into_iter().flat_map(Node::entries);
        let mut seen = std::collections::BTreeSet::new();
        let sent = flags
            .all
            .iter()
            .zip(written)
            .filter(|(flag, _)| !flag.local);
        sent.filter_map(|(flag, entry)| {
            let keys = flags.keys_of(flag.target());
            let name = keys.first().filter(|name| seen.insert(**name))?;
            let json_type = if keys.len() > 1 {
                Some("object")
            } else {
                flag.json_type()
            };
            Some(ArgumentUse {
                name: (*name).to_owned(),
                value: json_type.map_or(ArgumentValue::Unknown, ArgumentValue::Typed),
                place: entry.key.place(),
            })
        })
        .collect()
    }
}
