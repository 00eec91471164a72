//! Which steps are awaited: a later step still needs their value, so their jobs are still wanted.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use serde_json::Value;
use stepgraph_schema::model::{Step, StepRef};

use super::Scheduler;
use super::state::{Frame, Slot, Status};
use crate::StepId;
use crate::eval::text_of;
use crate::nodes::Delivery;
use crate::plan::{Graph, Kind};

/// The top-level steps, or those of one item, with their state and their graph.
#[derive(Clone, Copy)]
pub(super) struct FrameView<'a> {
    pub(super) first: StepId,
    pub(super) frame: &'a Frame,
    pub(super) graph: &'a Graph,
    pub(super) steps: &'a [Step],
}

impl FrameView<'_> {
    pub(super) fn has_readers(self, position: usize) -> bool {
        self.graph.readers(position).next().is_some()
    }

    /// Whether a poll has cancelled the job of `submit`, and no other poll still waits for it.
    pub(super) fn is_job_cancelled(self, submit: usize) -> bool {
        let is_poll = |at: &usize| self.steps.get(*at).map(Kind::of) == Some(Kind::Poll);
        let polls = self.graph.readers(submit).filter(is_poll);
        let polls = polls.filter_map(|at| self.frame.slots.get(at));
        let mut open = polls.filter(|poll| poll.status != Status::Done).peekable();
        open.peek().is_some() && open.all(|poll| poll.is_cancelled)
    }

    /// The steps that wait for a poll which has seen the job of `submit` fail, or cancelled it.
    fn steps_behind_failed_poll(self, submit: usize) -> BTreeSet<usize> {
        let has_failed = |poll: &usize| {
            let slot = self.frame.slots.get(*poll);
            self.steps.get(*poll).map(Kind::of) == Some(Kind::Poll)
                && slot.is_some_and(|s| s.has_failed_for_good() && !s.status.releases_others())
        };
        let mut open: Vec<_> = self.graph.readers(submit).filter(has_failed).collect();
        let mut behind = BTreeSet::new();
        while let Some(position) = open.pop() {
            open.extend(
                self.graph
                    .after(position)
                    .filter(|next| behind.insert(*next)),
            );
        }
        behind
    }

    /// Whether the step is a download or a save, and a later step reads its `jobId`.
    fn is_file_job_id_read(self, position: usize) -> bool {
        let kind = self.steps.get(position).map(Kind::of);
        matches!(kind, Some(Kind::Download | Kind::Save))
            && self.graph.is_path_read(position, "jobId")
    }
}

/// The positions of a frame's steps that are neither done nor skipped.
#[derive(Default)]
struct Remaining {
    /// They have work left that could still succeed.
    unfinished: BTreeSet<usize>,
    /// They have failed for good, or cannot run because of a step that has.
    blocked: BTreeSet<usize>,
}

