//! Which jobs a run has started, and has neither collected nor seen fail.

use std::collections::BTreeSet;

use serde_json::Value;
use stepgraph_schema::model::{Action, Reference, Root, Step, StepRef};

use super::Scheduler;
use super::state::{Frame, Slot, Status};
use crate::eval::{Scope, exists, text_of};
use crate::nodes::Delivery;
use crate::plan::{Graph, Kind, nested};
use crate::{Job, StepId};

/// One frame with the plan that it follows.
#[derive(Clone, Copy)]
struct Steps<'a> {
    first: StepId,
    frame: &'a Frame,
    graph: &'a Graph,
    steps: &'a [Step],
}

impl Scheduler {
    /// In step order. If the run `stopped_early`, its result is not printed, so the jobs that
    /// no step reads count too.
    pub(super) fn open_jobs(&self, stopped_early: bool) -> Vec<Job> {
        let Some(top) = self.steps(StepId::top(0)) else {
            return Vec::new();
        };
        let awaited = self.awaited(top, false);
        let unfinished = self.unfinished(top);
        let mut jobs = Vec::new();
        for (index, is_awaited) in awaited.iter().enumerate() {
            let only_in_result = stopped_early && top.graph.readers(index).next().is_none();
            jobs.extend(self.job_at(top, index, *is_awaited, only_in_result));
            let has_items = self.items(StepId::top(index)).next().is_some();
            let collected = (*is_awaited && has_items)
                .then(|| self.collected_ids(top, index, &awaited, &unfinished));
            for item in self.items(StepId::top(index)) {
                let (in_item, anywhere) =
                    (self.awaited(item, false), self.awaited(item, *is_awaited));
                for (position, (in_item, anywhere)) in in_item.into_iter().zip(anywhere).enumerate()
                {
                    let only_in_result =
                        only_in_result && item.graph.readers(position).next().is_none();
                    let job = self.job_at(item, position, anywhere, only_in_result);
                    let is_collected = |job: &Job| match (&job.id, &collected) {
                        (Some(id), Some(collected)) => !in_item && collected.contains(id),
                        _ => false,
                    };
                    jobs.extend(job.filter(|job| !is_collected(job)));
                }
            }
        }
        jobs
    }

