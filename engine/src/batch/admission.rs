//! Whether the next row may start.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::stored;
use crate::{Failure, FailureKind};

const DEFAULT_JOBS: NonZeroUsize = NonZeroUsize::new(8).unwrap();
const MAX_FAILURES_IN_A_ROW: usize = 10;
const FORBIDDEN: &str = "Check the credentials. If the server forbids only some rows, set \
    --max-failures to get past them.";

/// How many rows of a batch run at once, and when it gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchPolicy {
    /// How many rows are open at once. A detached row keeps its place.
    pub jobs: NonZeroUsize,
    /// No more rows start once this many have failed, timed out or ended in doubt. With `None`,
    /// that happens after 10 in a row, or after the first HTTP 403.
    pub max_failures: Option<NonZeroUsize>,
}

/// For cancelling a batch's jobs, which should not wait for their turn.
pub const CANCELLATION_POLICY: BatchPolicy = BatchPolicy {
    jobs: NonZeroUsize::new(64).unwrap(),
    max_failures: None,
};

impl Default for BatchPolicy {
    fn default() -> Self {
        Self {
            jobs: DEFAULT_JOBS,
            max_failures: None,
        }
    }
}

/// What running a row amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowStart {
    /// It may start a job: it is new, or is run again.
    New,
    /// It was left open, so its job is paid for.
    Open,
    /// It was left in doubt, and staying so is no new failure.
    InDoubt,
}

/// A row's place in the order of starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    number: usize,
    start: RowStart,
}

/// Counts a batch's open and failed rows. Temporal's histories hold it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    #[serde(with = "stored::Policy")]
    policy: BatchPolicy,
    started: usize,
    running: usize,
    detached: usize,
    failures: usize,
    /// The ranges of tickets that have all failed. Streaks go by the order of starts, since
    /// failures tend to end long before the successes between them.
    streaks: BTreeMap<usize, usize>,
    /// Why no row may start, not even an open one.
    #[serde(with = "stored::failure")]
    stop: Option<Failure>,
    /// Why no new row may start.
    #[serde(with = "stored::failure")]
    too_many_failures: Option<Failure>,
}

impl Admission {
    /// No row is open yet.
    pub fn new(policy: BatchPolicy) -> Self {
        Self {
            policy,
            started: 0,
            running: 0,
            detached: 0,
            failures: 0,
            streaks: BTreeMap::new(),
            stop: None,
            too_many_failures: None,
        }
    }

    /// Forgets the failures so far, and keeps the places of the open rows.
    pub fn restart(&mut self, policy: BatchPolicy) {
        *self = Self {
            started: self.started,
            running: self.running,
            ..Self::new(policy)
        };
    }

    /// Lets no row start any more.
    pub fn stop(&mut self, cause: Failure) {
        self.stop.get_or_insert(cause);
    }

    /// Gives a row a place, if it may start now.
    pub fn admit(&mut self, start: RowStart) -> Option<Ticket> {
        let taken = match start {
            _ if self.stop.is_some() => return None,
            RowStart::New if self.too_many_failures.is_some() => return None,
            RowStart::New => self.running + self.detached,
            RowStart::Open | RowStart::InDoubt => self.running,
        };
        (taken < self.policy.jobs.get()).then(|| {
            let number = self.started;
            self.started += 1;
            self.running += 1;
            Ticket { number, start }
        })
    }

    /// Frees the place of a row, which ended with `failure` unless it succeeded.
    pub fn finish(&mut self, ticket: Ticket, failure: Option<Failure>) {
        self.running = self.running.saturating_sub(1);
        let Some(mut failure) = failure else {
            return;
        };
        // A server may forbid single rows, which a user who has set a limit can get past.
        let is_tolerated = failure.http_status == Some(403) && self.policy.max_failures.is_some();
        match failure.kind {
            FailureKind::Pending => self.detached += 1,
            FailureKind::Cancelled => {}
            FailureKind::Unknown if ticket.start == RowStart::InDoubt => {}
            _ if failure.affects_every_row() && !is_tolerated => {
                match failure.http_status {
                    Some(402) => failure.kind = FailureKind::Failed,
                    Some(403) => failure.advice = Some(FORBIDDEN.into()),
                    _ => {}
                }
                self.stop(failure);
            }
            _ => self.count_failure(ticket.number),
        }
    }

