//! The requests of a recorded run and their answers, written as a scenario's replies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{
    AttemptId, Cause, Download, Fault, FileName, Notice, Reply, Request, StepId, ToolCall, Update,
    call_value,
};

use stepgraph_schema::Command;

use super::credentials::Credentials;
use super::http_reply::{headers_read_by, response_json};
use crate::request_source::{RequestSource, Role};
use crate::scenario::replies::CAUSES;
use crate::script::{API_URL, KEY};
use crate::servers::{replace_text, without_query};
use crate::timeline::seconds;

/// How results are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// As `content` or `text`, which is easier to read and edit.
    Short,
    /// The same, with the URLs of HTTP responses, which relative links need.
    WithUrls,
    /// As `raw` or as the text that came, for a pipeline that reads other parts of the result.
    Exact,
}

#[derive(Debug)]
struct Exchange<'a> {
    step: StepId,
    source: Option<RequestSource<'a>>,
    request: Request,
    sent: Duration,
    /// Without one, no answer came.
    outcome: Option<Result<Reply, Fault>>,
    latency: Duration,
    received: u64,
}

#[derive(Debug)]
pub(super) struct ExchangeLog<'a> {
    command: &'a Command,
    exchanges: Vec<Exchange<'a>>,
    open: BTreeMap<AttemptId, usize>,
}

impl<'a> ExchangeLog<'a> {
    pub(super) fn new(command: &'a Command) -> Self {
        Self {
            command,
            exchanges: Vec::new(),
            open: BTreeMap::new(),
        }
    }

    pub(super) fn record(&mut self, at: Duration, notice: &Notice) {
        match notice {
            Notice::Sent {
                attempt, request, ..
            } => {
                self.open.insert(*attempt, self.exchanges.len());
                self.exchanges.push(Exchange {
                    step: attempt.step(),
                    source: RequestSource::of(self.command.pipeline(), attempt.step(), request),
                    request: request.clone(),
                    sent: at,
                    outcome: None,
                    latency: Duration::ZERO,
                    received: 0,
                });
            }
            Notice::Progress {
                attempt,
                update: Update::Bytes { received, .. },
                ..
            } => {
                let index = self.open.get(attempt);
                if let Some(exchange) = index.and_then(|index| self.exchanges.get_mut(*index)) {
                    exchange.received = *received;
                }
            }
            Notice::Settled {
                attempt, outcome, ..
            } => {
                let index = self.open.remove(attempt);
                if let Some(exchange) = index.and_then(|index| self.exchanges.get_mut(index)) {
                    exchange.outcome = Some(outcome.clone());
                    exchange.latency = at.saturating_sub(exchange.sent);
                }
            }
            _ => {}
        }
    }

