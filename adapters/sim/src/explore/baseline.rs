//! What the server saw and answered in a run without injected faults.
//!
//! A script is a list of replies in the order of one run. Faults change that order, so a faulted
//! run is answered from this record instead, step by step.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stepgraph_engine::{Reply, Request, StepId, call_value};

use super::announcements::Announcements;
use super::declarations::{Declarations, in_same_item};
use super::links::replace_link;
use super::server::Exchange;
use crate::playback::Playback;

type StepSets = BTreeMap<StepId, BTreeSet<StepId>>;

#[derive(Debug, Default)]
pub(super) struct Baseline {
    /// By step, and then by the request's key.
    responses: BTreeMap<StepId, BTreeMap<String, Vec<Playback>>>,
    /// The command and its flags as text. A value that is in it need not come from a server.
    constants: String,
    /// For each step, the steps whose replies it quoted in a request.
    sources: StepSets,
    /// For each submit, the polls and downloads that collected its job.
    pub(super) collectors: StepSets,
    /// The ids and links that collectors quoted, and the submits whose jobs they belong to.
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
            if let Request::Download(download) = request {
                baseline.links.insert(download.url);
            }
            let by_key = baseline.responses.entry(exchange.step()).or_default();
            let responses = by_key.entry(exchange.key).or_default();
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
                    self.handles.entry(text.clone()).or_default().extend(&jobs);
                }
                jobs_of.entry(step).or_default().extend(jobs);
            }
            let mut given = BTreeSet::new();
            if let Some(result) = result_of(&exchange.playback) {
                collect_strings(&call_value(result), &mut given);
            }
            for text in given.into_iter().filter(|text| !quoted.contains(text)) {
                givers.entry(text).or_default().insert(step);
            }
        }
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = StepId> {
        self.responses.keys().copied()
    }

    pub(super) fn responses(&self, step: StepId, key: &str) -> &[Playback] {
        let responses = self.responses.get(&step).and_then(|by_key| by_key.get(key));
        responses.map_or(&[], Vec::as_slice)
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
        for (step, by_key) in &self.responses {
            for result in by_key.values().flatten().filter_map(result_of) {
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

pub(super) fn request_strings(request: &Request) -> BTreeSet<String> {
    let mut strings = BTreeSet::new();
    match request {
        Request::Call(call) => collect_strings(&call.arguments, &mut strings),
        Request::Download(download) => _ = strings.insert(download.url.clone()),
        _ => {}
    }
    strings
}

fn collect_strings(value: &Value, strings: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => _ = strings.insert(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_strings(item, strings)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_strings(field, strings)),
        _ => {}
    }
}
