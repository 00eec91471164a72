//! The I/O-free state machine of one run.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use stepgraph_schema::Inputs;

use crate::calendar::unix_time;
use crate::eval::Scope;
use crate::journal::{Recorder, header_line};
use crate::rules::Rules;
use crate::scheduler::{Input, Output, PermitAnswer, PermitChanges, Scheduler};
use crate::secrets::Secrets;
use crate::time::Millis;
use crate::{
    AttemptId, Failure, Fault, Notice, Plan, Reply, Report, Request, Signal, StepId, StopPolicy,
    Target, Update,
};

/// Something that the host tells a [`Machine`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// [`Machine::deadline`] has come. Hand in the replies of that moment first, so that they win.
    Tick,
    /// A request has ended. One that was cancelled or has ended before is ignored.
    Settled(AttemptId, Result<Reply, Fault>),
    /// The transport reports on a request.
    Progress(AttemptId, Update),
    /// The date and time are now this. Say so before the first tick, and whenever they have jumped.
    SystemTime(SystemTime),
    /// End the run at once.
    Stop(Signal),
    /// End the run without leaving a doubt: nothing more starts, and calls that are not safe to
    /// repeat get 5 seconds for their replies. A [`Stop`](Self::Stop) cuts that short.
    Drain(Signal),
    /// An [`Effect::Record`] could not be stored, for this reason. No further record comes, and
    /// the run ends as after a [`Drain`](Self::Drain), so that it can report its jobs.
    JournalFailed(String),
}

/// Something that a [`Machine`] wants done. Carry them out in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Effect {
    /// Make one attempt, and hand in [`Event::Settled`] when it ends.
    Send(AttemptId, Request),
    /// Cancel that attempt.
    Cancel(AttemptId),
    /// Append to the journal.
    #[non_exhaustive]
    Record {
        /// One line, with its line feed.
        line: Vec<u8>,
        /// The journal must be on disk before any later [`Effect::Send`].
        sync: bool,
    },
    /// News for a progress display.
    Notice(Notice),
    /// The run is over. This is the last effect.
    Finished(Box<Report>),
}

/// One run of a [`Plan`]: events go in with the time, and effects and a deadline come out.
///
/// The same inputs, seed and events always give the same effects. Repeat these until
/// [`Effect::Finished`], or leave that to a [`Driver`](crate::Driver):
///
/// 1. Carry out what [`poll_effect`](Self::poll_effect) gives.
/// 2. Wait for a request to end, or for the [`deadline`](Self::deadline).
/// 3. Tell [`handle`](Self::handle) which it was.
///
/// Times count from the moment at which the machine was made or resumed.
pub struct Machine {
    pub(crate) scheduler: Scheduler,
    secrets: Option<Secrets>,
    recorder: Option<Recorder>,
    pub(crate) effects: VecDeque<Effect>,
    pub(crate) permit_changes: PermitChanges,
    /// The run's time when the host's began, which is not zero after a resume.
    origin: Millis,
}

impl Machine {
    /// Prepares a run, whose first deadline is at once.
    ///
    /// `seed` decides the jitter, the names of partial files and the placeholders of secrets, so
    /// a live run needs a random one. It fails if a step needs a flag that `inputs` lacks.
    pub fn new(plan: &Plan, mut inputs: Inputs, seed: u64) -> Result<Self, Failure> {
        let secrets = Secrets::extract(&mut inputs, seed)?;
        plan.check_flags(&Scope::new(&inputs, seed))?;
        Ok(Self::from_parts(
            Scheduler::new(plan.clone(), inputs, seed, Rules::CURRENT),
            secrets,
            None,
        ))
    }

    pub(crate) fn from_parts(
        scheduler: Scheduler,
        secrets: Option<Secrets>,
        recorder: Option<Recorder>,
    ) -> Self {
        Self {
            origin: scheduler.now,
            scheduler,
            secrets,
            recorder,
            effects: VecDeque::new(),
            permit_changes: PermitChanges::default(),
        }
    }

    /// Sets the policy of a machine that has handled nothing yet, and is not yet
    /// [`journaled`](Self::journaled).
    #[must_use]
    pub fn stop_policy(mut self, policy: StopPolicy) -> Self {
        if self.recorder.is_none() && self.scheduler.is_unstarted() {
            self.scheduler.policy = policy;
        }
        self
    }

    /// Drops each call's value after its last reader, and leaves the result unparsed.
    ///
    /// Take the result from [`Report::display_result`] or [`Report::parse_result`]. After a
    /// failure it may have null in place of a dropped value. Requests and records do not change.
    #[must_use]
    pub fn low_memory(mut self, is_on: bool) -> Self {
        if self.scheduler.is_unstarted() {
            self.scheduler.retention.set_low_memory(is_on);
        }
        self
    }

