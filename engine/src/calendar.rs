//! Real time, which unlike the machine's own goes on while a run is stopped.

use std::time::{Duration, SystemTime};

use crate::time::Millis;

/// Clocks that are adjusted or read a moment apart differ by less than this.
const TOLERANCE: Millis = Millis::seconds(2);

/// What the host has said of the date and time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Calendar {
    /// The machine's time and the time since 1970, at one moment since the last resume.
    anchor: Option<(Millis, Millis)>,
    resumes: u32,
}

/// A moment of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timestamp {
    at: Millis,
    unix_time: Option<Millis>,
    resumes: u32,
}

impl Calendar {
    pub(crate) fn set(&mut self, now: Millis, unix_time: Millis) {
        self.anchor = Some((now, unix_time));
    }

    pub(crate) fn resume(&mut self, now: Millis, unix_time: Option<Millis>) {
        self.anchor = unix_time.map(|unix_time| (now, unix_time));
        self.resumes = self.resumes.saturating_add(1);
    }

    pub(crate) fn stamp(&self, now: Millis) -> Timestamp {
        Timestamp {
            at: now,
            unix_time: self.anchor.map(|(at, unix_time)| unix_time + (now - at)),
            resumes: self.resumes,
        }
    }

    /// The real time since `then`. `None` if a pause is unknown, or the clock has gone backwards.
    pub(crate) fn age(&self, then: Timestamp, now: Millis) -> Option<Millis> {
        let running = now - then.at;
        match (then.unix_time, self.stamp(now).unix_time) {
            (Some(start), Some(end)) => {
                (end + TOLERANCE >= start + running).then_some(running.max(end - start))
            }
            _ => (then.resumes == self.resumes).then_some(running),
        }
    }
}

impl Timestamp {
    pub(crate) fn system_time(self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from(self.unix_time?))
    }
}

pub(crate) fn unix_time(time: SystemTime) -> Millis {
    Millis::reached(
        time.duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default(),
    )
}
