//! When one server may get its next request: its pace, its pauses, and its cap on running jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::pace::{Limit, Pace, Position};

const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MIN_PROBE_INTERVAL: Duration = Duration::from_millis(200);
const BACKOFF_FACTOR: f64 = 1.7;
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// `Retry-After` counts whole seconds, so 1 may stand for a few milliseconds. Only the refused
/// request waits for that.
const LONGEST_IGNORED_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(300);
/// After this long with nothing but refusals, they use up attempts.
const MAX_REFUSING: Duration = Duration::from_secs(300);
/// A request that has been in flight for this long was not refused.
const SURELY_ACCEPTED: Duration = Duration::from_secs(10);
/// This many accepted polls between two refused submits are a sign of a cap on running jobs.
const POLLS_FOR_A_SIGN: u32 = 2;
const SIGNS_OF_A_CAP: u32 = 2;

/// Submits can be held back while other requests go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Submit,
    Other,
}

/// How a request ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    Accepted {
        ends_job: bool,
    },
    Refused {
        retry_after: Option<Duration>,
    },
    /// It says nothing about the server's limits.
    Unknown,
}

/// Leave to send one request. It goes back to the throttle with the outcome.
#[derive(Debug)]
pub(super) struct Permit {
    lane: Lane,
    position: Position,
    number_in_lane: u64,
    has_waited: bool,
    /// It tests whether a capped server has room.
    is_probe: bool,
    /// The server has accepted nothing for [`MAX_REFUSING`].
    pub(super) is_exhausted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Throttle {
    pub(super) pace: Pace,
    lanes: [LaneState; 2],
    /// The last pause after refusals in a row.
    backoff: Duration,
    cap: JobCap,
    refusing_since: Option<Duration>,
    /// When each request in flight left, by its number.
    in_flight: BTreeMap<u64, Duration>,
}

#[derive(Debug, Default)]
struct LaneState {
    /// The end of the pause that the server asked for, and of our own.
    retry_at: Duration,
    backoff_until: Duration,
    sent: u64,
    last_refused: Option<u64>,
}

/// A server that runs only so many jobs at once refuses submits and goes on answering polls.
#[derive(Debug, Default)]
enum JobCap {
    #[default]
    None,
    /// Since the request `since`, a submit, no submit was accepted and nothing else refused.
    Suspected {
        since: u64,
        limit_before: Limit,
        accepted_polls: u32,
        signs: u32,
    },
    /// A submit leaves for each job that ends, and now and then to look for more room.
    Found {
        free_places: u32,
        probe_at: Duration,
        probe_interval: Duration,
    },
}

impl Throttle {
    pub(super) fn ready_at(&self, now: Duration, lane: Lane) -> Duration {
        self.pace.ready_at().max(self.paused_until(now, lane))
    }

    /// Until when refusals hold the lane back.
    pub(super) fn paused_until(&self, now: Duration, lane: Lane) -> Duration {
        // The waiting steps should use up their attempts and fail, and not take hours over it.
        if self.is_exhausted(now) {
            return Duration::ZERO;
        }
        // A refused submit pauses only submits, since a poll may be what frees a place.
        let causes = self.lanes[lane as usize..].iter();
        let ends = causes.map(|lane| lane.retry_at.max(lane.backoff_until));
        let paused_until = ends.max().unwrap_or_default();
        match self.cap {
            JobCap::Found {
                free_places: 0,
                probe_at,
                ..
            } if lane == Lane::Submit => paused_until.max(probe_at),
            _ => paused_until,
        }
    }

    fn is_exhausted(&self, now: Duration) -> bool {
        let oldest = self.in_flight.first_key_value();
        (self.refusing_since).is_some_and(|since| now >= since + MAX_REFUSING)
            && oldest.is_none_or(|(_, sent)| now < *sent + SURELY_ACCEPTED)
    }

    pub(super) fn issue(&mut self, now: Duration, lane: Lane, has_waited: bool) -> Permit {
        let ready_at = self.ready_at(now, lane).min(now);
        let is_exhausted = self.is_exhausted(now);
        let position = self.pace.send(now, ready_at, has_waited);
        self.in_flight.insert(position.number, now);
        self.lanes[lane as usize].sent += 1;
        let mut is_probe = false;
        if let JobCap::Found {
            free_places,
            probe_at,
            probe_interval,
        } = &mut self.cap
            && lane == Lane::Submit
        {
            is_probe = *free_places == 0;
            *free_places = free_places.saturating_sub(1);
            if is_probe {
                *probe_at = now + *probe_interval;
            }
        }
        Permit {
            lane,
            position,
            number_in_lane: self.lanes[lane as usize].sent,
            has_waited,
            is_probe,
            is_exhausted,
        }
    }

