//! A step's requests: admitting, timing, settling and giving them up.

use stepgraph_schema::Inputs;

use super::lifecycle::named_job;
use super::state::{Flight, Frame, Status, Work};
use super::{Scheduler, scope_in};
use crate::eval::Scope;
use crate::nodes::{Attempt, Context, Input, Next, Purpose, Scopes};
use crate::time::Millis;
use crate::{AttemptId, Cause, Fault, Notice, Reply, StepId, Update};

/// The parts of the scheduler that a node may read while it writes to others.
struct View<'a> {
    top: &'a Frame,
    inputs: &'a Inputs,
    seed: u64,
}

impl Scopes for View<'_> {
    fn of(&self, id: StepId) -> Scope<'_> {
        scope_in(self.top, self.inputs, self.seed, id)
    }
}

impl Scheduler {
    /// The attempt's flight, unless the attempt is over or was never made.
    pub(super) fn flight(&self, attempt: AttemptId) -> Option<Flight> {
        self.flight_of(attempt.step)
            .filter(|(current, _)| *current == attempt)
            .map(|(_, flight)| flight)
    }

    pub(super) fn flight_of(&self, step: StepId) -> Option<(AttemptId, Flight)> {
        let slot = self.top.slot(step)?;
        match slot.status {
            Status::InFlight(flight) => Some((
                AttemptId {
                    step,
                    number: slot.attempts,
                },
                flight,
            )),
            _ => None,
        }
    }

    /// The attempt is in flight and not safe to repeat.
    pub(crate) fn is_submit(&self, attempt: AttemptId) -> bool {
        self.flight(attempt)
            .is_some_and(|flight| flight.purpose == Purpose::Submit)
    }

    pub(super) fn wait_until(&mut self, id: StepId, until: Millis) -> Option<()> {
        if until > self.now {
            return self.set_status(id, Status::Sleeping { until });
        }
        self.queue.insert((self.now, id));
        self.set_status(id, Status::Active)
    }

    pub(super) fn admit(&mut self, id: StepId, queued_at: Millis) -> Option<()> {
        self.consult(
            id,
            Input::Admitted {
                delayed: self.now > queued_at,
            },
        )
    }

    pub(super) fn settle(
        &mut self,
        attempt: AttemptId,
        outcome: Result<Reply, Fault>,
    ) -> Option<()> {
        self.notices.push(Notice::Settled {
            attempt,
            outcome: outcome.clone(),
        });
        self.land(attempt.step, outcome)
    }

    pub(super) fn note_progress(&mut self, attempt: AttemptId, update: Update) -> Option<()> {
        let mut flight = self.flight(attempt)?;
        match update {
            Update::Connecting => flight.connecting = true,
            Update::Sending => flight.connecting = false,
            Update::Bytes { .. } => flight.expires = self.now + flight.patience,
            _ => {}
        }
        self.top
            .slot_mut(attempt.step)?
            .node()?
            .note_progress(&update);
        self.notices.push(Notice::Progress { attempt, update });
        self.set_status(attempt.step, Status::InFlight(flight))
    }

    pub(super) fn fire_timers(&mut self) -> Option<()> {
        while let Some(&(moment, id)) = self.timers.first()
            && moment <= self.now
        {
            self.timers.pop_first();
            let Some((attempt, flight)) = self.flight_of(id) else {
                self.wait_until(id, moment);
                continue;
            };
            self.notices.push(Notice::Cancelled { attempt });
            let fault = if flight.connecting {
                Fault::new(
                    Cause::NotSent,
                    format!("no connection within {}", flight.patience),
                )
            } else {
                Fault::new(
                    Cause::Lost,
                    format!("nothing came from the server for {}", flight.patience),
                )
            };
            self.land(id, Err(fault));
        }
        Some(())
    }

    pub(super) fn abandon_polls(&mut self) {
        self.cancel_flights(|purpose| purpose == Purpose::Look);
    }

    pub(super) fn cancel_flights(&mut self, chosen: impl Fn(Purpose) -> bool) {
        let flights = self.timers.iter().filter_map(|(_, id)| self.flight_of(*id));
        let flights: Vec<_> = flights
            .filter(|(_, flight)| chosen(flight.purpose))
            .collect();
        for (attempt, flight) in flights {
            self.notices.push(Notice::Cancelled { attempt });
            self.set_status(attempt.step, Status::Active);
            if !flight.connecting {
                self.sent = true;
            } else if let Some(node) = self.top.slot_mut(attempt.step).and_then(|slot| slot.node())
            {
                node.recall();
            }
        }
    }

    fn land(&mut self, id: StepId, outcome: Result<Reply, Fault>) -> Option<()> {
        let turned_away = matches!(
            outcome,
            Err(Fault {
                cause: Cause::NotSent | Cause::Unusable | Cause::Auth,
                ..
            })
        );
        self.sent |= !turned_away;
        self.set_status(id, Status::Active);
        self.consult(id, Input::Settled(outcome))
    }

    /// Asks the step's node what to do, and does it.
    fn consult(&mut self, id: StepId, input: Input) -> Option<()> {
        let Work::Node(mut node) = std::mem::take(&mut self.top.slot_mut(id)?.work) else {
            return None;
        };
        let scopes = View {
            top: &self.top,
            inputs: &self.inputs,
            seed: self.seed,
        };
        let scope = scopes.of(id);
        let named_job = node
            .wants_job()
            .then(|| named_job(&self.plan, &scope))
            .flatten();
        let mut context = Context {
            now: self.now,
            plan: &self.plan,
            id,
            step: self.plan.step(id)?,
            scope,
            scopes: &scopes,
            job: named_job.as_deref().or(self.top.slot(id)?.job.as_deref()),
            notices: &mut self.notices,
            claims: &mut self.claims,
        };
        let decision = node.handle(&mut context, input);
        self.top.slot_mut(id)?.work = Work::Node(node);
        match decision {
            Ok(Next::Send(attempt)) => self.send(id, attempt),
            Ok(Next::WaitUntil(moment)) => self.wait_until(id, moment),
            Ok(Next::Done(value)) => self.succeed(id, value.into()),
            Ok(Next::Renewed(source, value)) => {
                self.top.replace_value(source, value);
                self.wait_until(id, self.now)
            }
            Err(failure) => self.fail(id, *failure),
        }
    }

    fn send(
        &mut self,
        step: StepId,
        Attempt {
            request,
            patience,
            purpose,
        }: Attempt,
    ) -> Option<()> {
        let slot = self.top.slot_mut(step)?;
        slot.attempts += 1;
        let attempt = AttemptId {
            step,
            number: slot.attempts,
        };
        self.notices.push(Notice::Sent {
            attempt,
            request,
            repeatable: purpose != Purpose::Submit,
        });
        let patience = patience.max(Millis(1));
        let flight = Flight {
            purpose,
            patience,
            expires: self.now + patience,
            connecting: false,
        };
        self.set_status(step, Status::InFlight(flight))
    }
}
