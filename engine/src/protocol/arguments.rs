//! Changing a call's request after it is built: a page's cursor, and a key.

use std::sync::Arc;

use serde_json::{Map, Value};
use stepgraph_schema::model::KeyPlace;

use super::http::{self, Body, Field};
use crate::eval::text_of;
use crate::nodes::{CORRECT_THE_ENVELOPE, advised};
use crate::{Failure, FailureKind, Request};

impl Request {
    /// A call's argument: a key of a tool's `args` or of a JSON body, else a query parameter.
    pub(crate) fn argument(&self, name: &str) -> Option<String> {
        let text = |value: &Value| Some(text_of(value.get(name)?).into_owned());
        match self {
            Self::Call(call) => text(&call.arguments),
            Self::Http(call) if let Body::Json(body) = &call.body => text(body),
            Self::Http(call) => http::query_value(&call.url, name),
            _ => None,
        }
    }

    pub(crate) fn set_argument(&mut self, name: &str, value: Value, seed: u64) {
        let fields = match self {
            Self::Call(call) => Arc::make_mut(&mut call.arguments),
            Self::Http(call) => {
                let call = Arc::make_mut(call);
                let Body::Json(body) = &mut call.body else {
                    let values = [text_of(&value).into_owned()];
                    return http::set_query(&mut call.url, name, &values, seed);
                };
                body
            }
            _ => return,
        };
        if let Value::Object(fields) = fields {
            fields.insert(name.to_owned(), value);
        }
    }

    pub(crate) fn set_key(
        &mut self,
        place: &KeyPlace,
        key: &str,
        seed: u64,
    ) -> Result<(), Box<Failure>> {
        let call = match (self, place) {
            (Self::Http(call), _) => Arc::make_mut(call),
            (Self::Call(call), KeyPlace::Argument(path)) => {
                return set_path(Arc::make_mut(&mut call.arguments), path, key);
            }
            _ => return Ok(()),
        };
        match (place, &mut call.body) {
            (KeyPlace::Header(name), _) => {
                call.headers
                    .retain(|(own, _)| !own.eq_ignore_ascii_case(name));
                call.headers.push((name.clone(), key.to_owned()));
            }
            (KeyPlace::Argument(path), Body::Json(body)) => return set_path(body, path, key),
            (KeyPlace::Argument(name), Body::Form(pairs)) => {
                pairs.retain(|(own, _)| own != name);
                pairs.push((name.clone(), key.to_owned()));
            }
            // Some servers ignore the fields after a file.
            (KeyPlace::Argument(name), Body::Multipart { fields, .. }) => {
                fields.retain(|(own, _)| own != name);
                fields.insert(0, (name.clone(), Field::Text(key.to_owned())));
            }
            (KeyPlace::Query(name) | KeyPlace::Argument(name), _) => {
                http::set_query(&mut call.url, name, &[key.to_owned()], seed);
            }
        }
        Ok(())
    }

    /// A call in one line, without its headers.
    pub(crate) fn summary(&self) -> String {
        match self {
            Self::Call(call) => format!("{} {}", call.tool, call.arguments),
            Self::Http(call) => match call.body.to_json() {
                Some((_, body)) => format!("{} {} {body}", call.method, call.url),
                None => format!("{} {}", call.method, call.url),
            },
            _ => String::new(),
        }
    }
}

/// Makes the objects that are missing on the way.
fn set_path(mut value: &mut Value, path: &str, key: &str) -> Result<(), Box<Failure>> {
    for name in path.split('.') {
        if value.is_null() {
            *value = Map::new().into();
        }
        let child = match value {
            Value::Object(fields) => Some(fields.entry(name).or_insert(Value::Null)),
            Value::Array(items) => name
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index)),
            _ => None,
        };
        value = child.ok_or_else(|| {
            let cause =
                format!("the key cannot go to `{path}`, since there is no object for `{name}`");
            advised(FailureKind::Failed, cause, CORRECT_THE_ENVELOPE)
        })?;
    }
    *value = key.into();
    Ok(())
}
