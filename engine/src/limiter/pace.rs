//! The spacing of one server's requests, and how a rate is learnt from refusals.

use std::time::Duration;

/// Requests a second.
const MIN_RATE: f64 = 1.0 / 3600.0;
const MAX_RATE: f64 = 1e6;
/// How many requests leave before any has been answered, and how fast further ones follow.
const INITIAL_WINDOW: f64 = 8.0;
const INITIAL_RATE: f64 = 20.0;
/// What each accepted request adds to the window, if it had to wait.
const WINDOW_GROWTH: f64 = 0.125;
/// A rate that is too high is corrected much sooner than one that is too low.
const MIN_FIRST_GUESS: f64 = 50.0;
/// About this much of a request is still allowed when one is refused.
const UNUSED_ALLOWANCE: f64 = 0.6;
const DECREASE: f64 = 0.92;
/// The rate grows by this share with each request, and faster the longer none is refused.
const GROWTH: f64 = 0.0015;
const MAX_GROWTH: f64 = 0.05;
/// What each request adds to that share, and what each second does.
const ACCELERATION: f64 = 0.005;
const ACCELERATION_PER_SECOND: f64 = 0.125;
/// It also grows with time, or a rate that an outage has cut very low would take days to recover.
const GROWTH_PER_SECOND: f64 = 0.001;
/// After a deep cut it grows this fast, up to that share of what it was before.
const RECOVERY_GROWTH: f64 = 0.1;
const RECOVERY_SHARE: f64 = 0.4;
/// Each further cut lowers that aim, since the limit may have fallen for good.
const RECOVERY_DECAY: f64 = 0.8;
/// Kept below a declared rate, since requests do not arrive as evenly as they leave.
const DECLARED_SHARE: f64 = 0.99;
/// How late a timer may fire without costing throughput.
const MAX_CATCH_UP: Duration = Duration::from_millis(25);

/// A request's place in the sequence of all that were sent.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub(super) number: u64,
    /// How long the requests so far would have taken with no idle time between them.
    busy: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    limit: Limit,
    ceiling: f64,
    next_slot: Duration,
    last_sent: Duration,
    position: Position,
    /// Requests up to this number left before the last decrease, so their refusals are old news.
    decreased_at: u64,
    /// The refusal from which the server's rate is being measured, and how many have come since.
    measured_from: Position,
    refusals: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limit {
    rate: f64,
    growth: f64,
    /// Below this the rate grows quickly, since a short outage may be all that cut it so far.
    recovery_target: f64,
    slow_start: Option<SlowStart>,
}

/// Until the first refusal each reply lets another request go, so a quick server is not held back.
#[derive(Clone, Copy, Debug)]
struct SlowStart {
    window: f64,
    credits: f64,
    /// About how many requests left in the last second.
    recent: f64,
}

impl Default for Pace {
    fn default() -> Self {
        let slow_start = SlowStart {
            window: INITIAL_WINDOW,
            credits: INITIAL_WINDOW,
            recent: 0.0,
        };
        Self {
            limit: Limit {
                rate: INITIAL_RATE,
                growth: MAX_GROWTH,
                recovery_target: 0.0,
                slow_start: Some(slow_start),
            },
            ceiling: MAX_RATE,
            next_slot: Duration::ZERO,
            last_sent: Duration::ZERO,
            position: Position::default(),
            decreased_at: 0,
            measured_from: Position::default(),
            refusals: 0,
        }
    }
}

impl Pace {
    /// Sets the ceiling. A rate that refusals have cut stays low.
    pub(super) fn declare(&mut self, rate: f64) {
        let is_uncut = self.limit.slow_start.take().is_some() || self.limit.rate >= self.ceiling;
        self.ceiling = (rate * DECLARED_SHARE).min(MAX_RATE);
        if is_uncut || self.limit.rate > self.ceiling {
            self.limit.rate = self.ceiling;
        }
        self.limit.recovery_target = self.limit.recovery_target.min(self.ceiling);
        if self.position.number > 0 {
            self.next_slot = self.last_sent + self.interval();
        }
    }

