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
            && let Err(missing) = self.scope(first).optional(result)
        {
            open.extend(missing.required_step().map(|step| resolve(first, step)));
        }
        for (id, slot) in self.top.slots() {
            if slot.status == Status::Idle || slot.status.is_active() {
                open.extend(self.sure_inputs(id));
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

    /// The steps that `id` is sure to read, if it has no `when` and its failure would end the run.
    fn sure_inputs(&self, id: StepId) -> Vec<StepId> {
        let mut around =
            (std::iter::once(id).chain(id.parent())).filter_map(|id| self.plan.step(id));
        let is_sure = around.all(|step| step.when.is_none() && step.on_error == OnError::Fail);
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
            if self.top.is_complete() && self.scope(first).optional(result).is_err() {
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
