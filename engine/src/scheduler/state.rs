//! The state of every step of a run, apart from the graph, which never changes.

use std::sync::Arc;

use serde_json::Value;
use stepgraph_schema::model::Step;

use crate::eval::{Scope, StoredValue};
use crate::nodes::{Delivery, Node, Pacing, Purpose};
use crate::plan::Graph;
use crate::report::FailureOrigin;
use crate::rules::Rules;
use crate::time::Millis;
use crate::{Failure, Plan, StepId};

/// The scheduler looked for state that this step does not have. That is a bug, and ends the run.
#[derive(Debug)]
pub(super) struct InternalError(pub(super) StepId);

pub(super) type Checked<T = ()> = Result<T, InternalError>;

pub(super) fn step_of(plan: &Plan, id: StepId) -> Checked<&Step> {
    plan.step(id).ok_or(InternalError(id))
}

pub(super) fn graph_of(plan: &Plan, id: StepId) -> Checked<&Graph> {
    plan.graph_of(id).ok_or(InternalError(id))
}

/// One run through a list of steps: the pipeline, or the nested steps for one item.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) slots: Vec<Slot>,
    /// The values of the steps that are done, by position.
    pub(super) values: Vec<Option<StoredValue>>,
    /// How many steps are under way. The frame has ended when none is.
    pub(super) active: usize,
}

