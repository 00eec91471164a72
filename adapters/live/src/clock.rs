//! Real time.

use std::time::{Duration, Instant, SystemTime};

use futures_util::FutureExt;
use smol::Timer;
use smol::future::or;
use stepgraph_engine::Clock;

/// The system's monotonic clock. Its timers work under any executor.
#[derive(Clone, Copy, Debug)]
pub struct SmolClock {
    origin: Instant,
}

impl SmolClock {
    /// A clock that reads zero now.
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
        }
    }
}

impl Default for SmolClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for SmolClock {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn system_time(&self) -> Option<SystemTime> {
        Some(SystemTime::now())
    }

    async fn sleep_until(&self, deadline: Duration) {
        let moment = self.origin.checked_add(deadline);
        moment.map_or_else(Timer::never, Timer::at).await;
    }
}

/// What `work` gives, unless `limit` passes first.
///
/// As an `async fn` it would hold `work` twice, and these nest.
pub(crate) fn within<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Option<T>> {
    or(work.map(Some), Timer::after(limit).map(|_| None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_ends_no_sooner_than_its_deadline() {
        let clock = SmolClock::new();
        let deadline = clock.now() + Duration::from_millis(5);
        smol::block_on(clock.sleep_until(deadline));
        assert!(clock.now() >= deadline);
    }

    #[test]
    fn a_deadline_beyond_the_calendar_never_comes() {
        let clock = SmolClock::new();
        let sleep = clock.sleep_until(Duration::MAX);
        assert_eq!(smol::block_on(within(Duration::ZERO, sleep)), None);
    }
}
