//! A step's requests: admitting, timing, settling and cancelling them.

use stepgraph_schema::model::Action;

use super::lifecycle::named_job;
use super::state::{Checked, Frame, InternalError, PendingRequest, Status, Work, step_of};
use super::{Output, Phase, Scheduler};
use crate::eval::Scope;
use crate::nodes::{Context, Next, NodeInput, NodeResult, Outgoing, Pacing, Purpose, Scopes};
use crate::report::FailureOrigin;
use crate::time::Millis;
use crate::{AttemptId, Cause, Fault, Notice, Reply, StepId, Update};

/// A run that is to be detached still waits this long before a retry.
pub(crate) const MAX_DETACHED_PAUSE: Millis = Millis::seconds(5);

/// The parts of the scheduler that a node may read while it writes to others.
struct View<'a> {
    top: &'a Frame,
    empty: Scope<'a>,
}

impl Scopes for View<'_> {
    fn of(&self, id: StepId) -> Scope<'_> {
        self.top.scope(self.empty, id)
    }
}

impl Scheduler {
    /// The attempt's request, unless the attempt is over or was never made.
    pub(super) fn request_in_flight(&self, attempt: AttemptId) -> Option<PendingRequest> {
        let (current, request) = self.current_request(attempt.step)?;
        (current == attempt).then_some(request)
    }

    pub(super) fn current_request(&self, step: StepId) -> Option<(AttemptId, PendingRequest)> {
        let slot = self.top.slot(step).ok()?;
        let number = slot.attempts;
        match slot.status {
            Status::InFlight(request) => Some((AttemptId { step, number }, request)),
            _ => None,
        }
    }

    pub(crate) fn is_in_flight(&self, attempt: AttemptId) -> bool {
        self.request_in_flight(attempt).is_some()
    }

    /// The attempt is in flight and not safe to repeat.
    pub(crate) fn is_submit(&self, attempt: AttemptId) -> bool {
        self.request_in_flight(attempt)
            .is_some_and(|request| request.purpose == Purpose::Submit)
    }

    pub(super) fn wait_until(&mut self, id: StepId, until: Millis) -> Checked {
        if until > self.now {
            return self.set_status(id, Status::Sleeping { until });
        }
        self.queue.insert((self.now, id));
        self.set_status(id, Status::Active)
    }

    pub(super) fn admit(&mut self, id: StepId, queued_at: Millis) -> Checked {
        if let Some(delay) = self.take_poll_delay(id)? {
            self.outputs.push(Output::Notice(Notice::Waiting {
                step: id,
                status: "".into(),
                delay: delay.into(),
            }));
            return match self.policy.detach {
                true => self.set_status(id, Status::Parked),
                false => self.wait_until(id, self.now + delay),
            };
        }
        let (delayed, pacing) = (self.now > queued_at, self.take_permit(id));
        self.run_node(id, NodeInput::Admitted { delayed }, pacing)
    }

    /// The step's `pollDelaySec`, unless it has had that.
    fn take_poll_delay(&mut self, id: StepId) -> Checked<Option<Millis>> {
        let delay = match &step_of(&self.plan, id)?.action {
            Action::Call(call) if self.phase == Phase::Running => call.poll.as_ref(),
            _ => None,
        };
        let Some(delay) = delay.and_then(|poll| poll.delay) else {
            return Ok(None);
        };
        let slot = self.top.slot_mut(id)?;
        let was_delayed = std::mem::replace(&mut slot.was_delayed, true);
        Ok((!was_delayed).then(|| delay.into()))
    }

    pub(super) fn settle(&mut self, attempt: AttemptId, outcome: Result<Reply, Fault>) -> Checked {
        self.outputs.push(Output::Notice(Notice::Settled {
            attempt,
            outcome: outcome.clone(),
        }));
        self.end_attempt(attempt.step, outcome)
    }

    pub(super) fn note_progress(&mut self, attempt: AttemptId, update: Update) -> Checked {
        let id = attempt.step;
        let mut request = self.request_in_flight(attempt).ok_or(InternalError(id))?;
        match update {
            Update::Connecting => request.connecting = true,
            Update::Sending => request.connecting = false,
            Update::Bytes { .. } => request.expires = self.now + request.timeout,
            _ => {}
        }
        if self.phase != Phase::Cancelling {
            self.top.node_mut(id)?.note_progress(&update);
        }
        self.outputs
            .push(Output::Notice(Notice::Progress { attempt, update }));
        self.set_status(id, Status::InFlight(request))
    }

    pub(super) fn fire_timers(&mut self) -> Checked {
        while let Some(&(moment, id)) = self.timers.first()
            && moment <= self.now
        {
            self.timers.pop_first();
            let Some((attempt, request)) = self.current_request(id) else {
                self.wait_until(id, moment)?;
                continue;
            };
            self.outputs.push(Output::Cancel(attempt));
            let timeout = request.timeout;
            let fault = if request.connecting {
                Fault::new(Cause::NotSent, format!("no connection within {timeout}"))
            } else {
                let message = format!("nothing came from the server for {timeout}");
                Fault::new(Cause::Lost, message)
            };
            self.end_attempt(id, Err(fault))?;
        }
        Ok(())
    }

