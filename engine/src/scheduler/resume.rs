//! Taking up a run that stopped, crashed or failed.

use stepgraph_schema::Timing;

use super::state::{Reach, Status};
use super::{Phase, Scheduler};
use crate::nodes::{Delivery, doubt};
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
