//! Dropping a call's value once nothing can read it again, also after a resume.
//!
//! A resume that corrects the envelope or restarts failed jobs may read any value. It gets them
//! from a replay that drops none.

use stepgraph_schema::model::{Action, Step};

use super::Scheduler;
use super::state::{Checked, Status, graph_of, step_of};
use crate::StepId;
use crate::eval::LazyJson;
use crate::nodes::is_repeatable;

/// What a run gives up in order to use less memory. It changes no decision.
#[derive(Clone, Copy, Default)]
pub(crate) struct Retention {
    /// The report holds its result unparsed.
    pub(crate) defers_result: bool,
    pub(crate) drops_values: bool,
    pub(crate) has_dropped: bool,
}

impl Retention {
    pub(crate) fn set_low_memory(&mut self, is_on: bool) {
        (self.defers_result, self.drops_values) = (is_on, is_on);
    }
}

impl Scheduler {
    /// Notes whether the step has ended for good, and drops the values that this sets free.
    pub(super) fn release_values(&mut self, id: StepId) -> Checked {
        if !self.retention.drops_values {
            return Ok(());
        }
        let is_final = self.has_ended_for_good(id)?;
        self.top.slot_mut(id)?.is_final = is_final;
        if !is_final {
            return Ok(());
        }
        let plan = self.plan.clone();
        let steps = plan.sibling_steps(id);
        // The default result moves on from the call before to this one.
        let earlier = steps.get(..id.position()).unwrap_or_default();
        let previous_call = is_call(step_of(&plan, id)?).then(|| earlier.iter().rposition(is_call));
        let sources = graph_of(&plan, id)?.sources(id.position());
        for position in sources
            .chain(previous_call.flatten())
            .chain([id.position()])
        {
            self.drop_if_unread(id.sibling(position))?;
        }
        Ok(())
    }

    /// Does the same for every step, after a resume has reopened some or changed the plan.
    pub(super) fn release_all_values(&mut self) -> Checked {
        let ids: Vec<_> = self.top.ids().collect();
        for id in &ids {
            self.top.slot_mut(*id)?.is_final = false;
        }
        ids.into_iter().try_for_each(|id| self.release_values(id))
    }

    fn is_final(&self, id: StepId) -> bool {
        self.top.slot(id).is_ok_and(|slot| slot.is_final)
    }

    /// Whether no plain resume will find that the step's input has changed.
    fn has_ended_for_good(&self, id: StepId) -> Checked<bool> {
        let slot = self.top.slot(id)?;
        let has_final_sources = |id: StepId| {
            let graph = self.plan.graph_of(id).into_iter();
            let mut sources = graph.flat_map(|graph| graph.sources(id.position()));
            sources.all(|position| self.is_final(id.sibling(position)))
        };
        let frames = slot.items().into_iter().flat_map(|items| &items.frames);
        Ok(match (slot.status, &step_of(&self.plan, id)?.action) {
            (Status::Done, Action::Call(_) | Action::Download(_)) => !slot.is_adopted,
            (Status::Done | Status::Skipped, _) => {
                std::iter::once(id)
                    .chain(id.parent())
                    .all(has_final_sources)
                    && (frames.flat_map(|frame| &frame.slots)).all(|slot| slot.is_final)
            }
            _ => false,
        })
    }

    fn drop_if_unread(&mut self, id: StepId) -> Checked {
        if !self.has_had_last_reader(id)? {
            return Ok(());
        }
        let rest = match self.top.value(id) {
            Some(_) if !self.may_be_default_result(id) => LazyJson::Dropped,
            // The default result shows only `content`, which matters with many items.
            Some(value) if id.item().is_some() => {
                let content = value.json().field("content");
                LazyJson::object(content.map(|content| ("content", content.packed())))
            }
            _ => return Ok(()),
        };
        *self.top.value_mut(id)? = Some(rest.into());
        self.retention.has_dropped = true;
        Ok(())
    }

    /// The default result is the `content` of the last call that ran.
    fn may_be_default_result(&self, id: StepId) -> bool {
        let steps = self.plan.sibling_steps(id).iter().enumerate();
        let mut later = steps.skip(id.position() + 1);
        let has_run = |id| self.is_final(id) && self.top.value(id).is_some();
        self.plan.pipeline().result.is_none()
            && !(later.find(|(_, step)| is_call(step)))
                .is_some_and(|(position, _)| has_run(id.sibling(position)))
    }

    fn has_had_last_reader(&self, id: StepId) -> Checked<bool> {
        let (steps, graph) = (self.plan.sibling_steps(id), graph_of(&self.plan, id)?);
        // A call that is safe to repeat may be asked again for a link, and reads its input again.
        let reads_no_more = |position: usize| {
            self.is_final(id.sibling(position))
                && steps.get(position).is_some_and(|step| match &step.action {
                    Action::Call(call) => !is_repeatable(call),
                    Action::Download(_) | Action::Save(_) => true,
                    Action::ForEach(_) => false,
                })
        };
        let is_read_outside = match id.parent() {
            None => self.plan.is_read_by_command(id.index()),
            Some(parent) => {
                let mut readers = graph_of(&self.plan, parent)?.readers(parent.index());
                id.position() + 1 == steps.len()
                    && (readers.next().is_some() || self.plan.is_read_by_command(parent.index()))
            }
        };
        Ok(is_call(step_of(&self.plan, id)?)
            && self.is_final(id)
            && !is_read_outside
            && graph.readers(id.position()).all(reads_no_more))
    }
}

fn is_call(step: &Step) -> bool {
    matches!(step.action, Action::Call(_))
}
