//! Resuming a run that stopped, crashed or failed.

use serde_json::Value;
use stepgraph_schema::model::{Action, Step};

use super::state::{Checked, FailureScope, Status, Work, step_of};
use super::{Output, Phase, ResumeInput, Scheduler};
use crate::nodes::{Delivery, Reopen, doubt, is_repeatable};
use crate::time::Millis;
use crate::{Failure, FailureKind, Notice, Plan, StepId};

impl Scheduler {
    /// Says why the run cannot be resumed in that way, if it cannot.
    pub(crate) fn check_resume(&self, resume: &ResumeInput) -> Result<(), String> {
        let plan = resume.plan.as_ref();
        plan.map_or(Ok(()), |plan| self.check_reload(plan, resume.rules))?;
        self.check_named_steps(resume)
    }

    /// Makes every unfinished step idle, and opens the pipeline as at its start.
    pub(super) fn resume(&mut self, input: ResumeInput) -> Checked {
        let resend = input.resend;
        self.outputs
            .push(Output::Notice(Notice::Resumed { resend }));
        self.rules = input.rules;
        self.inputs.timing = input.timing.or(self.inputs.timing);
        // A crash can come between a request leaving and the record that says so.
        self.sent |= self.in_flight > 0;
        self.resend = resend;
        self.resend_steps = input.resend_steps;
        self.policy = input.policy;
        self.calendar.resume(self.now, input.unix_time);
        self.started.get_or_insert(self.calendar.stamp(self.now));
        self.cancellation = None;
        self.is_resumed = true;
        self.phase = Phase::Running;
        self.startable.clear();
        self.queue.clear();
        self.failure_streaks.clear();
        let old_plan = (input.plan).map(|plan| std::mem::replace(&mut self.plan, plan));
        let required = self.required_steps();
        for (id, given) in input.adopt {
            self.adopt(id, given)?;
        }
        if input.restart_failed_jobs {
            self.restart_failed_jobs()?;
        }
        let retries_rejected = old_plan.is_some() || !self.open_jobs(false).is_empty();
        let old_plan = old_plan.filter(|_| self.rules.reload_rebuilds_steps);
        for id in self.top.ids().collect::<Vec<_>>() {
            self.reset(
                id,
                old_plan.as_ref(),
                retries_rejected,
                required.contains(&id),
            )?;
        }
        self.release_all_values()?;
        if input.cancel {
            let cause = Failure::new(FailureKind::Cancelled, "the run was cancelled");
            self.phase = self.draining(cause, Millis(0));
            return Ok(());
        }
        if self.rules.revisits_steps {
            for source in self.sources_of_missing_values() {
                self.reopen_step(source)?;
            }
        }
        self.open_frame(StepId::top(0))
    }

    /// Decides whether the step runs again. The steps that it reads have been reset before.
    fn reset(
        &mut self,
        id: StepId,
        old_plan: Option<&Plan>,
        retries_rejected: bool,
        is_required: bool,
    ) -> Checked {
        let is_corrected = old_plan.map_or(Ok(false), |old| self.apply_reload(id, old))?;
        let revisits = self.rules.revisits_steps;
        let is_stale = revisits && self.may_get_new_input(id);
        if is_stale {
            self.remember_input(id)?;
        }
        let slot = self.top.slot(id)?;
        let runs_again = match slot.status {
            Status::Done => slot.previous_input.is_some(),
            Status::Skipped => is_stale || is_corrected,
            Status::Failed(FailureScope::Step | FailureScope::Item) => {
                let is_in_doubt = slot.delivery() == Delivery::InDoubt;
                (is_in_doubt && (self.resend || self.can_settle(id)))
                    || self.resend_steps.contains(&id)
                    || (revisits && is_required && !is_in_doubt && !slot.has_failed_for_good())
                    || (revisits && self.can_retry(id, retries_rejected || is_stale))
            }
            _ => true,
        };
        let slot = self.top.slot_mut(id)?;
        match &mut slot.work {
            Work::ForEach(items) => (items.next, items.open) = (0, 0),
            // It has sent nothing, so it can start again with the current plan and values.
            Work::Node(_) if slot.attempts == 0 && self.rules.reload_rebuilds_steps => {
                slot.work = Work::None;
            }
            _ => {}
        }
        match slot.status {
            _ if !runs_again => Ok(()),
            Status::Done
            | Status::Skipped
            | Status::Failed(FailureScope::Step | FailureScope::Item) => self.reopen_step(id),
            _ => self.set_status(id, Status::Idle),
        }
    }

    /// Makes a step that had ended idle again, and the for-each around it.
    pub(super) fn reopen_step(&mut self, id: StepId) -> Checked {
        let mut steps = std::iter::once(id).chain(id.parent());
        steps.try_for_each(|id| self.set_status(id, Status::Idle))
    }

