//! The scripted servers during one run: what they answer, and what they have seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{Cause, Fault, Reply, Request, ToolCall};
use stepgraph_schema::closest;

use crate::SimError;
use crate::folder::Folder;
use crate::script::{Answer, DEFAULT_SIZE, Places, Response, Script};
use crate::turn::{Transfer, Turn};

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

#[derive(Debug)]
pub(crate) struct Servers<'a> {
    script: &'a Script,
    tools: BTreeMap<&'a str, Places>,
    tasks: Places,
    resources: Places,
    downloads: Places,
    saves: Places,
    folder: Folder,
    pub(crate) traffic: Traffic,
    /// The first request that could not be answered. It makes the run's outcome meaningless.
    pub(crate) problem: Option<SimError>,
}

impl<'a> Servers<'a> {
    pub(crate) fn new(script: &'a Script) -> Self {
        Self {
            script,
            tools: BTreeMap::new(),
            tasks: Places::default(),
            resources: Places::default(),
            downloads: Places::default(),
            saves: Places::default(),
            folder: Folder::default(),
            traffic: Traffic::default(),
            problem: None,
        }
    }

    pub(crate) fn respond(&mut self, request: &Request) -> Turn {
        self.traffic.requests += 1;
        let problem = if self.traffic.requests > MAX_REQUESTS {
            SimError::Endless
        } else if let Some(turn) = self.scripted(request) {
            return turn;
        } else {
            self.unscripted(request)
        };
        self.problem.get_or_insert(problem);
        Turn::fault(Fault::new(Cause::Unusable, "the script has no reply"))
    }

    /// Quotes no argument, since one may be secret.
    fn unscripted(&self, request: &Request) -> SimError {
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
            Request::Resource { uri, .. } => {
                (format!("the resource `{}`", address(uri)), "resources")
            }
            Request::Save(_) => ("a save".into(), "saves"),
            _ => ("a download".into(), "downloads"),
        };
        let list = list.into();
        SimError::Unscripted { request, list }
    }

    fn scripted(&mut self, request: &Request) -> Option<Turn> {
        let script = self.script;
        let built;
        let (arguments, replies, places) = match request {
            Request::Call(call) => {
                self.traffic.count(call);
                let (name, replies) = script.tools.get_key_value(&*call.tool)?;
                let places = self.tools.entry(name).or_default();
                (&*call.arguments, replies, places)
            }
            Request::Task { id, .. } => {
                built = json!({"id": id});
                (&built, &script.tasks, &mut self.tasks)
            }
            Request::Resource { uri, .. } => {
                built = json!({"uri": uri});
                (&built, &script.resources, &mut self.resources)
            }
            Request::Download(download) => {
                self.traffic.downloads += 1;
                built = json!({"url": download.url, "address": address(&download.url)});
                (&built, &script.downloads, &mut self.downloads)
            }
            Request::Save(_) => (&Value::Null, &script.saves, &mut self.saves),
            _ => return None,
        };
        match replies.take(arguments, places) {
            Some(response) => self.play(response, request, arguments),
            None => self.file(request, DEFAULT_SIZE, None, Duration::ZERO),
        }
    }

    /// Gives nothing if the response is of the wrong sort for the request.
    fn play(&mut self, response: &Response, request: &Request, arguments: &Value) -> Option<Turn> {
        let local = matches!(request, Request::Download(_) | Request::Save(_));
        let mut turn = match &response.answer {
            Answer::Reply(reply) if !local => Turn::reply(reply.clone()),
            Answer::Echo(body) if !local => Turn::reply(body.reply(arguments)),
            Answer::File { size, name } => {
                return self.file(request, *size, name.as_deref(), response.delay);
            }
            Answer::Cut { at } if local => Turn::cut(*at),
            Answer::Fault(fault) => Turn::fault(fault.clone()),
            Answer::Hang => Turn::hang(),
            Answer::Reply(_) | Answer::Echo(_) | Answer::Cut { .. } => return None,
        };
        turn.delay = response.delay;
        Some(turn)
    }

    fn file(
        &mut self,
        request: &Request,
        size: u64,
        name: Option<&str>,
        delay: Duration,
    ) -> Option<Turn> {
        let mut turn = match request {
            Request::Download(download) => {
                let path = self
                    .folder
                    .place(&download.target, name, Some(&download.url));
                Turn {
                    transfer: Some(Transfer {
                        received: size,
                        total: Some(size),
                    }),
                    ..Turn::reply(Reply::file(path, size))
                }
            }
            Request::Save(save) => {
                let path = self.folder.place(&save.target, None, None);
                Turn::reply(Reply::file(path, save.bytes.len() as u64))
            }
            _ => return None,
        };
        turn.delay = delay;
        Some(turn)
    }
}

/// A URL without its query, which often holds a signature.
pub(crate) fn address(url: &str) -> &str {
    url.split_once('?').map_or(url, |(address, _)| address)
}
