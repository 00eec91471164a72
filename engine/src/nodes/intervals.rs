//! The intervals between polls.

use stepgraph_schema::model::Poll;

use super::Context;
use crate::random;
use crate::time::Millis;

#[derive(Default)]
pub(super) struct Intervals {
    waits: usize,
    /// The last interval before jitter, kept fractional so that a small factor still adds up.
    base: f64,
}

impl Intervals {
    /// The listed intervals in turn, then the last one again and again, grown by any backoff.
    pub(super) fn next_interval(&mut self, cx: &Context<'_>, poll: &Poll) -> Millis {
        if let Some(fixed) = cx.scope.inputs.timing.poll_interval {
            return Millis::from(fixed).max(Millis(1));
        }
        self.base = match poll.intervals.get(self.waits) {
            Some(listed) => Millis::from(*listed).0 as f64,
            None => self.base * poll.backoff.map_or(1.0, |backoff| backoff.factor),
        };
        self.waits = self.waits.saturating_add(1);
        let mut interval = self.base;
        if let Some(backoff) = poll.backoff {
            let longest = backoff.max.map_or(Millis(u64::MAX), Millis::from).0 as f64;
            self.base = self.base.min(longest);
            interval = (self.base * (1.0 + backoff.jitter * self.jitter(cx))).min(longest);
        }
        Millis(interval.round() as u64).max(Millis(1))
    }

    /// From -1 to 1, and different for each step, item and wait.
    fn jitter(&self, cx: &Context<'_>) -> f64 {
        let place = [
            cx.id.index(),
            cx.id.item().unwrap_or(0),
            cx.id.position(),
            self.waits,
        ];
        let drawn = random::draw(cx.scope.seed, &place.map(|part| part as u64));
        drawn as f64 / u64::MAX as f64 * 2.0 - 1.0
    }
}
