//! An MCP client for tools.
//!
//! A [`Client`] stands for one server. When a request first needs it, `detect` opens an
//! `McpTransport` (stdio, Streamable HTTP or HTTP+SSE) and negotiates a `Protocol`. Together they
//! are a `Connection`, on which calls are made. Each transport has a `Dispatcher` that matches
//! replies to requests.
//!
//! Every request is tried once, and its fault must report correctly whether it may have run.

mod client;
mod connection;
mod context;
mod detect;
mod dispatcher;
mod elicit;
mod error;
mod handshake;
mod headers;
mod incoming;
mod protocol;
mod sse;
mod tasks;
mod tools;
mod transport;

use serde_json::Value;
use stepgraph_engine::{Progress, Update};

pub(crate) use client::Client;
pub(crate) use elicit::ElicitHandler;
pub use elicit::{Answer, Elicitation};

/// A server's tools.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolList {
    /// Each as the server describes it, with its `name` and `inputSchema`.
    pub tools: Vec<Value>,
    /// What the user should know, such as why a tool was left out.
    pub warnings: Vec<String>,
}

/// Tells the machine while a request is waiting to be sent, and so cannot have run. The default
/// reports nothing.
#[derive(Default)]
struct SendStatus<'a> {
    progress: Option<&'a Progress>,
    is_waiting: bool,
}

impl<'a> SendStatus<'a> {
    fn new(progress: Option<&'a Progress>) -> Self {
        Self {
            progress,
            is_waiting: false,
        }
    }

    fn report_waiting(&mut self) {
        self.report_change(true, Update::Connecting);
    }

    fn report_sending(&mut self) {
        self.report_change(false, Update::Sending);
    }

    fn report_change(&mut self, is_waiting: bool, update: Update) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting
            && let Some(progress) = self.progress
        {
            progress.report(update);
        }
    }
}
