//! Questions that a server puts to the user.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

pub(crate) type ElicitHandler =
    Arc<dyn Fn(Elicitation) -> BoxFuture<'static, Answer> + Send + Sync>;

/// A form that a server wants filled in before it finishes a call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Elicitation {
    /// The server's name.
    pub server: String,
    /// The question, in the server's own words. Escape it before showing it on a terminal.
    pub message: String,
    /// A JSON Schema of a flat object, with one property for each field.
    pub schema: Value,
}

/// What is said to an [`Elicitation`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Answer {
    /// The fields' values. A field that is left out gets its default, if it has one.
    Accept(Map<String, Value>),
    /// The user said no.
    Decline,
    /// The user left without choosing.
    Cancel,
}

impl Elicitation {
    /// The answer when nobody can be asked: the defaults if they fill every required field, else
    /// [`Answer::Decline`]. A form without any default asks for consent, which is not given.
    pub fn default_answer(&self) -> Answer {
        let defaults = self.defaults();
        let required = self.schema["required"].as_array().into_iter().flatten();
        let mut required = required.filter_map(Value::as_str);
        if !defaults.is_empty() && required.all(|name| defaults.contains_key(name)) {
            Answer::Accept(defaults)
        } else {
            Answer::Decline
        }
    }

    fn defaults(&self) -> Map<String, Value> {
        let fields = self.schema["properties"].as_object().into_iter().flatten();
        fields
            .filter(|(_, field)| !field["default"].is_null())
            .map(|(name, field)| (name.clone(), field["default"].clone()))
            .collect()
    }

    pub(super) fn read(server: &str, params: &Value) -> Self {
        Self {
            server: server.to_owned(),
            message: params["message"].as_str().unwrap_or_default().to_owned(),
            schema: params["requestedSchema"].clone(),
        }
    }

    /// The result of `elicitation/create` that gives `answer`.
    pub(super) fn result(&self, answer: Answer) -> Value {
        match answer {
            Answer::Accept(given) => {
                let mut content = self.defaults();
                content.extend(given);
                json!({"action": "accept", "content": content})
            }
            Answer::Decline => json!({"action": "decline"}),
            Answer::Cancel => json!({"action": "cancel"}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unattended(schema: &Value) -> Value {
        let question = Elicitation::read("s", &json!({"requestedSchema": schema}));
        question.result(question.default_answer())
    }

    #[test]
    fn defaults_are_used_only_when_they_are_enough() {
        let fields = json!({"size": {"default": 3}, "name": {"type": "string"}});
        assert_eq!(
            unattended(&json!({"properties": fields, "required": ["size"]})),
            json!({"action": "accept", "content": {"size": 3}})
        );
        let declined = json!({"action": "decline"});
        let lacking = json!({"properties": fields, "required": ["name"]});
        assert_eq!(unattended(&lacking), declined);
        assert_eq!(unattended(&json!({"properties": {}})), declined);
    }
}