    /// Whether a step that failed under `onError: continue` can safely be tried again.
    ///
    /// An error that the server or the envelope gave is retried only `even_if_rejected`.
    pub(super) fn can_retry(&self, id: StepId, even_if_rejected: bool) -> bool {
        let (Ok(slot), Some(step), Some(graph)) = (
            self.top.slot(id),
            self.plan.step(id),
            self.plan.graph_of(id),
        ) else {
            return false;
        };
        let has_run = |position| {
            let reader = self.top.slot(id.sibling(position));
            reader.is_ok_and(|reader| reader.attempts > 0 || reader.items().is_some())
        };
        // A later step may have done this one's job in another way, and that has been paid for.
        let was_replaced = matches!(&step.action, Action::Call(call) if !is_repeatable(call))
            && slot.task_id().is_none()
            && graph.readers(id.position()).any(has_run);
        let is_rejected = (slot.failure.as_ref()).is_none_or(|f| f.kind == FailureKind::Failed);
        !self.is_in_doubt(id)
            && !slot.has_failed_for_good()
            && !was_replaced
            && (even_if_rejected || !is_rejected)
    }

    /// Whether a step that `id` reads has yet to run, or runs again.
    fn may_get_new_input(&self, id: StepId) -> bool {
        let will_run = |source: StepId| {
            let is_call = |step: &Step| matches!(step.action, Action::Call(_));
            // A call with a value is only being asked again for the sake of another step.
            let is_refreshed =
                self.top.value(source).is_some() && self.plan.step(source).is_some_and(is_call);
            !is_refreshed && (self.top.slot(source)).is_ok_and(|slot| slot.status == Status::Idle)
        };
        std::iter::once(id).chain(id.parent()).any(|id| {
            let graph = self.plan.graph_of(id).into_iter();
            let mut sources = graph.flat_map(|graph| graph.sources(id.position()));
            sources.any(|position| will_run(id.sibling(position)))
        })
    }

    /// The list of a for-each, or the value of a save: the two that can follow a changed input.
    fn main_input(&self, id: StepId) -> Option<Value> {
        let template = match &self.plan.step(id)?.action {
            Action::ForEach(for_each) => &for_each.items,
            Action::Save(save) => &save.value,
            Action::Call(_) | Action::Download(_) => return None,
        };
        Some(self.scope(id).required(template).ok()?.into_owned())
    }

    fn remember_input(&mut self, id: StepId) -> Checked {
        let slot = self.top.slot(id)?;
        let has_used_it = slot.status == Status::Done || slot.items().is_some();
        if has_used_it && slot.previous_input.is_none() {
            self.top.slot_mut(id)?.previous_input = self.main_input(id).map(Box::new);
        } else if matches!(step_of(&self.plan, id)?.action, Action::Save(_)) && !has_used_it {
            // Its bytes or its link may come from the old value.
            self.top.slot_mut(id)?.work = Work::None;
        }
        Ok(())
    }

    /// Takes in what has changed since `previous`, and tells whether the step has work to do.
    pub(super) fn apply_changed_input(&mut self, id: StepId, previous: &Value) -> Checked<bool> {
        let changed = self.main_input(id).filter(|input| input != previous);
        let slot = self.top.slot_mut(id)?;
        if slot.items().is_none() {
            slot.generation += u32::from(changed.is_some());
            return Ok(changed.is_some());
        }
        changed.map_or(Ok(()), |list| self.add_new_items(id, previous, list))?;
        Ok(true)
    }

    /// Goes on with a step that had begun, unless that would repeat a call that may have run.
    pub(super) fn reopen_node(&mut self, id: StepId) -> Checked {
        let reopen = Reopen {
            resend: self.may_resend(id),
            rules: self.rules,
        };
        let node = self.top.node_mut(id)?;
        let was_in_doubt = node.delivery() == Delivery::InDoubt;
        node.reopen(step_of(&self.plan, id)?, reopen);
        let delivery = node.delivery();
        let earlier = self.top.slot(id)?.failure.clone();
        let failure = match (delivery, earlier) {
            (Delivery::InDoubt, earlier) if self.can_settle(id) => {
                // Like any doubt that a resume finds, it must not stop the other steps.
                let failure = earlier.unwrap_or_else(|| Box::new(self.unanswered(id)));
                self.top.slot_mut(id)?.failure = Some(failure);
                return self.wait_until(id, self.now);
            }
            (Delivery::Unsent | Delivery::TaskEnded, _) => return self.wait_until(id, self.now),
            (Delivery::Ran, Some(earlier)) => earlier,
            (_, Some(earlier)) if earlier.kind == FailureKind::Unknown => earlier,
            // Older rules took this failure to mean that the call did not run.
            (_, Some(earlier)) if !was_in_doubt => Box::new(Failure {
                step: Some(id),
                needs_resend: true,
                ..*doubt(&earlier.message)
            }),
            _ => Box::new(self.unanswered(id)),
        };
        self.hold_back(id, failure)
    }
}
