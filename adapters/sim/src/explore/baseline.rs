//! What the server saw and answered in a run without injected faults.
//!
//! A script is a list of replies in the order of one run. Faults change that order, so a faulted
//! run is answered from this record instead, step by step.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stepgraph_engine::{Reply, Request, StepId};

use super::announcements::Announcements;
use super::calls::{content_and_headers, error_of, request_strings, result_strings};
use super::declarations::{Declarations, in_same_item};
use super::keyed_jobs::JobReply;
use super::links::replace_link;
use super::server::{Exchange, Role};
use crate::playback::Playback;

type StepSets = BTreeMap<StepId, BTreeSet<StepId>>;

#[derive(Debug, Default)]
pub(super) struct Baseline {
    /// By step, and then by the request's text.
    responses: BTreeMap<StepId, BTreeMap<String, Vec<Playback>>>,
    /// The jobs of the keyed submits that got done, by step and then by the request's text.
    keyed_jobs: BTreeMap<StepId, BTreeMap<String, JobReply>>,
    /// The command and its flags as text. A value that is in it need not come from a server.
    constants: String,
    /// For each step, the steps whose replies it quoted in a request.
    sources: StepSets,
    /// For each submit, the polls and downloads that collected its job.
    pub(super) collectors: StepSets,
    /// The ids and links that safe calls and downloads quoted, and the submits whose jobs they belong to.
    handles: BTreeMap<String, BTreeSet<StepId>>,
    /// The URLs that were downloaded.
    pub(super) links: BTreeSet<String>,
    pub(super) files: BTreeMap<StepId, String>,
    pub(super) announced: Announcements,
    pub(super) succeeded: bool,
    /// No step was asked twice for its value or failed under `onError: continue`, so what the
    /// steps sent did not depend on timing.
    pub(super) is_comparable: bool,
}

impl Baseline {
    pub(super) fn new(
        exchanges: Vec<(Request, Exchange)>,
        announced: Announcements,
        declared: Declarations<'_>,
        constants: String,
        value_of: impl Fn(StepId) -> Option<Value>,
    ) -> Self {
        let mut own = exchanges.iter().map(|(_, exchange)| exchange);
        let mut baseline = Self {
            constants,
            is_comparable: announced.tolerated.is_empty() && own.all(Exchange::is_own),
            announced,
            ..Self::default()
        };
        baseline.trace_values(&exchanges, declared);
        for (request, exchange) in exchanges {
            // In a faulted run the server answers these from its own list.
            if exchange.role == Role::Lookup {
                continue;
            }
            let step = exchange.step();
            if exchange.role == Role::Submit && declared.is_keyed(step) && baseline.is_done(step) {
                let job = job_reply(&request, &exchange.playback, || value_of(step));
                let jobs = baseline.keyed_jobs.entry(step).or_default();
                jobs.insert(exchange.text.clone(), job);
            }
            if let Request::Download(download) = request {
                baseline.links.insert(download.url);
            }
            let by_text = baseline.responses.entry(exchange.step()).or_default();
            let responses = by_text.entry(exchange.text).or_default();
            responses.push(exchange.playback);
        }
        baseline
    }

