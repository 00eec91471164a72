//! The state of every step of a run, apart from the graph, which never changes.

use std::sync::Arc;

use serde_json::Value;

use crate::eval::Kept;
use crate::nodes::{Delivery, Node, Purpose};
use crate::time::Millis;
use crate::{Failure, StepId};

/// One run through a list of steps: the pipeline, or the nested steps for one item.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) slots: Vec<Slot>,
    /// The values of the steps that are done, by position.
    pub(super) values: Vec<Option<Kept>>,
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
    /// The newest job id that this step or those before it found.
    pub(super) job: Option<Arc<Value>>,
    /// Why it last failed, until it is done.
    pub(super) failure: Option<Box<Failure>>,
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
    InFlight(Flight),
    Done,
    Skipped,
    Failed(Reach),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Flight {
    pub(super) purpose: Purpose,
    pub(super) patience: Millis,
    pub(super) expires: Millis,
    /// The transport says that the request has not left yet.
    pub(super) connecting: bool,
}

/// How much a step's failure takes down with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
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

/// The instances of a for-each.
pub(super) struct Items {
    pub(super) items: Vec<Value>,
    /// The frames of the items that were ever opened, which are the first ones.
    pub(super) frames: Vec<Frame>,
    pub(super) next: usize,
    pub(super) open: usize,
}

impl Status {
    /// The steps that wait for this one may start.
    pub(super) fn releases_others(self) -> bool {
        matches!(self, Self::Done | Self::Skipped | Self::Failed(Reach::Step))
    }

    pub(super) fn is_active(self) -> bool {
        matches!(
            self,
            Self::Active | Self::Sleeping { .. } | Self::InFlight(_)
        )
    }

    pub(super) fn timer(self) -> Option<Millis> {
        match self {
            Self::Sleeping { until } => Some(until),
            Self::InFlight(flight) => Some(flight.expires),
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

    pub(super) fn items_mut(&mut self) -> Option<&mut Items> {
        match &mut self.work {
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

    pub(super) fn node(&mut self) -> Option<&mut Node> {
        match &mut self.work {
            Work::Node(node) => Some(node),
            _ => None,
        }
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

    /// The frame that holds `id`, seen from the pipeline's.
    pub(super) fn around(&self, id: StepId) -> Option<&Self> {
        match id.item() {
            None => Some(self),
            Some(item) => self.slots.get(id.index())?.items()?.frames.get(item),
        }
    }

    pub(super) fn around_mut(&mut self, id: StepId) -> Option<&mut Self> {
        match id.item() {
            None => Some(self),
            Some(item) => self
                .slots
                .get_mut(id.index())?
                .items_mut()?
                .frames
                .get_mut(item),
        }
    }

    pub(super) fn slot(&self, id: StepId) -> Option<&Slot> {
        self.around(id)?.slots.get(id.position())
    }

    pub(super) fn slot_mut(&mut self, id: StepId) -> Option<&mut Slot> {
        self.around_mut(id)?.slots.get_mut(id.position())
    }

    /// Gives a step that is done a newer value, also in the list of a for-each that is done.
    pub(super) fn replace_value(&mut self, id: StepId, value: Value) -> Option<()> {
        let frame = self.around_mut(id)?;
        let is_last = id.position() + 1 == frame.values.len();
        *frame.values.get_mut(id.position())? = Some(value.clone().into());
        let item = id.item().filter(|_| is_last)?;
        let earlier = self.slots.get(id.index())?.items()?.frames.get(..item)?;
        let place = earlier.iter().filter_map(Frame::last_value).count();
        let list = self.values.get_mut(id.index())?.as_mut()?;
        list.edit(|list| {
            if let Some(old) = list.get_mut(place) {
                *old = value;
            }
        });
        Some(())
    }

    /// What an item adds to its for-each's list.
    pub(super) fn last_value(&self) -> Option<&Kept> {
        self.values.last()?.as_ref()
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
    pub(super) fn ids(&self) -> impl Iterator<Item = StepId> {
        self.slots.iter().enumerate().flat_map(|(index, slot)| {
            let id = StepId::top(index);
            let frames = slot
                .items()
                .into_iter()
                .flat_map(|items| items.frames.iter().enumerate());
            let nested = frames.flat_map(move |(item, frame)| {
                (0..frame.slots.len()).map(move |step| id.in_item(item).beside(step))
            });
            nested.chain([id])
        })
    }
}
