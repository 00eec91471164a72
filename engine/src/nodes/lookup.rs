//! Searching a server for the job of a call whose reply was lost.

use serde_json::Value;
use stepgraph_schema::model;

use super::{Context, Next, Node, NodeInput};
use crate::eval::{Missing, Scope, exists};
use crate::protocol::{Adopted, content};
use crate::time::Millis;
use crate::{Failure, FailureKind};

const INTERVAL: Millis = Millis::seconds(2);

pub(super) struct Lookup {
    /// By then a request that was still on its way has arrived, and its job is in the list.
    settled_at: Millis,
    search: Option<Search>,
}

struct Search {
    node: Box<Node>,
    /// It began after `settled_at`, so its answer holds.
    is_final: bool,
}

pub(super) enum LookupOutcome {
    Pending(Next),
    Found(Adopted),
    /// A search that succeeded after the settling time found nothing.
    NotFound,
    /// Why it cannot be told.
    Inconclusive(String),
}

impl Lookup {
    pub(super) fn new(settled_at: Millis) -> Self {
        Self {
            settled_at,
            search: None,
        }
    }

    pub(super) fn handle(
        &mut self,
        cx: &mut Context<'_>,
        lookup: &model::Lookup,
        key: Option<&str>,
        input: NodeInput,
    ) -> LookupOutcome {
        let begin = || {
            let is_final = cx.now >= self.settled_at;
            Node::new(&lookup.step).map(|node| Search { node, is_final })
        };
        let Some(mut search) = self.search.take().or_else(begin) else {
            return LookupOutcome::Inconclusive("the lookup is not a call".into());
        };
        let scope = Scope { key, ..cx.scope };
        let found = match cx.run_as(&lookup.step, scope, &mut search.node, input) {
            Ok(Next::Done(reply)) => read(scope.with_reply(Some(&reply)), lookup, &reply),
            Ok(next) => {
                self.search = Some(search);
                return LookupOutcome::Pending(next);
            }
            Err(failure) if is_transient(&failure) && !search.is_final => Ok(None),
            Err(failure) => Err(format!("the lookup failed: {failure}")),
        };
        match found {
            Ok(Some(job)) => LookupOutcome::Found(job),
            Ok(None) if search.is_final => LookupOutcome::NotFound,
            Ok(None) => {
                let moment = (cx.now + INTERVAL).min(self.settled_at).max(cx.now);
                LookupOutcome::Pending(cx.poll_at(moment, "looking for the job".into()))
            }
            Err(why) => LookupOutcome::Inconclusive(why),
        }
    }
}

fn is_transient(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::Server | FailureKind::Timeout)
}

fn read<'a>(
    scope: Scope<'a>,
    lookup: &'a model::Lookup,
    reply: &Value,
) -> Result<Option<Adopted>, String> {
    let found = match scope.evaluate(&lookup.found) {
        Ok(found) => found.into_owned(),
        Err(missing @ (Missing::Unset(_) | Missing::NoValue(_))) => {
            return Err(format!("in `found`, {missing}"));
        }
        // Servers leave empty lists out, but a wrong path must not pass for an empty list.
        Err(missing @ (Missing::NoSuchPath { .. } | Missing::Other(_)))
            if scope
                .key
                .is_some_and(|key| lists(&content(reply, scope.rules), key, false)) =>
        {
            return Err(format!(
                "the lookup's reply has the key, but in `found`, {missing}"
            ));
        }
        Err(_) => return Ok(None),
    };
    let content = match found {
        Value::Array(jobs) if jobs.len() > 1 => {
            return Err(format!("the lookup found {} jobs, not one", jobs.len()));
        }
        Value::Array(mut jobs) => jobs.pop().unwrap_or_default(),
        job => job,
    };
    let headers = match lookup.found_headers.as_ref().filter(|_| exists(&content)) {
        Some(template) => scope.required(template).map(|headers| headers.into_owned()),
        None => Ok(Value::Null),
    };
    let headers = headers
        .map_err(|missing| format!("the job was found, but in `foundHeaders`, {missing}"))?;
    Ok(exists(&content).then(|| Adopted {
        content,
        headers,
        url: reply["raw"]["url"].clone(),
    }))
}

/// Whether `key` is a value inside some list.
fn lists(value: &Value, key: &str, in_list: bool) -> bool {
    match value {
        Value::String(text) => in_list && text == key,
        Value::Array(items) => items.iter().any(|item| lists(item, key, true)),
        Value::Object(fields) => fields.values().any(|field| lists(field, key, in_list)),
        _ => false,
    }
}
