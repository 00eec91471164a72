//! Decides which step does what, and when. It sees no secret and writes no journal.
//!
//! Everything it decides comes out as a [`Notice`]. Lookups by [`StepId`] return `Option`, and
//! functions return `Option<()>` to pass a miss on, so that no journal can make them panic.

mod for_each;
mod lifecycle;
mod outcome;
mod requests;
mod resume;
mod state;

use std::collections::BTreeSet;

use stepgraph_schema::{Inputs, Timing};

use crate::eval::Scope;
use crate::nodes::target::Claims;
use crate::time::Millis;
use crate::{
    AttemptId, Failure, FailureKind, Fault, Notice, Plan, Reply, Report, Signal, StepId, Update,
};
use state::{Frame, Status};

/// The most requests in flight, which bounds connections and open files.
const MOST_IN_FLIGHT: usize = 128;

/// What can happen to a run. All but `JournalFailed` are recorded.
#[derive(Clone, Debug)]
pub(crate) enum Happening {
    Tick,
    Settled(AttemptId, Result<Reply, Fault>),
    Progress(AttemptId, Update),
    Stop(Signal),
    Resume {
        resend: bool,
        timing: Timing,
        /// A corrected plan of the same shape.
        plan: Option<Plan>,
    },
    JournalFailed(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Unstarted,
    Running,
    /// This step's failure ends the run: requests in flight settle, and nothing starts.
    Halting(StepId),
    Finished,
}

pub(crate) struct Scheduler {
    pub(crate) plan: Plan,
    pub(crate) inputs: Inputs,
    pub(crate) seed: u64,
    pub(crate) now: Millis,
    pub(crate) notices: Vec<Notice>,
    phase: Phase,
    top: Frame,
    /// Steps with nothing left to wait for.
    startable: BTreeSet<StepId>,
    /// Steps that want to send. The longest wait goes first, so no item starves.
    queue: BTreeSet<(Millis, StepId)>,
    timers: BTreeSet<(Millis, StepId)>,
    in_flight: usize,
    claims: Claims,
    /// Calls that may have run can be sent again, as the last resume allowed.
    resend: bool,
    sent: bool,
}

impl Scheduler {
    pub(crate) fn new(plan: Plan, inputs: Inputs, seed: u64) -> Self {
        Self {
            top: Frame::new(plan.pipeline().steps.len()),
            plan,
            inputs,
            seed,
            now: Millis(0),
            notices: Vec::new(),
            phase: Phase::Unstarted,
            startable: BTreeSet::new(),
            queue: BTreeSet::new(),
            timers: BTreeSet::new(),
            in_flight: 0,
            claims: Claims::default(),
            resend: false,
            sent: false,
        }
    }

    pub(crate) fn is_unstarted(&self) -> bool {
        self.phase == Phase::Unstarted
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        match self.phase {
            Phase::Unstarted => Some(self.now),
            _ => self.timers.first().map(|(moment, _)| *moment),
        }
    }

    /// Whether `happening` would mean anything: early ticks and late replies do not.
    pub(crate) fn expects(&self, now: Millis, happening: &Happening) -> bool {
        match happening {
            Happening::Tick => self.deadline().is_some_and(|deadline| deadline <= now),
            Happening::Settled(attempt, _) | Happening::Progress(attempt, _) => {
                self.flight(*attempt).is_some()
            }
            Happening::Stop(_) | Happening::JournalFailed(_) => self.phase != Phase::Finished,
            Happening::Resume { plan, .. } => plan
                .as_ref()
                .is_none_or(|plan| self.objection_to(plan).is_none()),
        }
    }

    /// Takes in something that is expected, and gives the report if that ends the run.
    pub(crate) fn handle(&mut self, now: Millis, happening: Happening) -> Option<Box<Report>> {
        self.now = self.now.max(now);
        match happening {
            Happening::Tick if self.phase == Phase::Unstarted => {
                self.phase = Phase::Running;
                self.open_frame(StepId::top(0))
            }
            Happening::Tick => self.fire_timers(),
            Happening::Settled(attempt, outcome) => self.settle(attempt, outcome),
            Happening::Progress(attempt, update) => self.note_progress(attempt, update),
            Happening::Resume {
                resend,
                timing,
                plan,
            } => self.resume(resend, timing, plan),
            Happening::Stop(signal) => {
                return Some(self.stop(Failure::new(
                    FailureKind::Interrupted(signal),
                    "interrupted",
                )));
            }
            Happening::JournalFailed(cause) => return Some(self.stop(journal_failure(&cause))),
        };
        self.advance();
        let over = match self.phase {
            Phase::Halting(_) => self.in_flight == 0,
            _ => self.top.active == 0,
        };
        over.then(|| self.finish(None))
    }

    /// Begins and admits steps until all of them wait for a reply or a timer.
    fn advance(&mut self) {
        while self.phase == Phase::Running {
            if let Some(id) = self.startable.pop_first() {
                self.begin(id);
            } else if self.in_flight < MOST_IN_FLIGHT
                && let Some((since, id)) = self.queue.pop_first()
            {
                self.admit(id, since);
            } else {
                break;
            }
        }
    }

    /// The one place where a status changes, so the timers and counts always agree with it.
    fn set_status(&mut self, id: StepId, status: Status) -> Option<()> {
        let frame = self.top.around_mut(id)?;
        let before = std::mem::replace(&mut frame.slots.get_mut(id.position())?.status, status);
        frame.active =
            frame.active + usize::from(status.is_active()) - usize::from(before.is_active());
        let flying = |status| usize::from(matches!(status, Status::InFlight(_)));
        self.in_flight = self.in_flight + flying(status) - flying(before);
        if let Some(moment) = before.timer() {
            self.timers.remove(&(moment, id));
        }
        self.timers
            .extend(status.timer().map(|moment| (moment, id)));
        Some(())
    }

    fn scope(&self, id: StepId) -> Scope<'_> {
        scope_in(&self.top, &self.inputs, self.seed, id)
    }
}

fn scope_in<'a>(top: &'a Frame, inputs: &'a Inputs, seed: u64, id: StepId) -> Scope<'a> {
    Scope {
        top: &top.values,
        siblings: top.around(id).map_or(&[], |frame| &frame.values),
        item: top.item(id),
        ..Scope::new(inputs, seed)
    }
}

pub(crate) fn journal_failure(cause: &str) -> Failure {
    Failure::new(
        FailureKind::Download,
        format!("the journal could not be written: {cause}"),
    )
    .advise("Nothing more was sent, since a resume would not have known of it.")
}