impl Scheduler {
    pub(super) fn frame_view(&self, first: StepId) -> Option<FrameView<'_>> {
        Some(FrameView {
            first,
            frame: self.top.frame(first).ok()?,
            graph: self.plan.graph_of(first)?,
            steps: self.plan.sibling_steps(first),
        })
    }

    /// The items of the for-each `id` that have been opened. Other steps have none.
    pub(super) fn item_views(&self, id: StepId) -> impl Iterator<Item = FrameView<'_>> {
        let count = if id.item().is_none() { usize::MAX } else { 0 };
        (0..count).map_while(move |item| self.frame_view(id.in_item(item)))
    }

    /// For each step, whether an unfinished step still needs its value, directly or through
    /// steps that start no job of their own. An item's value is that of its last step, so
    /// `last_is_awaited` says whether the for-each itself is.
    pub(super) fn awaited_steps(&self, view: FrameView<'_>, last_is_awaited: bool) -> Vec<bool> {
        let remaining = self.remaining_steps(view);
        let (mut awaited, mut inherits_job_id) = (BTreeSet::new(), BTreeSet::new());
        let count = view.frame.slots.len();
        for (position, slot) in view.frame.slots.iter().enumerate().rev() {
            let behind_failed_poll = view.steps_behind_failed_poll(position);
            let needs_it = |reader: usize| {
                (remaining.unfinished.contains(&reader) && !behind_failed_poll.contains(&reader))
                    || (awaited.contains(&reader) && !self.starts_job(view, reader))
            };
            let has_value = matches!(view.frame.values.get(position), Some(Some(_)));
            if view.graph.readers(position).any(needs_it)
                || (last_is_awaited && position + 1 == count && has_value)
            {
                awaited.insert(position);
            }
            // A file's `jobId` comes from the steps before it, whether or not it reads them.
            let is_id_needed = awaited.contains(&position) && view.is_file_job_id_read(position);
            let mut later = view.graph.after(position);
            if is_id_needed || later.any(|next| inherits_job_id.contains(&next)) {
                match slot.has_own_job {
                    true => awaited.insert(position),
                    false => inherits_job_id.insert(position),
                };
            }
        }
        awaited.extend(self.steps_with_blocked_readers(view, &remaining.blocked));
        // The command's own `jobId` takes the place of the one that a file inherits.
        if (awaited.iter()).any(|position| view.is_file_job_id_read(*position)) {
            let is_named = |at: &usize| self.named_job_of(view.first.sibling(*at)).is_some();
            awaited.extend((0..count).filter(is_named));
        }
        (0..count).map(|step| awaited.contains(&step)).collect()
    }

    fn remaining_steps(&self, view: FrameView<'_>) -> Remaining {
        let mut remaining = Remaining::default();
        for (position, slot) in view.frame.slots.iter().enumerate() {
            let mut sources = view.graph.sources(position);
            let is_blocked_by = |source| {
                remaining.blocked.contains(&source) && self.blocks(view.first.sibling(source), slot)
            };
            let has_ended = matches!(slot.status, Status::Done | Status::Skipped);
            if !has_ended && (slot.has_failed_for_good() || sources.any(is_blocked_by)) {
                remaining.blocked.insert(position);
                continue;
            }
            let mut items = self.item_views(view.first.sibling(position));
            let has_work = slot.items().map_or(!has_ended, |all| {
                all.frames.len() < all.items.len() || items.any(|item| self.has_work_left(item))
            });
            // A for-each that a resume has reopened may yet get new items.
            if has_work || slot.previous_input.is_some() {
                remaining.unfinished.insert(position);
            }
        }
        remaining
    }

    fn has_work_left(&self, view: FrameView<'_>) -> bool {
        !self.remaining_steps(view).unfinished.is_empty()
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

    /// The steps whose own job has not failed, and whose readers another failure holds up.
    fn steps_with_blocked_readers(
        &self,
        view: FrameView<'_>,
        blocked: &BTreeSet<usize>,
    ) -> BTreeSet<usize> {
        let (mut held_up, mut failed) = (BTreeSet::new(), BTreeSet::new());
        for position in (0..view.frame.slots.len()).rev() {
            for reader in view.graph.readers(position) {
                let slot = view.frame.slots.get(reader);
                let own_failure = slot.filter(|slot| slot.has_failed_for_good());
                let passes_on =
                    |set: &BTreeSet<_>| set.contains(&reader) && !self.starts_job(view, reader);
                // A submit that fails says nothing about the jobs that it reads.
                if own_failure.is_some_and(|slot| slot.delivery() == Delivery::Unsent)
                    || passes_on(&failed)
                {
                    failed.insert(position);
                }
                if (blocked.contains(&reader) && own_failure.is_none()) || passes_on(&held_up) {
                    held_up.insert(position);
                }
            }
        }
        &held_up - &failed
    }

    /// The ids of the jobs of the for-each at `index` that later for-each steps have collected.
    /// They are among the texts that only finished items of those steps hold.
    pub(super) fn collected_ids(
        &self,
        top: FrameView<'_>,
        index: usize,
        awaited: &[bool],
    ) -> BTreeSet<String> {
        let (mut finished, mut pending) = (BTreeSet::new(), BTreeSet::new());
        let unfinished = LazyCell::new(|| self.remaining_steps(top).unfinished);
        for reader in top.graph.readers(index) {
            let is_awaited = awaited.get(reader) == Some(&true);
            let items = top.frame.slots.get(reader).and_then(Slot::items);
            let Some(items) = items.filter(|_| !is_awaited) else {
                if is_awaited || unfinished.contains(&reader) {
                    return BTreeSet::new();
                }
                continue;
            };
            let mut views = self.item_views(StepId::top(reader));
            for item in &items.items {
                match views.next() {
                    Some(view) if !self.has_work_left(view) => collect_scalars(item, &mut finished),
                    _ => collect_scalars(item, &mut pending),
                }
            }
        }
        &finished - &pending
    }
}

fn collect_scalars(value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_scalars(item, found)),
        Value::Object(fields) => fields.values().for_each(|v| collect_scalars(v, found)),
        scalar => drop(found.insert(text_of(scalar).into_owned())),
    }
}
