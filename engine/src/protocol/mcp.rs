//! What an MCP result or a JSON-RPC error means.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Map, Value};
use stepgraph_schema::model::{MAX_DEPTH, Tool};

use super::{CALL_KEYS, CHECK_THE_SERVER};
use crate::eval::{
    LazyJson, ReplyPart, Scope, deeper_than, excerpt, parse_json, split_content, starts_like_json,
};
use crate::nodes::failure;
use crate::rules::Rules;
use crate::{Failure, FailureKind, ToolCall};

pub(super) const CHECK_THE_CALL: &str = "Check the step's tool and arguments.";

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;

pub(super) fn request<'a>(scope: &Scope<'a>, tool: &'a Tool) -> Result<ToolCall, Box<Failure>> {
    let arguments = scope.optional(&tool.args)?;
    let arguments = arguments.map_or_else(|| Map::new().into(), Cow::into_owned);
    let cause = if !arguments.is_object() {
        let shown = arguments.to_string();
        format!(
            "`args` must give an object, and gives {}",
            excerpt(&shown, 200)
        )
    } else if deeper_than(&arguments, MAX_DEPTH) {
        format!("`args` are nested deeper than the limit of {MAX_DEPTH}")
    } else {
        return Ok(ToolCall {
            server: tool.server.clone(),
            tool: tool.name.clone(),
            arguments: arguments.into(),
            repeatable: false,
        });
    };
    Err(failure(FailureKind::Failed, cause))
}

/// What templates see of a `tools/call` result: `{content, text, raw}`.
pub(crate) fn call_value(raw: &Value, rules: &Rules) -> Value {
    let text = text_of_result(raw);
    let content = match (&raw["content"], raw.get("structuredContent")) {
        (own @ Value::Object(_), _) => own.clone(),
        (_, Some(structured)) if !structured.is_null() => structured.clone(),
        _ => json_in_blocks(raw, rules).unwrap_or_else(|| Value::String(text.clone())),
    };
    let values = [content, Value::String(text), raw.clone()];
    let fields = CALL_KEYS.map(String::from).into_iter().zip(values);
    Value::Object(fields.collect::<Map<_, _>>())
}

pub(super) fn text_of_result(raw: &Value) -> String {
    let texts: Vec<&str> = blocks(raw)
        .iter()
        .filter_map(|block| block["text"].as_str())
        .collect();
    raw["content"]
        .as_str()
        .map_or_else(|| texts.join("\n"), str::to_owned)
}

/// The value of a result whose content is one large block of text, which stays unparsed.
pub(super) fn large_call_value(result: &Arc<Value>) -> Option<LazyJson> {
    if blocks(result).len() != 1 || !result["structuredContent"].is_null() {
        return None;
    }
    let text = ReplyPart::new(result, "/content/0/text");
    let content = split_content(&text)?;
    // With a `structuredContent` of null, a lone `result` counts as a wrapper.
    if result.get("structuredContent").is_some()
        && matches!(content, LazyJson::Object(_))
        && content.field("result").is_some()
    {
        return None;
    }
    let raw = result.as_object()?.iter().map(|(key, field)| match &**key {
        "content" => (key, LazyJson::Shared(ReplyPart::new(result, "/content"))),
        _ => (key, field.clone().into()),
    });
    let values = [content, LazyJson::Shared(text), LazyJson::object(raw)];
    Some(LazyJson::object(CALL_KEYS.into_iter().zip(values)))
}

/// Whether the tool reported an error in the call's value.
pub(crate) fn is_error(value: &Value) -> bool {
    value["raw"]["isError"] == true
}

/// What a call's `content` stands for, if it is not that value itself.
///
/// The Python SDKs wrap whatever is not an object in `structuredContent: {"result": …}`, while
/// the text blocks hold the bare value. Text that version 1 could not parse is read here too.
pub(crate) fn unwrapped_content<'a>(value: &'a Value, rules: &Rules) -> Option<Cow<'a, Value>> {
    let (content, raw) = (value.get("content")?, value.get("raw")?);
    let inner = match content {
        _ if !rules.unwraps_results => return None,
        Value::String(_) => content,
        Value::Object(fields) if fields.len() == 1 && raw.get("structuredContent").is_some() => {
            fields.get("result")?
        }
        _ => return None,
    };
    match inner {
        Value::String(text) if starts_like_json(text) => {
            Some(parse_json(text, rules).map_or(Cow::Borrowed(inner), Cow::Owned))
        }
        Value::Object(_) | Value::Array(_) => {
            let is_bare = |text: Value| text != *content;
            json_in_blocks(raw, rules)
                .is_none_or(is_bare)
                .then_some(Cow::Borrowed(inner))
        }
        _ => None,
    }
}

/// The class and the advice for a JSON-RPC error.
pub(super) fn rpc_failure(code: i64) -> (FailureKind, &'static str) {
    match code {
        PARSE_ERROR | INVALID_REQUEST => (FailureKind::Server, CHECK_THE_SERVER),
        METHOD_NOT_FOUND => (
            FailureKind::Server,
            "The server lacks the method, or its tool asked for roots or sampling, which stepgraph does not offer.",
        ),
        _ => (FailureKind::Failed, CHECK_THE_CALL),
    }
}

pub(super) fn blocks(raw: &Value) -> &[Value] {
    raw["content"].as_array().map_or(&[], Vec::as_slice)
}

fn json_in_blocks(raw: &Value, rules: &Rules) -> Option<Value> {
    let mut parsed: Vec<Value> = blocks(raw)
        .iter()
        .filter_map(|block| {
            block["text"]
                .as_str()
                .or_else(|| block["resource"]["text"].as_str())
        })
        .filter(|text| starts_like_json(text))
        .filter_map(|text| parse_json(text, rules).ok())
        .collect();
    if parsed.len() > 1 {
        Some(Value::Array(parsed))
    } else {
        parsed.pop()
    }
}
