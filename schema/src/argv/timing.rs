//! The options that override an envelope's times.

use std::time::Duration;

use clap::{Arg, ArgMatches};

use crate::Timing;

const POLL_TIMEOUT: &str = "poll-timeout";
const POLL_INTERVAL: &str = "poll-interval";
const CALL_TIMEOUT: &str = "timeout";

#[doc(hidden)]
impl Timing {
    pub fn args() -> [Arg; 3] {
        [
            (
                POLL_TIMEOUT,
                "Stop waiting for a job after this many seconds",
            ),
            (POLL_INTERVAL, "Wait this many seconds between polls"),
            (CALL_TIMEOUT, "Time out each call after this many seconds"),
        ]
        .map(|(name, help)| {
            Arg::new(name)
                .long(name)
                .value_name("SEC")
                .allow_negative_numbers(true)
                .value_parser(seconds)
                .help(help)
        })
    }

    /// What was given for [`Self::args`].
    pub fn from_matches(matches: &ArgMatches) -> Self {
        let time = |id| matches.try_get_one::<Duration>(id).ok().flatten().copied();
        Self {
            poll_timeout: time(POLL_TIMEOUT),
            poll_interval: time(POLL_INTERVAL),
            call_timeout: time(CALL_TIMEOUT),
        }
    }

    /// These times, and those of `fallback` where there is none.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            poll_timeout: self.poll_timeout.or(fallback.poll_timeout),
            poll_interval: self.poll_interval.or(fallback.poll_interval),
            call_timeout: self.call_timeout.or(fallback.call_timeout),
        }
    }
}

/// `options`, with each timing option that it lacks.
pub(super) fn added_to(options: &clap::Command) -> clap::Command {
    let lacks = |arg: &Arg| {
        options
            .get_arguments()
            .all(|own| own.get_long() != arg.get_long())
    };
    options
        .clone()
        .args(Timing::args().into_iter().filter(lacks))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().parse().ok().and_then(crate::json::duration);
    time.filter(|time| *time >= Duration::from_millis(1))
        .ok_or("expected seconds without a unit, from 0.001 to 1000000000")
}
