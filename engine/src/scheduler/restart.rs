//! Submitting a job again after its poll saw it fail, while the rest of the run is kept.

use std::collections::BTreeSet;

use super::Scheduler;
use super::state::{Checked, Status, Work};
use crate::StepId;
use crate::nodes::Delivery;
use crate::plan::Kind;
use crate::report::FailureOrigin;

impl Scheduler {
    /// Clears the submit of each job that failed or was cancelled, and every step that read it.
    pub(super) fn restart_failed_jobs(&mut self) -> Checked {
        let failed = self.top.slots().filter(|(id, slot)| {
            let origin = slot.failure.as_ref().map(|failure| failure.origin);
            self.kind_of(*id) == Some(Kind::Poll)
                && (slot.is_cancelled || origin == Some(FailureOrigin::Job))
        });
        let mut steps = BTreeSet::new();
        for (poll, _) in failed {
            let Some(submit) = self.submit_of(poll) else {
                continue;
            };
            let affected = self.with_readers([submit, poll]);
            if affected.iter().all(|id| self.can_clear(*id)) {
                steps.extend(affected);
            }
        }
        steps.into_iter().try_for_each(|id| self.clear_step(id))
    }

    /// Makes the step run again as if it never had.
    pub(super) fn clear_step(&mut self, id: StepId) -> Checked {
        *self.top.value_mut(id)? = None;
        let slot = self.top.slot_mut(id)?;
        (slot.work, slot.failure, slot.job) = (Work::None, None, None);
        (slot.has_own_job, slot.is_cancelled, slot.is_adopted) = (false, false, false);
        slot.was_delayed = false;
        slot.generation += 1;
        self.reopen_step(id)
    }

    /// The id of the job that the step `id` waits for, if it is a poll.
    pub(super) fn awaited_job_id(&self, id: StepId) -> Option<String> {
        let poll = Some(id).filter(|id| self.kind_of(*id) == Some(Kind::Poll))?;
        let (view, submit) = (
            self.frame_view(id.sibling(0))?,
            self.submit_of(poll)?.position(),
        );
        (self.starts_job(view, submit)).then(|| self.job_id_at(view, submit))?
    }

    fn kind_of(&self, id: StepId) -> Option<Kind> {
        self.plan.step(id).map(Kind::of)
    }

    /// The call that started the job which `poll` waits for, if it is among the poll's siblings.
    fn submit_of(&self, poll: StepId) -> Option<StepId> {
        let view = self.frame_view(poll.sibling(0))?;
        let is_finished_call = |position: &usize| {
            let id = poll.sibling(*position);
            matches!(self.kind_of(id), Some(Kind::Call | Kind::Poll))
                && (self.top.slot(id)).is_ok_and(|slot| slot.status == Status::Done)
        };
        let previous = |position: &usize| {
            // Some jobs have no id, and then only the order of the steps tells.
            let read = view.graph.sources(*position).filter(is_finished_call).max();
            read.or_else(|| view.graph.before(*position).filter(is_finished_call).max())
        };
        let earlier = || std::iter::successors(previous(&poll.position()), previous);
        let is_call = |position: &usize| self.kind_of(poll.sibling(*position)) == Some(Kind::Call);
        // Whatever lies beyond another poll belongs to a job that has succeeded.
        let calls = || earlier().skip_while(|at| !is_call(at)).take_while(is_call);
        let submit = calls().find(|position| self.starts_job(view, *position));
        Some(poll.sibling(submit.or_else(|| calls().next())?))
    }

    fn with_readers(&self, steps: [StepId; 2]) -> BTreeSet<StepId> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from(steps));
        while let Some(id) = unvisited.pop() {
            if found.insert(id) {
                unvisited.extend(self.readers_of(id));
            }
        }
        found
    }

    /// Clearing it forgets no other job.
    fn can_clear(&self, id: StepId) -> bool {
        self.top.slot(id).is_ok_and(|slot| {
            slot.items().is_none()
                && slot.task_id().is_none()
                && slot.delivery() != Delivery::InDoubt
        })
    }
}
