//! Names for a step and for one attempt of it.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A step of a run: `2`, or `2[7].1` for the second nested step of item 7 of step 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    pub(crate) index: u32,
    pub(crate) inner: Option<Inner>,
}

/// A place inside a for-each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Inner {
    pub(crate) item: u32,
    pub(crate) step: u32,
}

impl StepId {
    /// Reads an id as it is displayed.
    pub fn parse(text: &str) -> Option<Self> {
        let (index, inner) = match text.split_once('[') {
            None => (text, None),
            Some((index, rest)) => {
                let (item, step) = rest.split_once("].")?;
                let (item, step) = (item.parse().ok()?, step.parse().ok()?);
                (index, Some(Inner { item, step }))
            }
        };
        let index = index.parse().ok()?;
        Some(Self { index, inner })
    }

    /// The index in the pipeline of this step, or of the for-each around it.
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// The index of the for-each item.
    pub fn item(self) -> Option<usize> {
        self.inner.map(|inner| inner.item as usize)
    }

    /// The index among the steps of the for-each.
    pub fn nested(self) -> Option<usize> {
        self.inner.map(|inner| inner.step as usize)
    }

    // The limits on steps and items keep every index far inside 32 bits.
    pub(crate) fn top(index: usize) -> Self {
        Self {
            index: index as u32,
            inner: None,
        }
    }

    /// The first nested step of an item of this for-each.
    pub(crate) fn in_item(self, item: usize) -> Self {
        let inner = Inner {
            item: item as u32,
            step: 0,
        };
        Self {
            inner: Some(inner),
            ..self
        }
    }

    /// The index in its own list of steps.
    pub(crate) fn position(self) -> usize {
        self.nested().unwrap_or(self.index())
    }

    /// The step at `position` in the same list and item.
    pub(crate) fn sibling(self, position: usize) -> Self {
        match self.inner {
            None => Self::top(position),
            Some(inner) => {
                let inner = Inner {
                    step: position as u32,
                    ..inner
                };
                Self {
                    inner: Some(inner),
                    ..self
                }
            }
        }
    }

    /// The same nested step in item 0, which stands for that step of all items.
    pub(crate) fn in_first_item(self) -> Self {
        let inner = self.inner.map(|inner| Inner { item: 0, ..inner });
        Self { inner, ..self }
    }

    /// The for-each that this step is nested in.
    pub(crate) fn parent(self) -> Option<Self> {
        self.inner.map(|_| Self::top(self.index()))
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.index)?;
        match self.inner {
            Some(Inner { item, step }) => write!(formatter, "[{item}].{step}"),
            None => Ok(()),
        }
    }
}

/// One request of a step, shown as `2#5`. No two requests of a run share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub(crate) step: StepId,
    pub(crate) number: u64,
}

impl AttemptId {
    /// The step that made the request.
    pub fn step(self) -> StepId {
        self.step
    }

    /// Counts the step's requests from 1.
    pub fn number(self) -> u64 {
        self.number
    }

    fn parse(text: &str) -> Option<Self> {
        let (step, number) = text.split_once('#')?;
        Some(Self {
            step: StepId::parse(step)?,
            number: number.parse().ok()?,
        })
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}#{}", self.step, self.number)
    }
}

impl Serialize for AttemptId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AttemptId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom("not an attempt id"))
    }
}
