//! What the envelope promises of each step, read without the engine's help.

use std::time::Duration;

use stepgraph_engine::StepId;
use stepgraph_schema::Timing;
use stepgraph_schema::model::{Action, Call, OnError, Pipeline, Reference, Root, Step, StepRef};

/// A step of a run: its index, and inside a for-each its item and nested index.
pub(super) type Place = (usize, Option<(usize, usize)>);

pub(super) fn place(step: StepId) -> Place {
    (step.index(), step.item().zip(step.nested()))
}

#[derive(Debug, Default)]
pub(super) struct Rule {
    pub(super) waits_for: Vec<StepRef>,
    /// It is a call that is not safe to repeat.
    pub(super) once: bool,
    /// It has `retryWhen`, so an answer may ask for a repeat.
    pub(super) may_be_refused: bool,
    /// The argument that tells its pages apart.
    pub(super) page_argument: Option<String>,
    pub(super) poll_timeout: Option<Duration>,
    /// It may end without sending anything.
    pub(super) optional: bool,
    /// The run goes on if it fails.
    pub(super) tolerant: bool,
    pub(super) nested: Vec<Rule>,
}

#[derive(Debug)]
pub(super) struct Rules(Vec<Rule>);

impl Rules {
    pub(super) fn new(pipeline: &Pipeline, timing: Timing) -> Self {
        Self(list(&pipeline.steps, StepRef::Top, timing))
    }

    pub(super) fn get(&self, (index, inner): Place) -> Option<&Rule> {
        let outer = self.0.get(index)?;
        inner.map_or(Some(outer), |(_, nested)| outer.nested.get(nested))
    }

    /// The steps that must have ended before the one at `place` starts.
    pub(super) fn needs(&self, place: Place) -> impl Iterator<Item = Place> {
        let (index, inner) = place;
        let outer = inner.and_then(|_| self.get((index, None)));
        let rules = self.get(place).into_iter().chain(outer);
        rules
            .flat_map(|rule| &rule.waits_for)
            .filter_map(move |earlier| match *earlier {
                StepRef::Top(top) => Some((top, None)),
                StepRef::Sibling(nested) => Some((index, Some((inner?.0, nested)))),
            })
    }
}

fn list(steps: &[Step], level: fn(usize) -> StepRef, timing: Timing) -> Vec<Rule> {
    let rule = |(index, step): (usize, &Step)| {
        let mut rule = match &step.action {
            Action::Call(call) => call_rule(call, timing),
            Action::ForEach(each) => Rule {
                nested: list(&each.steps, StepRef::Sibling, timing),
                optional: true,
                ..Rule::default()
            },
            Action::Download(_) => Rule {
                optional: true,
                ..Rule::default()
            },
            Action::Save(_) => Rule::default(),
        };
        rule.optional |= step.when.is_some();
        rule.tolerant = step.on_error == OnError::Continue;
        let previous = || index.checked_sub(1).map(level).into_iter().collect();
        rule.waits_for = step.after.clone().unwrap_or_else(previous);
        visit(step, &mut |reference| {
            if let Root::Step(earlier) = reference.root {
                rule.waits_for.push(earlier);
            }
        });
        rule
    };
    steps.iter().enumerate().map(rule).collect()
}

fn call_rule(call: &Call, timing: Timing) -> Rule {
    let poll = call.poll.as_ref();
    Rule {
        once: poll.is_none() && !call.idempotent,
        may_be_refused: call.retry_when.is_some(),
        page_argument: call.paginate.as_ref().map(|pages| pages.arg.clone()),
        poll_timeout: poll.map(|poll| timing.poll_timeout.unwrap_or(poll.timeout)),
        ..Rule::default()
    }
}

/// Visits the references of `step` itself. Those of nested steps belong to their own rules.
fn visit<'a>(step: &'a Step, found: &mut impl FnMut(&'a Reference)) {
    let mut conditions = vec![step.when.as_ref()];
    let mut templates = Vec::new();
    match &step.action {
        Action::Call(call) => {
            let until = call.poll.as_ref().and_then(|poll| poll.until.as_ref());
            conditions.extend([call.fail_when.as_ref(), call.retry_when.as_ref(), until]);
            templates.extend([Some(&call.args), call.fail_message.as_ref()]);
            if let Some(pages) = &call.paginate {
                templates.extend([Some(&pages.items), pages.next.as_ref()]);
            }
        }
        Action::Download(download) => {
            templates.extend([Some(&download.url), download.filename.as_ref()]);
            templates.extend(download.headers.iter().map(|(_, value)| Some(value)));
        }
        Action::Save(save) => templates.extend([Some(&save.value), save.filename.as_ref()]),
        Action::ForEach(each) => templates.push(Some(&each.items)),
    }
    for condition in conditions.into_iter().flatten() {
        condition.visit(found);
    }
    for template in templates.into_iter().flatten() {
        template.visit(found);
    }
}
