//! Decides which step does what, and when. It sees no secret and writes no journal.

mod awaited;
mod cancel;
mod doubts;
mod failures;
mod for_each;
mod jobs;
mod lifecycle;
mod missing_values;
mod output;
mod permits;
mod reload;
mod report;
mod requests;
mod restart;
mod resume;
mod retention;
mod state;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stepgraph_schema::{Inputs, Timing};

use crate::calendar::{Calendar, Timestamp};
use crate::eval::Scope;
use crate::nodes::target::PathClaims;
use crate::nodes::{Delivery, Purpose};
use crate::rules::Rules;
use crate::time::Millis;
use crate::{
    AttemptId, Failure, FailureKind, Fault, Plan, Reply, Report, Signal, StepId, StopPolicy, Update,
};
use cancel::Cancellation;
pub(crate) use output::Output;
use permits::Permits;
pub(crate) use permits::{PermitAnswer, PermitChanges, PermitRequest};
pub(crate) use requests::MAX_DETACHED_PAUSE;
use retention::Retention;
use state::{Checked, Frame, InternalError, Status};

/// The most requests in flight, which bounds connections and open files.
const MAX_IN_FLIGHT: usize = 128;
/// How long a run that is stopping waits for the replies of calls that are not safe to repeat.
const DRAIN_TIMEOUT: Millis = Millis::seconds(5);

/// What can happen to a run. All but `JournalFailed` are recorded.
#[derive(Clone, Debug)]
pub(crate) enum Input {
    Tick,
    Settled(AttemptId, Result<Reply, Fault>),
    Progress(AttemptId, Update),
    Permit(StepId, PermitAnswer),
    /// The time since 1970.
    SystemTime(Millis),
    Stop(Signal),
    Drain(Signal),
    Resume(Box<ResumeInput>),
    JournalFailed(String),
}

#[derive(Clone, Debug)]
pub(crate) struct ResumeInput {
    pub(crate) rules: &'static Rules,
    pub(crate) resend: bool,
    pub(crate) resend_steps: BTreeSet<StepId>,
    pub(crate) restart_failed_jobs: bool,
    pub(crate) adopt: BTreeMap<StepId, Value>,
    /// Only cancel the open jobs.
    pub(crate) cancel: bool,
    pub(crate) policy: StopPolicy,
    pub(crate) unix_time: Option<Millis>,
    pub(crate) timing: Timing,
    /// A corrected plan of the same shape.
    pub(crate) plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    Unstarted,
    Running,
    /// This step's failure ends the run: requests in flight settle, and nothing starts.
    Halting(StepId),
    /// The host ends the run: submits in flight may settle until then, and nothing starts.
    Draining {
        until: Millis,
        cause: Box<Failure>,
    },
    /// The report is ready, and waits for the open jobs to be cancelled.
    Cancelling,
    Finished,
}

pub(crate) struct Scheduler {
    pub(crate) plan: Plan,
    pub(crate) inputs: Inputs,
    pub(crate) seed: u64,
    pub(crate) rules: &'static Rules,
    pub(crate) now: Millis,
    pub(crate) outputs: Vec<Output>,
    /// Those of the last input.
    pub(crate) permit_changes: PermitChanges,
    permits: Permits,
    pub(crate) policy: StopPolicy,
    pub(crate) retention: Retention,
    calendar: Calendar,
    started: Option<Timestamp>,
    cancellation: Option<Cancellation>,
    phase: Phase,
    top: Frame,
    /// Steps with nothing left to wait for.
    startable: BTreeSet<StepId>,
    /// Steps that want to send. The longest wait goes first, so no item starves.
    queue: BTreeSet<(Millis, StepId)>,
    timers: BTreeSet<(Millis, StepId)>,
    in_flight: usize,
    claims: PathClaims,
    /// How many items in a row have failed at each nested step, by its id in item 0.
    failure_streaks: BTreeMap<StepId, u32>,
    is_resumed: bool,
    /// Calls that may have run can be sent again, as the last resume allowed.
    resend: bool,
    resend_steps: BTreeSet<StepId>,
    sent: bool,
}

