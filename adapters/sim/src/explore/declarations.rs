//! What an envelope says about a single step. Nothing here relates one step to another.

use std::time::Duration;

use stepgraph_engine::{Request, StepId};
use stepgraph_schema::Timing;
use stepgraph_schema::model::{Action, Call, OnError, Pipeline, Root, Step, StepRef};

use crate::request_source::RequestSource;

/// The documented time limit of a call that sets none.
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub(super) struct Declarations<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) timing: Timing,
}

impl<'a> Declarations<'a> {
    fn step(self, id: StepId) -> Option<&'a Step> {
        let outer = self.pipeline.steps.get(id.index())?;
        match (&outer.action, id.nested()) {
            (Action::ForEach(each), Some(nested)) => each.steps.get(nested),
            _ => Some(outer),
        }
    }

    pub(super) fn call(self, id: StepId) -> Option<&'a Call> {
        match &self.step(id)?.action {
            Action::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The step is a call that is not safe to repeat, so the server starts a job for it.
    pub(super) fn is_submit(self, id: StepId) -> bool {
        self.call(id)
            .is_some_and(|call| call.poll.is_none() && !call.idempotent)
    }

    /// The step is a submit that carries a key, for the server or for a lookup.
    pub(super) fn is_keyed(self, id: StepId) -> bool {
        self.call(id)
            .is_some_and(|call| call.idempotency_key.is_some() || call.lookup.is_some())
    }

    /// The key in `request`, if it is the submit of a keyed step.
    pub(super) fn key_in(self, id: StepId, request: &Request) -> Option<String> {
        RequestSource::of(self.pipeline, id, request)?.key_in(request)
    }

    pub(super) fn is_poll(self, id: StepId) -> bool {
        self.poll_timeout(id).is_some()
    }

    pub(super) fn poll_timeout(self, id: StepId) -> Option<Duration> {
        let poll = self.call(id)?.poll.as_ref()?;
        Some(self.timing.poll_timeout.unwrap_or(poll.timeout))
    }

    pub(super) fn call_timeout(self, id: StepId) -> Duration {
        let own = self.step(id).and_then(|step| step.timeout);
        let chosen = self.timing.call_timeout.or(own);
        chosen.unwrap_or(DEFAULT_CALL_TIMEOUT)
    }

    /// The indexes of the steps that the command's `jobId` reads.
    pub(super) fn job_id_sources(self) -> Vec<usize> {
        let mut sources = Vec::new();
        if let Some(template) = &self.pipeline.job_id {
            template.visit(&mut |reference| {
                if let Root::Step(StepRef::Top(index)) = reference.root {
                    sources.push(index);
                }
            });
        }
        sources
    }

    /// The step, or the for-each around it, has `onError: continue`.
    pub(super) fn continues_on_error(self, id: StepId) -> bool {
        let steps = [self.step(id), self.pipeline.steps.get(id.index())];
        let mut steps = steps.into_iter().flatten();
        steps.any(|step| step.on_error == OnError::Continue)
    }
}

/// Whether two steps belong to one item of a for-each, or are both outside any.
pub(super) fn in_same_item(one: StepId, other: StepId) -> bool {
    let item = |step: StepId| step.item().map(|item| (step.index(), item));
    item(one) == item(other)
}
