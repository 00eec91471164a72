//! The check on calls with a key or a lookup: once the faults stop, none stays in doubt.

use std::collections::BTreeSet;
use std::time::Duration;

use stepgraph_engine::{Doubt, Report, StepId};

use super::Judge;
use super::recovery::MAX_DOUBTS;
use super::report::Failures;
use crate::explore::invariant::{Checked, Invariant};
use crate::explore::keyed_jobs::KeyedJobs;
use crate::explore::server::Origin;
use crate::explore::wall_clock::WallClock;

/// What keys and lookups had to do in a trial.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeyUse {
    /// A call with an idempotency key was sent.
    pub keyed_call: bool,
    /// A call with a lookup was sent.
    pub searchable_call: bool,
    /// A lookup was sent.
    pub lookup: bool,
    /// The server dropped a repeat, and its reply settled a doubt.
    pub settled_by_key: bool,
    /// A lookup found a job.
    pub found_by_lookup: bool,
    /// A call was sent again after a lookup had found nothing.
    pub resent_after_lookup: bool,
    /// A call stayed in doubt, since its key had expired or the clock had gone back.
    pub expired_key: bool,
}

impl Judge<'_> {
    /// Checks the report of a resume without faults, which began once the server had settled.
    pub(in crate::explore) fn check_settled(
        &mut self,
        now: Duration,
        clock: &WallClock,
        server: &KeyedJobs,
        report: &Report,
    ) -> Checked {
        let failures = Failures::of(report);
        let in_doubt: BTreeSet<_> = report.in_doubt.iter().copied().collect();
        let is_script_fault = |step: &StepId| {
            let last = self.last_responses.get(step);
            last.is_some_and(|last| last.is_recent && last.origin == Origin::Script)
        };
        // A new failure stops the run before every doubt has had its turn.
        let stops_run = |step: &StepId| {
            !self.announced.tolerated.contains(step)
                && (!in_doubt.contains(step) || is_script_fault(step))
        };
        if failures.0.keys().any(stops_run) || failures.0.len() >= MAX_DOUBTS {
            return Ok(());
        }
        let open = report
            .doubts
            .iter()
            .filter(|doubt| !is_script_fault(&doubt.step));
        for Doubt { step, key, .. } in open.collect::<Vec<_>>() {
            let Some(call) = self.declared.call(*step) else {
                continue;
            };
            let tried_at = self.first_tried.get(step).copied().unwrap_or_default();
            let has_valid_key = call.idempotency_key.as_ref().is_some_and(|key| {
                let age = clock.real_time(now).saturating_sub(tried_at);
                age < key.valid && clock.set_back_at.is_none_or(|back| back < tried_at)
            });
            let means = match &call.lookup {
                Some(lookup) if lookup.resend => "its lookup has `resend`",
                Some(_) if key.as_ref().is_some_and(|key| server.has_job(key)) => {
                    "the server lists its job"
                }
                _ if has_valid_key => "its key is valid",
                _ => {
                    self.key_use.expired_key |= call.idempotency_key.is_some();
                    continue;
                }
            };
            return Invariant::ExactlyOnce.fail(format!("step {step} is in doubt, though {means}"));
        }
        Ok(())
    }
}
