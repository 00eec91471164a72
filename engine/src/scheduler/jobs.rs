//! Which jobs a run has started and has neither collected nor seen fail, and what their ids are.

use serde_json::Value;
use stepgraph_schema::model::{Action, Reference, Root, Step, StepRef};

use super::Scheduler;
use super::awaited::FrameView;
use super::state::Status;
use crate::eval::{Scope, exists, text_of};
use crate::plan::{Kind, nested};
use crate::{Job, StepId};

impl Scheduler {
    /// In step order. If the run `stopped_early`, its result is not printed, so the jobs that
    /// no step reads count too.
    pub(super) fn open_jobs(&self, stopped_early: bool) -> Vec<Job> {
        let Some(top) = self.frame_view(StepId::top(0)) else {
            return Vec::new();
        };
        let mut jobs = Vec::new();
        let awaited = self.awaited_steps(top, false);
        for (index, is_awaited) in awaited.iter().copied().enumerate() {
            let only_in_result = stopped_early && !top.has_readers(index);
            jobs.extend(self.open_job_at(top, index, is_awaited, only_in_result));
            if self.item_views(StepId::top(index)).next().is_some() {
                jobs.extend(self.open_jobs_in_items(top, index, &awaited, only_in_result));
            }
        }
        jobs
    }

    /// The open jobs inside the for-each at `index`.
    fn open_jobs_in_items(
        &self,
        top: FrameView<'_>,
        index: usize,
        awaited: &[bool],
        only_in_result: bool,
    ) -> Vec<Job> {
        let is_awaited = awaited.get(index) == Some(&true);
        let collected = is_awaited.then(|| self.collected_ids(top, index, awaited));
        let is_collected = |job: &Job| {
            (job.id.as_ref().zip(collected.as_ref())).is_some_and(|(id, ids)| ids.contains(id))
        };
        let mut jobs = Vec::new();
        for item in self.item_views(StepId::top(index)) {
            // The later steps never get the job of an item that has failed at another step.
            let is_left_out = item.frame.is_omitted(self.rules) && top.has_readers(index);
            let by_item = self.awaited_steps(item, is_left_out);
            let by_any = self.awaited_steps(item, is_awaited || is_left_out);
            for (position, (by_item, by_any)) in by_item.into_iter().zip(by_any).enumerate() {
                let only_in_result = only_in_result && !item.has_readers(position);
                let job = self.open_job_at(item, position, by_any, only_in_result);
                jobs.extend(job.filter(|job| by_item || !is_collected(job)));
            }
        }
        jobs
    }

    /// Whether the step is a finished call that started a job, as opposed to reading one.
    pub(super) fn starts_job(&self, view: FrameView<'_>, position: usize) -> bool {
        let (Some(slot), Some(step)) = (view.frame.slots.get(position), view.steps.get(position))
        else {
            return false;
        };
        let kind = |position| view.steps.get(position).map(Kind::of);
        let Action::Call(call) = &step.action else {
            return false;
        };
        let is_last = position + 1 == view.steps.len();
        let readers = || view.graph.readers(position).map(kind);
        let follows_poll = (view.graph.sources(position)).any(|s| kind(s) == Some(Kind::Poll));
        let has_result = readers().any(|reader| reader == Some(Kind::Poll))
            || !follows_poll && (is_last || readers().next().is_some());
        let is_named = || self.named_job_of(view.first.sibling(position)).is_some();
        slot.status == Status::Done
            && Kind::of(step) == Kind::Call
            && (slot.has_own_job || (!call.idempotent && (has_result || is_named())))
    }

    /// The step's task, or the job that it started, if that is still wanted.
    fn open_job_at(
        &self,
        view: FrameView<'_>,
        position: usize,
        is_awaited: bool,
        only_in_result: bool,
    ) -> Option<Job> {
        let (step, slot) = (
            view.first.sibling(position),
            view.frame.slots.get(position)?,
        );
        if let Some(task) = slot.task_id().filter(|_| !slot.has_failed_for_good()) {
            let id = Some(task.to_owned());
            return Some(Job { step, id });
        }
        if !(is_awaited || only_in_result)
            || !self.starts_job(view, position)
            || view.is_job_cancelled(position)
        {
            return None;
        }
        let id = self.job_id_at(view, position);
        (is_awaited || id.is_some()).then_some(Job { step, id })
    }

    /// The id of the job that the call at `position` has started.
    pub(super) fn job_id_at(&self, view: FrameView<'_>, position: usize) -> Option<String> {
        let slot = view.frame.slots.get(position)?;
        let own = slot.job.as_deref().filter(|_| slot.has_own_job);
        let named = self.named_job_of(view.first.sibling(position));
        (named.or_else(|| own.cloned()))
            .or_else(|| self.polled_id(view, position))
            .map(|id| text_of(&id).into_owned())
    }

    /// What the command's `jobId` template finds, if it reads this step.
    pub(super) fn named_job_of(&self, id: StepId) -> Option<Value> {
        let template = self.plan.pipeline().job_id.as_ref()?;
        let mut reads_it = false;
        let root = Root::Step(StepRef::Top(id.index()));
        template.visit(&mut |reference| reads_it |= reference.root == root);
        let found = self.scope(id).existing(template)?;
        (reads_it && id.item().is_none()).then(|| found.into_owned())
    }

    /// The first value of a call that a later poll sends, which is the job's id by another name.
    fn polled_id(&self, view: FrameView<'_>, position: usize) -> Option<Value> {
        let id = view.first.sibling(position);
        let root = Root::Step(match id.item() {
            Some(_) => StepRef::Sibling(position),
            None => StepRef::Top(position),
        });
        let readers = view.graph.readers(position);
        let mut readers = readers.filter_map(|reader| view.steps.get(reader));
        if let Some(found) = readers.find_map(|step| first_sent(step, &root, self.scope(id))) {
            return Some(found);
        }
        // The poll may stand in a later for-each, whose items are this one's values.
        let top = self.frame_view(StepId::top(0))?;
        let readers = top.graph.readers(id.index());
        let readers = readers.filter_map(|at| top.steps.get(at)).flat_map(nested);
        let mut polls = readers
            .filter(|step| Kind::of(step) == Kind::Poll)
            .peekable();
        // Without such a poll, a large value need not be parsed.
        polls.peek()?;
        let as_item = Scope {
            item: Some((id.item()?, self.top.value(id)?.whole())),
            ..self.scope(id)
        };
        polls.find_map(|step| first_sent(step, &Root::Item, as_item))
    }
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
