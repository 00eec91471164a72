//! An MCP client for tools.
//!
//! A [`Client`] stands for one server. When a request needs it, `detect` opens a `Link` (stdio,
//! Streamable HTTP or HTTP+SSE) and finds the server's `Dialect`; together they are a
//! `Connection`, on which calls are made. Each link has a `Switchboard` that pairs replies with
//! requests.
//!
//! Every request is tried once, and its fault must say truly whether it may have run.

mod client;
mod connection;
mod detect;
mod elicit;
mod error;
mod greeting;
mod headers;
mod link;
mod peer;
mod revision;
mod rpc;
mod secrets;
mod sse;
mod switchboard;
mod tasks;
mod tools;

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use stepgraph_engine::{Progress, Update};

pub(crate) use client::Client;
pub(crate) use elicit::Hook;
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

/// Tells the machine when a request is held up, and so has surely not run, and when it leaves.
struct Departure<'a> {
    progress: &'a Progress,
    delayed: bool,
}

impl<'a> Departure<'a> {
    fn new(progress: &'a Progress) -> Self {
        Self {
            progress,
            delayed: false,
        }
    }

    fn delay(&mut self) {
        if !std::mem::replace(&mut self.delayed, true) {
            self.progress.report(Update::Connecting);
        }
    }

    fn now(&mut self) -> &'a Progress {
        if std::mem::take(&mut self.delayed) {
            self.progress.report(Update::Sending);
        }
        self.progress
    }
}

/// No state here is left half-changed by a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