impl Scheduler {
    pub(crate) fn new(plan: Plan, inputs: Inputs, seed: u64, rules: &'static Rules) -> Self {
        Self {
            top: Frame::new(plan.pipeline().steps.len()),
            plan,
            inputs,
            seed,
            rules,
            now: Millis(0),
            outputs: Vec::new(),
            permit_changes: PermitChanges::default(),
            permits: Permits::default(),
            policy: StopPolicy::default(),
            retention: Retention::default(),
            calendar: Calendar::default(),
            started: None,
            cancellation: None,
            phase: Phase::Unstarted,
            startable: BTreeSet::new(),
            queue: BTreeSet::new(),
            timers: BTreeSet::new(),
            in_flight: 0,
            claims: PathClaims::default(),
            failure_streaks: BTreeMap::new(),
            is_resumed: false,
            resend: false,
            resend_steps: BTreeSet::new(),
            sent: false,
        }
    }

    pub(crate) fn is_unstarted(&self) -> bool {
        self.phase == Phase::Unstarted
    }

    pub(crate) fn has_ended(&self, id: StepId) -> bool {
        let mut steps = std::iter::once(id).chain(id.parent());
        steps.any(|id| {
            self.top.slot(id).is_ok_and(|slot| {
                let was_sent = slot.delivery() != Delivery::Unsent && !self.may_resend(id);
                was_sent || matches!(slot.status, Status::Done | Status::Skipped)
            })
        })
    }

    pub(crate) fn value(&self, id: StepId) -> Option<Value> {
        Some(self.top.value(id)?.json().to_value())
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        let timer = self.timers.first().map(|(moment, _)| *moment);
        match self.phase {
            Phase::Unstarted => Some(self.now),
            Phase::Draining { until, .. } => Some(timer.map_or(until, |timer| timer.min(until))),
            _ => timer,
        }
    }

    /// Whether `input` would mean anything: early ticks and late replies do not.
    pub(crate) fn expects(&self, now: Millis, input: &Input) -> bool {
        match input {
            Input::Tick => self.deadline().is_some_and(|deadline| deadline <= now),
            Input::Settled(attempt, _) | Input::Progress(attempt, _) => {
                self.request_in_flight(*attempt).is_some()
            }
            Input::Permit(step, _) => self.phase != Phase::Finished && self.awaits_permit(*step),
            Input::SystemTime(_) | Input::Stop(_) | Input::JournalFailed(_) => {
                self.phase != Phase::Finished
            }
            Input::Drain(_) => !matches!(
                self.phase,
                Phase::Finished | Phase::Draining { .. } | Phase::Cancelling
            ),
            Input::Resume(resume) => self.check_resume(resume).is_ok(),
        }
    }

    /// Takes in something that is expected, and gives the report if that ends the run.
    pub(crate) fn handle(&mut self, now: Millis, input: Input) -> Option<Box<Report>> {
        self.now = self.now.max(now);
        self.permit_changes = PermitChanges::default();
        self.step(input).unwrap_or_else(|error| {
            self.cancellation = None;
            Some(self.stop(error.into()))
        })
    }

    fn step(&mut self, input: Input) -> Checked<Option<Box<Report>>> {
        let at_once = matches!(input, Input::Stop(_));
        // Another reply may have come in the same instant, so only the next tick ends a drain.
        let is_reply = matches!(input, Input::Settled(..) | Input::Progress(..));
        self.dispatch(input)?;
        self.advance()?;
        if matches!(self.phase, Phase::Halting(_) | Phase::Draining { .. }) {
            self.withdraw_permit_requests();
        }
        let is_idle = self.timers.is_empty() && !self.awaits_any_permit();
        let report = match &self.phase {
            Phase::Cancelling => return Ok(self.end_cancellation(at_once)),
            Phase::Draining { until, cause }
                if self.in_flight == 0 || (*until <= self.now && !is_reply) =>
            {
                let cause = Failure::clone(cause);
                self.stop(cause)
            }
            Phase::Halting(_) if self.in_flight == 0 => self.finish(None),
            Phase::Running if self.top.active == 0 => self.finish(None),
            Phase::Running if self.policy.detach && is_idle => self.finish(None),
            _ => return Ok(None),
        };
        match at_once {
            true => Ok(Some(report)),
            false => self.begin_cancellation(report),
        }
    }

