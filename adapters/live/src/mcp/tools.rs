//! `tools/list`, and the little that a call needs to know from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault};

use super::Departure;
use super::connection::Connection;
use super::error::{Error, before_the_call};
use super::headers::Marks;

const MOST_PAGES: usize = 1_000;

/// What each tool wants of a call, or why it cannot be called.
#[derive(Default)]
pub(super) struct Catalogue(HashMap<String, Result<Wants, String>>);

pub(super) struct Wants {
    pub(super) marks: Marks,
    /// Whether to ask for a task, which outlives a lost connection where a plain call does not.
    pub(super) task: bool,
}

impl Wants {
    pub(super) fn of<'a>(
        tool: &str,
        catalogue: Option<&'a Catalogue>,
    ) -> Result<Option<&'a Self>, Fault> {
        let entry = catalogue.and_then(|catalogue| catalogue.0.get(tool));
        let wants = entry.map(Result::as_ref).transpose();
        wants.map_err(|flaw| Fault::new(Cause::Unusable, flaw))
    }
}

impl Connection {
    pub(super) fn mirrors_arguments(&self) -> bool {
        self.is_stateless() && self.link.is_http()
    }

    /// Every tool that can be called.
    pub(super) async fn list_tools(&self) -> Result<Vec<Value>, Fault> {
        let mut tools = self.pages().await?;
        let catalogue = self.study(&tools);
        tools.retain(|tool| {
            let name = tool["name"].as_str().unwrap_or_default();
            let flaw = Wants::of(name, Some(&catalogue)).err();
            flaw.map(|flaw| self.peer().warn(&flaw.message)).is_none()
        });
        *self.catalogue.lock().await = Some(Arc::new(catalogue));
        Ok(tools)
    }

    /// The catalogue if calls depend on it, listed once, and again if it is `stale`.
    pub(super) async fn catalogue(
        &self,
        stale: Option<&Arc<Catalogue>>,
        departure: &mut Departure<'_>,
    ) -> Result<Option<Arc<Catalogue>>, Fault> {
        if !self.mirrors_arguments() && !self.terms.tasks_on_request {
            return Ok(None);
        }
        let mut known = match self.catalogue.try_lock() {
            Some(known) => known,
            None => {
                departure.delay();
                self.catalogue.lock().await
            }
        };
        known.take_if(|known| stale.is_some_and(|stale| Arc::ptr_eq(known, stale)));
        if known.is_none() {
            departure.delay();
            let catalogue = match self.pages().await.map_err(before_the_call) {
                Ok(tools) => self.study(&tools),
                // A server that will never list its tools may still run them.
                Err(fault) if fault.cause == Cause::Unusable => Catalogue::default(),
                Err(mut fault) => {
                    fault.message.insert_str(0, "while listing its tools, ");
                    return Err(fault);
                }
            };
            *known = Some(Arc::new(catalogue));
        }
        Ok(known.clone())
    }

    fn study(&self, tools: &[Value]) -> Catalogue {
        let entry = |tool: &Value| {
            let name = tool["name"].as_str()?;
            let marks = if self.mirrors_arguments() {
                Marks::read(&tool["inputSchema"])
            } else {
                Ok(Marks::default())
            };
            let support = tool["execution"]["taskSupport"].as_str();
            let task =
                self.terms.tasks_on_request && matches!(support, Some("optional" | "required"));
            let wants = marks.map(|marks| Wants { marks, task }).map_err(|flaw| {
                format!("the tool `{name}` cannot be called until the server is mended: {flaw}")
            });
            Some((name.to_owned(), wants))
        };
        Catalogue(tools.iter().filter_map(entry).collect())
    }

    async fn pages(&self) -> Result<Vec<Value>, Error> {
        let mut tools = Vec::new();
        let mut cursors = HashSet::new();
        let mut params = json!({});
        while cursors.len() < MOST_PAGES {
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
        let message = format!("its list of tools passed the limit of {MOST_PAGES} pages");
        Err(Error::new(Cause::Failed, message))
    }
}
