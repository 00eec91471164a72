//! When a run stops short of its end on purpose, what it does with its jobs then, and its pace.

use crate::FailureKind;

/// The host's choices for one run or one resume of it. By default all are off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StopPolicy {
    /// End with [`FailureKind::Pending`] once only waiting is left, for a later resume.
    pub detach: bool,
    /// Cancel the open jobs if a poll has timed out.
    pub cancel_on_timeout: bool,
    /// Cancel the open jobs after an [`Event::Drain`](crate::Event::Drain).
    pub cancel_on_interrupt: bool,
    /// Cancel the open jobs after any other failure.
    pub cancel_on_failure: bool,
    /// Each request waits for its server's [limiter](crate::Limiters), and in a for-each a 429
    /// uses up no attempt. It has no effect without a [`Driver`](crate::Driver), and a `Runner`
    /// always sets it.
    pub paced: bool,
    /// The run is a row of a batch. It is `paced`, and a 429 uses up no attempt in any step.
    pub in_batch: bool,
}

impl StopPolicy {
    pub(crate) fn cancels_on(self, kind: FailureKind) -> bool {
        match kind {
            FailureKind::Pending => false,
            FailureKind::Cancelled => true,
            FailureKind::Timeout => self.cancel_on_timeout,
            FailureKind::Interrupted(_) => self.cancel_on_interrupt,
            _ => self.cancel_on_failure,
        }
    }
}
