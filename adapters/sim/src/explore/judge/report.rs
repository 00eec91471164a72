//! The checks on every report: no job is forgotten, and no call is in doubt without need.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use stepgraph_engine::{Failure, FailureKind, Report, StepId};

use super::{Judge, Knowledge};
use crate::explore::fault_injection::site;
use crate::explore::invariant::{Checked, Invariant};
use crate::explore::process::Process;
use crate::explore::server::Origin;

/// How long a call in flight is promised for its reply after a first signal.
const SIGNAL_GRACE: Duration = Duration::from_secs(5);

/// A report's failures that belong to a step.
pub(super) struct Failures<'a>(pub(super) BTreeMap<StepId, &'a Failure>);

impl<'a> Failures<'a> {
    pub(super) fn of(report: &'a Report) -> Self {
        let all = report.failure.iter().chain(&report.other_failures);
        let by_step = all.filter_map(|failure| Some((failure.step?, failure)));
        Self(by_step.collect())
    }

    /// The for-each items that have a failure, each with its step's index.
    pub(super) fn items(&self) -> BTreeSet<(usize, Option<usize>)> {
        let steps = self.0.keys();
        steps.map(|step| (step.index(), step.item())).collect()
    }
}

impl Judge<'_> {
    pub(in crate::explore) fn check_report(
        &mut self,
        now: Duration,
        process: &Process,
        report: &Report,
    ) -> Checked {
        self.check_doubts(now, process, report)?;
        self.check_jobs(report)
    }

    fn check_doubts(&mut self, now: Duration, process: &Process, report: &Report) -> Checked {
        let was_stopped = process.stop_at.is_some_and(|stop| stop <= now);
        let journal_failed_at = process.write_failed_at.filter(|_| process.has_lost_records);
        let drain = process.drain_at.into_iter().chain(journal_failed_at).min();
        let grace_end = drain.map(|drain| drain.saturating_add(SIGNAL_GRACE));
        for (step, due) in std::mem::take(&mut self.awaited) {
            let is_late = due.is_none_or(|due| grace_end.is_some_and(|end| due > end));
            if is_late || was_stopped {
                self.uncertain.insert(step);
            }
        }
        let mut in_doubt = report.in_doubt.iter();
        match in_doubt.find(|step| !self.uncertain.contains(step)) {
            Some(step) => Invariant::NoNeedlessDoubt.fail(format!(
                "step {step} is in doubt, though its outcome was known or about to be"
            )),
            None => Ok(()),
        }
    }

    fn check_jobs(&self, report: &Report) -> Checked {
        let failures = Failures::of(report);
        let in_doubt: BTreeSet<_> = report.in_doubt.iter().collect();
        for (step, jobs) in &self.jobs {
            let is_in_doubt = in_doubt.contains(step) && report.failure.is_some();
            let is_hidden = jobs.values().any(|job| match job.known {
                Knowledge::Nothing => !is_in_doubt || !report.is_resumable(),
                Knowledge::Error => !is_in_doubt && !self.has_failed(*step, report, &failures),
                _ => false,
            });
            if is_hidden {
                let detail = format!("step {step} ran without a result, and the report hides it");
                return Invariant::NoForgottenJob.fail(detail);
            }
        }
        let named: BTreeSet<_> = report.jobs.iter().map(|job| job.step).collect();
        for (step, pending) in self.uncollected_jobs(&failures) {
            let problem = if !self.is_named(step, &named) {
                "the report does not name it"
            } else if !report.is_resumable() {
                "the journal is not kept"
            } else {
                continue;
            };
            return Invariant::NoForgottenJob.fail(format!(
                "the job of step {step} still waits for step {pending}, and {problem}"
            ));
        }
        Ok(())
    }

    /// A resume that stops early lists only the failures that it has reached again.
    fn has_failed(&self, step: StepId, report: &Report, failures: &Failures<'_>) -> bool {
        failures.0.contains_key(&step) || (report.failure.is_some() && report.is_resumable())
    }

    /// A job may also be named by the newer id that a safe call got for it, and a call that only
    /// fetches the result of an earlier job by that job.
    fn is_named(&self, submit: StepId, named: &BTreeSet<StepId>) -> bool {
        let baseline = self.baseline;
        let mut collectors = baseline.collectors.get(&submit).into_iter().flatten();
        let mut safe_calls = named.iter().filter(|step| !self.declared.is_submit(**step));
        named.contains(&submit)
            || safe_calls.any(|step| baseline.all_sources(*step).contains(&submit))
            || (!collectors.any(|step| self.declared.is_poll(*step))
                && !baseline.all_sources(submit).is_disjoint(named))
    }

    /// Pairs of a submit whose job lives on at the server, and a step that has yet to collect it.
    pub(super) fn uncollected_jobs(&self, failures: &Failures<'_>) -> Vec<(StepId, StepId)> {
        let failed_items = failures.items();
        let is_pending = |step: &StepId| {
            let was_left_out = self.announced.is_in_finished_for_each(*step)
                && !failed_items.contains(&(step.index(), step.item()));
            !self.announced.is_finished(*step) && !was_left_out
        };
        let mut pairs = Vec::new();
        for (submit, jobs) in &self.jobs {
            let is_known_as = |known| jobs.values().any(|job| job.known == known);
            if is_known_as(Knowledge::RunningTask) {
                pairs.push((*submit, *submit));
            } else if is_known_as(Knowledge::FinalResult) && self.announced.done.contains(submit) {
                let collectors = self.baseline.collectors.get(submit).into_iter().flatten();
                let mut pending = Vec::new();
                for collector in collectors {
                    match self.actual_collector(*submit, *collector) {
                        Some(step) if self.saw_job_fail(step) => {
                            pending.clear();
                            break;
                        }
                        Some(step) => pending.extend(Some(step).filter(is_pending)),
                        None if self.may_be_skipped(*collector) => {}
                        None => match self.collector_in_moved_item(*submit, *collector) {
                            Some(step) => pending.extend(Some(step).filter(is_pending)),
                            None => pending.push(*submit),
                        },
                    }
                }
                pairs.extend(pending.into_iter().map(|step| (*submit, step)));
            }
        }
        pairs
    }

    /// The step that collects the job in place of the baseline's `collector`. In a for-each over
    /// the results of another, items move up when one of those has failed. It is then `None`
    /// until some item asks about the job.
    fn actual_collector(&self, submit: StepId, collector: StepId) -> Option<StepId> {
        let may_have_moved = !self.follows_baseline
            && submit.item().is_some()
            && collector.item().is_some()
            && submit.index() != collector.index();
        match may_have_moved {
            true => self.askers.get(&(submit, site(collector))).copied(),
            false => Some(collector),
        }
    }

    /// A moved item may ask for its job by an id that the baseline knows as another item's. An
    /// earlier step of the item then shows which job it has.
    fn collector_in_moved_item(&self, submit: StepId, collector: StepId) -> Option<StepId> {
        let position = collector.nested()?;
        let mut sites = (0..position).map(|earlier| (collector.index(), Some(earlier)));
        let asker = sites.find_map(|site| self.askers.get(&(submit, site)))?;
        let (index, item) = (asker.index(), asker.item()?);
        StepId::parse(&format!("{index}[{item}].{position}"))
    }

    /// The envelope's `when` has skipped the for-each of `step`, or something in it.
    fn may_be_skipped(&self, step: StepId) -> bool {
        let mut skipped = self.announced.skipped.iter();
        skipped.any(|skipped| skipped.index() == step.index())
    }

    /// The step failed on the server's own word, and not on an injected fault.
    fn saw_job_fail(&self, step: StepId) -> bool {
        let response = self.last_responses.get(&step);
        self.announced.failures.get(&step) == Some(&FailureKind::Failed)
            && response.is_some_and(|response| response.origin == Origin::Script)
    }
}