#[derive(Default)]
pub(super) struct Slot {
    pub(super) status: Status,
    pub(super) work: Work,
    /// How many steps it still waits for.
    pub(super) waiting_for: u32,
    pub(super) attempts: u64,
    /// Its `pollDelaySec` has begun, and does not begin again after a resume.
    pub(super) was_delayed: bool,
    /// The newest job id that this step or those before it found.
    pub(super) job: Option<Arc<Value>>,
    /// It found `job` itself.
    pub(super) has_own_job: bool,
    /// Why it last failed, until it is done.
    pub(super) failure: Option<Box<Failure>>,
    /// The server agreed to cancel the job that it waited for.
    pub(super) is_cancelled: bool,
    /// Its reply was typed by the user, who may have to correct it.
    pub(super) is_adopted: bool,
    /// It has ended, and no resume will run it on a changed input. Set only if values are dropped.
    pub(super) is_final: bool,
    /// How often it has started over for another file, which must not continue the earlier one.
    pub(super) generation: u32,
    /// The list or value that it used before a resume reopened a step that it reads.
    pub(super) previous_input: Option<Box<Value>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Status {
    /// Not under way: it waits for other steps, or for a resume.
    #[default]
    Idle,
    /// About to begin, waiting to be admitted, or a for-each at work.
    Active,
    Sleeping {
        until: Millis,
    },
    InFlight(PendingRequest),
    /// It would wait, and the run is to be detached instead.
    Parked,
    Done,
    Skipped,
    Failed(FailureScope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PendingRequest {
    pub(super) purpose: Purpose,
    pub(super) pacing: Pacing,
    pub(super) timeout: Millis,
    pub(super) expires: Millis,
    /// The transport says that the request has not left yet.
    pub(super) connecting: bool,
}

/// What a step's failure stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FailureScope {
    /// The step says `onError: continue`, and counts as skipped.
    Step,
    /// Its for-each says so, and leaves the item out.
    Item,
    Run,
}

#[derive(Default)]
pub(super) enum Work {
    #[default]
    None,
    Node(Box<Node>),
    ForEach(Box<Items>),
}

/// The items of a for-each.
#[derive(Default)]
pub(super) struct Items {
    pub(super) items: Vec<Value>,
    /// The frames of the items that were ever opened, which are the first ones.
    pub(super) frames: Vec<Frame>,
    pub(super) next: usize,
    pub(super) open: usize,
    /// The items whose values make up the for-each's own, once it is done.
    pub(super) listed: Vec<usize>,
}

impl Status {
    /// The steps that wait for this one may start.
    pub(super) fn releases_others(self) -> bool {
        matches!(
            self,
            Self::Done | Self::Skipped | Self::Failed(FailureScope::Step)
        )
    }

    pub(super) fn is_active(self) -> bool {
        matches!(
            self,
            Self::Active | Self::Parked | Self::Sleeping { .. } | Self::InFlight(_)
        )
    }

    pub(super) fn timer(self) -> Option<Millis> {
        match self {
            Self::Sleeping { until } => Some(until),
            Self::InFlight(request) => Some(request.expires),
            _ => None,
        }
    }
}

impl Slot {
    pub(super) fn items(&self) -> Option<&Items> {
        match &self.work {
            Work::ForEach(items) => Some(items),
            _ => None,
        }
    }

    pub(super) fn delivery(&self) -> Delivery {
        match &self.work {
            Work::Node(node) => node.delivery(),
            _ => Delivery::Unsent,
        }
    }

    /// The id of the MCP task that its call has become.
    pub(super) fn task_id(&self) -> Option<&str> {
        match &self.work {
            Work::Node(node) => node.task_id(),
            _ => None,
        }
    }

    /// It is done, or its call may have run.
    pub(super) fn has_started(&self) -> bool {
        self.status == Status::Done
            || self.delivery() != Delivery::Unsent
            || self.task_id().is_some()
    }

    /// The server said that its job or call failed, so asking again would not help.
    pub(super) fn has_failed_for_good(&self) -> bool {
        self.is_cancelled
            || self.failure.as_ref().is_some_and(|failure| {
                failure.origin == FailureOrigin::Job || self.delivery() == Delivery::Ran
            })
    }
}

impl Frame {
    pub(super) fn new(steps: usize) -> Self {
        Self {
            slots: std::iter::repeat_with(Slot::default).take(steps).collect(),
            values: vec![None; steps],
            active: 0,
        }
    }

    /// The frame that holds `id`. Like the lookups below, it is called on the pipeline's frame.
    pub(super) fn frame(&self, id: StepId) -> Checked<&Self> {
        let Some(item) = id.item() else {
            return Ok(self);
        };
        let items = self.slots.get(id.index()).and_then(Slot::items);
        let frame = items.and_then(|items| items.frames.get(item));
        frame.ok_or(InternalError(id))
    }

    pub(super) fn frame_mut(&mut self, id: StepId) -> Checked<&mut Self> {
        let Some(item) = id.item() else {
            return Ok(self);
        };
        let frames = &mut self.items_mut(StepId::top(id.index()))?.frames;
        frames.get_mut(item).ok_or(InternalError(id))
    }

    pub(super) fn slot(&self, id: StepId) -> Checked<&Slot> {
        let slots = &self.frame(id)?.slots;
        slots.get(id.position()).ok_or(InternalError(id))
    }

    pub(super) fn slot_mut(&mut self, id: StepId) -> Checked<&mut Slot> {
        let slots = &mut self.frame_mut(id)?.slots;
        slots.get_mut(id.position()).ok_or(InternalError(id))
    }

    pub(super) fn node_mut(&mut self, id: StepId) -> Checked<&mut Node> {
        match &mut self.slot_mut(id)?.work {
            Work::Node(node) => Ok(node),
            _ => Err(InternalError(id)),
        }
    }

    pub(super) fn items_mut(&mut self, id: StepId) -> Checked<&mut Items> {
        match &mut self.slot_mut(id)?.work {
            Work::ForEach(items) => Ok(items),
            _ => Err(InternalError(id)),
        }
    }

    pub(super) fn value(&self, id: StepId) -> Option<&StoredValue> {
        self.frame(id).ok()?.values.get(id.position())?.as_ref()
    }

    pub(super) fn value_mut(&mut self, id: StepId) -> Checked<&mut Option<StoredValue>> {
        let values = &mut self.frame_mut(id)?.values;
        values.get_mut(id.position()).ok_or(InternalError(id))
    }

    /// Gives a step that is done a newer value, also in the list of a for-each that is done.
    pub(super) fn replace_value(&mut self, id: StepId, value: Value) -> Checked {
        *self.value_mut(id)? = Some(value.clone().into());
        let is_last = id.position() + 1 == self.frame(id)?.values.len();
        if let Some((parent, item)) = id.parent().zip(id.item()).filter(|_| is_last)
            && let Ok(place) = self.items_mut(parent)?.listed.binary_search(&item)
            && let Some(list) = self.value_mut(parent)?
        {
            list.edit(|list| {
                if let Some(old) = list.get_mut(place) {
                    *old = value;
                }
            });
        }
        Ok(())
    }

    /// What the step `id` sees.
    pub(super) fn scope<'a>(&'a self, empty: Scope<'a>, id: StepId) -> Scope<'a> {
        Scope {
            top: &self.values,
            siblings: self.frame(id).map_or(&[], |frame| &frame.values),
            item: self.item(id),
            ..empty
        }
    }

    pub(super) fn has_failed(&self, scope: FailureScope) -> bool {
        (self.slots.iter()).any(|slot| slot.status == Status::Failed(scope))
    }

    /// Whether this item is left out of its for-each's list and of the result.
    pub(super) fn is_omitted(&self, rules: &Rules) -> bool {
        rules.omits_failed_items && self.has_failed(FailureScope::Item)
    }

    /// No step is left to run.
    pub(super) fn is_complete(&self) -> bool {
        self.slots.iter().all(|slot| slot.status.releases_others())
    }

    /// The for-each item that `id` works on.
    pub(super) fn item(&self, id: StepId) -> Option<(usize, &Value)> {
        let index = id.item()?;
        Some((
            index,
            self.slots.get(id.index())?.items()?.items.get(index)?,
        ))
    }

    /// Every step that exists so far, nested ones before their for-each.
    pub(super) fn slots(&self) -> impl Iterator<Item = (StepId, &Slot)> {
        self.slots.iter().enumerate().flat_map(|(index, slot)| {
            let id = StepId::top(index);
            let frames = slot.items().into_iter().flat_map(|items| &items.frames);
            let nested = frames.enumerate().flat_map(move |(item, frame)| {
                let slots = frame.slots.iter().enumerate();
                slots.map(move |(step, slot)| (id.in_item(item).sibling(step), slot))
            });
            nested.chain([(id, slot)])
        })
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = StepId> {
        self.slots().map(|(id, _)| id)
    }
}
