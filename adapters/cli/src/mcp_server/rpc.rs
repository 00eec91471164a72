//! JSON-RPC 2.0 messages, as a server sees them.

use serde_json::{Value, json};

/// One message from the client.
#[derive(Debug)]
pub(super) enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    /// We send no requests, so there is nothing to match it with.
    Response,
    Invalid {
        id: Value,
        error: RpcError,
    },
}

impl Message {
    /// The messages of one line, which holds several if it is a batch.
    pub(super) fn parse_line(line: &[u8]) -> Vec<Self> {
        if line.trim_ascii().is_empty() {
            return Vec::new();
        }
        match serde_json::from_slice(line) {
            Ok(Value::Array(batch)) if !batch.is_empty() => {
                batch.into_iter().map(Self::classify).collect()
            }
            Ok(message) => vec![Self::classify(message)],
            Err(error) => vec![Self::unreadable(format!("the line is not JSON: {error}"))],
        }
    }

    pub(super) fn unreadable(reason: String) -> Self {
        Self::Invalid {
            id: Value::Null,
            error: RpcError::new(-32700, reason),
        }
    }

    fn classify(mut message: Value) -> Self {
        let mut take = |key: &str| message.get_mut(key).map(Value::take);
        let params = take("params").unwrap_or_default();
        let is_response = take("result").or_else(|| take("error")).is_some();
        match (take("id"), take("method")) {
            (Some(id @ (Value::String(_) | Value::Number(_))), Some(Value::String(method))) => {
                Self::Request { id, method, params }
            }
            (None, Some(Value::String(method))) => Self::Notification { method, params },
            (_, None) if is_response => Self::Response,
            (id, _) => Self::Invalid {
                id: id
                    .filter(|id| id.is_string() || id.is_number())
                    .unwrap_or_default(),
                error: RpcError::invalid_request(
                    "a request is an object with a `method` and a string or integer `id`",
                ),
            },
        }
    }
}

/// The `error` of a response.
#[derive(Debug)]
pub(super) struct RpcError {
    code: i32,
    message: String,
    data: Option<Value>,
}

impl RpcError {
    pub(super) fn new(code: i32, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            data: None,
        }
    }

    pub(super) fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(-32600, message)
    }

    pub(super) fn no_such_method(method: &str) -> Self {
        Self::new(-32601, format!("this server has no method `{method}`"))
    }

    pub(super) fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(-32602, message)
    }

    pub(super) fn with_data(mut self, data: Value) -> Self {
        self.data = Some(data);
        self
    }
}

pub(super) fn response(id: &Value, outcome: Result<Value, RpcError>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(failure) => {
            let mut error = json!({"code": failure.code, "message": failure.message});
            if let Some(data) = failure.data {
                error["data"] = data;
            }
            json!({"jsonrpc": "2.0", "id": id, "error": error})
        }
    }
}

pub(super) fn notification(method: &str, params: &Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}
