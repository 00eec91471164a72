//! One scripted answer.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{Cause, Fault, Reply};

use super::http::Head;
use super::interpolate::{self, Variables};

/// The size of a download that the script says nothing about.
pub(crate) const DEFAULT_SIZE: u64 = 1000;

/// What a simulated server does with a request.
///
/// In a result, a header or a task's id, `${args.NAME}` stands for that argument of the call, and
/// `${key}` for the key that the step last sent.
#[derive(Clone, Debug)]
pub struct Response {
    pub(crate) answer: Answer,
    pub(crate) head: Head,
    pub(crate) delay: Duration,
    pub(super) times: u64,
    pub(super) filter: Map<String, Value>,
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Body {
        body: Arc<Body>,
        /// What an MCP server answers, unless that depends on the request.
        fixed: Option<Reply>,
    },
    File {
        size: u64,
        name: Option<String>,
    },
    Cut {
        at: u64,
    },
    Fault(Fault),
    Hang,
}

/// A reply as it is written in a script.
#[derive(Clone, Debug)]
pub(crate) enum Body {
    Content {
        value: Value,
        is_error: bool,
    },
    Raw(Value),
    /// Without an id, it is the task that was asked about.
    Task {
        id: Option<String>,
        status: String,
        interval: Option<Duration>,
    },
}

impl Body {
    /// An MCP server's reply.
    pub(crate) fn reply(&self, variables: Variables<'_>) -> Reply {
        match self {
            Self::Content { value, is_error } => {
                Reply::result(tool_result(interpolate::fill(value, variables), *is_error))
            }
            Self::Raw(value) => Reply::result(interpolate::fill(value, variables)),
            Self::Task {
                id,
                status,
                interval,
            } => {
                let id = id.as_deref().unwrap_or("${args.id}");
                Reply::task(interpolate::fill_text(id, variables), status, *interval)
            }
        }
    }

    fn has_placeholder(&self) -> bool {
        match self {
            Self::Content { value, .. } | Self::Raw(value) => interpolate::has_placeholder(value),
            Self::Task { id, .. } => id.as_deref().is_none_or(interpolate::text_has_placeholder),
        }
    }
}

/// The result of `tools/call` whose `content`, as a template sees it, is `value`.
pub(crate) fn tool_result(value: Value, is_error: bool) -> Value {
    let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
    let mut result = json!({"content": [{"type": "text", "text": text}]});
    if !value.is_string() {
        result["structuredContent"] = value;
    }
    if is_error {
        result["isError"] = true.into();
    }
    result
}

/// A fault with the default message for its cause.
pub(crate) fn default_fault(cause: Cause) -> Fault {
    let message = match cause {
        Cause::Http(status) => format!("HTTP {status}"),
        Cause::Rpc(code) => format!("JSON-RPC error {code}"),
        Cause::Lost => "the connection closed before the reply".into(),
        Cause::NotSent => "connection refused".into(),
        Cause::Auth => "the credentials were refused".into(),
        Cause::File => "the file cannot be written".into(),
        _ => "a scripted fault".into(),
    };
    Fault::new(cause, message)
}

impl Response {
    pub(crate) fn new(answer: Answer) -> Self {
        Self {
            answer,
            head: Head::default(),
            delay: Duration::ZERO,
            times: 1,
            filter: Map::new(),
        }
    }

    pub(crate) fn body(body: Body) -> Self {
        let variables = Variables {
            arguments: &Value::Null,
            key: None,
        };
        Self::new(Answer::Body {
            fixed: (!body.has_placeholder()).then(|| body.reply(variables)),
            body: Arc::new(body),
        })
    }

    /// A tool's result or an HTTP body that holds this JSON, or this text if it is a string.
    pub fn content(value: impl Into<Value>) -> Self {
        Self::body(Body::Content {
            value: value.into(),
            is_error: false,
        })
    }

    /// A tool's result with `isError` set.
    pub fn error(value: impl Into<Value>) -> Self {
        Self::body(Body::Content {
            value: value.into(),
            is_error: true,
        })
    }

    /// The untouched `result` of `tools/call` or `resources/read`.
    pub fn raw(result: Value) -> Self {
        Self::body(Body::Raw(result))
    }

    /// An MCP task that is still working, and how often it wants to be asked.
    pub fn task(id: impl Into<String>, interval: Option<Duration>) -> Self {
        Self::body(Body::Task {
            id: Some(id.into()),
            status: "working".into(),
            interval,
        })
    }

    /// A whole download, with the name that its `Content-Disposition` gives, if any.
    pub fn file(size: u64, name: Option<&str>) -> Self {
        let name = name.map(Into::into);
        Self::new(Answer::File { size, name })
    }

    /// A download that breaks off with `bytes` in the partial file.
    pub fn cut_at(bytes: u64) -> Self {
        Self::new(Answer::Cut { at: bytes })
    }

    /// An HTTP error status, with its `Retry-After`. To an HTTP call it is any status, with no body.
    pub fn http(status: u16, retry_after: Option<Duration>) -> Self {
        Self::fault(default_fault(Cause::Http(status)).retry_after(retry_after))
    }

    /// The request arrives and its reply is lost.
    pub fn dropped() -> Self {
        Self::fault(default_fault(Cause::Lost))
    }

    /// The request never arrives.
    pub fn no_connection() -> Self {
        Self::fault(default_fault(Cause::NotSent))
    }

    /// The request arrives and is never answered.
    pub fn hang() -> Self {
        Self::new(Answer::Hang)
    }

    /// Any other way for an attempt to fail.
    pub fn fault(fault: Fault) -> Self {
        Self::new(Answer::Fault(fault))
    }

    /// Sets the status of a response to an HTTP call, which is otherwise 200.
    #[must_use]
    pub fn status(mut self, status: u16) -> Self {
        self.head.status = Some(status);
        self
    }

    /// Adds a header to a response to an HTTP call.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.head.headers.push((name.into(), value.into()));
        self
    }

    /// Answers this many requests in a row, and at least one.
    #[must_use]
    pub fn times(mut self, times: u64) -> Self {
        self.times = times;
        self
    }

    /// Takes this long. A download or an upload makes progress all the while.
    #[must_use]
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// Serves only calls whose argument `name` is `value`. With `"*"`, each value of the argument
    /// goes through the list on its own.
    #[must_use]
    pub fn for_arg(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.filter.insert(name.into(), value.into());
        self
    }

    /// Serves only downloads of `url`, with any query unless it has one itself. With `"*"`, each
    /// URL goes through the list on its own.
    #[must_use]
    pub fn for_url(self, url: &str) -> Self {
        let whole = url == "*" || url.contains('?');
        self.for_arg(if whole { "url" } else { "address" }, url)
    }
}