    pub(super) fn settle(&mut self, now: Duration, permit: &Permit, outcome: Outcome) {
        self.in_flight.remove(&permit.position.number);
        match outcome {
            Outcome::Accepted { ends_job } => self.accepted(now, permit, ends_job),
            Outcome::Refused { retry_after } => self.refused(now, permit, retry_after),
            Outcome::Unknown => self.pace.note_reply(false),
        }
    }

    fn accepted(&mut self, now: Duration, permit: &Permit, ends_job: bool) {
        self.refusing_since = None;
        self.pace.note_reply(permit.has_waited);
        match &mut self.cap {
            JobCap::Suspected {
                since,
                accepted_polls,
                ..
            } if permit.position.number > *since => match permit.lane {
                Lane::Submit => self.cap = JobCap::None,
                Lane::Other => {
                    *accepted_polls += 1;
                    // The server is open, so the next submit will tell.
                    if *accepted_polls == POLLS_FOR_A_SIGN {
                        self.lanes[Lane::Submit as usize].backoff_until = now;
                    }
                }
            },
            JobCap::Found { free_places, .. } if ends_job => {
                *free_places = free_places.saturating_add(1);
            }
            JobCap::Found {
                probe_at,
                probe_interval,
                ..
            } if permit.is_probe => {
                *probe_interval /= 2;
                *probe_at = (*probe_at).min(now + *probe_interval);
            }
            _ => {}
        }
    }

    fn refused(&mut self, now: Duration, permit: &Permit, retry_after: Option<Duration>) {
        self.refusing_since.get_or_insert(now);
        if let Some(delay) = retry_after.filter(|delay| *delay > LONGEST_IGNORED_PAUSE) {
            let lane = &mut self.lanes[permit.lane as usize];
            lane.retry_at = lane.retry_at.max(now + delay.min(MAX_PAUSE));
        }
        let may_be_cap = self.weigh_cap(now, permit);
        if matches!(self.cap, JobCap::Found { .. }) {
            return;
        }
        let last_refused = &mut self.lanes[permit.lane as usize].last_refused;
        let is_repeated = *last_refused == Some(permit.number_in_lane - 1);
        *last_refused = (*last_refused).max(Some(permit.number_in_lane));
        if !may_be_cap && !self.pace.note_refusal(permit.position) {
            return;
        }
        self.backoff = match is_repeated {
            true => self.backoff.mul_f64(BACKOFF_FACTOR).min(MAX_BACKOFF),
            false => self.pace.interval().clamp(MIN_BACKOFF, MAX_BACKOFF),
        };
        if is_repeated {
            // While polls are refused as well, letting them pass would only add refusals.
            let others = &self.lanes[Lane::Other as usize];
            let lane = match others.last_refused == Some(others.sent) {
                true => Lane::Other,
                false => permit.lane,
            };
            self.lanes[lane as usize].backoff_until = now + self.backoff;
        }
    }

    /// Weighs a refusal as evidence of a cap on running jobs, and tells whether it is any.
    fn weigh_cap(&mut self, now: Duration, permit: &Permit) -> bool {
        let mut is_evidence = false;
        match &mut self.cap {
            _ if permit.lane == Lane::Other => self.cap = JobCap::None,
            JobCap::None => {
                self.cap = JobCap::Suspected {
                    since: permit.position.number,
                    limit_before: self.pace.limit(),
                    accepted_polls: 0,
                    signs: 0,
                };
            }
            JobCap::Suspected {
                limit_before,
                accepted_polls,
                signs,
                ..
            } => {
                is_evidence = *accepted_polls > 0;
                *signs += u32::from(std::mem::take(accepted_polls) >= POLLS_FOR_A_SIGN);
                if *signs >= SIGNS_OF_A_CAP {
                    self.pace.restore(*limit_before);
                    let probe_interval = self.backoff.max(MIN_PROBE_INTERVAL);
                    self.cap = JobCap::Found {
                        free_places: 0,
                        probe_at: now + probe_interval,
                        probe_interval,
                    };
                }
            }
            JobCap::Found {
                probe_at,
                probe_interval,
                ..
            } => {
                *probe_interval = (*probe_interval * 2).clamp(MIN_PROBE_INTERVAL, MAX_BACKOFF);
                *probe_at = now + *probe_interval;
            }
        }
        is_evidence
    }
}
