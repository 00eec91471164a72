//! Cancelling a run's open jobs, between the end of its work and its report.

use std::collections::{BTreeMap, BTreeSet};

use stepgraph_schema::model::Action;

use super::state::{Checked, Frame, InternalError, Status, Work};
use super::{Output, Phase, Scheduler};
use crate::nodes::{Cancel, Node};
use crate::plan::nested;
use crate::{Failure, FailureKind, Notice, Report, StepId};

/// The report that waits, and the steps whose jobs are being cancelled.
pub(super) struct Cancellation {
    report: Box<Report>,
    /// With the status that each goes back to, so that a resume finds the step as it was.
    steps: BTreeMap<StepId, (Option<Cancel>, Status)>,
}

impl Scheduler {
    /// Gives `report` back, unless the policy has jobs cancelled first.
    pub(super) fn begin_cancellation(
        &mut self,
        report: Box<Report>,
    ) -> Checked<Option<Box<Report>>> {
        let mut failures = report.failure.iter().chain(&report.other_failures);
        let is_detached = (report.failure.as_ref()).is_some_and(|f| f.kind == FailureKind::Pending);
        if is_detached || !failures.any(|failure| self.policy.cancels_on(failure.kind)) {
            return Ok(Some(report));
        }
        self.add_unopened_items()?;
        let cancellable = self.top.slots().filter_map(|(id, slot)| {
            let status = if slot.status.is_active() {
                Status::Idle
            } else {
                slot.status
            };
            Some((id, (Some(self.cancel_node(id)?), status)))
        });
        let steps: BTreeMap<_, _> = cancellable.collect();
        if steps.is_empty() {
            return Ok(Some(report));
        }
        self.phase = Phase::Cancelling;
        self.startable.clear();
        self.queue.clear();
        for id in steps.keys() {
            self.wait_until(*id, self.now)?;
        }
        self.cancellation = Some(Cancellation { report, steps });
        self.advance()?;
        Ok(self.end_cancellation(false))
    }

    /// Jobs that an earlier step started may wait for items that have not had their turn.
    fn add_unopened_items(&mut self) -> Checked {
        let plan = self.plan.clone();
        for (index, step) in plan.pipeline().steps.iter().enumerate() {
            let id = StepId::top(index);
            let cancels = |action: &Action| matches!(action, Action::Call(c) if c.cancel.is_some());
            if nested(step)
                .first()
                .is_some_and(|first| cancels(&first.action))
                && let Work::ForEach(items) = &mut self.top.slot_mut(id)?.work
            {
                let count = items.items.len();
                (items.frames).resize_with(count, || Frame::new(nested(step).len()));
            }
        }
        Ok(())
    }

    /// How to cancel the job that the step waits for, if there is such a job and a way.
    fn cancel_node(&self, id: StepId) -> Option<Cancel> {
        let (slot, step) = (self.top.slot(id).ok()?, self.plan.step(id)?);
        if matches!(slot.status, Status::Done | Status::Skipped) || slot.has_failed_for_good() {
            return None;
        }
        if let Work::Node(node) = &slot.work
            && let Some(request) = node.cancel_task_request()
        {
            return Some(Cancel::task(request));
        }
        let Action::Call(call) = &step.action else {
            return None;
        };
        let sources = std::iter::once(id).chain(id.parent()).flat_map(|id| {
            let graph = self.plan.graph_of(id).into_iter();
            graph.flat_map(move |graph| graph.sources(id.position()).map(move |at| id.sibling(at)))
        });
        let sources: Vec<_> = sources.collect();
        let would_poll = !sources.is_empty()
            && sources
                .iter()
                .all(|source| self.top.value(*source).is_some())
            && step
                .when
                .as_ref()
                .is_none_or(|when| self.scope(id).holds(when));
        let node = Node::new(call.cancel.as_ref()?)?;
        (slot.attempts > 0 || would_poll).then_some(Cancel::Job(node))
    }

    pub(super) fn take_cancel_node(&mut self, id: StepId) -> Option<Cancel> {
        self.cancellation.as_mut()?.steps.get_mut(&id)?.0.take()
    }

    pub(super) fn put_cancel_node(&mut self, id: StepId, node: Cancel) {
        let entry = self
            .cancellation
            .as_mut()
            .and_then(|all| all.steps.get_mut(&id));
        if let Some((place, _)) = entry {
            *place = Some(node);
        }
    }

    /// Notes how the cancellation of one step's job has ended.
    pub(super) fn conclude_cancel(&mut self, id: StepId, error: Option<Failure>) -> Checked {
        let error = error.map(|mut failure| {
            failure.message = format!("its job could not be cancelled: {failure}");
            self.attribute(id, failure)
        });
        self.top.slot_mut(id)?.is_cancelled = error.is_none();
        if error.is_none() {
            self.outputs
                .push(Output::Notice(Notice::JobCancelled { step: id }));
        }
        let cancellation = self.cancellation.as_mut().ok_or(InternalError(id))?;
        cancellation.report.other_failures.extend(error);
        let (_, status) = cancellation.steps.remove(&id).ok_or(InternalError(id))?;
        self.set_status(id, status)
    }

    /// Gives the report once every cancellation has ended, or if the host stops the run `at_once`.
    pub(super) fn end_cancellation(&mut self, at_once: bool) -> Option<Box<Report>> {
        let Cancellation { mut report, steps } =
            (self.cancellation).take_if(|cancellation| at_once || cancellation.steps.is_empty())?;
        for (id, (_, status)) in steps {
            let attempt = self.current_request(id).map(|(attempt, _)| attempt);
            self.outputs.extend(attempt.map(Output::Cancel));
            // The run is over, so a step that cannot be found changes nothing.
            let _ = self.set_status(id, status);
        }
        let open = self.open_jobs(report.failure.is_some());
        let open: BTreeSet<_> = open.iter().map(|job| job.step).collect();
        (report.jobs, report.cancelled) = (std::mem::take(&mut report.jobs).into_iter())
            .partition(|job| open.contains(&job.step));
        match &mut report.failure {
            Some(failure) if failure.kind == FailureKind::Timeout && report.jobs.is_empty() => {
                failure.advice = None;
            }
            Some(_) => {}
            None => report.resumable = !report.jobs.is_empty(),
        }
        self.phase = Phase::Finished;
        Some(report)
    }
}
