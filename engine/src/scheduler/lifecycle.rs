//! A step's way from waiting for others to being done or skipped.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::Action;

use super::state::{Checked, InternalError, Status, Work, graph_of, step_of};
use super::{Output, Phase, Scheduler};
use crate::eval::{Scope, StoredValue};
use crate::nodes::Node;
use crate::protocol::{job_id_in, job_id_of};
use crate::{Notice, Plan, StepId};

impl Scheduler {
    /// Starts the idle siblings of `id` that wait for nothing, on a first run or a resume.
    pub(super) fn open_frame(&mut self, id: StepId) -> Checked {
        let plan = self.plan.clone();
        let graph = graph_of(&plan, id)?;
        for position in 0..graph.len() {
            let mut waiting_for = 0;
            for before in graph.before(position) {
                let status = self.top.slot(id.sibling(before))?.status;
                waiting_for += u32::from(!status.releases_others());
            }
            self.top.slot_mut(id.sibling(position))?.waiting_for = waiting_for;
            self.start_if_ready(id.sibling(position))?;
        }
        Ok(())
    }

    fn start_if_ready(&mut self, id: StepId) -> Checked {
        let slot = self.top.slot(id)?;
        if slot.waiting_for == 0 && slot.status == Status::Idle {
            self.startable.insert(id);
            self.set_status(id, Status::Active)?;
        }
        Ok(())
    }

    pub(super) fn begin(&mut self, id: StepId) -> Checked {
        let plan = self.plan.clone();
        let step = step_of(&plan, id)?;
        // The job may have outlived its cancellation, and the next poll will tell.
        self.top.slot_mut(id)?.is_cancelled = false;
        if let Some(previous) = self.top.slot_mut(id)?.previous_input.take()
            && !self.apply_changed_input(id, &previous)?
        {
            return self.conclude(id, Status::Done);
        }
        match self.top.slot(id)?.work {
            Work::Node(_) => return self.reopen_node(id),
            Work::ForEach(_) => return self.open_items(id),
            Work::None => {}
        }
        self.top.slot_mut(id)?.job = self.inherited_job(id);
        let is_skipped = step
            .when
            .as_ref()
            .is_some_and(|when| !self.scope(id).holds(when));
        // A step that is repeated has passed its condition before.
        if is_skipped && self.top.value(id).is_none() {
            self.top.slot_mut(id)?.failure = None;
            self.outputs.push(Output::Skipped(id));
            return self.conclude(id, Status::Skipped);
        }
        if let Action::ForEach(for_each) = &step.action {
            return self.begin_for_each(id, for_each);
        }
        self.top.slot_mut(id)?.work = Work::Node(Node::new(step).ok_or(InternalError(id))?);
        self.wait_until(id, self.now)
    }

    /// Follows the edges, so that each of several branches keeps to its own job.
    fn inherited_job(&self, id: StepId) -> Option<Arc<Value>> {
        let job_of = |id| self.top.slot(id).ok()?.job.clone();
        let before = self.plan.graph_of(id)?.before(id.position());
        let newest = before
            .filter_map(|position| Some((position, job_of(id.sibling(position))?)))
            .max_by_key(|(position, _)| *position);
        newest
            .map(|(_, job)| job)
            .or_else(|| job_id_in(self.top.item(id)?.1, self.rules).map(Arc::new))
            .or_else(|| job_of(id.parent()?))
    }

    pub(super) fn succeed(&mut self, id: StepId, value: StoredValue) -> Checked {
        let job = match &step_of(&self.plan, id)?.action {
            Action::Call(call) => job_id_of(call, value.outline(), self.rules),
            _ => None,
        };
        let slot = self.top.slot_mut(id)?;
        if let Some(job) = job.filter(|job| slot.job.as_deref() != Some(job)) {
            slot.job = Some(Arc::new(job));
            slot.has_own_job = true;
        }
        if let Work::Node(_) = slot.work {
            slot.work = Work::None;
        }
        slot.failure = None;
        *self.top.value_mut(id)? = Some(value);
        self.end_failure_streak(id);
        self.outputs.push(Output::Done(id));
        self.conclude(id, Status::Done)?;
        let view = self.frame_view(id.sibling(0));
        let job = view.filter(|view| self.starts_job(*view, id.position()));
        if let Some(job) = job.and_then(|view| self.job_id_at(view, id.position())) {
            let started = Notice::JobStarted { step: id, id: job };
            self.outputs.push(Output::Notice(started));
        }
        Ok(())
    }

    /// Gives a step its last status, and lets what waited for it go on.
    pub(super) fn conclude(&mut self, id: StepId, status: Status) -> Checked {
        self.set_status(id, status)?;
        self.release_values(id)?;
        if self.phase != Phase::Running {
            return Ok(());
        }
        if status.releases_others() {
            let plan = self.plan.clone();
            for position in graph_of(&plan, id)?.after(id.position()) {
                let slot = self.top.slot_mut(id.sibling(position))?;
                slot.waiting_for = slot.waiting_for.saturating_sub(1);
                self.start_if_ready(id.sibling(position))?;
            }
        }
        match id.parent() {
            Some(parent) if self.top.frame(id)?.active == 0 => self.close_item(parent, id),
            _ => Ok(()),
        }
    }
}

/// What the command's `jobId` template finds, if it has one.
pub(super) fn named_job<'a>(plan: &'a Plan, scope: &Scope<'a>) -> Option<Cow<'a, Value>> {
    scope.existing(plan.pipeline().job_id.as_ref()?)
}
