//! The calls in doubt, and what a resume may do about each.

use serde_json::Value;
use stepgraph_schema::model::{Action, Call, MAX_DEPTH};

use super::state::{Checked, InternalError, Slot, Status, Work, step_of};
use super::{ResumeInput, Scheduler};
use crate::eval::deeper_than;
use crate::nodes::{Delivery, Node, RUN_STOPPED, doubt};
use crate::{Doubt, Failure, StepId};

impl Scheduler {
    fn call_node(&self, id: StepId) -> Option<(&Node, &Call)> {
        match (&self.top.slot(id).ok()?.work, &self.plan.step(id)?.action) {
            (Work::Node(node), Action::Call(call)) => Some((node, call)),
            _ => None,
        }
    }

    pub(super) fn doubts(&self) -> Vec<Doubt> {
        let slots = self.top.slots();
        let in_doubt = slots.filter(|(_, slot)| slot.delivery() == Delivery::InDoubt);
        let describe = |id| {
            let (node, call) = self.call_node(id)?;
            node.doubt(id, call, self.can_settle(id))
        };
        in_doubt.filter_map(|(id, _)| describe(id)).collect()
    }

    pub(crate) fn is_in_doubt(&self, id: StepId) -> bool {
        (self.top.slot(id)).is_ok_and(|slot| slot.delivery() == Delivery::InDoubt)
    }

    /// Whether a key or a lookup can tell if the step's call ran.
    pub(super) fn can_settle(&self, id: StepId) -> bool {
        let call = self.call_node(id);
        call.is_some_and(|(node, call)| node.can_settle(call, &self.calendar, self.now))
    }

    pub(super) fn may_resend(&self, id: StepId) -> bool {
        self.resend || self.resend_steps.contains(&id)
    }

    /// Says why the resume cannot resend or adopt the steps that it names, if it cannot.
    pub(super) fn check_named_steps(&self, resume: &ResumeInput) -> Result<(), String> {
        let is_held = |id: &StepId| {
            let node = self.call_node(*id);
            node.is_some_and(|(node, _)| node.is_held_back(resume.rules))
        };
        let adopted = resume.adopt.keys().filter(|id| !self.can_adopt_again(**id));
        let mut named = resume.resend_steps.iter().chain(adopted);
        if let Some(id) = named.find(|id| !is_held(id)) {
            let held = self.top.ids().filter(is_held).take(20);
            let held: Vec<_> = held.map(|id| id.to_string()).collect();
            return Err(match held.is_empty() {
                true => format!("step {id} is not in doubt, and neither is any other"),
                false => format!("step {id} is not in doubt; choose from {}", held.join(", ")),
            });
        }
        for (id, content) in &resume.adopt {
            if resume.resend_steps.contains(id) {
                return Err(format!("step {id} cannot be both adopted and sent again"));
            }
            if deeper_than(content, MAX_DEPTH - 8) {
                return Err(format!("the reply for step {id} is nested too deeply"));
            }
        }
        Ok(())
    }

    /// Takes `reply` for that of the call `id`, also in place of one that was adopted before.
    pub(super) fn adopt(&mut self, id: StepId, reply: Value) -> Checked {
        if self.can_adopt_again(id) {
            let node = Node::new(step_of(&self.plan, id)?).ok_or(InternalError(id))?;
            *self.top.value_mut(id)? = None;
            let slot = self.top.slot_mut(id)?;
            (slot.work, slot.job, slot.has_own_job) = (Work::Node(node), None, false);
            for reader in self.readers_of(id) {
                self.clear_step(reader)?;
            }
        }
        self.top.node_mut(id)?.adopt(reply);
        let slot = self.top.slot_mut(id)?;
        (slot.failure, slot.is_adopted) = (None, true);
        self.reopen_step(id)
    }

    /// Whether the step's reply was adopted, and no step has made anything of it yet.
    fn can_adopt_again(&self, id: StepId) -> bool {
        let has_no_effect = |reader: &StepId| {
            self.top.slot(*reader).is_ok_and(|slot| {
                let has_begun_work = slot.items().is_some() || slot.task_id().is_some();
                self.top.value(*reader).is_none()
                    && slot.delivery() == Delivery::Unsent
                    && !has_begun_work
            })
        };
        let is_adopted = |slot: &Slot| slot.is_adopted && slot.status == Status::Done;
        let readers = self.readers_of(id);
        self.top.slot(id).is_ok_and(is_adopted)
            && !readers.is_empty()
            && readers.iter().all(has_no_effect)
    }

    pub(super) fn readers_of(&self, id: StepId) -> Vec<StepId> {
        let graph = self.plan.graph_of(id).into_iter();
        let readers = graph.flat_map(|graph| graph.readers(id.position()));
        readers.map(|position| id.sibling(position)).collect()
    }

    /// The failure of a call that was in flight when the run stopped.
    pub(super) fn unanswered(&self, id: StepId) -> Failure {
        Failure {
            needs_resend: true,
            ..self.attribute(id, *doubt(RUN_STOPPED))
        }
    }
}
