//! Counting failed attempts, and how long to wait before the next.

use std::sync::Arc;

use stepgraph_schema::model::Retry;

use super::{Context, Next};
use crate::time::Millis;
use crate::{Failure, Fault, Notice};

pub(super) const CALL_ATTEMPTS: u32 = 3;
const FIRST_DELAY: Millis = Millis(500);
const MAX_DELAY: Millis = Millis::seconds(300);

impl Fault {
    /// How long the server asked us to wait, within reason.
    pub(super) fn requested_delay(&self) -> Millis {
        let delay = self.retry_after.map(Millis::from);
        delay.unwrap_or_default().min(MAX_DELAY)
    }
}

/// The failed attempts in a row, and the last delay.
#[derive(Default)]
pub(crate) struct RetryState {
    count: u32,
    last_delay: Option<Millis>,
}

impl RetryState {
    /// Starts the count again, and lets the delay go on growing.
    pub(super) fn reset_count(&mut self) {
        self.count = 0;
    }

    /// Counts a failed attempt, and tells whether `retry` or the default allows another.
    pub(super) fn allow_another(&mut self, retry: &Retry, default_attempts: u32) -> bool {
        self.count = self.count.saturating_add(1);
        self.count < retry.attempts.unwrap_or(default_attempts)
    }

    pub(super) fn next_delay(&mut self, retry: &Retry) -> Millis {
        let first = retry.delay.map_or(FIRST_DELAY, Millis::from);
        let grown = self
            .last_delay
            .map_or(first, |last| last.times(retry.factor.unwrap_or(2.0)));
        let longest = retry.max_delay.map_or(MAX_DELAY.max(first), Millis::from);
        *self.last_delay.insert(grown.min(longest))
    }

    /// Waits out the next delay, or `at_least`.
    pub(super) fn pause(&mut self, cx: &mut Context<'_>, cause: String, at_least: Millis) -> Next {
        let delay = self.next_delay(&cx.step.retry).max(at_least);
        cx.retry_at(cx.now + delay, cause)
    }

    /// Adds the number of attempts to the failure that ends them.
    pub(super) fn give_up(&self, mut failure: Box<Failure>) -> Box<Failure> {
        if self.count > 1 {
            failure.message = format!("{} (after {} attempts)", failure.message, self.count);
        }
        failure
    }
}

impl Context<'_> {
    pub(super) fn retry_at(&mut self, moment: Millis, cause: String) -> Next {
        let delay = (moment - self.now).into();
        self.notify(Notice::Retrying {
            step: self.id,
            cause,
            delay,
        });
        Next::WaitUntil(moment)
    }

    pub(super) fn poll_at(&mut self, moment: Millis, status: Arc<str>) -> Next {
        let delay = (moment - self.now).into();
        self.notify(Notice::Waiting {
            step: self.id,
            status,
            delay,
        });
        Next::WaitUntil(moment)
    }
}
