//! Which steps a resume must run again, because others need a value that they did not give.

use std::collections::BTreeSet;

use stepgraph_schema::model::{Action, OnError, Reference, Root, Step, StepRef, Template};

use super::Scheduler;
use super::state::{FailureScope, Status};
use crate::StepId;
use crate::eval::{Missing, exists};
use crate::nodes::is_repeatable;
use crate::plan::{nested, visit_references};
use crate::report::FailureOrigin;

impl Scheduler {
    /// The steps that have no value, and without which the run cannot succeed.
    pub(super) fn required_steps(&self) -> BTreeSet<StepId> {
        let required_by = |id: StepId| {
            let failure = self.top.slot(id).ok()?.failure.as_ref()?;
            Some(resolve(id, failure.required_step?))
        };
        let is_tolerated = |status| {
            matches!(
                status,
                Status::Failed(FailureScope::Step | FailureScope::Item)
            )
        };
        let fatal = self
            .top
            .slots()
            .filter(|(_, slot)| !is_tolerated(slot.status));
        let mut open: Vec<_> = fatal.filter_map(|(id, _)| required_by(id)).collect();
        let (first, result) = (StepId::top(0), self.plan.pipeline().result.as_ref());
        if let Some(result) = result.filter(|_| self.top.is_complete())
            && let Err(missing) = self.scope(first).optional_lazy(result)
        {
            open.extend(missing.required_step().map(|step| resolve(first, step)));
        }
        for (id, slot) in self.top.slots() {
            if slot.status == Status::Idle || slot.status.is_active() {
                open.extend(self.sure_inputs(id));
                open.extend(self.sure_inputs_of_next_item(id));
            }
        }
        let mut required = BTreeSet::new();
        while let Some(id) = open.pop() {
            if required.insert(id) {
                open.extend(required_by(id));
            }
        }
        required
    }

    /// The steps that `id` is sure to read, if it is sure to run and its failure would end the run.
    fn sure_inputs(&self, id: StepId) -> Vec<StepId> {
        let is_sure = std::iter::once(id).chain(id.parent()).all(|id| {
            let step = self.plan.step(id);
            step.is_some_and(|step| step.on_error == OnError::Fail && self.is_sure_to_run(id, step))
        });
        let templates = match self.plan.step(id).filter(|_| is_sure) {
            Some(Step {
                action: Action::Download(download),
                ..
            }) => vec![&download.url],
            step => step.map(inputs_of).unwrap_or_default(),
        };
        let mut sources = Vec::new();
        for template in templates {
            visit_required(template, &mut |reference| {
                if let Root::Step(source) = reference.root {
                    sources.push(resolve(id, source));
                }
            });
        }
        sources
    }

    /// The top-level steps that the next item of the for-each `id` is sure to read, unless its list
    /// is known to have no more.
    fn sure_inputs_of_next_item(&self, id: StepId) -> Vec<StepId> {
        let (Some(Action::ForEach(each)), Ok(slot)) = (
            self.plan.step(id).map(|step| &step.action),
            self.top.slot(id),
        ) else {
            return Vec::new();
        };
        let next = match slot.items() {
            Some(all) => Some(all.frames.len()).filter(|opened| *opened < all.items.len()),
            None => {
                let list = self.scope(id).required(&each.items);
                let is_empty = list.is_ok_and(|list| list.as_array().is_some_and(Vec::is_empty));
                (!is_empty).then_some(0)
            }
        };
        let steps = next.into_iter().flat_map(|item| {
            (0..each.steps.len()).map(move |position| id.in_item(item).sibling(position))
        });
        let inputs = steps.flat_map(|step| self.sure_inputs(step));
        inputs.filter(|input| input.item().is_none()).collect()
    }

    /// Whether the step's `when` holds, and reads no step whose value may yet change.
    fn is_sure_to_run(&self, id: StepId, step: &Step) -> bool {
        step.when.as_ref().is_none_or(|when| {
            let mut is_decided = true;
            when.visit(&mut |reference| {
                is_decided &= match reference.root {
                    Root::Step(source) => self.top.value(resolve(id, source)).is_some(),
                    Root::Item | Root::Index => self.top.item(id).is_some(),
                    _ => true,
                };
            });
            is_decided && self.scope(id).holds(when)
        })
    }

    /// The calls that are safe to repeat and whose reply lacks what an unfinished step needs.
    pub(super) fn sources_of_missing_values(&self) -> Vec<StepId> {
        let mut sources = Vec::new();
        let mut check = |id: StepId, reference: &Reference, has_failed: bool| {
            let Root::Step(source) = reference.root else {
                return;
            };
            let source = resolve(id, source);
            let action = self.plan.step(source).map(|step| &step.action);
            let is_missing = || match self.scope(id).read(reference) {
                Err(Missing::NoSuchPath { .. }) => true,
                found => has_failed && !found.is_ok_and(|value| exists(&value)),
            };
            if matches!(action, Some(Action::Call(call)) if is_repeatable(call))
                && self.top.value(source).is_some()
                && self.scope(id).large_part(reference).is_none()
                && is_missing()
            {
                sources.push(source);
            }
        };
        let idle = (self.top.slots()).filter(|(_, slot)| slot.status == Status::Idle);
        for (id, slot, step) in idle.filter_map(|(id, slot)| Some((id, slot, self.plan.step(id)?)))
        {
            let origin = slot.failure.as_ref().map(|failure| failure.origin);
            if origin == Some(FailureOrigin::MissingValue) {
                visit_references(step, &mut |reference| check(id, reference, true));
                continue;
            }
            // A step that has yet to start would fail in this resume, and need a second one.
            let steps = std::iter::once(step).chain(nested(step)).enumerate();
            let inputs = steps
                .flat_map(|(at, step)| inputs_of(step).into_iter().map(move |input| (at, input)));
            for (place, input) in inputs {
                visit_required(input, &mut |reference| {
                    if place == 0 || matches!(reference.root, Root::Step(StepRef::Top(_))) {
                        check(id, reference, false);
                    }
                });
            }
        }
        let first = StepId::top(0);
        if let Some(result) = &self.plan.pipeline().result {
            if self.top.is_complete() && self.scope(first).optional_lazy(result).is_err() {
                result.visit(&mut |reference| check(first, reference, true));
            } else {
                visit_required(result, &mut |reference| check(first, reference, false));
            }
        }
        sources
    }
}

/// The step that `step` names in the templates of `reader`.
fn resolve(reader: StepId, step: StepRef) -> StepId {
    match step {
        StepRef::Top(index) => StepId::top(index),
        StepRef::Sibling(position) => reader.sibling(position),
    }
}

/// The templates that a step evaluates first. A download asks for a missing link by itself.
fn inputs_of(step: &Step) -> Vec<&Template> {
    match &step.action {
        Action::Call(call) => call.templates(),
        Action::Save(save) => vec![&save.value],
        Action::ForEach(for_each) => vec![&for_each.items],
        Action::Download(_) => Vec::new(),
    }
}

/// Visits the references of `template` that are not in a `$first`.
fn visit_required<'a>(template: &'a Template, visit: &mut impl FnMut(&'a Reference)) {
    match template {
        Template::First(_) => {}
        Template::List(items) => items.iter().for_each(|item| visit_required(item, visit)),
        Template::Object(fields) => fields
            .iter()
            .for_each(|(_, field)| visit_required(field, visit)),
        Template::Match { input, .. } | Template::Parse(input) => visit_required(input, visit),
        other => other.visit(visit),
    }
}
