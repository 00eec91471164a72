//! Searching a server for the job of a call whose reply was lost.

use serde_json::Value;
use stepgraph_schema::model;

use super::{Context, Next, Node, NodeInput};
use crate::FailureKind;
use crate::eval::{Missing, Scope, excerpt, exists, text_of};
use crate::protocol::{Adopted, content, has_error};
use crate::time::Millis;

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
        let outcome = match cx.run_as(&lookup.step, scope, &mut search.node, input) {
            Ok(Next::Done(reply)) => {
                find_job(scope.with_reply(Some(reply.whole())), lookup, reply.whole())
            }
            Ok(next) => {
                self.search = Some(search);
                return LookupOutcome::Pending(next);
            }
            Err(failure) => Err(SearchError {
                is_transient: matches!(failure.kind, FailureKind::Server | FailureKind::Timeout),
                reason: format!("the lookup failed: {failure}"),
            }),
        };
        match outcome {
            Ok(Some(job)) => LookupOutcome::Found(job),
            Ok(None) if search.is_final => LookupOutcome::NotFound,
            Err(error) if search.is_final || !error.is_transient => {
                LookupOutcome::Inconclusive(error.reason)
            }
            Ok(None) | Err(_) => {
                let moment = (cx.now + INTERVAL).min(self.settled_at).max(cx.now);
                LookupOutcome::Pending(cx.poll_at(moment, "looking for the job".into()))
            }
        }
    }
}

/// Why a search shows neither the job nor that there is none.
struct SearchError {
    reason: String,
    is_transient: bool,
}

impl From<String> for SearchError {
    fn from(reason: String) -> Self {
        Self {
            reason,
            is_transient: false,
        }
    }
}

fn find_job<'a>(
    scope: Scope<'a>,
    lookup: &'a model::Lookup,
    reply: &Value,
) -> Result<Option<Adopted>, SearchError> {
    let (found, missing) = match scope.evaluate(&lookup.found) {
        Ok(found) => (found.into_owned(), None),
        Err(missing) => (Value::Null, Some(missing)),
    };
    let content = match found {
        Value::Array(jobs) if jobs.len() > 1 => {
            return Err(format!("the lookup found {} jobs, not one", jobs.len()).into());
        }
        Value::Array(mut jobs) => jobs.pop().unwrap_or_default(),
        job => job,
    };
    if !exists(&content) {
        return check_empty(scope, reply, missing).map(|()| None);
    }
    let headers = lookup.found_headers.as_ref();
    let headers = headers.map(|template| scope.required(template)).transpose();
    let headers = headers
        .map_err(|missing| format!("the job was found, but in `foundHeaders`, {missing}"))?;
    Ok(Some(Adopted {
        content,
        headers: headers.unwrap_or_default().into_owned(),
        url: reply["raw"]["url"].clone(),
    }))
}

/// Makes sure that a reply in which `found` is `missing` or empty really says that there is no
/// job, since the call may then be sent again. Servers do leave empty lists out.
fn check_empty(
    scope: Scope<'_>,
    reply: &Value,
    missing: Option<Missing<'_>>,
) -> Result<(), SearchError> {
    let content = content(reply, scope.rules);
    let lacks_path = matches!(
        missing,
        Some(Missing::NoSuchPath { .. } | Missing::NoSuchPathIn(_))
    );
    // The step has said that such a status, usually 404, is an answer.
    let is_accepted_error = reply["raw"]["status"]
        .as_u64()
        .is_some_and(|status| status >= 300);
    if let Some(missing @ (Missing::Unset(_) | Missing::NoValue(_) | Missing::NoKey(_))) = missing {
        return Err(format!("in `found`, {missing}").into());
    }
    if is_accepted_error {
        return Ok(());
    }
    let is_prose = lacks_path && content.is_string() && exists(&content);
    if has_error(&content) || is_prose || reply["raw"]["status"] == 202 {
        let shown = excerpt(&text_of(&content), 200).into_owned();
        return Err(SearchError {
            reason: format!("the lookup's reply is not a list of jobs: {shown}"),
            is_transient: true,
        });
    }
    let holds_job = |key| match lacks_path {
        true => has_key_in_list(&content, key, false) || has_key_beside_id(&content, key),
        false => has_key_in_list(&content, key, false),
    };
    if scope.key.is_some_and(holds_job) {
        let why = missing.map_or("it is empty".into(), |missing| missing.to_string());
        return Err(format!("the lookup's reply has the key, but in `found`, {why}").into());
    }
    if let Some(missing) = missing.filter(|_| lacks_path && lists_jobs(&content)) {
        return Err(format!("the lookup's reply lists jobs, but in `found`, {missing}").into());
    }
    let says_more = |name: &&str| content[*name] == true;
    if let Some(name) = ["has_more", "hasMore"].into_iter().find(says_more) {
        return Err(format!("the lookup's reply says `{name}`, so it needs `paginate`").into());
    }
    Ok(())
}

/// Whether `content`, or one of its fields, is a list of objects with ids.
fn lists_jobs(content: &Value) -> bool {
    let fields = content.as_object().into_iter().flat_map(|all| all.values());
    let mut first_items = fields
        .chain([content])
        .filter_map(|list| list[0].as_object());
    first_items.any(|item| item.keys().any(|name| is_id_name(name)))
}

fn is_id_name(name: &str) -> bool {
    name.to_lowercase().ends_with("id")
}

fn has_key_in_list(value: &Value, key: &str, in_list: bool) -> bool {
    match value {
        Value::String(text) => in_list && text == key,
        Value::Array(items) => items.iter().any(|item| has_key_in_list(item, key, true)),
        Value::Object(fields) => {
            (fields.values()).any(|field| has_key_in_list(field, key, in_list))
        }
        _ => false,
    }
}

/// Whether some object holds the key as a job would, and not as an echo of the query.
fn has_key_beside_id(value: &Value, key: &str) -> bool {
    let Value::Object(fields) = value else {
        return false;
    };
    let is_id = |(name, id): (&String, &Value)| is_id_name(name) && id != key;
    (fields.iter().any(is_id) && has_key_in_list(value, key, true))
        || fields.values().any(|field| has_key_beside_id(field, key))
}
