//! The scripted servers during one run: what they answer, and what they have seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, Reply, Request, ToolCall};
use stepgraph_schema::closest;

use crate::SimError;
use crate::output_folder::OutputFolder;
use crate::playback::{Playback, Transfer};
use crate::script::{Answer, Cursors, DEFAULT_SIZE, Response, Script};

/// Far more than any job needs, and under a minute's work.
pub(crate) const MAX_REQUESTS: u64 = 20_000_000;

/// What the simulated servers were asked.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    tools: BTreeMap<Arc<str>, Calls>,
    downloads: u64,
    pub(crate) requests: u64,
}

#[derive(Clone, Debug)]
struct Calls {
    count: u64,
    first: Arc<Value>,
}

impl Traffic {
    /// How often `tool` was called, failed attempts included.
    pub fn calls(&self, tool: &str) -> u64 {
        self.tools.get(tool).map_or(0, |calls| calls.count)
    }

    /// The arguments of the first call of `tool`.
    pub(crate) fn first_arguments(&self, tool: &str) -> Option<&Value> {
        self.tools.get(tool).map(|calls| &*calls.first)
    }

    /// The number of GETs.
    pub fn downloads(&self) -> u64 {
        self.downloads
    }

    fn count(&mut self, call: &ToolCall) {
        if let Some(calls) = self.tools.get_mut(&call.tool) {
            calls.count += 1;
        } else {
            let first = Arc::clone(&call.arguments);
            let calls = Calls { count: 1, first };
            self.tools.insert(Arc::clone(&call.tool), calls);
        }
    }
}

/// How far a run has come in each of a script's lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScriptCursors {
    tools: BTreeMap<Arc<str>, Cursors>,
    tasks: Cursors,
    resources: Cursors,
    downloads: Cursors,
    saves: Cursors,
}

#[derive(Clone, Debug)]
pub(crate) struct ScriptedServers<'a> {
    script: &'a Script,
    pub(crate) cursors: ScriptCursors,
    folder: OutputFolder,
    pub(crate) traffic: Traffic,
    /// The first request that could not be answered. It makes the run's outcome meaningless.
    pub(crate) script_error: Option<SimError>,
}

impl<'a> ScriptedServers<'a> {
    pub(crate) fn new(script: &'a Script) -> Self {
        Self {
            script,
            cursors: ScriptCursors::default(),
            folder: OutputFolder::default(),
            traffic: Traffic::default(),
            script_error: None,
        }
    }

    pub(crate) fn respond(&mut self, request: &Request) -> Playback {
        self.traffic.requests += 1;
        let script_error = if self.traffic.requests > MAX_REQUESTS {
            SimError::Endless
        } else if let Some(playback) = self.find_response(request) {
            return playback;
        } else {
            self.unscripted_error(request)
        };
        self.script_error.get_or_insert(script_error);
        Playback::fault(Fault::new(Cause::Unusable, "the script has no reply"))
    }

    /// The error omits the arguments, since one may be secret.
    fn unscripted_error(&self, request: &Request) -> SimError {
        let (request, list) = match request {
            Request::Call(ToolCall { tool, .. }) => {
                let scripted = self.script.tools.keys().map(String::as_str);
                let request = match closest(tool, scripted) {
                    Some(name) if name == &**tool => format!("the arguments of a call of `{tool}`"),
                    Some(name) => format!("a call of `{tool}` (is `{name}` misspelt?)"),
                    None => format!("a call of `{tool}`"),
                };
                (request, "tools")
            }
            Request::Task { id, .. } => (format!("the task `{id}`"), "tasks"),
            Request::Resource { uri, .. } => (
                format!("the resource `{}`", without_query(uri)),
                "resources",
            ),
            Request::Save(_) => ("a save".into(), "saves"),
            _ => ("a download".into(), "downloads"),
        };
        let list = list.into();
        SimError::Unscripted { request, list }
    }

    fn find_response(&mut self, request: &Request) -> Option<Playback> {
        let script = self.script;
        let built;
        let (arguments, replies, cursors) = match request {
            Request::Call(call) => {
                self.traffic.count(call);
                let replies = script.tools.get(&*call.tool)?;
                let cursors = self.cursors.tools.entry(call.tool.clone()).or_default();
                (&*call.arguments, replies, cursors)
            }
            Request::Task { id, .. } => {
                built = json!({"id": id});
                (&built, &script.tasks, &mut self.cursors.tasks)
            }
            Request::Resource { uri, .. } => {
                built = json!({"uri": uri});
                (&built, &script.resources, &mut self.cursors.resources)
            }
            Request::Download(download) => {
                self.traffic.downloads += 1;
                built = json!({"url": download.url, "address": without_query(&download.url)});
                (&built, &script.downloads, &mut self.cursors.downloads)
            }
            Request::Save(_) => (&Value::Null, &script.saves, &mut self.cursors.saves),
            _ => return None,
        };
        match replies.next_response(arguments, cursors) {
            Some(response) => self.build_playback(response, request, arguments),
            None => self.file_playback(request, DEFAULT_SIZE, None, Duration::ZERO),
        }
    }

    /// `None` if the response is of the wrong kind for the request.
    fn build_playback(
        &mut self,
        response: &Response,
        request: &Request,
        arguments: &Value,
    ) -> Option<Playback> {
        let local = matches!(request, Request::Download(_) | Request::Save(_));
        let mut playback = match &response.answer {
            Answer::Reply(reply) if !local => Playback::reply(reply.clone()),
            Answer::Template(body) if !local => Playback::reply(body.reply(arguments)),
            Answer::File { size, name } => {
                return self.file_playback(request, *size, name.as_deref(), response.delay);
            }
            Answer::Cut { at } if local => Playback::cut(*at),
            Answer::Fault(fault) => Playback::fault(fault.clone()),
            Answer::Hang => Playback::hang(),
            Answer::Reply(_) | Answer::Template(_) | Answer::Cut { .. } => return None,
        };
        playback.delay = response.delay;
        Some(playback)
    }

    fn file_playback(
        &mut self,
        request: &Request,
        size: u64,
        name: Option<&str>,
        delay: Duration,
    ) -> Option<Playback> {
        let mut playback = match request {
            Request::Download(download) => {
                let path = self
                    .folder
                    .assign_path(&download.target, name, Some(&download.url));
                Playback {
                    transfer: Some(Transfer::new(size, Some(size), name)),
                    ..Playback::reply(Reply::file(path, size))
                }
            }
            Request::Save(save) => {
                let path = self.folder.assign_path(&save.target, None, None);
                Playback::reply(Reply::file(path, save.bytes.len() as u64))
            }
            _ => return None,
        };
        playback.delay = delay;
        Some(playback)
    }
}

/// A URL without its query, which often holds a signature.
pub(crate) fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(address, _)| address)
}
