//! `tools/list`, and what a call needs to know from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};

use super::SendStatus;
use super::connection::Connection;
use super::error::{Error, classify_before_call};
use super::headers::HeaderParams;

const MAX_PAGES: usize = 1_000;

/// For each tool, how to call it or why it cannot be called.
#[derive(Default)]
pub(super) struct ToolIndex(HashMap<String, Result<CallOptions, String>>);

pub(super) struct CallOptions {
    pub(super) header_params: HeaderParams,
    /// Whether to ask for a task, which outlives a lost connection where a plain call does not.
    pub(super) task: bool,
}

impl CallOptions {
    pub(super) fn of<'a>(
        tool: &str,
        tool_index: Option<&'a ToolIndex>,
    ) -> Result<Option<&'a Self>, Fault> {
        let entry = tool_index.and_then(|tool_index| tool_index.0.get(tool));
        let options = entry.map(Result::as_ref).transpose();
        options.map_err(|problem| Fault::new(Cause::Unusable, problem))
    }
}

impl Connection {
    pub(super) fn sends_param_headers(&self) -> bool {
        self.is_stateless() && self.transport.is_http()
    }

    /// Every tool that can be called.
    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, Fault> {
        let mut tools = self.fetch_tool_pages().await?;
        let tool_index = self.index_tools(&tools);
        tools.retain(|tool| {
            let name = tool["name"].as_str().unwrap_or_default();
            let problem = CallOptions::of(name, Some(&tool_index)).err();
            problem
                .map(|problem| self.context().warn(&problem.message))
                .is_none()
        });
        *self.tool_index.lock().await = Some(Arc::new(tool_index));
        Ok(tools)
    }

    /// The index, if calls need it. Tools are listed once, and again if the index is `stale`.
    pub(super) async fn tool_index(
        &self,
        stale: Option<&Arc<ToolIndex>>,
        send_status: &mut SendStatus<'_>,
    ) -> Result<Option<Arc<ToolIndex>>, Fault> {
        if !self.sends_param_headers() && !self.negotiated.supports_tasks {
            return Ok(None);
        }
        let mut known = match self.tool_index.try_lock() {
            Some(known) => known,
            None => {
                send_status.report_waiting();
                self.tool_index.lock().await
            }
        };
        known.take_if(|known| stale.is_some_and(|stale| Arc::ptr_eq(known, stale)));
        if known.is_none() {
            send_status.report_waiting();
            let tool_index = match self.fetch_tool_pages().await.map_err(classify_before_call) {
                Ok(tools) => self.index_tools(&tools),
                // A server that will never list its tools may still run them.
                Err(fault) if fault.cause == Cause::Unusable => ToolIndex::default(),
                Err(mut fault) => {
                    fault.message.insert_str(0, "while listing its tools, ");
                    return Err(fault);
                }
            };
            *known = Some(Arc::new(tool_index));
        }
        Ok(known.clone())
    }

    fn index_tools(&self, tools: &[Value]) -> ToolIndex {
        let entry = |tool: &Value| {
            let name = tool["name"].as_str()?;
            let header_params = if self.sends_param_headers() {
                HeaderParams::read(&tool["inputSchema"])
            } else {
                Ok(HeaderParams::default())
            };
            let support = tool["execution"]["taskSupport"].as_str();
            let task =
                self.negotiated.supports_tasks && matches!(support, Some("optional" | "required"));
            let options = header_params
                .map(|header_params| CallOptions {
                    header_params,
                    task,
                })
                .map_err(|problem| {
                    format!(
                        "the tool `{name}` cannot be called until the server is mended: {problem}"
                    )
                });
            Some((name.to_owned(), options))
        };
        ToolIndex(tools.iter().filter_map(entry).collect())
    }

    async fn fetch_tool_pages(&self) -> Result<Vec<Value>, Error> {
        let mut tools = Vec::new();
        let mut cursors = HashSet::new();
        let mut params = json!({});
        while cursors.len() < MAX_PAGES {
            let mut page = self.request("tools/list", params).await?;
            let Some(Value::Array(listed)) = page.get_mut("tools") else {
                let message = "its answer to tools/list has no list of tools; check its URL";
                return Err(Error::new(Cause::Protocol, message));
            };
            tools.append(listed);
            let cursor = &page["nextCursor"];
            if cursor.is_null() {
                return Ok(tools);
            }
            if !cursors.insert(cursor.to_string()) {
                let message = "its list of tools never ends: it gave the same cursor twice";
                return Err(Error::new(Cause::Protocol, message));
            }
            params = json!({"cursor": cursor});
        }
        let message = format!("its list of tools passed the limit of {MAX_PAGES} pages");
        Err(Error::new(Cause::Failed, message))
    }
}