    /// When the run began to cancel its jobs, if it did.
    pub(super) fn first_cancel(&self) -> Option<Duration> {
        let cancels = |exchange: &&Exchange<'_>| {
            matches!(exchange.request, Request::CancelTask { .. })
                || exchange
                    .source
                    .is_some_and(|source| source.role == Role::Cancel)
        };
        self.exchanges
            .iter()
            .find(cancels)
            .map(|exchange| exchange.sent)
    }

    pub(super) fn has_http_calls(&self) -> bool {
        self.exchanges
            .iter()
            .any(|exchange| matches!(exchange.request, Request::Http(_)))
    }

    /// What the responses to HTTP calls hold that may be a credential.
    pub(super) fn credentials(&self) -> Credentials {
        let mut credentials = Credentials::default();
        for exchange in &self.exchanges {
            if let (Request::Http(call), Some(Ok(Reply::Result(response)))) =
                (&exchange.request, &exchange.outcome)
            {
                credentials.add_response(call, response);
            }
        }
        credentials
    }

    /// How often each tool and each HTTP call was made.
    pub(super) fn call_counts(&self) -> BTreeMap<String, u64> {
        let (mut counts, shared_ids) = (BTreeMap::new(), self.shared_ids());
        for exchange in &self.exchanges {
            let name = match (&exchange.request, exchange.source) {
                (Request::Call(call), _) => call.tool.to_string(),
                (Request::Http(_), Some(source)) => name_of(&source, &shared_ids),
                _ => continue,
            };
            *counts.entry(name).or_default() += 1;
        }
        counts
    }

    /// The ids that HTTP calls in different for-each steps have in common.
    fn shared_ids(&self) -> BTreeSet<String> {
        let mut seen = BTreeSet::new();
        let ids =
            RequestSource::http_calls(self.command.pipeline()).filter_map(|call| call.id_name());
        ids.filter(|id| !seen.insert(id.clone())).collect()
    }

    /// The calls of each tool, with the steps that made them.
    fn tool_calls(&self) -> BTreeMap<&str, Vec<(StepId, &ToolCall)>> {
        let mut calls = BTreeMap::<_, Vec<_>>::new();
        for exchange in &self.exchanges {
            if let Request::Call(call) = &exchange.request {
                calls
                    .entry(&*call.tool)
                    .or_default()
                    .push((exchange.step, call));
            }
        }
        calls
    }

    /// The scenario's fields that hold replies, where there are any.
    pub(super) fn replies(&self, style: Style, credentials: &Credentials) -> Value {
        let (read_headers, shared_ids) = (headers_read_by(self.command), self.shared_ids());
        let mut keys = BTreeMap::new();
        let calls = self.tool_calls();
        let distinguishing = calls
            .iter()
            .map(|(tool, calls)| (*tool, distinguishing_arguments(calls)));
        let distinguishing: BTreeMap<_, _> = distinguishing.collect();
        // One list for each filter, so that an item's equal polls are adjacent and can be merged.
        let mut lists = BTreeMap::<_, Vec<RepeatedReply>>::new();
        for exchange in &self.exchanges {
            let mut reply = match (&exchange.request, &exchange.outcome) {
                (Request::Http(_), Some(Ok(Reply::Result(response)))) => {
                    response_json(response, style, &read_headers, credentials)
                }
                _ => exchange.reply(style),
            };
            let sent_key = exchange
                .source
                .and_then(|source| source.key_in(&exchange.request));
            keys.extend(sent_key.map(|key| (exchange.step, key)));
            if let Some(key) = keys.get(&exchange.step) {
                replace_text(&mut reply, key, KEY);
            }
            let (field, key) = match &exchange.request {
                Request::Call(call) => {
                    for name in distinguishing.get(&*call.tool).into_iter().flatten() {
                        if let Some(argument) = call.arguments.get(name) {
                            reply["args"][name] = argument.clone();
                        }
                    }
                    ("tools", Some(call.tool.to_string()))
                }
                // An item sends one request at a time, so its number is all the filter it needs.
                Request::Http(_) if let Some(source) = exchange.source => {
                    if let Some(item) = exchange.step.item().filter(|_| source.is_in_for_each()) {
                        reply["args"]["item"] = item.into();
                    }
                    ("requests", Some(name_of(&source, &shared_ids)))
                }
                Request::Task { id, .. } => ("tasks", Some(id.clone())),
                Request::Resource { uri, .. } => ("resources", Some(uri.clone())),
                Request::Download(download) => {
                    reply["url"] = without_query(&download.url).into();
                    ("downloads", None)
                }
                Request::Save(_) => ("saves", None),
                _ => continue,
            };
            let filter = reply.get("args").or(reply.get("url")).map(Value::to_string);
            RepeatedReply::push(
                lists.entry((field, key, filter)).or_default(),
                reply,
                exchange.latency,
            );
        }
        let mut fields = json!({});
        for ((field, key, _), replies) in lists {
            let list = match key {
                Some(key) => &mut fields[field][key],
                None => &mut fields[field],
            };
            let replies = replies.into_iter().map(RepeatedReply::into_json);
            match list {
                Value::Array(earlier) => earlier.extend(replies),
                _ => *list = replies.collect(),
            }
        }
        fields
    }
}

fn name_of(source: &RequestSource<'_>, shared_ids: &BTreeSet<String>) -> String {
    let id = source.id_name().filter(|id| !shared_ids.contains(id));
    id.unwrap_or_else(|| source.index_name())
}

