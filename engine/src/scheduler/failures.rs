//! What a step's failure does to its item and to the run.

use stepgraph_schema::model::{Action, OnError};

use super::lifecycle::named_job;
use super::state::{Checked, FailureScope, Status, Work, step_of};
use super::{Output, Phase, Scheduler};
use crate::eval::{excerpt, text_of};
use crate::nodes::{Delivery, Purpose};
use crate::report::FailureOrigin;
use crate::{Failure, FailureKind, Notice, StepId};

impl Scheduler {
    /// Fails a step for a cause that a node gave, which does not name the step yet.
    pub(super) fn fail(&mut self, id: StepId, cause: Failure) -> Checked {
        let is_call = matches!(step_of(&self.plan, id)?.action, Action::Call(_));
        if is_call && self.top.value(id).is_some() {
            return self.keep_earlier_value(id, &cause);
        }
        let mut failure = Box::new(self.attribute(id, cause));
        failure.needs_resend = self.top.slot(id)?.delivery() != Delivery::Unsent;
        let halts = self.should_halt(id, &failure)?;
        self.record_failure(id, failure)?;
        if halts && self.phase == Phase::Running {
            self.phase = Phase::Halting(id);
            self.cancel_requests(|request| request.purpose == Purpose::Poll)?;
        }
        self.conclude_failed(id)
    }

    /// Fails a step again that a resume must not repeat. The run goes on, so the rest gets done.
    pub(super) fn hold_back(&mut self, id: StepId, failure: Box<Failure>) -> Checked {
        self.record_failure(id, failure)?;
        self.conclude_failed(id)
    }

    /// A call that was asked again in vain keeps its first reply, which a reload may yet use.
    fn keep_earlier_value(&mut self, id: StepId, cause: &Failure) -> Checked {
        self.top.slot_mut(id)?.work = Work::None;
        self.outputs.push(Output::Notice(Notice::Retrying {
            step: id,
            cause: format!("{cause}; using its earlier reply"),
            delay: Default::default(),
        }));
        self.outputs.push(Output::Done(id));
        self.conclude(id, Status::Done)
    }

    fn record_failure(&mut self, id: StepId, failure: Box<Failure>) -> Checked {
        self.top.slot_mut(id)?.failure = Some(failure.clone());
        let tolerated = self.failure_scope(id, &failure) != FailureScope::Run;
        self.outputs.push(Output::Failed { failure, tolerated });
        Ok(())
    }

    fn conclude_failed(&mut self, id: StepId) -> Checked {
        let failure = self.top.slot(id)?.failure.as_deref();
        let scope = failure.map_or(FailureScope::Run, |failure| self.failure_scope(id, failure));
        self.conclude(id, Status::Failed(scope))
    }

    fn failure_scope(&self, id: StepId, failure: &Failure) -> FailureScope {
        let continues = |id| {
            self.plan
                .step(id)
                .is_some_and(|step| step.on_error == OnError::Continue)
        };
        if self.is_fatal(failure) {
            FailureScope::Run
        } else if continues(id) {
            FailureScope::Step
        } else if id.parent().is_some_and(continues) {
            FailureScope::Item
        } else {
            FailureScope::Run
        }
    }

    /// With a full disk, every further job would be paid for and lost.
    fn is_fatal(&self, failure: &Failure) -> bool {
        failure.origin == FailureOrigin::Local && self.rules.halts_on_local_failure
    }

    /// An item in doubt stops only itself, and in a resume so does a job that has failed. Many
    /// in a row point to a common cause, and stop the run.
    fn should_halt(&mut self, id: StepId, failure: &Failure) -> Checked<bool> {
        let slot = self.top.slot(id)?;
        // The user resumed in spite of an earlier failure, so it must not stop the others again.
        let is_new = slot.failure.is_none();
        let halts = is_new && self.failure_scope(id, failure) == FailureScope::Run;
        let is_item_in_doubt = id.item().is_some()
            && failure.kind == FailureKind::Unknown
            && (is_new || self.may_resend(id) || !self.can_settle(id));
        let is_final = failure.origin == FailureOrigin::Job || slot.delivery() == Delivery::Ran;
        Ok(match self.rules.max_isolated_failures {
            _ if self.is_fatal(failure) => true,
            Some(limit) if is_item_in_doubt || (halts && is_final && self.is_resumed) => {
                let streak = self.failure_streaks.entry(id.in_first_item()).or_default();
                *streak += 1;
                *streak >= limit
            }
            _ => halts,
        })
    }

    pub(super) fn end_failure_streak(&mut self, id: StepId) {
        if self.phase == Phase::Running {
            self.failure_streaks.remove(&id.in_first_item());
        }
    }

    /// How many items in a row failed, if that is what halted the run.
    pub(super) fn halting_streak(&self) -> Option<u32> {
        let Phase::Halting(id) = self.phase else {
            return None;
        };
        let streak = *self.failure_streaks.get(&id.in_first_item())?;
        (streak >= self.rules.max_isolated_failures?).then_some(streak)
    }

    /// Says in `failure` which step, item and job it is about.
    pub(super) fn attribute(&self, id: StepId, failure: Failure) -> Failure {
        let item = self
            .top
            .item(id)
            .map(|(_, item)| format!(" for {}", excerpt(&item.to_string(), 100)));
        let inherited = self.top.slot(id).ok().and_then(|slot| slot.job.as_deref());
        let named = named_job(&self.plan, &self.scope(id)).map(|job| text_of(&job).into_owned());
        Failure {
            message: format!(
                "{}{}: {}",
                self.plan.describe(id),
                item.unwrap_or_default(),
                failure.message
            ),
            step: Some(id),
            job_id: named
                .or(failure.job_id)
                .or_else(|| Some(text_of(inherited?).into_owned()))
                .or_else(|| self.awaited_job_id(id)),
            ..failure
        }
    }
}
