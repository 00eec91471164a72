//! The steps of a paced run that wait for a server's limiter.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::state::{Checked, InternalError, Status};
use super::{MAX_IN_FLIGHT, Phase, Scheduler};
use crate::StepId;
use crate::nodes::{Pacing, Purpose};
use crate::time::Millis;

#[derive(Debug)]
pub(crate) struct PermitRequest {
    pub(crate) step: StepId,
    pub(crate) server: Arc<str>,
    pub(crate) purpose: Purpose,
    /// It belongs to a batch's row or to a for-each.
    pub(crate) is_bulk: bool,
    /// It would rather be deferred than wait out a long pause.
    pub(crate) detaches: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PermitAnswer {
    Granted {
        /// The server has accepted nothing for minutes, so a 429 uses up an attempt.
        is_exhausted: bool,
    },
    /// The step is left for a later resume.
    Deferred,
}

/// What the limiters have yet to hear.
#[derive(Debug, Default)]
pub(crate) struct PermitChanges {
    /// No step that asked before `requests` still waits.
    pub(crate) withdraws_earlier: bool,
    pub(crate) requests: Vec<PermitRequest>,
}

#[derive(Default)]
pub(super) struct Permits {
    /// Since when each step has waited.
    waiting: BTreeMap<StepId, Millis>,
    /// The permits of steps that have yet to be admitted.
    granted: BTreeMap<StepId, Pacing>,
}

impl PermitChanges {
    pub(crate) fn append(&mut self, later: &mut Self) {
        if std::mem::take(&mut later.withdraws_earlier) {
            self.withdraws_earlier = true;
            self.requests.clear();
        }
        self.requests.append(&mut later.requests);
    }
}

impl Scheduler {
    pub(super) fn await_permit(
        &mut self,
        step: StepId,
        server: Arc<str>,
        purpose: Purpose,
    ) -> Checked {
        self.permits.waiting.insert(step, self.now);
        self.permit_changes.requests.push(PermitRequest {
            step,
            server,
            purpose,
            is_bulk: self.is_bulk(step),
            detaches: self.policy.detach && self.phase == Phase::Running,
        });
        self.set_status(step, Status::Active)
    }

    fn is_bulk(&self, step: StepId) -> bool {
        self.policy.in_batch || step.item().is_some()
    }

    pub(super) fn awaits_permit(&self, step: StepId) -> bool {
        self.permits.waiting.contains_key(&step)
    }

    pub(super) fn awaits_any_permit(&self) -> bool {
        !self.permits.waiting.is_empty()
    }

    pub(super) fn answer_permit(&mut self, step: StepId, answer: PermitAnswer) -> Checked {
        let since = self.permits.waiting.remove(&step);
        let waited = self.now - since.ok_or(InternalError(step))?;
        let PermitAnswer::Granted { is_exhausted } = answer else {
            return self.set_status(step, Status::Parked);
        };
        let pacing = Pacing::Granted {
            waited,
            forgives_refusal: self.is_bulk(step) && !is_exhausted,
        };
        self.permits.granted.insert(step, pacing);
        self.wait_until(step, self.now)
    }

    /// What a step that is being admitted may do.
    pub(super) fn take_permit(&mut self, step: StepId) -> Pacing {
        match self.policy.paced || self.policy.in_batch {
            true => (self.permits.granted.remove(&step)).unwrap_or(Pacing::NeedsPermit),
            false => Pacing::Unpaced,
        }
    }

    pub(super) fn withdraw_permit_requests(&mut self) {
        self.permits = Permits::default();
        self.permit_changes = PermitChanges {
            withdraws_earlier: true,
            requests: Vec::new(),
        };
    }

    /// How many more requests may be in flight.
    pub(crate) fn room(&self) -> usize {
        MAX_IN_FLIGHT.saturating_sub(self.in_flight)
    }

    /// Whether the step has a request in flight, or a permit for one.
    pub(crate) fn uses_permit(&self, step: StepId) -> bool {
        self.current_request(step).is_some() || self.permits.granted.contains_key(&step)
    }

    pub(crate) fn is_active(&self, step: StepId) -> bool {
        (self.top.slot(step)).is_ok_and(|slot| slot.status.is_active())
    }
}
