//! What simulated servers answer.

mod http;
mod interpolate;
mod replies;
mod response;

use std::collections::BTreeMap;

use crate::throttle::Throttle;
pub(crate) use http::{API_URL, Head};
pub(crate) use interpolate::{KEY, Variables};
pub(crate) use replies::{Cursors, Pick, Replies};
pub use response::Response;
pub(crate) use response::{Answer, Body, DEFAULT_SIZE, default_fault, tool_result};

/// The responses of every simulated server.
///
/// Requests take the responses of a list in order, and the last one repeats. Responses with the
/// same [`for_arg`](Response::for_arg) filters form a list of their own.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub(crate) tools: BTreeMap<String, Replies>,
    pub(crate) requests: BTreeMap<String, Replies>,
    pub(crate) tasks: Replies,
    pub(crate) resources: Replies,
    pub(crate) downloads: Replies,
    pub(crate) saves: Replies,
    pub(crate) throttle: Option<Throttle>,
}

impl Script {
    /// A script in which no call is answered, and downloads and saves succeed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds responses to calls of the tool `name`.
    #[must_use]
    pub fn tool(mut self, name: &str, responses: impl IntoIterator<Item = Response>) -> Self {
        self.tools.entry(name.into()).or_default().extend(responses);
        self
    }

    /// Adds responses to the HTTP calls of `step`, which is its `id` or its index. Its lookup is
    /// `STEP.lookup`, and its cancel call `STEP.cancel`.
    ///
    /// Their arguments are [`HttpCall::to_json`](stepgraph_engine::HttpCall::to_json), and `item`
    /// in a for-each. [`Response::for_arg`] takes a dotted path in those.
    #[must_use]
    pub fn request(mut self, step: &str, responses: impl IntoIterator<Item = Response>) -> Self {
        let replies = self.requests.entry(step.into());
        replies
            .or_insert_with(Replies::with_paths)
            .extend(responses);
        self
    }

    /// Adds responses to polls of the MCP task `id`, or of each task if that is `"*"`.
    #[must_use]
    pub fn task(mut self, id: &str, responses: impl IntoIterator<Item = Response>) -> Self {
        let responses = responses.into_iter();
        self.tasks.extend(responses.map(|r| r.for_arg("id", id)));
        self
    }

    /// Adds responses to reads of the resource `uri`, or of each resource if that is `"*"`.
    #[must_use]
    pub fn resource(mut self, uri: &str, responses: impl IntoIterator<Item = Response>) -> Self {
        let responses = responses.into_iter();
        self.resources
            .extend(responses.map(|r| r.for_arg("uri", uri)));
        self
    }

    /// Adds responses to the GETs of downloads.
    #[must_use]
    pub fn downloads(mut self, responses: impl IntoIterator<Item = Response>) -> Self {
        self.downloads.extend(responses);
        self
    }

    /// Adds responses to the writes of `save` steps: [`Response::file`] or a fault.
    #[must_use]
    pub fn saves(mut self, responses: impl IntoIterator<Item = Response>) -> Self {
        self.saves.extend(responses);
        self
    }
}
