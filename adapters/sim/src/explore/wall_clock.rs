//! Real time, which goes on between resumes, and the system's clock, which can be wrong about it.

use std::time::{Duration, SystemTime};

/// The start of 2030.
const START: Duration = Duration::from_secs(1_893_456_000);
/// Longer than all the pauses of a trial. A smaller step back could hide in a pause, where no
/// client can notice it.
const STEP_BACK: Duration = Duration::from_secs(400 * 86_400);

#[derive(Debug, Default)]
pub(super) struct WallClock {
    paused: Duration,
    behind: Duration,
    /// The real time at which the system's clock was last set back.
    pub(super) set_back_at: Option<Duration>,
}

impl WallClock {
    /// `now` is the virtual clock's time, which stands still between processes.
    pub(super) fn real_time(&self, now: Duration) -> Duration {
        now.saturating_add(self.paused)
    }

    pub(super) fn system_time(&self, now: Duration) -> Option<SystemTime> {
        let since_epoch = START.saturating_add(self.real_time(now));
        SystemTime::UNIX_EPOCH.checked_add(since_epoch.saturating_sub(self.behind))
    }

    pub(super) fn pause(&mut self, length: Duration) {
        self.paused = self.paused.saturating_add(length);
    }

    pub(super) fn set_back(&mut self, now: Duration) {
        self.behind += STEP_BACK;
        self.set_back_at = Some(self.real_time(now));
    }
}
