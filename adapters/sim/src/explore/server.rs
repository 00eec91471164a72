//! The simulated server of a faulted run: what it answers, and whether it starts a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stepgraph_engine::{AttemptId, Cause, Reply, Request, StepId};

use super::baseline::{Baseline, request_strings};
use super::declarations::{Declarations, in_same_item};
use super::links::Links;
use crate::playback::Playback;
use crate::script::default_fault;
use crate::servers::ScriptedServers;

/// One request as the server saw it, and its response.
#[derive(Clone, Debug)]
pub(super) struct Exchange {
    pub(super) attempt: AttemptId,
    /// The step whose request this is. A step may repeat an earlier step's, to get a fresh value.
    pub(super) owner: StepId,
    /// The request as text. Equal requests have equal keys.
    pub(super) key: String,
    pub(super) playback: Playback,
    pub(super) origin: Origin,
    /// The server carried the request out, whatever the client gets to hear.
    pub(super) ran: bool,
    /// The submits whose job ids or links the request quotes.
    pub(super) quoted_jobs: Vec<StepId>,
}

/// Where a response comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The reply with which the step got done in the baseline.
    Final,
    /// Any other response of the script, such as "still running" or "the job failed".
    Script,
    /// An injected fault, or a link that one has made expire.
    Injected,
}

impl Exchange {
    pub(super) fn step(&self) -> StepId {
        self.attempt.step()
    }

    pub(super) fn is_own(&self) -> bool {
        self.owner == self.step()
    }
}

/// Whether the server can fail in this way once it has started the work. It rejects a bad or
/// unwanted request beforehand, with a 4xx. Every other error can come from the tool at any point,
/// or from a proxy that has already passed the request on.
pub(super) fn can_follow_start(cause: Cause) -> bool {
    match cause {
        Cause::NotSent | Cause::Unusable | Cause::Auth => false,
        Cause::Http(status) => PROXY_ERRORS.contains(&status) || !(400..=431).contains(&status),
        _ => true,
    }
}

/// Statuses other than 500, 502, 503 and 504 that proxies give for a request that they passed on.
pub(super) const PROXY_ERRORS: [u16; 9] = [408, 424, 444, 460, 499, 501, 520, 524, 599];

/// How far a step has come through the responses to one request.
#[derive(Debug, Default)]
struct Cursor {
    next: usize,
    /// Taken from the script and not delivered yet.
    pending: Option<Playback>,
}

#[derive(Debug)]
pub(super) struct Server<'a> {
    baseline: &'a Baseline,
    declared: Declarations<'a>,
    /// Answers what the baseline has no response for.
    pub(super) script: ScriptedServers<'a>,
    pub(super) links: Links,
    cursors: BTreeMap<(StepId, String), Cursor>,
    /// For each key, the steps that own such a request.
    owners: BTreeMap<String, BTreeSet<StepId>>,
}

impl<'a> Server<'a> {
    pub(super) fn new(
        baseline: &'a Baseline,
        declared: Declarations<'a>,
        script: ScriptedServers<'a>,
    ) -> Self {
        Self {
            baseline,
            declared,
            script,
            links: Links::default(),
            cursors: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }

    /// The same request gets the same response until [`advance`](Self::advance) is called.
    pub(super) fn respond(&mut self, attempt: AttemptId, request: &Request) -> Exchange {
        let (step, key) = (attempt.step(), self.links.original(&key(request)));
        let owner = self.find_owner(step, request, &key);
        self.owners.entry(key.clone()).or_default().insert(owner);
        let expiry = match request {
            Request::Download(download) => self.links.expiry(&download.url),
            _ => None,
        };
        let (mut playback, origin) = match expiry {
            Some(cause) => (Playback::fault(default_fault(cause)), Origin::Injected),
            None => self.next_response(step, owner, &key, request),
        };
        if let Some(Ok(Reply::Result(result))) = &mut playback.outcome
            && self.links.any_expired()
        {
            self.links.refresh(Arc::make_mut(result));
        }
        let ran = !matches!(&playback.outcome, Some(Err(fault)) if !can_follow_start(fault.cause));
        let quoted = request_strings(request);
        let quoted = quoted.iter().map(|text| self.links.original(text));
        let mut quoted_jobs = Vec::new();
        quoted.for_each(|text| quoted_jobs.extend(self.baseline.jobs_with_handle(&text)));
        Exchange {
            quoted_jobs,
            attempt,
            owner,
            key,
            playback,
            origin,
            ran,
        }
    }

    /// Moves on to the next response, since no fault has replaced this one.
    pub(super) fn advance(&mut self, exchange: &Exchange) {
        let cursor = (exchange.step(), exchange.key.clone());
        let cursor = self.cursors.entry(cursor).or_default();
        cursor.next += 1;
        cursor.pending = None;
    }

    fn find_owner(&self, step: StepId, request: &Request, key: &str) -> StepId {
        let declared = self.declared.call(step);
        let is_own = match request {
            Request::Call(call) => declared.is_some_and(|own| own.label() == &*call.tool),
            Request::Task { .. } => declared.is_some(),
            _ => true,
        };
        let Some(owners) = self.owners.get(key).filter(|_| !is_own) else {
            return step;
        };
        let likeliest = owners.iter().copied().max_by_key(|owner| {
            let is_source = self.baseline.has_quoted(step, *owner);
            (is_source, in_same_item(step, *owner))
        });
        likeliest.unwrap_or(step)
    }

    /// A job that got done in the baseline stays done. Otherwise the script goes on.
    fn next_response(
        &mut self,
        step: StepId,
        owner: StepId,
        key: &str,
        request: &Request,
    ) -> (Playback, Origin) {
        let baseline = self.baseline;
        let cursor = self.cursors.entry((step, key.into())).or_default();
        let recorded = baseline.responses(step, key);
        let last_of = |step| {
            let last = baseline.responses(step, key).last();
            last.filter(|_| baseline.is_done(step))
        };
        let has_ended = cursor.next + 1 >= recorded.len();
        let last = last_of(step).or_else(|| last_of(owner).filter(|_| recorded.is_empty()));
        match (last.filter(|_| has_ended), recorded.get(cursor.next)) {
            (Some(last), _) if matches!(last.outcome, Some(Ok(_))) => (last.clone(), Origin::Final),
            (Some(response), _) | (None, Some(response)) => (response.clone(), Origin::Script),
            (None, None) => {
                let next = || self.script.respond(step, request);
                (
                    cursor.pending.get_or_insert_with(next).clone(),
                    Origin::Script,
                )
            }
        }
    }
}

fn key(request: &Request) -> String {
    match request {
        Request::Call(call) => format!("call {} {} {}", call.server, call.tool, call.arguments),
        Request::Task { id, .. } => format!("task {id}"),
        Request::Resource { uri, .. } => format!("resource {uri}"),
        Request::Download(download) => format!("download {}", download.url),
        Request::Save(save) => format!("save {}", String::from_utf8_lossy(&save.bytes)),
        other => format!("{other:?}"),
    }
}