    fn count_failure(&mut self, number: usize) {
        self.failures += 1;
        let end = self.streaks.remove(&(number + 1)).unwrap_or(number + 1);
        let before = self.streaks.range(..number).next_back();
        let first = before.filter(|(_, end)| **end == number);
        let first = first.map_or(number, |(first, _)| *first);
        self.streaks.insert(first, end);
        let what = match self.policy.max_failures {
            Some(limit) if self.failures >= limit.get() => match limit.get() {
                1 => "a row".to_owned(),
                limit => format!("{limit} rows"),
            },
            None if end - first >= MAX_FAILURES_IN_A_ROW => {
                format!("{MAX_FAILURES_IN_A_ROW} rows in a row")
            }
            _ => return,
        };
        let message =
            format!("{what} failed, timed out or ended in doubt, so no more were started");
        let failure = Failure::new(FailureKind::Pending, message)
            .advise("Look for a common cause, or allow more failures.");
        self.too_many_failures = Some(failure);
    }

    /// Why no more rows started. Too many failures count only if they have held rows back.
    pub fn into_halt(self, has_rows_left: bool) -> Option<Failure> {
        self.stop
            .or(self.too_many_failures.filter(|_| has_rows_left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(jobs: usize, max_failures: usize) -> Admission {
        Admission::new(BatchPolicy {
            jobs: NonZeroUsize::new(jobs).unwrap(),
            max_failures: NonZeroUsize::new(max_failures),
        })
    }

    fn ended(kind: FailureKind, http_status: Option<u16>) -> Option<Failure> {
        Some(Failure {
            http_status,
            ..Failure::new(kind, "")
        })
    }

    fn start_all(admission: &mut Admission) -> Vec<Ticket> {
        std::iter::from_fn(|| admission.admit(RowStart::New)).collect()
    }

    #[test]
    fn quick_failures_among_slow_successes_are_no_streak() {
        let mut admission = admission(100, 0);
        for ticket in start_all(&mut admission).into_iter().step_by(2) {
            admission.finish(ticket, ended(FailureKind::Failed, None));
        }
        assert_eq!(start_all(&mut admission).len(), 50);
    }

    #[test]
    fn ten_neighbours_that_fail_in_any_order_stop_new_rows_only() {
        let mut admission = admission(20, 0);
        let tickets = start_all(&mut admission);
        for number in [12, 3, 11, 4, 10, 5, 9, 6, 8, 7] {
            assert!(admission.too_many_failures.is_none());
            admission.finish(tickets[number], ended(FailureKind::Timeout, None));
        }
        assert!(admission.admit(RowStart::New).is_none());
        assert!(admission.admit(RowStart::Open).is_some());
    }

    #[test]
    fn a_doubt_counts_once() {
        for (start, goes_on) in [(RowStart::New, false), (RowStart::InDoubt, true)] {
            let mut admission = admission(1, 1);
            let ticket = admission.admit(start).unwrap();
            admission.finish(ticket, ended(FailureKind::Unknown, None));
            assert_eq!(admission.admit(RowStart::New).is_some(), goes_on);
        }
    }

    #[test]
    fn a_detached_row_keeps_new_rows_out_of_its_place() {
        let mut admission = admission(1, 0);
        let ticket = admission.admit(RowStart::Open).unwrap();
        admission.finish(ticket, ended(FailureKind::Pending, None));
        assert!(admission.admit(RowStart::New).is_none());
        assert!(admission.admit(RowStart::Open).is_some());
    }

    #[test]
    fn a_refusal_stops_everything_but_a_limit_gets_past_403() {
        for (kind, status, max_failures, goes_on) in [
            (FailureKind::Auth, 401, 5, false),
            (FailureKind::Server, 402, 5, false),
            (FailureKind::Auth, 403, 0, false),
            (FailureKind::Auth, 403, 5, true),
        ] {
            let mut admission = admission(1, max_failures);
            let ticket = admission.admit(RowStart::New).unwrap();
            admission.finish(ticket, ended(kind, Some(status)));
            assert_eq!(admission.admit(RowStart::Open).is_some(), goes_on);
        }
    }
}
