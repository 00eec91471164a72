//! The end of a series of polls, of a job or of an MCP task.

use crate::time::Millis;

/// How long one poll may take by default.
pub(super) const POLL_PATIENCE: Millis = Millis::seconds(60);
/// How long a poll in flight may outlast the deadline.
const GRACE: Millis = Millis::seconds(5);

pub(super) struct Deadline {
    at: Millis,
    /// No further poll may start: the last one has, or the server wants quiet until the end.
    closed: bool,
}

impl Deadline {
    pub(super) fn at(at: Millis) -> Self {
        Self { at, closed: false }
    }

    /// Starts a poll and gives its time limit, unless it is too late.
    ///
    /// A real timer fires a little late, so only a wait in the queue can cost the last poll.
    pub(super) fn start_poll(
        &mut self,
        now: Millis,
        delayed: bool,
        patience: Millis,
    ) -> Option<Millis> {
        if self.closed || (delayed && now > self.at) {
            return None;
        }
        self.closed = now >= self.at;
        Some(patience.min(self.at - now + GRACE))
    }

    /// When to go on after an unfinished reply, unless time is up.
    ///
    /// The last interval is cut short to end at the deadline. The server's `quiet` is not.
    pub(super) fn next_poll(
        &mut self,
        now: Millis,
        interval: Millis,
        quiet: Millis,
    ) -> Option<Millis> {
        if self.closed || now > self.at {
            return None;
        }
        self.closed = now + quiet > self.at;
        Some((now + interval.max(quiet)).min(self.at))
    }
}
