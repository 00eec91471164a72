//! A for-each: one node in the graph, and a frame for each of its items in the run.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;
use stepgraph_schema::model::{Action, ForEach, MAX_ITEMS};

use super::state::{Checked, FailureScope, Frame, InternalError, Items, Status, Work, step_of};
use super::{Output, Scheduler};
use crate::eval::{LazyJson, StoredValue, exists};
use crate::nodes::{advised, without_queries};
use crate::{Failure, FailureKind, Notice, StepId};

impl Scheduler {
    pub(super) fn begin_for_each(&mut self, id: StepId, for_each: &ForEach) -> Checked {
        let found = self.scope(id).required(&for_each.items);
        let items = match found.map(Cow::into_owned) {
            Ok(list) => items_of(list),
            Err(missing) => return self.fail(id, *Box::<Failure>::from(missing)),
        };
        if items.len() > MAX_ITEMS {
            let cause = format!(
                "{} items exceed the limit of {MAX_ITEMS} for-each items",
                items.len()
            );
            let advice = "Split the list over several runs.";
            return self.fail(id, *advised(FailureKind::Failed, cause, advice));
        }
        self.top.slot_mut(id)?.work = Work::ForEach(Box::new(Items {
            items,
            ..Items::default()
        }));
        self.open_items(id)
    }

    /// Appends the items that `list` has and `previous` lacked. The others keep their indexes.
    pub(super) fn add_new_items(&mut self, id: StepId, previous: &Value, list: Value) -> Checked {
        // A save that was written again is the same item, although its size has changed.
        let key = |item: &Value| match (&item["success"], &item["size"], &item["output"]) {
            (Value::Bool(true), Value::Number(_), path @ Value::String(_)) => path.to_string(),
            _ => without_queries(item).to_string(),
        };
        let mut known = BTreeMap::<String, usize>::new();
        for item in items_of(previous.clone()) {
            *known.entry(key(&item)).or_default() += 1;
        }
        let is_new = |item: &Value| match known.get_mut(&key(item)) {
            Some(count @ 1..) => {
                *count -= 1;
                false
            }
            _ => true,
        };
        let new_items = items_of(list).into_iter().filter(is_new);
        self.top.items_mut(id)?.items.extend(new_items);
        Ok(())
    }

    /// Ends the item whose last working step was `nested`.
    pub(super) fn close_item(&mut self, id: StepId, nested: StepId) -> Checked {
        let values = &mut self.top.frame_mut(nested)?.values;
        values.iter_mut().flatten().for_each(StoredValue::pack);
        let items = self.top.items_mut(id)?;
        items.open = items.open.saturating_sub(1);
        self.open_items(id)
    }

    /// Opens items in order while there is room, and concludes the step after the last.
    pub(super) fn open_items(&mut self, id: StepId) -> Checked {
        let plan = self.plan.clone();
        let Action::ForEach(for_each) = &step_of(&plan, id)?.action else {
            return Err(InternalError(id));
        };
        loop {
            let items = self.top.items_mut(id)?;
            let item = items.next;
            let (done, total) = (item - items.open, items.items.len());
            if item == total || items.open >= for_each.concurrency {
                self.outputs.push(Output::Notice(Notice::Items {
                    step: id,
                    done,
                    total,
                }));
                return if done == total {
                    self.collect_items(id)
                } else {
                    Ok(())
                };
            }
            items.next += 1;
            if items.frames.len() == item {
                items.frames.push(Frame::new(for_each.steps.len()));
            }
            self.open_frame(id.in_item(item))?;
            // After a resume, an item may have nothing left to do.
            let has_work = self.top.frame(id.in_item(item))?.active > 0;
            self.top.items_mut(id)?.open += usize::from(has_work);
        }
    }

    fn collect_items(&mut self, id: StepId) -> Checked {
        let rules = self.rules;
        let items = self.top.items_mut(id)?;
        if (items.frames.iter()).any(|frame| frame.has_failed(FailureScope::Run)) {
            return self.conclude(id, Status::Idle);
        }
        let listed = (items.frames.iter().enumerate())
            .filter(|(_, frame)| !frame.is_omitted(rules))
            .filter_map(|(item, frame)| Some((item, frame.values.last()?.as_ref()?)));
        let values = listed.clone().map(|(_, value)| value.json().clone());
        let values = LazyJson::List(values.collect());
        items.listed = listed.map(|(item, _)| item).collect();
        self.succeed(id, values.into())
    }
}

fn items_of(list: Value) -> Vec<Value> {
    match list {
        Value::Array(items) => items,
        // Servers write an empty list as null, or as a result with no text.
        single => Some(single).into_iter().filter(exists).collect(),
    }
}