    fn steps(&self, first: StepId) -> Option<Steps<'_>> {
        Some(Steps {
            first,
            frame: self.top.frame(first).ok()?,
            graph: self.plan.graph_of(first)?,
            steps: self.plan.sibling_steps(first),
        })
    }

    /// The items of the for-each `id` that have been opened. Other steps have none.
    fn items(&self, id: StepId) -> impl Iterator<Item = Steps<'_>> {
        let count = if id.item().is_none() { usize::MAX } else { 0 };
        (0..count).map_while(move |item| self.steps(id.in_item(item)))
    }

    /// For each step, whether it has work left that could still succeed.
    fn unfinished(&self, steps: Steps<'_>) -> Vec<bool> {
        self.unfinished_and_failed(steps).0
    }

    /// Also gives the steps that have failed for good, or cannot run because of one that has.
    fn unfinished_and_failed(&self, steps: Steps<'_>) -> (Vec<bool>, BTreeSet<usize>) {
        let mut failed_steps = BTreeSet::new();
        let slots = steps.frame.slots.iter().enumerate();
        let is_unfinished = |(position, slot): (usize, &Slot)| {
            let mut sources = steps.graph.sources(position);
            let is_blocked_by = |source| {
                failed_steps.contains(&source) && self.blocks(steps.first.sibling(source), slot)
            };
            let has_ended = matches!(slot.status, Status::Done | Status::Skipped);
            let mut items = self.items(steps.first.sibling(position));
            if !has_ended && (slot.has_failed_for_good() || sources.any(is_blocked_by)) {
                failed_steps.insert(position);
                return false;
            }
            slot.items().map_or(!has_ended, |all| {
                all.frames.len() < all.items.len()
                    || items.any(|item| self.unfinished(item).contains(&true))
            })
        };
        (slots.map(is_unfinished).collect(), failed_steps)
    }

    /// Whether `reader` cannot go on without `source`. After a tolerated failure it may have a
    /// fallback, so only its own failure, or that of one of its items, shows that it has none.
    fn blocks(&self, source: StepId, reader: &Slot) -> bool {
        let required = Some(match source.nested() {
            Some(position) => StepRef::Sibling(position),
            None => StepRef::Top(source.index()),
        });
        let frames = reader.items().into_iter().flat_map(|items| &items.frames);
        let slots = frames.flat_map(|frame| &frame.slots).chain([reader]);
        let mut failures = slots.filter_map(|slot| slot.failure.as_ref());
        (self.top.slot(source)).is_ok_and(|slot| !slot.status.releases_others())
            || failures.any(|failure| failure.required_step == required)
    }

    /// For each step, whether an unfinished step still needs its value, directly or through
    /// steps that start no job of their own.
    fn awaited(&self, steps: Steps<'_>, last_is_awaited: bool) -> Vec<bool> {
        let (unfinished, failed_steps) = self.unfinished_and_failed(steps);
        let blocked = self.blocked_by_other_jobs(steps, &failed_steps);
        let (mut awaited, mut inherits_job_id) = (BTreeSet::new(), BTreeSet::new());
        let last = unfinished.len().saturating_sub(1);
        for position in (0..unfinished.len()).rev() {
            let needs_it = |reader: usize| {
                unfinished.get(reader) == Some(&true)
                    || (awaited.contains(&reader) && !self.starts_job(steps, reader))
            };
            let has_value = steps
                .frame
                .values
                .get(position)
                .is_some_and(Option::is_some);
            if steps.graph.readers(position).any(needs_it)
                || (last_is_awaited && position == last && has_value)
            {
                awaited.insert(position);
            }
            // A file's `jobId` comes from the steps before it, whether or not it reads them.
            let is_id_needed = awaited.contains(&position) && is_job_id_read(steps, position);
            if is_id_needed
                || steps
                    .graph
                    .after(position)
                    .any(|next| inherits_job_id.contains(&next))
            {
                match steps.frame.slots.get(position) {
                    Some(slot) if slot.has_own_job => awaited.insert(position),
                    _ => inherits_job_id.insert(position),
                };
            }
        }
        awaited.extend(blocked);
        // The command's own `jobId` takes the place of the one that a file inherits.
        if (awaited.iter()).any(|position| is_job_id_read(steps, *position)) {
            let is_named = |at: &usize| self.named_job_of(steps.first.sibling(*at)).is_some();
            awaited.extend((0..=last).filter(is_named));
        }
        (0..=last).map(|step| awaited.contains(&step)).collect()
    }

    /// The steps whose own job has not failed, and whose readers another failure holds up.
    fn blocked_by_other_jobs(
        &self,
        steps: Steps<'_>,
        failed_steps: &BTreeSet<usize>,
    ) -> BTreeSet<usize> {
        let (mut blocked, mut failed) = (BTreeSet::new(), BTreeSet::new());
        for position in (0..steps.frame.slots.len()).rev() {
            for reader in steps.graph.readers(position) {
                let slot = steps.frame.slots.get(reader);
                let own_failure = slot.filter(|slot| slot.has_failed_for_good());
                let passes_on =
                    |set: &BTreeSet<_>| set.contains(&reader) && !self.starts_job(steps, reader);
                // A submit that fails says nothing about the jobs that it reads.
                if own_failure.is_some_and(|slot| slot.delivery() == Delivery::Unsent)
                    || passes_on(&failed)
                {
                    failed.insert(position);
                }
                if (failed_steps.contains(&reader) && own_failure.is_none()) || passes_on(&blocked)
                {
                    blocked.insert(position);
                }
            }
        }
        &blocked - &failed
    }

    /// Whether the step is a finished call that started a job, as opposed to reading one.
    fn starts_job(&self, steps: Steps<'_>, position: usize) -> bool {
        let (Some(slot), Some(step)) = (steps.frame.slots.get(position), steps.steps.get(position))
        else {
            return false;
        };
        let kind = |position| steps.steps.get(position).map(Kind::of);
        let Action::Call(call) = &step.action else {
            return false;
        };
        let is_last = position + 1 == steps.steps.len();
        let readers = || steps.graph.readers(position).map(kind);
        let follows_poll = (steps.graph.sources(position)).any(|s| kind(s) == Some(Kind::Poll));
        let has_result = readers().any(|reader| reader == Some(Kind::Poll))
            || !follows_poll && (is_last || readers().next().is_some());
        slot.status == Status::Done
            && Kind::of(step) == Kind::Call
            && (slot.has_own_job || (!call.idempotent && has_result))
    }

    fn job_at(
        &self,
        steps: Steps<'_>,
        position: usize,
        is_awaited: bool,
        only_in_result: bool,
    ) -> Option<Job> {
        let (step, slot) = (
            steps.first.sibling(position),
            steps.frame.slots.get(position)?,
        );
        if let Some(task) = slot.task_id().filter(|_| !slot.has_failed_for_good()) {
            let id = Some(task.to_owned());
            return Some(Job { step, id });
        }
        if !(is_awaited || only_in_result) || !self.starts_job(steps, position) {
            return None;
        }
        let own = slot.job.as_deref().filter(|_| slot.has_own_job);
        let id = (self.named_job_of(step).or_else(|| own.cloned()))
            .or_else(|| self.polled_id(steps, position))
            .map(|id| text_of(&id).into_owned());
        (is_awaited || id.is_some()).then_some(Job { step, id })
    }

    /// What the command's `jobId` template finds, if it reads this step.
    fn named_job_of(&self, id: StepId) -> Option<Value> {
        let template = self.plan.pipeline().job_id.as_ref()?;
        let mut reads_it = false;
        let root = Root::Step(StepRef::Top(id.index()));
        template.visit(&mut |reference| reads_it |= reference.root == root);
        let found = self.scope(id).existing(template)?;
        (reads_it && id.item().is_none()).then(|| found.into_owned())
    }

    /// The first value of a call that a later poll sends, which is the job's id by another name.
    fn polled_id(&self, steps: Steps<'_>, position: usize) -> Option<Value> {
        let id = steps.first.sibling(position);
        let root = Root::Step(match id.item() {
            Some(_) => StepRef::Sibling(position),
            None => StepRef::Top(position),
        });
        let readers = steps.graph.readers(position);
        let mut readers = readers.filter_map(|reader| steps.steps.get(reader));
        if let Some(found) = readers.find_map(|step| first_sent(step, &root, self.scope(id))) {
            return Some(found);
        }
        // The poll may stand in a later for-each, whose items are this one's values.
        let top = self.steps(StepId::top(0))?;
        let as_item = Scope {
            item: Some((id.item()?, self.top.value(id)?.get())),
            ..self.scope(id)
        };
        let readers = top.graph.readers(id.index());
        let mut readers = readers.filter_map(|at| top.steps.get(at)).flat_map(nested);
        readers.find_map(|step| first_sent(step, &Root::Item, as_item))
    }

    /// The texts, job ids among them, that only finished items of later for-each steps hold.
    fn collected_ids(
        &self,
        top: Steps<'_>,
        index: usize,
        awaited: &[bool],
        unfinished: &[bool],
    ) -> BTreeSet<String> {
        let (mut finished, mut pending) = (BTreeSet::new(), BTreeSet::new());
        for reader in top.graph.readers(index) {
            let is_awaited = awaited.get(reader) == Some(&true);
            let items = top.frame.slots.get(reader).and_then(Slot::items);
            let Some(items) = items.filter(|_| !is_awaited) else {
                if is_awaited || unfinished.get(reader) == Some(&true) {
                    return BTreeSet::new();
                }
                continue;
            };
            let mut frames = self.items(StepId::top(reader));
            for item in &items.items {
                match frames.next() {
                    Some(frame) if !self.unfinished(frame).contains(&true) => {
                        collect_scalars(item, &mut finished);
                    }
                    _ => collect_scalars(item, &mut pending),
                }
            }
        }
        &finished - &pending
    }
}

/// Whether the step is a download or a save, and a later step reads its `jobId`.
fn is_job_id_read(steps: Steps<'_>, position: usize) -> bool {
    let kind = steps.steps.get(position).map(Kind::of);
    matches!(kind, Some(Kind::Download | Kind::Save)) && steps.graph.is_path_read(position, "jobId")
}

/// The first text or number under `root` that `step` sends, if it is a poll.
fn first_sent<'a>(step: &'a Step, root: &Root, scope: Scope<'a>) -> Option<Value> {
    let Action::Call(call) = &step.action else {
        return None;
    };
    let mut found = None;
    let mut visit = |reference: &'a Reference| {
        if found.is_none() && call.poll.is_some() && reference.root == *root {
            let is_id = |value: &Value| exists(value) && (value.is_string() || value.is_number());
            let value = scope.read(reference).ok().filter(|value| is_id(value));
            found = value.map(|value| value.into_owned());
        }
    };
    for template in call.templates() {
        template.visit(&mut visit);
    }
    found
}

fn collect_scalars(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_scalars(item, found)),
        Value::Object(fields) => fields.values().for_each(|v| collect_scalars(v, found)),
        scalar => drop(found.insert(text_of(scalar).into_owned())),
    }
}
