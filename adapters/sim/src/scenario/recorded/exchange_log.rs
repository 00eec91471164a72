//! The requests of a recorded run and their answers, written as a scenario's replies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{
    AttemptId, Cause, Download, Fault, FileName, Notice, Reply, Request, StepId, ToolCall, Update,
    call_value,
};

use crate::scenario::replies::CAUSES;
use crate::servers::without_query;
use crate::timeline::seconds;

/// How tools' results are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// As `content` or `text`, which is easier to read and edit.
    Short,
    /// As `raw`, for a pipeline that reads other parts of the result.
    Exact,
}

#[derive(Debug)]
struct Exchange {
    step: StepId,
    request: Request,
    sent: Duration,
    /// Without one, no answer came.
    outcome: Option<Result<Reply, Fault>>,
    latency: Duration,
    received: u64,
}

#[derive(Debug, Default)]
pub(super) struct ExchangeLog {
    exchanges: Vec<Exchange>,
    open: BTreeMap<AttemptId, usize>,
}

impl ExchangeLog {
    pub(super) fn record(&mut self, at: Duration, notice: &Notice) {
        match notice {
            Notice::Sent {
                attempt, request, ..
            } => {
                self.open.insert(*attempt, self.exchanges.len());
                self.exchanges.push(Exchange {
                    step: attempt.step(),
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

    /// The calls of each tool, with the steps that made them.
    pub(super) fn calls(&self) -> BTreeMap<&str, Vec<(StepId, &ToolCall)>> {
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

    /// The fields `tools`, `tasks`, `resources`, `downloads` and `saves`, where there are replies.
    pub(super) fn replies(&self, style: Style) -> Value {
        let calls = self.calls();
        let distinguishing = calls
            .iter()
            .map(|(tool, calls)| (*tool, distinguishing_arguments(calls)));
        let distinguishing: BTreeMap<_, _> = distinguishing.collect();
        // One list for each filter, so that an item's equal polls are adjacent and can be merged.
        let mut lists = BTreeMap::<_, Vec<RepeatedReply>>::new();
        for exchange in &self.exchanges {
            let mut reply = exchange.reply(style);
            let (field, key) = match &exchange.request {
                Request::Call(call) => {
                    for name in distinguishing.get(&*call.tool).into_iter().flatten() {
                        if let Some(argument) = call.arguments.get(name) {
                            reply["args"][name] = argument.clone();
                        }
                    }
                    ("tools", Some(&*call.tool))
                }
                Request::Task { id, .. } => ("tasks", Some(&**id)),
                Request::Resource { uri, .. } => ("resources", Some(&**uri)),
                Request::Download(download) => {
                    reply["url"] = without_query(&download.url).into();
                    ("downloads", None)
                }
                _ => ("saves", None),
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

impl Exchange {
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
            (Some(Err(fault)), _) if fault.cause == Cause::Lost && self.received > 0 => {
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
    if !inferred || name == target.file_name(None, Some(&download.url)) {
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
