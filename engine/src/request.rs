//! What the machine asks of a transport, and what it gets back.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::protocol::http::join_path;
use crate::{Checksum, HttpCall, LargeResult};

/// One thing for a transport to try, once.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Request {
    /// `tools/call`. Answered with [`Reply::Result`] or [`Reply::Task`].
    Call(ToolCall),
    /// A plain HTTP request. Answered with an [`HttpResponse`](crate::HttpResponse).
    Http(Arc<HttpCall>),
    /// One poll of an MCP task. Answered with [`Reply::Task`] while it works, then with the
    /// [`Reply::Result`] of the call that started it.
    #[non_exhaustive]
    Task {
        /// The server's name.
        server: Arc<str>,
        /// The task's id.
        id: String,
        /// The last [`Task::session`] of this task.
        session: Option<String>,
    },
    /// `tasks/cancel`. Answered with any [`Reply::Result`] once the server has agreed.
    #[non_exhaustive]
    CancelTask {
        /// The server's name.
        server: Arc<str>,
        /// The task's id.
        id: String,
        /// The last [`Task::session`] of this task.
        session: Option<String>,
    },
    /// `resources/read`. Answered with [`Reply::Result`].
    #[non_exhaustive]
    Resource {
        /// The server's name.
        server: Arc<str>,
        /// The resource to read.
        uri: String,
    },
    /// Answered with [`Reply::File`].
    Download(Box<Download>),
    /// Answered with [`Reply::File`].
    Save(Box<Save>),
}

/// A call of an MCP tool.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The server's name.
    pub server: Arc<str>,
    /// The tool's name.
    pub tool: Arc<str>,
    /// A JSON object.
    pub arguments: Arc<Value>,
    /// Running it twice does no harm. Any other call must not take a connection that may be
    /// closing, since a lost reply leaves it in doubt.
    pub repeatable: bool,
}

/// A GET whose body goes to a file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Download {
    /// An http or https URL, to be sent as it is. With a `server` it may be a path in that API.
    pub url: String,
    /// The API that the step belongs to. See [`full_url`](Self::full_url).
    pub server: Option<Arc<str>>,
    /// The credentials of `server` go with it, if the URL is at one of the API's origins.
    pub sends_credentials: bool,
    /// A file with another digest must not reach the output. Fail with [`Cause::Failed`](crate::Cause).
    pub checksum: Option<Checksum>,
    /// For the URL's own origin only.
    pub headers: Vec<(String, String)>,
    /// Where the body goes.
    pub target: Target,
    /// The last [`Update::Validator`](crate::Update::Validator) of this step, for `If-Range`.
    pub validator: Option<String>,
}

impl Download {
    /// Where to fetch it, given the URL of its API.
    pub fn full_url(&self, api_url: &str) -> String {
        join_path(api_url, &self.url)
    }
}

/// Bytes that go to a file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Save {
    /// The whole content.
    pub bytes: Arc<[u8]>,
    /// Where it goes.
    pub target: Target,
}

/// Where a file goes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The output flag's value: a file, or a directory if it is one or ends in `/`.
    pub output: String,
    /// The file's name if `output` is a directory.
    pub name: FileName,
    /// The for-each item. With one, `output` is a directory and an inferred name starts with it.
    pub item: Option<usize>,
    /// Letters, digits and `-`. The same for every attempt of this step, resumed ones included,
    /// and for no other step or run, so it can name a partial file.
    pub key: String,
    /// How many steps of the run asked for this same `output` before.
    pub(crate) rank: u64,
    /// In a batch, what the name starts with: the row's key.
    pub(crate) prefix: Option<String>,
}

/// A name inside a directory. [`Target::file_name`] cuts it to one safe file name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileName {
    /// The user's choice, which replaces an existing file.
    Chosen(String),
    /// A server had a say in it, or another step has the name. It gets a number if it is taken.
    Supplied(String),
    /// From `Content-Disposition`, else the URL, else this. It gets a number if it is taken.
    Inferred(String),
}

/// What an attempt brought.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Reply {
    /// The untouched `result` of the MCP request, or an [`HttpResponse`](crate::HttpResponse).
    Result(Arc<Value>),
    /// A tool's result that is left unparsed, in place of a [`Result`](Self::Result). Only a
    /// [low-memory](crate::Machine::low_memory) run gets one from stepgraph's own transport.
    LargeResult(LargeResult),
    /// The call goes on as an MCP task.
    Task(Task),
    /// The file is whole and in its place.
    #[non_exhaustive]
    File {
        /// Where it is, starting with [`Target::output`].
        path: String,
        /// Its length in bytes.
        size: u64,
    },
}

/// An MCP task that has not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// The server's id for it.
    pub id: String,
    /// Its `statusMessage`, else its `status`.
    pub status: String,
    /// How long the server wants between polls.
    pub interval: Option<Duration>,
    /// The session that the task is bound to, in a form of the transport's choosing. It is kept
    /// in the journal and given back with each [`Request::Task`].
    pub session: Option<String>,
}

impl Reply {
    /// The `result` of an MCP request.
    pub fn result(result: Value) -> Self {
        Self::Result(Arc::new(result))
    }

    /// A task that has not ended.
    pub fn task(
        id: impl Into<String>,
        status: impl Into<String>,
        interval: Option<Duration>,
    ) -> Self {
        Self::Task(Task {
            id: id.into(),
            status: status.into(),
            interval,
            session: None,
        })
    }

    /// A finished file.
    pub fn file(path: impl Into<String>, size: u64) -> Self {
        Self::File {
            path: path.into(),
            size,
        }
    }
}

impl Request {
    /// Header values are credentials, and for the transport alone.
    pub(crate) fn blank_headers(&mut self) {
        let headers = match self {
            Self::Download(download) => &mut download.headers,
            Self::Http(call) => &mut Arc::make_mut(call).headers,
            _ => return,
        };
        headers.iter_mut().for_each(|(_, value)| value.clear());
    }
}

// Only the machine makes requests. These let an adapter be tested without one.
#[doc(hidden)]
impl Request {
    pub fn call(server: &str, tool: &str, arguments: Value) -> Self {
        Self::Call(ToolCall {
            server: server.into(),
            tool: tool.into(),
            arguments: Arc::new(arguments),
            repeatable: false,
        })
    }

    pub fn task(server: &str, id: &str) -> Self {
        Self::Task {
            server: server.into(),
            id: id.into(),
            session: None,
        }
    }

    pub fn resource(server: &str, uri: &str) -> Self {
        Self::Resource {
            server: server.into(),
            uri: uri.into(),
        }
    }

    pub fn download(
        url: String,
        headers: Vec<(String, String)>,
        target: Target,
        validator: Option<String>,
    ) -> Self {
        Self::Download(Box::new(Download {
            url,
            server: None,
            sends_credentials: false,
            checksum: None,
            headers,
            target,
            validator,
        }))
    }

    pub fn save(bytes: Arc<[u8]>, target: Target) -> Self {
        Self::Save(Box::new(Save { bytes, target }))
    }
}

#[doc(hidden)]
impl Target {
    pub fn new(output: String, name: FileName, item: Option<usize>, key: String) -> Self {
        Self {
            output,
            name,
            item,
            key,
            rank: 0,
            prefix: None,
        }
    }
}
