//! Going on with a corrected envelope: what may change, and what a change does.

use serde_json::{Value, json};
use stepgraph_schema::model::{Action, Call, Step};

use super::Scheduler;
use super::state::{Checked, Status, Work, step_of};
use crate::nodes::{Delivery, is_repeatable};
use crate::plan::{condition_text, nested, save_format, template_json};
use crate::rules::Rules;
use crate::{FailureKind, Plan, StepId};

impl Scheduler {
    /// Says why the run cannot go on under `plan`, if it cannot.
    pub(super) fn check_reload(&self, plan: &Plan, rules: &Rules) -> Result<(), String> {
        if !plan.has_shape_of(&self.plan) {
            let why = "the number or the kinds of the pipeline's steps have changed";
            return Err(format!("{why} as in the journal"));
        }
        for id in self.top.ids() {
            let (Some(old), Some(new)) = (self.plan.step(id), plan.step(id)) else {
                continue;
            };
            let why = if self.could_repeat_call(id, old, new, rules) {
                "has been sent, and the envelope now has another call there"
            } else if rules.reload_rebuilds_steps && self.could_repeat_items(id, old, new) {
                "has submitted or saved some of its items, and the envelope now has another `forEach` there"
            } else {
                continue;
            };
            return Err(format!("{} {why}", self.plan.describe(id)));
        }
        Ok(())
    }

    /// A call that moved to another step would be sent a second time from there.
    fn could_repeat_call(&self, id: StepId, old: &Step, new: &Step, rules: &Rules) -> bool {
        let (Action::Call(old), Action::Call(new), Ok(slot)) =
            (&old.action, &new.action, self.top.slot(id))
        else {
            return false;
        };
        if slot.attempts == 0 {
            return false;
        }
        if is_repeatable(old) {
            return !is_repeatable(new);
        }
        let was_rejected = slot.failure.as_ref().is_some_and(|failure| {
            matches!(
                failure.kind,
                FailureKind::Failed | FailureKind::Server | FailureKind::Auth
            )
        });
        // That failure may be from before a later attempt, which has started a job.
        let may_have_job = slot.delivery() == Delivery::InDoubt
            || (slot.task_id().is_some() && slot.delivery() == Delivery::Unsent);
        let may_change = was_rejected && !(may_have_job && rules.reload_rebuilds_steps);
        call_json(old) != call_json(new) && !may_change
    }

    /// A for-each with another list starts over, which is safe only while no item has left a trace.
    fn could_repeat_items(&self, id: StepId, old: &Step, new: &Step) -> bool {
        let Some(items) = self.top.slot(id).ok().and_then(|slot| slot.items()) else {
            return false;
        };
        let slots = (items.frames.iter()).flat_map(|frame| frame.slots.iter().zip(nested(old)));
        let mut used = slots.filter(|(slot, _)| slot.attempts > 0);
        request_of(old) != request_of(new)
            && used.any(|(slot, step)| match &step.action {
                Action::Call(call) => !is_repeatable(call),
                _ => slot.status == Status::Done,
            })
    }

    /// Drops what an unfinished step has built from `old_plan`, if its request has changed.
    ///
    /// Tells whether the step has to be looked at again even if it was skipped.
    pub(super) fn apply_reload(&mut self, id: StepId, old_plan: &Plan) -> Checked<bool> {
        let (old, new) = (step_of(old_plan, id)?, step_of(&self.plan, id)?);
        let [old_when, new_when] = [old, new].map(|step| step.when.as_ref().map(condition_text));
        let slot = self.top.slot_mut(id)?;
        let starts_over = match &old.action {
            Action::ForEach(_) => slot.items().is_some(),
            _ if slot.status == Status::Done || matches!(slot.work, Work::None) => false,
            Action::Call(call) => is_repeatable(call),
            Action::Download(_) | Action::Save(_) => true,
        };
        if starts_over && request_of(old) != request_of(new) {
            let is_for_each = slot.items().is_some();
            slot.work = Work::None;
            slot.previous_input = None;
            slot.generation += 1;
            if is_for_each {
                *self.top.value_mut(id)? = None;
                self.set_status(id, Status::Idle)?;
            }
        }
        Ok(old_when != new_when)
    }
}

/// The parts of a step that decide what it asks for and where it writes.
fn request_of(step: &Step) -> Value {
    let optional = |template: &Option<_>| template.as_ref().map(template_json);
    match &step.action {
        Action::Call(call) => {
            let pages = call.paginate.as_ref();
            let pages = pages.map(|pages| {
                json!([
                    pages.arg,
                    optional(&pages.next),
                    template_json(&pages.items)
                ])
            });
            json!([call_json(call), pages])
        }
        Action::Download(download) => json!([
            template_json(&download.url),
            optional(&download.filename),
            download.output_flag,
            download.api,
        ]),
        Action::Save(save) => json!([
            template_json(&save.value),
            optional(&save.filename),
            save.output_flag,
            save_format(save.format),
        ]),
        Action::ForEach(for_each) => template_json(&for_each.items),
    }
}

/// A journal keeps no headers, so they cannot be compared.
fn call_json(call: &Call) -> Value {
    let (name, templates) = match call.http() {
        Some(http) => (http.method.as_str(), http.templates()),
        None => (call.label(), call.templates()),
    };
    let templates: Value = templates.into_iter().map(template_json).collect();
    json!([call.server(), name, templates])
}
