//! What a server offers, independent of the protocol's revision and transport.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use serde_json::{Map, Value, json};
use smol::channel::{Receiver, Sender};
use stepgraph_live::jsonrpc;

/// Progress is dropped rather than queued for a client that is this many messages behind.
const PROGRESS_BACKLOG: usize = 256;
const MAX_TOOL_NAME_LENGTH: usize = 128;

/// The tools and resources of one server.
pub(crate) trait Service {
    /// The `serverInfo` name.
    const NAME: &'static str;
    const HAS_RESOURCES: bool = false;

    /// The entries of `tools/list`, in a stable order.
    fn tools(&self) -> Vec<Value>;

    /// Runs a tool, or gives `None` if there is none of that name.
    async fn call(&self, call: Call) -> Option<ToolResult>;

    /// Whether to declare tasks at all.
    fn has_tasks(&self) -> bool {
        false
    }

    /// Whether a call of `tool` can run as a task.
    fn supports_task(&self, _tool: &str) -> bool {
        false
    }

    /// Starts a tool that [supports it](Self::supports_task) as a task, or refuses the call.
    fn start_task(&self, call: Call) -> Result<Task, Box<ToolResult>> {
        let refusal = format!("`{}` cannot run as a task", call.tool);
        Err(ToolResult::failure(refusal).into())
    }

    /// Does what `request` asks, and gives the task as it is then.
    async fn task(&self, _request: TaskRequest<'_>) -> Result<Task, TaskError> {
        Err(TaskError::Unknown)
    }

    /// The input has ended or a signal has come, so every request must end soon.
    fn stop(&self) {}

    /// The entries of `resources/list`.
    fn resources(&self) -> Vec<Value> {
        Vec::new()
    }

    /// One entry of the `contents` of `resources/read`, or why there is none.
    async fn read(&self, uri: &str) -> Result<Value, String> {
        Err(format!("there is no resource {uri}"))
    }
}

/// `text` as a name that MCP allows. One that is cut ends in a hash of the whole, to stay unique.
pub(crate) fn tool_name(text: &str) -> String {
    let mut name = text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if name.len() > MAX_TOOL_NAME_LENGTH {
        // FNV-1a. std's hasher may change with the compiler, and a tool's name must not.
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        let suffix = format!("_{:08x}", name.bytes().fold(0x811c_9dc5, step));
        name.replace_range(MAX_TOOL_NAME_LENGTH - suffix.len().., &suffix);
    }
    name
}

/// One `tools/call`.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) tool: String,
    pub(crate) arguments: Map<String, Value>,
    pub(crate) progress: Progress,
    /// Closes when the client cancels the call or goes away.
    pub(crate) cancelled: Receiver<()>,
}

/// Tells the client how a call is doing, if it asked to be told.
#[derive(Clone, Debug)]
pub(crate) struct Progress {
    pub(crate) token: Option<Value>,
    pub(crate) outbox: Sender<Value>,
    pub(crate) cancelled: Receiver<()>,
    /// Shared by its clones, since the number must rise.
    pub(crate) count: Arc<AtomicU64>,
}

impl Progress {
    /// Whether the call has been answered or cancelled.
    pub(crate) fn is_closed(&self) -> bool {
        self.cancelled.is_closed()
    }

    pub(crate) fn report(&self, message: &str) {
        let Some(token) = &self.token else { return };
        if self.is_closed() || self.outbox.len() > PROGRESS_BACKLOG {
            return;
        }
        let count = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        let params = json!({"progressToken": token, "progress": count, "message": message});
        let _ = self.outbox.try_send(jsonrpc::notification(
            "notifications/progress",
            Some(params),
        ));
    }
}

/// How a tool's call ended.
#[derive(Debug)]
pub(crate) struct ToolResult {
    pub(crate) text: String,
    /// Further text blocks, after the first.
    pub(crate) notes: Vec<String>,
    pub(crate) structured: Option<Value>,
    /// Resources in the form of `resources/list`.
    pub(crate) links: Vec<Value>,
    pub(crate) is_error: bool,
}

impl ToolResult {
    pub(crate) fn success(value: Value) -> Self {
        Self {
            text: match &value {
                Value::String(text) => text.clone(),
                other => other.to_string(),
            },
            // The handshake revisions allow nothing but an object here.
            structured: value.is_object().then_some(value),
            notes: Vec::new(),
            links: Vec::new(),
            is_error: false,
        }
    }

    pub(crate) fn failure(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            structured: None,
            notes: Vec::new(),
            links: Vec::new(),
            is_error: true,
        }
    }

    /// The result on the wire. Clients that predate `resource_link` get each URI as text.
    pub(crate) fn into_json(self, has_links: bool) -> Value {
        let texts = [self.text].into_iter().chain(self.notes);
        let mut content: Vec<_> = texts
            .map(|text| json!({"type": "text", "text": text}))
            .collect();
        content.extend(self.links.into_iter().map(|mut link| {
            if has_links {
                link["type"] = "resource_link".into();
                link
            } else {
                json!({"type": "text", "text": link["uri"]})
            }
        }));
        let mut result = json!({"content": content, "isError": self.is_error});
        if let Some(structured) = self.structured {
            result["structuredContent"] = structured;
        }
        result
    }
}

/// A call that runs apart from the request that made it.
#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) id: String,
    pub(crate) state: TaskState,
    pub(crate) created: SystemTime,
    pub(crate) updated: SystemTime,
    /// How long it is kept at least, from its creation.
    pub(crate) ttl: Duration,
}

#[derive(Debug)]
pub(crate) enum TaskState {
    /// With its latest progress.
    Working(Option<String>),
    Ended(ToolResult),
    Cancelled(ToolResult),
}

/// One `tasks/*` request.
#[derive(Debug)]
pub(crate) struct TaskRequest<'a> {
    pub(crate) id: &'a str,
    pub(crate) action: TaskAction,
    /// As in a [`Call`].
    pub(crate) cancelled: Receiver<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskAction {
    /// The client learns the state, and not the result.
    GetStatus,
    /// The client also gets the result, if there is one yet.
    GetResult,
    AwaitResult,
    Cancel,
}

#[derive(Debug)]
pub(crate) enum TaskError {
    Unknown,
    /// It is too late to cancel it.
    Ended,
    /// The request failed for this reason. The task itself has not.
    Unavailable(String),
}
