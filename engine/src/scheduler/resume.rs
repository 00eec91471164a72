//! Taking up a run that stopped, crashed or failed.

use stepgraph_schema::Timing;
use stepgraph_schema::model::Action;

use super::state::{Reach, Status};
use super::{Phase, Scheduler};
use crate::nodes::{Delivery, doubt, is_repeatable};
use crate::plan::template_json;
use crate::{Failure, FailureKind, Notice, Plan, StepId};

impl Scheduler {
    /// Makes every unfinished step idle, and opens the pipeline as at its start.
    pub(super) fn resume(
        &mut self,
        resend: bool,
        timing: Timing,
        plan: Option<Plan>,
    ) -> Option<()> {
        if let Some(plan) = plan {
            self.plan = plan;
        }
        self.notices.push(Notice::Resumed { resend });
        let current = &mut self.inputs.timing;
        current.poll_timeout = timing.poll_timeout.or(current.poll_timeout);
        current.poll_interval = timing.poll_interval.or(current.poll_interval);
        current.call_timeout = timing.call_timeout.or(current.call_timeout);
        // A crash can come between a request leaving and the record that says so.
        self.sent |= self.in_flight > 0;
        self.resend = resend;
        self.phase = Phase::Running;
        self.startable.clear();
        self.queue.clear();
        for id in self.top.ids().collect::<Vec<_>>() {
            self.reset(id);
        }
        self.open_frame(StepId::top(0))
    }

    /// Why the run cannot go on under `plan`, if it cannot.
    pub(crate) fn objection_to(&self, plan: &Plan) -> Option<String> {
        if !plan.has_shape_of(&self.plan) {
            return Some(
                "the pipeline's steps are no longer of the same number and kinds as in the journal"
                    .into(),
            );
        }
        // A call that moved to another step would be sent a second time from there.
        let changed = self
            .top
            .ids()
            .find(|id| self.is_changed_in(plan, *id) == Some(true))?;
        Some(format!(
            "{} has been sent, and the envelope now has another call there",
            self.plan.describe(changed)
        ))
    }

    fn is_changed_in(&self, plan: &Plan, id: StepId) -> Option<bool> {
        let slot = self.top.slot(id).filter(|slot| slot.attempts > 0)?;
        let (Action::Call(old), Action::Call(new)) =
            (&self.plan.step(id)?.action, &plan.step(id)?.action)
        else {
            return None;
        };
        if is_repeatable(old) {
            return Some(!is_repeatable(new));
        }
        let was_turned_down = slot.failure.as_ref().is_some_and(|failure| {
            matches!(
                failure.kind,
                FailureKind::Failed | FailureKind::Server | FailureKind::Auth
            )
        });
        let is_same = old.server == new.server
            && old.tool == new.tool
            && template_json(&old.args) == template_json(&new.args);
        Some(!is_same && !was_turned_down)
    }

    fn reset(&mut self, id: StepId) -> Option<()> {
        let resend = self.resend;
        let slot = self.top.slot_mut(id)?;
        if let Some(items) = slot.items_mut() {
            (items.next, items.open) = (0, 0);
        }
        match slot.status {
            Status::Done | Status::Skipped => Some(()),
            Status::Failed(Reach::Step | Reach::Item) => {
                if resend && slot.delivery() == Delivery::InDoubt {
                    self.set_status(id, Status::Idle);
                    self.set_status(id.parent()?, Status::Idle);
                }
                Some(())
            }
            _ => self.set_status(id, Status::Idle),
        }
    }

    /// Goes on with a step that had begun, unless that would repeat a call that may have run.
    ///
    /// A step that is held back fails without halting the run, so all the rest gets done.
    pub(super) fn reopen_node(&mut self, id: StepId) -> Option<()> {
        let resend = self.resend;
        let slot = self.top.slot_mut(id)?;
        let node = slot.node()?;
        node.reopen(resend);
        let earlier = match node.delivery() {
            Delivery::Unsent | Delivery::TaskEnded => return self.wait_until(id, self.now),
            Delivery::Ran => slot.failure.take(),
            Delivery::InDoubt => slot
                .failure
                .take()
                .filter(|failure| failure.kind == FailureKind::Unknown),
        };
        let failure = earlier.unwrap_or_else(|| Box::new(self.unanswered(id)));
        self.record_failure(id, failure, false)
    }

    /// The failure of a call that was in flight when the run stopped.
    pub(super) fn unanswered(&self, id: StepId) -> Failure {
        let failure = self.attribute(id, *doubt("the run stopped before its reply came"));
        Failure {
            needs_resend: true,
            ..failure
        }
    }
}