/// The arguments that tell a tool's calls apart, if several steps or items make them. Their order
/// in a real run is chance, so the replies cannot go by it.
fn distinguishing_arguments<'a>(calls: &[(StepId, &'a ToolCall)]) -> BTreeSet<&'a str> {
    let Some((step, first)) = calls.first() else {
        return BTreeSet::new();
    };
    if calls.iter().all(|(other, _)| other == step) {
        return BTreeSet::new();
    }
    let objects = calls
        .iter()
        .filter_map(|(_, call)| call.arguments.as_object());
    let mut names: BTreeSet<&str> = objects.flat_map(Map::keys).map(String::as_str).collect();
    names.retain(|name| {
        let mut values = calls.iter().map(|(_, call)| call.arguments.get(name));
        values.any(|value| value != first.arguments.get(name))
    });
    names
}

/// Equal replies in a row.
struct RepeatedReply {
    reply: Value,
    times: u32,
    latency: Duration,
}

impl RepeatedReply {
    fn push(list: &mut Vec<Self>, reply: Value, latency: Duration) {
        match list.last_mut() {
            Some(last) if last.reply == reply && last.times < u32::MAX => {
                last.times += 1;
                last.latency = last.latency.saturating_add(latency);
            }
            _ => list.push(Self {
                reply,
                times: 1,
                latency,
            }),
        }
    }

    fn into_json(mut self) -> Value {
        if self.times > 1 {
            self.reply["times"] = self.times.into();
        }
        let mean = seconds(self.latency / self.times);
        if mean > 0.0 {
            self.reply["afterSec"] = mean.into();
        }
        self.reply
    }
}

impl Exchange<'_> {
    fn reply(&self, style: Style) -> Value {
        match (&self.outcome, &self.request) {
            (Some(Ok(Reply::Result(raw))), Request::Resource { .. }) => json!({"raw": raw}),
            (Some(Ok(Reply::Result(raw))), _) => result_json(raw, style),
            (Some(Ok(Reply::Task(task))), _) => {
                let mut json = json!({"id": task.id, "message": task.status});
                if let Some(interval) = task.interval {
                    json["intervalSec"] = seconds(interval).into();
                }
                json!({"task": json})
            }
            (Some(Ok(Reply::File { path, size, .. })), request) => {
                let mut json = json!({"size": size});
                if let Request::Download(download) = request
                    && let Some(name) = offered_name(download, path)
                {
                    json["filename"] = name.into();
                }
                json
            }
            (Some(Err(fault)), Request::Download(_))
                if fault.cause == Cause::Lost && self.received > 0 =>
            {
                json!({"cutAt": self.received})
            }
            (Some(Err(fault)), _) => fault_json(fault),
            _ => json!({"hang": true}),
        }
    }
}

fn result_json(raw: &Value, style: Style) -> Value {
    let blocks = raw.get("content").and_then(Value::as_array);
    let only_text = blocks.is_none_or(|blocks| blocks.iter().all(|block| block["type"] == "text"));
    if style == Style::Exact || !only_text {
        return json!({"raw": raw});
    }
    let mut json = match call_value(raw)["content"].take() {
        Value::String(text) => json!({"text": text}),
        content => json!({"content": content}),
    };
    if raw["isError"] == true {
        json["isError"] = true.into();
    }
    json
}

/// The file's name, unless the URL alone would have given it.
fn offered_name<'a>(download: &Download, path: &'a str) -> Option<&'a str> {
    let (target, name) = (&download.target, path.rsplit('/').next()?);
    let inferred = path != target.output && matches!(target.name, FileName::Inferred(_));
    if !inferred || name == target.file_name(None, Some(&download.full_url(API_URL))) {
        return None;
    }
    let index = target.item.map(|item| format!("{item}-"));
    name.strip_prefix(&index.unwrap_or_default())
}

fn fault_json(fault: &Fault) -> Value {
    let mut json = match fault.cause {
        Cause::Http(status) => json!({"http": status}),
        Cause::Rpc(code) => json!({"rpcError": code}),
        Cause::NotSent => json!({"noConnection": true}),
        cause => match CAUSES.iter().find(|(_, known)| *known == cause) {
            Some((name, _)) => json!({"fault": name}),
            None => json!({"drop": true}),
        },
    };
    json["message"] = fault.message.as_str().into();
    if let (Cause::Http(_), Some(wait)) = (fault.cause, fault.retry_after) {
        json["retryAfterSec"] = seconds(wait).into();
    }
    json
}
