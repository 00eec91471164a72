//! The requests of a recorded run and their answers, written as a scenario's replies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Map, Value, json};
use stepgraph_engine::{
    AttemptId, Cause, Download, Fault, FileName, Notice, Reply, Request, StepId, ToolCall, Update,
    call_value,
};

use crate::scenario::replies::CAUSES;
use crate::servers::address;
use crate::timeline::seconds;

/// How tools' results are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// As `content` or `text`, which is easier to read and edit.
    Short,
    /// As `raw`, for a pipeline that looks past those.
    Exact,
}

#[derive(Debug)]
struct Exchange {
    step: StepId,
    request: Request,
    sent: Duration,
    /// Without one, no answer came.
    outcome: Option<Result<Reply, Fault>>,
    took: Duration,
    received: u64,
}

#[derive(Debug, Default)]
pub(super) struct Tape {
    exchanges: Vec<Exchange>,
    open: BTreeMap<AttemptId, usize>,
}

impl Tape {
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
                    took: Duration::ZERO,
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
                    exchange.took = at.saturating_sub(exchange.sent);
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
        let telling = calls
            .iter()
            .map(|(tool, calls)| (*tool, telling_arguments(calls)));
        let telling: BTreeMap<_, _> = telling.collect();
        // One list for each filter, so that the polls of items that take turns can be folded.
        let mut lists = BTreeMap::<_, Vec<Folded>>::new();
        for exchange in &self.exchanges {
            let mut reply = exchange.reply(style);
            let (field, key) = match &exchange.request {
                Request::Call(call) => {
                    for name in telling.get(&*call.tool).into_iter().flatten() {
                        if let Some(argument) = call.arguments.get(name) {
                            reply["args"][name] = argument.clone();
                        }
                    }
                    ("tools", Some(&*call.tool))
                }
                Request::Task { id, .. } => ("tasks", Some(&**id)),
                Request::Resource { uri, .. } => ("resources", Some(&**uri)),
                Request::Download(download) => {
                    reply["url"] = address(&download.url).into();
                    ("downloads", None)
                }
                _ => ("saves", None),
            };
            let filter = reply.get("args").or(reply.get("url")).map(Value::to_string);
            Folded::push(
                lists.entry((field, key, filter)).or_default(),
                reply,
                exchange.took,
            );
        }
        let mut fields = json!({});
        for ((field, key, _), replies) in lists {
            let list = match key {
                Some(key) => &mut fields[field][key],
                None => &mut fields[field],
            };
            let replies = replies.into_iter().map(Folded::written);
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
fn telling_arguments<'a>(calls: &[(StepId, &'a ToolCall)]) -> BTreeSet<&'a str> {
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
struct Folded {
    reply: Value,
    times: u32,
    took: Duration,
}

impl Folded {
    fn push(list: &mut Vec<Self>, reply: Value, took: Duration) {
        match list.last_mut() {
            Some(last) if last.reply == reply && last.times < u32::MAX => {
                last.times += 1;
                last.took = last.took.saturating_add(took);
            }
            _ => list.push(Self {
                reply,
                times: 1,
                took,
            }),
        }
    }

    fn written(mut self) -> Value {
        if self.times > 1 {
            self.reply["times"] = self.times.into();
        }
        let mean = seconds(self.took / self.times);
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
            (Some(Ok(Reply::Result(raw))), _) => result(raw, style),
            (Some(Ok(Reply::Task(task))), _) => {
                let mut written = json!({"id": task.id, "message": task.status});
                if let Some(interval) = task.interval {
                    written["intervalSec"] = seconds(interval).into();
                }
                json!({"task": written})
            }
            (Some(Ok(Reply::File { path, size, .. })), request) => {
                let mut written = json!({"size": size});
                if let Request::Download(download) = request
                    && let Some(name) = offered_name(download, path)
                {
                    written["filename"] = name.into();
                }
                written
            }
            (Some(Err(fault)), _) if fault.cause == Cause::Lost && self.received > 0 => {
                json!({"cutAt": self.received})
            }
            (Some(Err(fault)), _) => failure(fault),
            _ => json!({"hang": true}),
        }
    }
}

fn result(raw: &Value, style: Style) -> Value {
    let blocks = raw.get("content").and_then(Value::as_array);
    let only_text = blocks.is_none_or(|blocks| blocks.iter().all(|block| block["type"] == "text"));
    if style == Style::Exact || !only_text {
        return json!({"raw": raw});
    }
    let mut written = match call_value(raw)["content"].take() {
        Value::String(text) => json!({"text": text}),
        content => json!({"content": content}),
    };
    if raw["isError"] == true {
        written["isError"] = true.into();
    }
    written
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

fn failure(fault: &Fault) -> Value {
    let mut written = match fault.cause {
        Cause::Http(status) => json!({"http": status}),
        Cause::Rpc(code) => json!({"rpcError": code}),
        Cause::NotSent => json!({"noConnection": true}),
        cause => match CAUSES.iter().find(|(_, known)| *known == cause) {
            Some((name, _)) => json!({"fault": name}),
            None => json!({"drop": true}),
        },
    };
    written["message"] = fault.message.as_str().into();
    if let (Cause::Http(_), Some(wait)) = (fault.cause, fault.retry_after) {
        written["retryAfterSec"] = seconds(wait).into();
    }
    written
}