    /// Follows job ids and links from the replies that gave them to the requests that quote them.
    fn trace_values(&mut self, exchanges: &[(Request, Exchange)], declared: Declarations<'_>) {
        let mut givers = BTreeMap::<String, BTreeSet<StepId>>::new();
        let mut jobs_of = StepSets::new();
        for (request, exchange) in exchanges {
            let (step, quoted) = (exchange.owner, request_strings(request));
            for text in &quoted {
                let source = givers.get(text).and_then(|all| sole_giver(all, step));
                let Some(source) = source.filter(|_| !self.constants.contains(text)) else {
                    continue;
                };
                self.sources.entry(step).or_default().insert(source);
                let jobs = match declared.is_submit(source) {
                    true => BTreeSet::from([source]),
                    false => jobs_of.get(&source).cloned().unwrap_or_default(),
                };
                if declared.is_poll(step) || matches!(request, Request::Download(_)) {
                    for job in &jobs {
                        self.collectors.entry(*job).or_default().insert(step);
                    }
                }
                if !declared.is_submit(step) {
                    self.handles.entry(text.clone()).or_default().extend(&jobs);
                }
                jobs_of.entry(step).or_default().extend(jobs);
            }
            let result = result_of(&exchange.playback);
            let given = result.map_or_else(BTreeSet::new, |result| result_strings(request, result));
            for text in given.into_iter().filter(|text| !quoted.contains(text)) {
                givers.entry(text).or_default().insert(step);
            }
        }
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = StepId> {
        self.responses.keys().copied()
    }

    pub(super) fn responses(&self, step: StepId, text: &str) -> &[Playback] {
        let responses = self
            .responses
            .get(&step)
            .and_then(|by_text| by_text.get(text));
        responses.map_or(&[], Vec::as_slice)
    }

    pub(super) fn keyed_job(&self, step: StepId, text: &str) -> Option<&JobReply> {
        self.keyed_jobs.get(&step)?.get(text)
    }

    pub(super) fn is_done(&self, step: StepId) -> bool {
        self.announced.done.contains(&step)
    }

    pub(super) fn has_quoted(&self, step: StepId, source: StepId) -> bool {
        let sources = self.sources.get(&step);
        sources.is_some_and(|sources| sources.contains(&source))
    }

    /// The submits whose jobs `text` is an id or a link of.
    pub(super) fn jobs_with_handle(&self, text: &str) -> impl Iterator<Item = StepId> {
        self.handles.get(text).into_iter().flatten().copied()
    }

    /// The steps whose replies led to the requests of `step`, however indirectly.
    pub(super) fn all_sources(&self, step: StepId) -> BTreeSet<StepId> {
        let (mut found, mut open) = (BTreeSet::new(), vec![step]);
        while let Some(step) = open.pop() {
            let sources = self.sources.get(&step).into_iter().flatten();
            open.extend(sources.filter(|source| found.insert(**source)));
        }
        found
    }

    /// Whether a client can get a fresh link in place of `url`. Only calls that are safe to repeat
    /// may have given it, and only in a form that the simulated server can replace.
    pub(super) fn can_renew(&self, url: &str, declared: Declarations<'_>) -> bool {
        let mut is_given = false;
        for (step, by_text) in &self.responses {
            for result in by_text.values().flatten().filter_map(result_of) {
                if result.to_string().contains(url) {
                    let mut replaced = result.clone();
                    replace_link(&mut replaced, url, "");
                    if declared.is_submit(*step) || replaced.to_string().contains(url) {
                        return false;
                    }
                    is_given = true;
                }
            }
        }
        is_given && !self.constants.contains(url)
    }
}

/// If the submit gave no result, a task or a scripted lookup has given the step its `value`.
fn job_reply(
    request: &Request,
    playback: &Playback,
    value: impl FnOnce() -> Option<Value>,
) -> JobReply {
    let error = (playback.outcome.as_ref()).and_then(|outcome| error_of(request, outcome));
    let ([content, headers], url) = match result_of(playback).filter(|_| error.is_none()) {
        Some(result) => (content_and_headers(request, result), result["url"].clone()),
        None => {
            let value = value().unwrap_or_default();
            let raw = &value["raw"];
            (
                [value["content"].clone(), raw["headers"].clone()],
                raw["url"].clone(),
            )
        }
    };
    JobReply {
        playback: playback.clone(),
        content,
        headers,
        url: url.as_str().map(Into::into),
    }
}

fn result_of(playback: &Playback) -> Option<&Value> {
    match &playback.outcome {
        Some(Ok(Reply::Result(result))) => Some(result),
        _ => None,
    }
}

/// A script may give every item the same job id, so a giver in the reader's own item comes first.
fn sole_giver(givers: &BTreeSet<StepId>, reader: StepId) -> Option<StepId> {
    let others = || givers.iter().copied().filter(|giver| *giver != reader);
    let mut nearest: Vec<_> = others()
        .filter(|giver| in_same_item(*giver, reader))
        .collect();
    if nearest.is_empty() {
        nearest.extend(others().take(2));
    }
    nearest.pop().filter(|_| nearest.is_empty())
}