    pub(super) fn cancel_requests(&mut self, chosen: impl Fn(&PendingRequest) -> bool) -> Checked {
        let requests: Vec<_> = (self.timers.iter())
            .filter_map(|(_, id)| self.current_request(*id))
            .filter(|(_, request)| chosen(request))
            .collect();
        for (attempt, request) in requests {
            self.outputs.push(Output::Cancel(attempt));
            self.set_status(attempt.step, Status::Active)?;
            if request.connecting {
                self.top.node_mut(attempt.step)?.mark_unsent();
            } else {
                self.sent = true;
            }
        }
        Ok(())
    }

    fn end_attempt(&mut self, id: StepId, outcome: Result<Reply, Fault>) -> Checked {
        let never_arrived = matches!(
            outcome,
            Err(Fault {
                cause: Cause::NotSent | Cause::Unusable | Cause::Auth | Cause::Upload,
                ..
            })
        );
        self.sent |= !never_arrived;
        let (_, request) = self.current_request(id).ok_or(InternalError(id))?;
        self.set_status(id, Status::Active)?;
        self.run_node(id, NodeInput::Settled(outcome), request.pacing)
    }

    /// Asks the step's node what to do, and does it.
    fn run_node(&mut self, id: StepId, input: NodeInput, pacing: Pacing) -> Checked {
        if let Some(mut node) = self.take_cancel_node(id) {
            let result = self.with_context(id, false, pacing, |cx| node.handle(cx, input))?;
            self.put_cancel_node(id, node);
            return match result {
                Ok(Next::Send(outgoing)) => self.send(id, outgoing, pacing),
                Ok(Next::AwaitPermit(server, purpose)) => self.await_permit(id, server, purpose),
                Ok(Next::WaitUntil(moment)) => self.wait_until(id, moment),
                ended => self.conclude_cancel(id, ended.err().map(|failure| *failure)),
            };
        }
        let Work::Node(mut node) = std::mem::take(&mut self.top.slot_mut(id)?.work) else {
            return Err(InternalError(id));
        };
        let result =
            self.with_context(id, node.wants_job(), pacing, |cx| node.handle(cx, input))?;
        let longest_pause = match self.policy.detach {
            true if node.is_polling() => Millis(0),
            true => MAX_DETACHED_PAUSE,
            false => Millis(u64::MAX),
        };
        let is_job_alive = matches!(
            self.outputs.last(),
            Some(Output::Notice(Notice::Waiting { step, .. })) if *step == id
        );
        let slot = self.top.slot_mut(id)?;
        slot.work = Work::Node(node);
        // A job that was seen to fail before a resume may turn out to be running after all.
        if let Some(failure) = slot.failure.as_mut().filter(|_| is_job_alive) {
            failure.origin = FailureOrigin::Other;
        }
        match result {
            Ok(Next::Send(outgoing)) => self.send(id, outgoing, pacing),
            Ok(Next::AwaitPermit(server, purpose)) => self.await_permit(id, server, purpose),
            Ok(Next::WaitUntil(moment)) if moment - self.now > longest_pause => {
                self.set_status(id, Status::Parked)
            }
            Ok(Next::WaitUntil(moment)) => self.wait_until(id, moment),
            Ok(Next::Done(value)) => self.succeed(id, value),
            Ok(Next::Renewed(source, value)) => {
                self.top.replace_value(source, value)?;
                self.wait_until(id, self.now)
            }
            Err(failure) => self.fail(id, *failure),
        }
    }

    fn with_context(
        &mut self,
        id: StepId,
        wants_job: bool,
        pacing: Pacing,
        decide: impl FnOnce(&mut Context<'_>) -> NodeResult,
    ) -> Checked<NodeResult> {
        let scopes = View {
            top: &self.top,
            empty: Scope::with_rules(&self.inputs, self.seed, self.rules),
        };
        let (scope, slot) = (scopes.of(id), self.top.slot(id)?);
        let named_job = wants_job.then(|| named_job(&self.plan, &scope)).flatten();
        let mut context = Context {
            now: self.now,
            calendar: self.calendar,
            attempts: slot.attempts,
            pacing,
            plan: &self.plan,
            id,
            step: step_of(&self.plan, id)?,
            generation: slot.generation + self.top.slot(StepId::top(id.index()))?.generation,
            scope,
            scopes: &scopes,
            job: named_job.as_deref().or(slot.job.as_deref()),
            outputs: &mut self.outputs,
            claims: &mut self.claims,
        };
        Ok(decide(&mut context))
    }

    fn send(&mut self, step: StepId, outgoing: Outgoing, pacing: Pacing) -> Checked {
        let slot = self.top.slot_mut(step)?;
        slot.attempts += 1;
        let number = slot.attempts;
        self.outputs.push(Output::Send {
            attempt: AttemptId { step, number },
            request: outgoing.request,
            repeatable: outgoing.purpose != Purpose::Submit,
        });
        let timeout = outgoing.timeout.max(Millis(1));
        let request = PendingRequest {
            purpose: outgoing.purpose,
            pacing,
            timeout,
            expires: self.now + timeout,
            connecting: false,
        };
        self.set_status(step, Status::InFlight(request))
    }
}
