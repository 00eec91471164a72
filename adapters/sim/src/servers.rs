//! The scripted servers during one run: what they answer, and what they have seen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stepgraph_engine::{BodyPart, Cause, Fault, Reply, Request, StepId, ToolCall};
use stepgraph_schema::closest;
use stepgraph_schema::model::Pipeline;

use crate::SimError;
use crate::explore::may_have_run;
use crate::output_folder::OutputFolder;
use crate::playback::{Playback, Transfer};
use crate::request_source::{RequestSource, Role};
use crate::script::{
    API_URL, Answer, Cursors, DEFAULT_SIZE, KEY, Pick, Response, Script, Variables,
};
use crate::throttle::{Usage, is_submit, server_of};

/// Far more than any job needs, and under a minute's work.
pub(crate) const MAX_REQUESTS: u64 = 20_000_000;

/// What the simulated servers were asked.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    calls: BTreeMap<String, Calls>,
    downloads: u64,
    pub(crate) requests: u64,
    /// How many of them passed a limit of the throttle.
    pub(crate) refused: u64,
}

#[derive(Clone, Debug)]
struct Calls {
    count: u64,
    first: Value,
}

impl Traffic {
    /// How often `tool` was called, failed attempts included. An HTTP call goes by its name in
    /// [`Script::request`].
    pub fn calls(&self, tool: &str) -> u64 {
        self.calls.get(tool).map_or(0, |calls| calls.count)
    }

    /// The arguments of the first call of `tool`.
    pub(crate) fn first_arguments(&self, tool: &str) -> Option<&Value> {
        self.calls.get(tool).map(|calls| &calls.first)
    }

    /// The number of GETs.
    pub fn downloads(&self) -> u64 {
        self.downloads
    }

    /// The arguments of the first call are kept with `${key}` in place of `key`.
    fn count(&mut self, name: &str, arguments: &Value, key: Option<&str>) {
        if let Some(calls) = self.calls.get_mut(name) {
            calls.count += 1;
            return;
        }
        let mut first = arguments.clone();
        key.into_iter()
            .for_each(|key| replace_text(&mut first, key, KEY));
        self.calls.insert(name.into(), Calls { count: 1, first });
    }
}

/// How far a run has come in each of a script's lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScriptCursors {
    tools: BTreeMap<Arc<str>, Cursors>,
    requests: BTreeMap<String, Cursors>,
    tasks: Cursors,
    resources: Cursors,
    downloads: Cursors,
    saves: Cursors,
}

/// What the servers remember of one row of a batch.
#[derive(Debug, Default)]
pub(crate) struct ScriptPosition {
    cursors: ScriptCursors,
    keys: BTreeMap<StepId, String>,
    job_ends: BTreeMap<Option<usize>, Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct ScriptedServers<'a> {
    script: &'a Script,
    /// Without it, an HTTP call is known only by the index of the step that sends it.
    pub(crate) pipeline: Option<&'a Pipeline>,
    pub(crate) cursors: ScriptCursors,
    /// The key that each step last sent.
    keys: BTreeMap<StepId, String>,
    /// When the last job ends that each for-each item, or the run itself, has started.
    job_ends: BTreeMap<Option<usize>, Duration>,
    usage: BTreeMap<Arc<str>, Usage>,
    folder: OutputFolder,
    pub(crate) traffic: Traffic,
    /// The first request that could not be answered. It makes the run's outcome meaningless.
    pub(crate) script_error: Option<SimError>,
}

impl<'a> ScriptedServers<'a> {
    pub(crate) fn new(script: &'a Script, pipeline: Option<&'a Pipeline>) -> Self {
        Self {
            script,
            pipeline,
            cursors: ScriptCursors::default(),
            keys: BTreeMap::new(),
            job_ends: BTreeMap::new(),
            usage: BTreeMap::new(),
            folder: OutputFolder::default(),
            traffic: Traffic::default(),
            script_error: None,
        }
    }

