//! The simulated server of a faulted run: what it answers, and whether it starts a job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stepgraph_engine::{AttemptId, Cause, Reply, Request, StepId};

use super::baseline::Baseline;
use super::calls::{accepts, error_of, error_response, is_call, request_strings};
use super::declarations::{Declarations, in_same_item};
use super::keyed_jobs::KeyedJobs;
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
    pub(super) role: Role,
    /// The request as text, which is the same for requests that differ only in their key.
    pub(super) text: String,
    /// The key that a submit carries.
    pub(super) key: Option<String>,
    /// The server knows the key already, and starts no job.
    pub(super) is_repeat: bool,
    pub(super) playback: Playback,
    pub(super) origin: Origin,
    /// The server carried the request out, whatever the client gets to hear.
    pub(super) ran: bool,
    /// The submits whose job ids or links the request quotes.
    pub(super) quoted_jobs: Vec<StepId>,
}

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It starts a job.
    Submit,
    Lookup,
    Other,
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

/// Whether the server can have started the work that `playback` answers.
pub(crate) fn may_have_run(request: &Request, playback: &Playback) -> bool {
    let error = (playback.outcome.as_ref()).and_then(|outcome| error_of(request, outcome));
    error.is_none_or(can_follow_start)
}

/// An error as the transport reports it. `None` for a status that the step takes as a reply.
pub(super) fn failing(
    request: &Request,
    cause: Cause,
    retry_after: Option<Duration>,
) -> Option<Playback> {
    match (request, cause) {
        (Request::Http(call), Cause::Http(status)) => (!accepts(call, status))
            .then(|| Playback::reply(error_response(call, status, retry_after).into())),
        _ => Some(Playback::fault(
            default_fault(cause).retry_after(retry_after),
        )),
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
    pub(super) keyed_jobs: KeyedJobs,
    /// The script answers the lookups only while the baseline is recorded.
    pub(super) has_scripted_lookups: bool,
    pub(super) had_http_call: bool,
    cursors: BTreeMap<(StepId, String), Cursor>,
    /// For each request's text, the steps that own such a request.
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
            keyed_jobs: KeyedJobs::default(),
            has_scripted_lookups: false,
            had_http_call: false,
            cursors: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }

    /// The same request gets the same response until [`advance`](Self::advance) is called.
    pub(super) fn respond(
        &mut self,
        real_time: Duration,
        attempt: AttemptId,
        request: &Request,
    ) -> Exchange {
        let (step, mut text) = (attempt.step(), self.links.original(&to_text(request)));
        self.had_http_call |= matches!(request, Request::Http(_));
        let owner = self.find_owner(step, request, &text);
        self.owners.entry(text.clone()).or_default().insert(owner);
        let role = self.role(owner, request, &text);
        let key = (role == Role::Submit).then(|| self.declared.key_in(owner, request));
        let key = key.flatten();
        let mut repeat = None;
        if let Some((key, call)) = key.as_ref().zip(self.declared.call(owner)) {
            text = text.replace(key, "KEY");
            repeat = (self.keyed_jobs).answer_repeat(real_time, (owner, key), call, request);
        }
        let is_repeat = repeat.is_some();
        let expiry = match request {
            Request::Download(download) => self.links.expiry(&download.url),
            _ => None,
        };
        let (mut playback, origin) = match (expiry, repeat) {
            (Some(cause), _) => (Playback::fault(default_fault(cause)), Origin::Injected),
            (_, Some(repeat)) => repeat,
            _ if role == Role::Lookup && !self.has_scripted_lookups => {
                self.keyed_jobs.list(real_time, owner, request)
            }
            _ => self.next_response(step, owner, &text, request),
        };
        if let Some(Ok(Reply::Result(result))) = &mut playback.outcome
            && self.links.any_expired()
        {
            self.links.refresh(Arc::make_mut(result));
        }
        // What a script answers to a key before its last reply has started no job.
        let ran = match key {
            Some(_) => origin == Origin::Final,
            None => may_have_run(request, &playback),
        };
        let quoted = request_strings(request);
        let quoted = quoted.iter().map(|text| self.links.original(text));
        let mut quoted_jobs = Vec::new();
        quoted.for_each(|text| quoted_jobs.extend(self.baseline.jobs_with_handle(&text)));
        Exchange {
            quoted_jobs,
            attempt,
            owner,
            role,
            text,
            key,
            is_repeat,
            playback,
            origin,
            ran,
        }
    }

    /// Moves on to the next response, since no fault has replaced this one.
    pub(super) fn advance(&mut self, exchange: &Exchange) {
        let cursor = (exchange.step(), exchange.text.clone());
        let cursor = self.cursors.entry(cursor).or_default();
        cursor.next += 1;
        cursor.pending = None;
    }

    fn role(&self, owner: StepId, request: &Request, text: &str) -> Role {
        let is_submit = is_call(request) && self.declared.is_submit(owner);
        let Some(call) = self.declared.call(owner).filter(|_| is_submit) else {
            return Role::Other;
        };
        let (is_repeatable, is_other_method) = match request {
            Request::Call(sent) => (sent.repeatable, false),
            Request::Http(sent) => {
                let is_own_method = call.http().is_some_and(|own| own.method == sent.method);
                (sent.repeatable, !is_own_method)
            }
            _ => (false, false),
        };
        let is_lookup = || match self.has_scripted_lookups {
            true => self.keyed_jobs.quotes_key(owner, text),
            false => self.baseline.responses(owner, text).is_empty(),
        };
        // The pages after a POST may be fetched by their URLs.
        let is_page = is_other_method
            && (call.paginate.as_ref()).is_some_and(|pages| pages.arg.is_none())
            && (call.lookup.is_none() || !is_lookup());
        match (is_page, is_repeatable && call.lookup.is_some()) {
            (true, _) => Role::Other,
            (_, true) => Role::Lookup,
            _ => Role::Submit,
        }
    }

    fn find_owner(&self, step: StepId, request: &Request, text: &str) -> StepId {
        let declared = self.declared.call(step);
        let is_own = match request {
            Request::Call(_) | Request::Http(_) | Request::Task { .. } => declared.is_some(),
            _ => true,
        };
        let Some(owners) = self.owners.get(text).filter(|_| !is_own) else {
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
        text: &str,
        request: &Request,
    ) -> (Playback, Origin) {
        let baseline = self.baseline;
        let cursor = self.cursors.entry((step, text.into())).or_default();
        let recorded = baseline.responses(step, text);
        let last_of = |step| {
            let last = baseline.responses(step, text).last();
            last.filter(|_| baseline.is_done(step))
        };
        let is_reply = |playback: &Playback| {
            (playback.outcome.as_ref()).is_some_and(|outcome| error_of(request, outcome).is_none())
        };
        let has_ended = cursor.next + 1 >= recorded.len();
        let last = last_of(step).or_else(|| last_of(owner).filter(|_| recorded.is_empty()));
        match (last.filter(|_| has_ended), recorded.get(cursor.next)) {
            // A keyed submit may get done by a lookup, after an error.
            (Some(last), _) if is_reply(last) || baseline.keyed_job(step, text).is_some() => {
                (last.clone(), Origin::Final)
            }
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

fn to_text(request: &Request) -> String {
    match request {
        Request::Call(call) => format!("call {} {} {}", call.server, call.tool, call.arguments),
        Request::Http(call) => format!("http {:?} {}", call.server, call.to_json()),
        Request::Task { id, .. } => format!("task {id}"),
        Request::Resource { uri, .. } => format!("resource {uri}"),
        Request::Download(download) => format!("download {}", download.url),
        Request::Save(save) => format!("save {}", String::from_utf8_lossy(&save.bytes)),
        other => format!("{other:?}"),
    }
}
