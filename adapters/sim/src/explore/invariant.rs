//! What the engine promises under any faults.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Invariant {
    NoRepeat,
    ExactlyOnce,
    NoForgottenJob,
    NoDeadEnd,
    NoNeedlessDoubt,
    WholeFiles,
    SameRequests,
    Stops,
    Deadline,
    Ends,
    Replay,
    Secrecy,
}

/// A broken invariant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub(super) invariant: Invariant,
    pub(super) detail: String,
}

pub(super) type Checked<T = ()> = Result<T, Violation>;

impl Invariant {
    pub(super) fn violation(self, detail: impl ToString) -> Violation {
        Violation {
            invariant: self,
            detail: detail.to_string(),
        }
    }

    pub(super) fn fail(self, detail: impl ToString) -> Checked {
        Err(self.violation(detail))
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let promise = match self.invariant {
            Invariant::NoRepeat => "a call that may have run is never repeated",
            Invariant::ExactlyOnce => "a key or a lookup settles every doubt",
            Invariant::NoForgottenJob => "no job is forgotten",
            Invariant::NoDeadEnd => "once the faults stop, one resume finishes the run",
            Invariant::NoNeedlessDoubt => "no call is in doubt without need",
            Invariant::WholeFiles => "exit 0 means that each file is saved whole, and once",
            Invariant::SameRequests => "faults do not change what a step sends",
            Invariant::Stops => "nothing is submitted after a signal or a full disk",
            Invariant::Deadline => "no poll starts after its deadline",
            Invariant::Ends => "every run ends",
            Invariant::Replay => "the journal replays to the same run",
            Invariant::Secrecy => "a secret appears in no output",
        };
        write!(out, "\"{promise}\" is broken: {}", self.detail)
    }
}
