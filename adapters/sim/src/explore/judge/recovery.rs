//! The check on a resume without faults: it leaves no dead end.

use std::collections::BTreeSet;

use stepgraph_engine::{Failure, FailureKind, Report, StepId};

use super::Judge;
use super::report::Failures;
use crate::explore::invariant::{Checked, Invariant};
use crate::explore::server::Origin;

/// This many calls in doubt may stop a run, and with it the items that have none.
pub(super) const MAX_DOUBTS: usize = 10;

impl Judge<'_> {
    /// Checks that each failure in `report` has a cause that a resume cannot remove.
    pub(in crate::explore) fn check_recovery(&self, report: &Report) -> Checked {
        let failures = Failures::of(report);
        let uncollected = self.uncollected_jobs(&failures);
        let awaited: BTreeSet<_> = uncollected.iter().map(|(_, step)| *step).collect();
        let is_tolerated = |step: &StepId| self.announced.tolerated.contains(step);
        let mut tolerated = failures.0.keys().filter(|step| is_tolerated(step));
        // A tolerated step has no value, so the steps that read it may fail too.
        let lacks_a_value = tolerated.any(|step| {
            let last = self.last_responses.get(step);
            self.is_final(*step, report) || last.is_some_and(|last| last.origin == Origin::Script)
        });
        for (step, failure) in &failures.0 {
            let is_excused = self.is_final(*step, report)
                || (is_tolerated(step) && !awaited.contains(step))
                || (self.failed_on_values(*step, failure)
                    && (lacks_a_value || !self.baseline.is_done(*step)));
            if !is_excused {
                return Invariant::NoDeadEnd.fail(format!("it still says: {failure}"));
            }
        }
        if failures.0.is_empty() {
            if let Some(failure) = report.failure.as_ref().filter(|_| self.baseline.succeeded) {
                return Invariant::NoDeadEnd.fail(format!("it still says: {failure}"));
            }
            if let Some((step, _)) = uncollected.first() {
                return Invariant::NoDeadEnd.fail(format!("the job of step {step} is left over"));
            }
        }
        self.check_other_items(report, &failures)
    }

    /// The step may not be sent again, or the script itself has just kept it from finishing.
    fn is_final(&self, step: StepId, report: &Report) -> bool {
        let last = self.last_responses.get(&step);
        report.in_doubt.contains(&step)
            || self.answered_with_error.contains(&step)
            || last.is_some_and(|last| last.is_recent && last.origin == Origin::Script)
    }

    /// The step failed on what it read, and not on an injected fault.
    fn failed_on_values(&self, step: StepId, failure: &Failure) -> bool {
        let last = self.last_responses.get(&step);
        // After a crash, its last response may be from an attempt that the journal has lost.
        let lacks_a_step = failure.message.ends_with("that step was skipped");
        last.is_none_or(|last| {
            failure.kind == FailureKind::Failed && (lacks_a_step || last.origin != Origin::Injected)
        })
    }

    /// An item that is held back must not keep the other items of its for-each from finishing.
    fn check_other_items(&self, report: &Report, failures: &Failures<'_>) -> Checked {
        let was_sent = |step| {
            self.last_responses
                .get(step)
                .is_some_and(|last| last.is_recent)
        };
        let may_have_stopped = failures.0.keys().any(was_sent) || failures.0.len() >= MAX_DOUBTS;
        if may_have_stopped || !self.follows_baseline || !self.baseline.succeeded {
            return Ok(());
        }
        let failed_items = failures.items();
        let held_back: BTreeSet<_> = report.in_doubt.iter().map(|step| step.index()).collect();
        let unfinished = self.baseline.announced.done.iter().find(|step| {
            step.item().is_some()
                && held_back.contains(&step.index())
                && !failed_items.contains(&(step.index(), step.item()))
                && !self.announced.is_finished(**step)
        });
        unfinished.map_or(Ok(()), |step| {
            Invariant::NoDeadEnd.fail(format!(
                "step {step} is left undone for another item's sake"
            ))
        })
    }
}
