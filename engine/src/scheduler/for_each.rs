//! A for-each: one node in the graph, and a frame for each of its items in the run.

use std::borrow::Cow;

use serde_json::Value;
use stepgraph_schema::model::{Action, ForEach, MAX_ITEMS};

use super::Scheduler;
use super::state::{Frame, Items, Reach, Status, Work};
use crate::eval::{Kept, exists};
use crate::nodes::advised;
use crate::{Failure, FailureKind, Notice, StepId};

impl Scheduler {
    pub(super) fn begin_for_each(&mut self, id: StepId, for_each: &ForEach) -> Option<()> {
        let found = self.scope(id).required(&for_each.items);
        let items = match found.map(Cow::into_owned) {
            Ok(Value::Array(items)) => items,
            // Servers write an empty list as null, or as a result with no text.
            Ok(single) => Some(single).into_iter().filter(exists).collect(),
            Err(absent) => return self.fail(id, *Box::<Failure>::from(absent)),
        };
        if items.len() > MAX_ITEMS {
            let cause = format!(
                "{} items pass the limit of {MAX_ITEMS} for-each items",
                items.len()
            );
            return self.fail(
                id,
                *advised(
                    FailureKind::Failed,
                    cause,
                    "Split the list over several runs.",
                ),
            );
        }
        let items = Items {
            items,
            frames: Vec::new(),
            next: 0,
            open: 0,
        };
        self.top.slot_mut(id)?.work = Work::ForEach(Box::new(items));
        self.open_items(id)
    }

    /// Ends the item whose last working step was `nested`.
    pub(super) fn close_item(&mut self, nested: StepId) -> Option<()> {
        let values = &mut self.top.around_mut(nested)?.values;
        values.iter_mut().flatten().for_each(Kept::pack);
        let id = nested.parent()?;
        let items = self.top.slot_mut(id)?.items_mut()?;
        items.open = items.open.saturating_sub(1);
        self.open_items(id)
    }

    /// Opens items in order while there is room, and concludes the step after the last.
    pub(super) fn open_items(&mut self, id: StepId) -> Option<()> {
        let plan = self.plan.clone();
        let Action::ForEach(for_each) = &plan.step(id)?.action else {
            return None;
        };
        loop {
            let items = self.top.slot_mut(id)?.items_mut()?;
            let item = items.next;
            let (done, total) = (item - items.open, items.items.len());
            if item == total || items.open >= for_each.concurrency {
                self.notices.push(Notice::Items {
                    step: id,
                    done,
                    total,
                });
                return if done == total {
                    self.collect_items(id)
                } else {
                    Some(())
                };
            }
            items.next += 1;
            if items.frames.len() == item {
                items.frames.push(Frame::new(for_each.steps.len()));
            }
            self.open_frame(id.in_item(item));
            // After a resume, an item may have nothing left to do.
            let has_work = self.top.around(id.in_item(item))?.active > 0;
            self.top.slot_mut(id)?.items_mut()?.open += usize::from(has_work);
        }
    }

    fn collect_items(&mut self, id: StepId) -> Option<()> {
        let frames = &self.top.slot(id)?.items()?.frames;
        let mut slots = frames.iter().flat_map(|frame| &frame.slots);
        if slots.any(|slot| slot.status == Status::Failed(Reach::Run)) {
            return self.conclude(id, Status::Idle);
        }
        let values = Kept::list(frames.iter().filter_map(Frame::last_value));
        self.succeed(id, values)
    }
}