    /// Lets `act` answer a row, which goes through the script's lists by itself.
    pub(crate) fn at_position<T>(
        &mut self,
        position: &mut ScriptPosition,
        act: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut swap = |servers: &mut Self| {
            std::mem::swap(&mut servers.cursors, &mut position.cursors);
            std::mem::swap(&mut servers.keys, &mut position.keys);
            std::mem::swap(&mut servers.job_ends, &mut position.job_ends);
        };
        swap(self);
        let result = act(self);
        swap(self);
        result
    }

    /// Like [`respond`](Self::respond), within the limits of the script's throttle.
    pub(crate) fn respond_at(
        &mut self,
        now: Duration,
        step: StepId,
        request: &Request,
    ) -> Playback {
        (self.refuse(now, step, request)).unwrap_or_else(|| self.accept(now, step, request))
    }

    /// The 429 for a request that passes a limit.
    pub(crate) fn refuse(
        &mut self,
        now: Duration,
        step: StepId,
        request: &Request,
    ) -> Option<Playback> {
        let is_endless = self.traffic.requests >= MAX_REQUESTS;
        let throttle = self.script.throttle.as_ref().filter(|_| !is_endless)?;
        let usage = self.usage.entry(server_of(request)?).or_default();
        let refusal = throttle.refuse(usage, now, request)?;
        // It counts as a call, and needs no response from the script.
        let earlier_error = self.script_error.take();
        self.respond_with(step, request, Pick::First);
        self.script_error = earlier_error;
        self.traffic.refused += 1;
        Some(refusal)
    }

    /// Answers a request that is within the limits, and starts its job.
    pub(crate) fn accept(&mut self, now: Duration, step: StepId, request: &Request) -> Playback {
        let Some(throttle) = &self.script.throttle else {
            return self.respond(step, request);
        };
        let is_poll = matches!(request, Request::Task { .. })
            || (self.source(step, request))
                .is_some_and(|source| source.role == Role::Step && source.call.poll.is_some());
        let job_end = self.job_ends.get(&step.item()).or(self.job_ends.get(&None));
        let pick = match job_end.filter(|_| is_poll) {
            Some(end) if now < *end => Pick::First,
            Some(_) => Pick::NextAfterFirst,
            None => Pick::Next,
        };
        let playback = self.respond_with(step, request, pick);
        if let Some(server) = server_of(request).filter(|_| is_submit(request))
            && may_have_run(request, &playback)
            && let Some(end) = throttle.start_job(self.usage.entry(server).or_default(), now)
        {
            self.job_ends.insert(step.item(), end);
        }
        playback
    }

    /// `step` is the one that sends the request.
    pub(crate) fn respond(&mut self, step: StepId, request: &Request) -> Playback {
        self.respond_with(step, request, Pick::Next)
    }

    fn respond_with(&mut self, step: StepId, request: &Request, pick: Pick) -> Playback {
        self.traffic.requests += 1;
        let script_error = if self.traffic.requests > MAX_REQUESTS {
            SimError::Endless
        } else if let Some(playback) = self.find_response(step, request, pick) {
            return playback;
        } else {
            self.unscripted_error(step, request)
        };
        self.script_error.get_or_insert(script_error);
        Playback::fault(Fault::new(Cause::Unusable, "the script has no reply"))
    }