    fn dispatch(&mut self, input: Input) -> Checked {
        match input {
            Input::Tick if self.phase == Phase::Unstarted => {
                self.phase = Phase::Running;
                self.open_frame(StepId::top(0))
            }
            Input::Tick => self.fire_timers(),
            Input::Settled(attempt, outcome) => self.settle(attempt, outcome),
            Input::Progress(attempt, update) => self.note_progress(attempt, update),
            Input::Permit(step, answer) => self.answer_permit(step, answer),
            Input::Resume(resume) => {
                self.withdraw_permit_requests();
                self.resume(*resume)
            }
            Input::SystemTime(time) => {
                self.calendar.set(self.now, time);
                self.started.get_or_insert(self.calendar.stamp(self.now));
                Ok(())
            }
            // Cancellations go on without a journal, and `step` ends them at a stop.
            Input::Stop(_) | Input::Drain(_) | Input::JournalFailed(_)
                if self.phase == Phase::Cancelling =>
            {
                Ok(())
            }
            Input::Stop(signal) => {
                self.phase = self.draining(interrupted(signal), Millis(0));
                Ok(())
            }
            Input::Drain(signal) => self.drain(interrupted(signal)),
            Input::JournalFailed(cause) => self.drain(journal_failure(&cause)),
        }
    }

    /// Starts nothing more, and waits only for the replies whose loss would leave a doubt.
    fn drain(&mut self, cause: Failure) -> Checked {
        self.phase = self.draining(cause, DRAIN_TIMEOUT);
        self.cancel_requests(|request| request.purpose != Purpose::Submit || request.connecting)
    }

    /// A drain that has begun can be cut short, and keeps its cause.
    fn draining(&self, cause: Failure, timeout: Millis) -> Phase {
        match &self.phase {
            Phase::Draining { until, cause } => Phase::Draining {
                until: (*until).min(self.now + timeout),
                cause: cause.clone(),
            },
            _ => Phase::Draining {
                until: self.now + timeout,
                cause: Box::new(cause),
            },
        }
    }

    /// Begins and admits steps until all of them wait for a reply or a timer.
    fn advance(&mut self) -> Checked {
        while matches!(self.phase, Phase::Running | Phase::Cancelling) {
            if let Some(id) = self.startable.pop_first() {
                self.begin(id)?;
            } else if self.in_flight < MAX_IN_FLIGHT
                && let Some((since, id)) = self.queue.pop_first()
            {
                self.admit(id, since)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// The one place where a status changes, so the timers and counts always agree with it.
    fn set_status(&mut self, id: StepId, status: Status) -> Checked {
        let before = std::mem::replace(&mut self.top.slot_mut(id)?.status, status);
        let frame = self.top.frame_mut(id)?;
        frame.active =
            frame.active + usize::from(status.is_active()) - usize::from(before.is_active());
        let in_flight = |status| usize::from(matches!(status, Status::InFlight(_)));
        self.in_flight = self.in_flight + in_flight(status) - in_flight(before);
        if let Some(moment) = before.timer() {
            self.timers.remove(&(moment, id));
        }
        self.timers
            .extend(status.timer().map(|moment| (moment, id)));
        Ok(())
    }

    fn scope(&self, id: StepId) -> Scope<'_> {
        self.top.scope(self.empty_scope(), id)
    }

    /// What a step would see if no other had run.
    pub(crate) fn empty_scope(&self) -> Scope<'_> {
        Scope::with_rules(&self.inputs, self.seed, self.rules)
    }
}

impl From<InternalError> for Failure {
    fn from(InternalError(step): InternalError) -> Self {
        let message = format!("internal error: the state of step {step} does not fit its plan");
        Self::new(FailureKind::Failed, message)
            .advise("This is a bug in stepgraph. Keep the journal, and report it.")
    }
}

fn interrupted(signal: Signal) -> Failure {
    Failure::new(FailureKind::Interrupted(signal), "interrupted")
}

pub(crate) fn journal_failure(cause: &str) -> Failure {
    Failure::new(
        FailureKind::Download,
        format!("the journal could not be written: {cause}"),
    )
    .advise("Nothing more was sent, because it could not be recorded. Free some disk space first.")
}
