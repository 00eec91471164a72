//! JSON-RPC 2.0 framing, shared by the MCP client and the CLI's MCP server.
//!
//! Parsing only sorts messages into kinds. Each side decides which irregular ones it accepts.

use std::io;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use smol::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use stepgraph_engine::{LargeResult, parse_server_json};

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const SERVER_ERROR: i64 = -32000;
// MCP's own codes.
pub const RESOURCE_NOT_FOUND: i64 = -32002;
pub const HEADER_MISMATCH: i64 = -32020;
pub const MISSING_CAPABILITY: i64 = -32021;
pub const UNSUPPORTED_VERSION: i64 = -32022;
pub const URL_ELICITATION_REQUIRED: i64 = -32042;

#[derive(Debug, PartialEq)]
pub enum Message {
    Request {
        /// Any value, null included.
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    Response {
        id: Value,
        outcome: Result<RpcResult, ResponseError>,
    },
}

/// The `result` of a response.
#[derive(Debug, PartialEq)]
pub enum RpcResult {
    Parsed(Value),
    Large(LargeResult),
}

impl RpcResult {
    pub(crate) fn into_value(self) -> Value {
        match self {
            Self::Parsed(result) => result,
            Self::Large(result) => result.to_value(),
        }
    }
}

/// Why a response has no result.
#[derive(Debug, PartialEq)]
pub enum ResponseError {
    Rpc(RpcError),
    /// The JSON parser's error for its `result` or `error`.
    Unreadable(String),
    /// The message has no method, result or error.
    Missing,
}

/// The `error` of a response.
#[derive(Clone, Debug, PartialEq)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl RpcError {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: Value::Null,
        }
    }

    /// Accepts any value: some servers send a bare string, or no code.
    pub(crate) fn from_json(error: &Value) -> Self {
        let text = error["message"].as_str().or(error.as_str());
        Self {
            code: error["code"].as_i64().unwrap_or(INTERNAL_ERROR),
            message: text.map_or_else(|| error.to_string(), str::to_owned),
            data: error["data"].clone(),
        }
    }
}

/// The content of one line, event or body.
#[derive(Debug)]
pub struct Frame {
    pub is_batch: bool,
    pub entries: Vec<Entry>,
}

#[derive(Debug)]
pub struct Entry {
    /// Whether the message has the `jsonrpc` member.
    pub has_version: bool,
    pub message: Message,
}

/// Fails if `text` is not JSON, apart from the lapses that [`parse_server_json`] accepts.
pub fn parse(text: &str) -> serde_json::Result<Frame> {
    parse_strictly(text).or_else(|error| {
        let repaired = parse_server_json(text).map_err(|_| error)?;
        parse_strictly(&repaired.to_string())
    })
}

fn parse_strictly(text: &str) -> serde_json::Result<Frame> {
    let is_batch = text.trim_start().starts_with('[');
    let entries = if is_batch {
        let items: Vec<&RawValue> = serde_json::from_str(text)?;
        let entries = items.into_iter().map(|item| parse_entry(item.get()));
        entries.collect::<Result<_, _>>()?
    } else {
        vec![parse_entry(text)?]
    };
    Ok(Frame { is_batch, entries })
}

fn parse_entry(text: &str) -> serde_json::Result<Entry> {
    let members = if text.trim_start().starts_with('{') {
        serde_json::from_str(text)?
    } else {
        serde_json::from_str(text).map(|IgnoredAny| Members::default())?
    };
    Ok(Entry {
        has_version: members.jsonrpc.is_some(),
        message: members.into_message(),
    })
}

/// The payloads stay raw at first, so that a response whose payload cannot be read keeps its id.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Members<'a> {
    jsonrpc: Option<IgnoredAny>,
    #[serde(deserialize_with = "some_even_if_null")]
    id: Option<Value>,
    method: Value,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "some_even_if_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn some_even_if_null<'de, D, T>(member: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    T::deserialize(member).map(Some)
}

impl Members<'_> {
    fn into_message(self) -> Message {
        let read = |raw: &RawValue| {
            parse_server_json(raw.get()).map_err(|e| ResponseError::Unreadable(e.to_string()))
        };
        let outcome = match (self.error, self.result, self.method) {
            (Some(error), ..) => {
                read(error).and_then(|error| Err(ResponseError::Rpc(RpcError::from_json(&error))))
            }
            (None, Some(result), _) => match LargeResult::from_json(result.get()) {
                Some(large) => Ok(RpcResult::Large(large)),
                None => read(result).map(RpcResult::Parsed),
            },
            (None, None, Value::String(method)) => {
                let params = self.params.and_then(|raw| read(raw).ok());
                let params = params.unwrap_or_default();
                return match self.id {
                    Some(id) => Message::Request { id, method, params },
                    None => Message::Notification { method, params },
                };
            }
            (None, None, _) => Err(ResponseError::Missing),
        };
        let id = self.id.unwrap_or_default();
        Message::Response { id, outcome }
    }
}

/// Gives text, since building a `Value` would copy `params`, which may be large.
pub(crate) fn request(id: u64, method: &'static str, params: &Value) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}

pub fn notification(method: &str, params: Option<Value>) -> Value {
    let mut message = json!({"jsonrpc": "2.0", "method": method});
    if let Some(params) = params {
        message["params"] = params;
    }
    message
}

pub fn response(id: Option<&Value>, outcome: Result<Value, RpcError>) -> Value {
    let mut message = json!({"jsonrpc": "2.0"});
    if let Some(id) = id {
        message["id"] = id.clone();
    }
    match outcome {
        Ok(result) => message["result"] = result,
        Err(error) => {
            message["error"] = json!({"code": error.code, "message": error.message});
            if !error.data.is_null() {
                message["error"]["data"] = error.data;
            }
        }
    }
    message
}

/// What [`read_line`] found.
#[derive(Debug, PartialEq)]
pub enum Line {
    Complete(Vec<u8>),
    /// The input ended before the line did.
    Unterminated(Vec<u8>),
    /// The line has passed the limit. The rest of it is still unread.
    TooLong,
}

/// Reads a line of at most `limit` bytes, not counting its line feed. `None` ends the input.
pub async fn read_line(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    let mut limited = input.take(limit as u64 + 1);
    limited.read_until(b'\n', &mut line).await?;
    Ok(match line.last() {
        None => None,
        Some(b'\n') => Some(Line::Complete(line)),
        Some(_) if line.len() > limit => Some(Line::TooLong),
        Some(_) => Some(Line::Unterminated(line)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_be_exactly_as_long_as_the_limit() {
        let mut input = &b"abc\nabcde\nab"[..];
        let next = || smol::block_on(read_line(&mut input, 3)).unwrap();
        let expected = [
            Line::Complete(b"abc\n".into()),
            Line::TooLong,
            Line::Complete(b"e\n".into()),
            Line::Unterminated(b"ab".into()),
        ];
        assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), expected);
    }
}