    pub(crate) fn source(&self, step: StepId, request: &Request) -> Option<RequestSource<'a>> {
        RequestSource::of(self.pipeline?, step, request)
    }

    /// The error omits the arguments, since one may be secret.
    fn unscripted_error(&self, step: StepId, request: &Request) -> SimError {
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
            Request::Http(_) => (self.describe_http_call(step, request), "requests"),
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

    fn describe_http_call(&self, step: StepId, request: &Request) -> String {
        let Some(source) = self.source(step, request) else {
            let index = step.index();
            return format!("the HTTP call `{index}` (ids need `ScriptedTransport::command`)");
        };
        let (label, names) = (source.call.label(), source.names());
        let scripted = names
            .iter()
            .find(|name| self.script.requests.contains_key(*name));
        match (scripted, source.id_name()) {
            (Some(name), _) => format!("the arguments of the HTTP call `{name}` ({label})"),
            (None, Some(name)) => format!("the HTTP call `{name}` ({label})"),
            (None, None) => format!(
                "the HTTP call `{}` ({label}), which is named by its index because its step has no `id`",
                source.index_name()
            ),
        }
    }

    fn find_response(&mut self, step: StepId, request: &Request, pick: Pick) -> Option<Playback> {
        let (script, source) = (self.script, self.source(step, request));
        if let Some(key) = source.and_then(|source| source.key_in(request)) {
            self.keys.insert(step, key);
        }
        let key = self.keys.get(&step).cloned();
        let key = key.as_deref();
        let mut built;
        let (arguments, replies, cursors) = match request {
            Request::Call(call) => {
                self.traffic.count(&call.tool, &call.arguments, key);
                let replies = script.tools.get(&*call.tool)?;
                let cursors = self.cursors.tools.entry(call.tool.clone()).or_default();
                (&*call.arguments, replies, cursors)
            }
            Request::Http(call) => {
                built = call.to_json();
                let names = source.map(|source| source.names());
                let names = names.unwrap_or_else(|| vec![step.index().to_string()]);
                for name in &names {
                    self.traffic.count(name, &built, key);
                }
                if let Some(item) = step.item() {
                    built["item"] = item.into();
                }
                let mut names = names.into_iter();
                let (replies, name) =
                    names.find_map(|name| Some((script.requests.get(&name)?, name)))?;
                (
                    &built,
                    replies,
                    self.cursors.requests.entry(name).or_default(),
                )
            }
            Request::Task { id, .. } => {
                built = json!({"id": id});
                (&built, &script.tasks, &mut self.cursors.tasks)
            }
            Request::CancelTask { .. } => return Some(Playback::reply(Reply::result(json!({})))),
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
        match replies.next_response(arguments, cursors, pick) {
            Some(response) => self.build_playback(response, request, Variables { arguments, key }),
            None => self.file_playback(request, DEFAULT_SIZE, None, Duration::ZERO),
        }
    }

    /// `None` if the response is of the wrong kind for the request.
    fn build_playback(
        &mut self,
        response: &Response,
        request: &Request,
        variables: Variables<'_>,
    ) -> Option<Playback> {
        let local = matches!(request, Request::Download(_) | Request::Save(_));
        let http = match request {
            Request::Http(call) => Some(call),
            _ => None,
        };
        let mut playback = match &response.answer {
            _ if let Some(reply) = http.and_then(|call| response.http_reply(call, variables)) => {
                Playback::reply(reply)
            }
            Answer::Body { body, fixed } if !local && http.is_none() => {
                Playback::reply(fixed.clone().unwrap_or_else(|| body.reply(variables)))
            }
            Answer::File { size, name } => {
                return self.file_playback(request, *size, name.as_deref(), response.delay);
            }
            Answer::Cut { at } if local => Playback::cut(*at),
            Answer::Fault(fault) => Playback::fault(fault.clone()),
            Answer::Hang => Playback::hang(),
            Answer::Body { .. } | Answer::Cut { .. } => return None,
        };
        let is_file = |part: &BodyPart| matches!(part, BodyPart::File(_));
        playback.uploads = http.is_some_and(|call| call.body().iter().any(is_file));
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
                let path = self.folder.assign_path(
                    &download.target,
                    name,
                    Some(&download.full_url(API_URL)),
                );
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

/// Replaces `from` in every string of `value`.
pub(crate) fn replace_text(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::String(text) if text.contains(from) => *text = text.replace(from, to),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| replace_text(item, from, to)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace_text(field, from, to)),
        _ => {}
    }
}

/// A URL without its query, which often holds a signature.
pub(crate) fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(address, _)| address)
}