    /// Makes a machine that has handled nothing yet emit [`Effect::Record`]s.
    ///
    /// `host` is kept in the journal's header for whoever resumes it.
    #[must_use]
    pub fn journaled(mut self, host: Value) -> Self {
        if self.recorder.is_none() && self.scheduler.is_unstarted() {
            self.recorder = Some(Recorder::default());
            let line = header_line(&self.scheduler, &host);
            self.effects.push_back(Effect::Record { line, sync: false });
        }
        self
    }

    /// The plan that is being run.
    pub fn plan(&self) -> &Plan {
        &self.scheduler.plan
    }

    /// Where the run may write, so that the host can check those places before it starts.
    pub fn outputs(&self) -> Vec<Target> {
        let mut outputs = self.plan().outputs(&self.scheduler.empty_scope());
        if let Some(secrets) = &self.secrets {
            outputs
                .iter_mut()
                .for_each(|target| secrets.reveal_text(&mut target.output));
        }
        outputs
    }

    /// The local files that the flags name for upload, so that the host can check them first.
    ///
    /// After a resume it leaves out those of the steps that have ended.
    pub fn uploads(&self) -> Vec<String> {
        let scheduler = &self.scheduler;
        self.plan()
            .uploads(&scheduler.empty_scope(), |step| scheduler.has_ended(step))
    }

    /// When the machine wants an [`Event::Tick`]. `None` only once the run is over.
    pub fn deadline(&self) -> Option<Duration> {
        self.scheduler
            .deadline()
            .map(|deadline| (deadline - self.origin).into())
    }

    /// The next thing to do.
    pub fn poll_effect(&mut self) -> Option<Effect> {
        // Only a driver has limiters. Any other host's requests leave at once, and a 429 counts.
        while self.effects.is_empty() && !self.permit_changes.requests.is_empty() {
            for request in std::mem::take(&mut self.permit_changes).requests {
                let answer = PermitAnswer::Granted { is_exhausted: true };
                self.apply(self.scheduler.now, Input::Permit(request.step, answer));
            }
        }
        self.effects.pop_front()
    }

    /// Takes in what happened at `now`.
    pub fn handle(&mut self, now: Duration, mut event: Event) {
        match (&self.secrets, &mut event) {
            (Some(secrets), Event::Settled(_, outcome)) => secrets.mask_outcome(outcome),
            (Some(secrets), Event::Progress(_, update)) => secrets.mask_update(update),
            _ => {}
        }
        let input = match event {
            Event::Tick => Input::Tick,
            Event::Settled(attempt, outcome) => Input::Settled(attempt, outcome),
            Event::Progress(attempt, update) => Input::Progress(attempt, update),
            Event::SystemTime(time) => Input::SystemTime(unix_time(time)),
            Event::Stop(signal) => Input::Stop(signal),
            Event::Drain(signal) => Input::Drain(signal),
            Event::JournalFailed(cause) => {
                self.recorder = None;
                Input::JournalFailed(cause)
            }
        };
        self.apply(self.origin + Millis::reached(now), input);
    }

    pub(crate) fn answer_permit(&mut self, now: Duration, step: StepId, answer: PermitAnswer) {
        self.apply(
            self.origin + Millis::reached(now),
            Input::Permit(step, answer),
        );
    }

    /// The run's own time, which goes on across resumes.
    pub(crate) fn elapsed(&self) -> Duration {
        self.scheduler.now.into()
    }

    pub(crate) fn apply(&mut self, now: Millis, input: Input) {
        if !self.scheduler.expects(now, &input) {
            return;
        }
        let report = match &mut self.recorder {
            None => self.scheduler.handle(now, input),
            Some(recorder) => {
                let (record, report) = recorder.handle(&mut self.scheduler, now, input);
                self.effects.extend(record);
                report
            }
        };
        self.permit_changes
            .append(&mut self.scheduler.permit_changes);
        for output in self.scheduler.outputs.drain(..) {
            let effect = match &output {
                Output::Send {
                    attempt, request, ..
                } => {
                    let mut request = request.clone();
                    if let Some(secrets) = &self.secrets {
                        secrets.reveal_request(&mut request);
                    }
                    Some(Effect::Send(*attempt, request))
                }
                Output::Cancel(attempt) => Some(Effect::Cancel(*attempt)),
                _ => None,
            };
            self.effects.push_back(Effect::Notice(output.into_notice()));
            self.effects.extend(effect);
        }
        if let Some(report) = report {
            self.effects.push_back(Effect::Finished(report));
        }
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Machine")
            .field("elapsed", &self.elapsed())
            .finish_non_exhaustive()
    }
}