    pub(super) fn interval(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.limit.rate)
    }

    pub(super) fn ready_at(&self) -> Duration {
        match self.limit.slow_start {
            Some(start) if start.credits >= 1.0 => Duration::ZERO,
            _ => self.next_slot,
        }
    }

    /// Counts a request that could have left at `ready_at`.
    pub(super) fn send(&mut self, now: Duration, ready_at: Duration, has_waited: bool) -> Position {
        self.position.number += 1;
        self.position.busy += ready_at.saturating_sub(self.last_sent);
        let idle = now.saturating_sub(std::mem::replace(&mut self.last_sent, now));
        if let Some(start) = &mut self.limit.slow_start {
            start.recent = start.recent * (-idle.as_secs_f64()).exp() + 1.0;
            if start.credits >= 1.0 {
                start.credits -= 1.0;
                self.next_slot = now + self.interval();
                return self.position;
            }
        }
        // A rate that nobody waits for has not been put to the test.
        let mut slot = now;
        if has_waited {
            self.increase();
            slot = ready_at.max(now.saturating_sub(MAX_CATCH_UP));
        }
        self.next_slot = slot + self.interval();
        self.position
    }

    fn increase(&mut self) {
        let Limit {
            rate,
            growth,
            recovery_target,
            ..
        } = &mut self.limit;
        if rate < recovery_target {
            *rate = (*rate * (1.0 + RECOVERY_GROWTH) + GROWTH_PER_SECOND).min(*recovery_target);
            return;
        }
        *rate = (*rate * (1.0 + *growth) + GROWTH_PER_SECOND).min(self.ceiling);
        let acceleration = ACCELERATION + ACCELERATION_PER_SECOND / rate.max(1.0);
        *growth = (*growth * (1.0 + acceleration)).min(MAX_GROWTH);
    }

    pub(super) fn note_reply(&mut self, has_waited: bool) {
        if let Some(start) = &mut self.limit.slow_start {
            let growth = if has_waited { WINDOW_GROWTH } else { 0.0 };
            start.window += growth;
            start.credits = (start.credits + 1.0 + growth).min(start.window);
        }
    }

    /// Slows down, unless the request left before the last time. Tells whether it did.
    pub(super) fn note_refusal(&mut self, refused: Position) -> bool {
        if refused.number <= self.decreased_at {
            self.refusals += u64::from(refused.number > self.measured_from.number);
            return false;
        }
        let between = refused.number - self.measured_from.number - 1;
        let accepted = between.saturating_sub(self.refusals);
        self.decreased_at = self.position.number;
        let rate = match self.limit.slow_start.take() {
            Some(start) => start.recent.max(MIN_FIRST_GUESS),
            // The server is closed for now, which says nothing about its rate.
            None if accepted == 0 && self.measured_from.number > 0 => {
                self.refusals += 1;
                return true;
            }
            // The allowance was spent at both refusals, so it grew by what was accepted between.
            None => {
                let span = refused.busy.saturating_sub(self.measured_from.busy);
                let measured = (accepted as f64 + UNUSED_ALLOWANCE) / span.as_secs_f64();
                measured.min(self.limit.rate * DECREASE)
            }
        };
        self.limit.growth = GROWTH;
        let earlier_target = self.limit.recovery_target * RECOVERY_DECAY;
        self.limit.recovery_target = earlier_target.max(self.limit.rate * RECOVERY_SHARE);
        self.limit.rate = rate.max(MIN_RATE).min(self.ceiling);
        self.next_slot = self.last_sent + self.interval();
        (self.measured_from, self.refusals) = (refused, 0);
        true
    }

    pub(super) fn limit(&self) -> Limit {
        self.limit
    }

    /// Goes back to an earlier limit, since the refusals after it had another cause.
    pub(super) fn restore(&mut self, limit: Limit) {
        self.limit = limit;
        self.limit.rate = limit.rate.min(self.ceiling);
        self.next_slot = self.last_sent + self.interval();
        (self.measured_from, self.refusals) = (self.position, 0);
        self.decreased_at = self.position.number;
    }
}
