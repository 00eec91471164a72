//! The end of a series of polls, of a job or of an MCP task.

use super::{Context, Next};
use crate::time::Millis;
use crate::{Cause, Fault};

/// How long one poll may take by default.
pub(super) const POLL_REQUEST_TIMEOUT: Millis = Millis::seconds(60);
/// How long a poll in flight may outlast the deadline.
const GRACE: Millis = Millis::seconds(5);

pub(super) struct Deadline {
    started: Millis,
    /// How long before `started` an earlier process began to poll the job.
    earlier: Millis,
    at: Millis,
    /// No further poll may start: the last one has, or the server asked for a pause that lasts until the end.
    closed: bool,
}

impl Deadline {
    pub(super) fn new(started: Millis, at: Millis) -> Self {
        Self {
            started,
            earlier: Millis(0),
            at,
            closed: false,
        }
    }

    /// The same for a job that was first polled `earlier` than the start.
    pub(super) fn first_polled(self, earlier: Millis) -> Self {
        Self { earlier, ..self }
    }

    /// Whether polling goes on after `fault`. A new job may take a moment to become visible.
    pub(super) fn tolerates(&self, cx: &Context<'_>, fault: &Fault) -> bool {
        let is_new = cx.now + self.earlier < self.started + cx.scope.rules.not_found_grace;
        fault.is_transient() || (is_new && fault.cause == Cause::Http(404))
    }

    /// Leaves out time that was lost to a rate limit.
    pub(super) fn postpone(&mut self, lost: Millis) {
        self.at = self.at + lost;
    }

    /// When to repeat a poll, if `fault` is a 429 that does not count. Nor was that the last poll.
    pub(super) fn retry_if_forgiven(
        &mut self,
        cx: &mut Context<'_>,
        fault: &Fault,
    ) -> Option<Next> {
        self.postpone(cx.forgiven_delay(fault)?);
        self.closed = false;
        cx.retry_if_forgiven(fault)
    }

    /// Starts a poll and gives its time limit, unless it is too late.
    ///
    /// A real timer fires a little late, so only a wait in the queue can cost the last poll.
    pub(super) fn start_poll(
        &mut self,
        now: Millis,
        delayed: bool,
        timeout: Millis,
    ) -> Option<Millis> {
        if self.closed || (delayed && now > self.at) {
            return None;
        }
        self.closed = now >= self.at;
        Some(timeout.min(self.at - now + GRACE))
    }

    /// When to go on after an unfinished reply, unless time is up.
    ///
    /// The last interval is cut short to end at the deadline. The server's `retry_after` is not.
    pub(super) fn next_poll(
        &mut self,
        now: Millis,
        interval: Millis,
        retry_after: Millis,
    ) -> Option<Millis> {
        if self.closed || now > self.at {
            return None;
        }
        self.closed = now + retry_after > self.at;
        Some((now + interval.max(retry_after)).min(self.at))
    }
}
