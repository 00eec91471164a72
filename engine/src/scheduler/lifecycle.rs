//! A step's way from waiting for others to being done, skipped or failed.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::{Action, OnError};

use super::state::{Reach, Status, Work};
use super::{Phase, Scheduler};
use crate::eval::{Kept, Scope, excerpt, job_id_in, text_of};
use crate::nodes::{Delivery, Node};
use crate::{Failure, Notice, Plan, StepId};

impl Scheduler {
    /// Starts the idle steps beside `id` that wait for nothing, on a first run or a resume.
    pub(super) fn open_frame(&mut self, id: StepId) -> Option<()> {
        let plan = self.plan.clone();
        let graph = plan.graph_around(id)?;
        for position in 0..graph.len() {
            let slots = &mut self.top.around_mut(id)?.slots;
            let holds_up = |before: &usize| {
                slots
                    .get(*before)
                    .is_some_and(|slot| !slot.status.releases_others())
            };
            let waiting_for = graph.before(position).filter(holds_up).count();
            slots.get_mut(position)?.waiting_for = waiting_for as u32;
            self.start_if_free(id.beside(position));
        }
        Some(())
    }

    fn start_if_free(&mut self, id: StepId) -> Option<()> {
        let slot = self.top.slot(id)?;
        if slot.waiting_for == 0 && slot.status == Status::Idle {
            self.startable.insert(id);
            self.set_status(id, Status::Active);
        }
        Some(())
    }

    pub(super) fn begin(&mut self, id: StepId) -> Option<()> {
        let plan = self.plan.clone();
        let step = plan.step(id)?;
        match self.top.slot(id)?.work {
            Work::Node(_) => return self.reopen_node(id),
            Work::ForEach(_) => return self.open_items(id),
            Work::None => {}
        }
        self.top.slot_mut(id)?.job = self.inherited_job(id);
        if step
            .when
            .as_ref()
            .is_some_and(|when| !self.scope(id).holds(when))
        {
            self.notices.push(Notice::Skipped { step: id });
            return self.conclude(id, Status::Skipped);
        }
        if let Action::ForEach(for_each) = &step.action {
            return self.begin_for_each(id, for_each);
        }
        self.top.slot_mut(id)?.work = Work::Node(Node::new(step)?);
        self.wait_until(id, self.now)
    }

    /// Follows the edges, so that each of several branches keeps to its own job.
    fn inherited_job(&self, id: StepId) -> Option<Arc<Value>> {
        let job_of = |id| self.top.slot(id)?.job.clone();
        let before = self.plan.graph_around(id)?.before(id.position());
        let newest = before
            .filter_map(|position| Some((position, job_of(id.beside(position))?)))
            .max_by_key(|(position, _)| *position);
        newest
            .map(|(_, job)| job)
            .or_else(|| job_id_in(self.top.item(id)?.1).cloned().map(Arc::new))
            .or_else(|| job_of(id.parent()?))
    }

    pub(super) fn succeed(&mut self, id: StepId, value: Kept) -> Option<()> {
        let is_call = matches!(self.plan.step(id)?.action, Action::Call(_));
        let frame = self.top.around_mut(id)?;
        let slot = frame.slots.get_mut(id.position())?;
        let job = is_call.then(|| job_id_in(value.get())).flatten();
        if let Some(job) = job.filter(|job| slot.job.as_deref() != Some(job)) {
            slot.job = Some(Arc::new(job.clone()));
        }
        if let Work::Node(_) = slot.work {
            slot.work = Work::None;
        }
        slot.failure = None;
        *frame.values.get_mut(id.position())? = Some(value);
        self.notices.push(Notice::Done { step: id });
        self.conclude(id, Status::Done)
    }

    /// Fails a step for a cause that a node gave, which does not name the step yet.
    pub(super) fn fail(&mut self, id: StepId, cause: Failure) -> Option<()> {
        let mut failure = Box::new(self.attribute(id, cause));
        let slot = self.top.slot_mut(id)?;
        failure.needs_resend = slot.delivery() != Delivery::Unsent;
        // The user resumed in spite of this step, so it must not stop the others a second time.
        let halts = slot.failure.is_none();
        self.record_failure(id, failure, halts)
    }

    pub(super) fn record_failure(
        &mut self,
        id: StepId,
        failure: Box<Failure>,
        halts: bool,
    ) -> Option<()> {
        let continues = |id| {
            self.plan
                .step(id)
                .is_some_and(|step| step.on_error == OnError::Continue)
        };
        let reach = if continues(id) {
            Reach::Step
        } else if id.parent().is_some_and(continues) {
            Reach::Item
        } else {
            Reach::Run
        };
        self.top.slot_mut(id)?.failure = Some(failure.clone());
        self.notices.push(Notice::Failed {
            failure,
            tolerated: reach != Reach::Run,
        });
        if halts && reach == Reach::Run && self.phase == Phase::Running {
            self.phase = Phase::Halting(id);
            self.abandon_polls();
        }
        self.conclude(id, Status::Failed(reach))
    }

    /// Says in `failure` which step, item and job it is about.
    pub(super) fn attribute(&self, id: StepId, failure: Failure) -> Failure {
        let item = self
            .top
            .item(id)
            .map(|(_, item)| format!(" for {}", excerpt(&item.to_string(), 100)));
        let inherited = self.top.slot(id).and_then(|slot| slot.job.as_deref());
        let named = named_job(&self.plan, &self.scope(id)).map(|job| text_of(&job).into_owned());
        Failure {
            message: format!(
                "{}{}: {}",
                self.plan.describe(id),
                item.unwrap_or_default(),
                failure.message
            ),
            step: Some(id),
            job_id: named
                .or(failure.job_id)
                .or_else(|| Some(text_of(inherited?).into_owned())),
            ..failure
        }
    }

    /// Gives a step its last status, and lets what waited for it go on.
    pub(super) fn conclude(&mut self, id: StepId, status: Status) -> Option<()> {
        self.set_status(id, status);
        if self.phase != Phase::Running {
            return None;
        }
        if status.releases_others() {
            let plan = self.plan.clone();
            for next in plan
                .graph_around(id)?
                .after(id.position())
                .map(|position| id.beside(position))
            {
                let slot = self.top.slot_mut(next)?;
                slot.waiting_for = slot.waiting_for.saturating_sub(1);
                self.start_if_free(next);
            }
        }
        match id.parent() {
            Some(_) if self.top.around(id)?.active == 0 => self.close_item(id),
            _ => Some(()),
        }
    }
}

/// What the command's `jobId` template finds, if it has one.
pub(super) fn named_job<'a>(plan: &'a Plan, scope: &Scope<'a>) -> Option<Cow<'a, Value>> {
    scope.existing(plan.pipeline().job_id.as_ref()?)
}
