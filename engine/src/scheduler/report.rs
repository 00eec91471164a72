//! The report at the end of a run.

use serde_json::{Value, json};
use stepgraph_schema::model::{Action, Step};

use super::state::{FailureScope, Frame, Slot, Status};
use super::{Phase, Scheduler};
use crate::eval::LazyJson;
use crate::nodes::CORRECT_THE_ENVELOPE;
use crate::plan::nested;
use crate::rules::Rules;
use crate::{Failure, FailureKind, Report, StepId};

impl Scheduler {
    /// Ends the run at once, for a cause that belongs to no step.
    pub(super) fn stop(&mut self, cause: Failure) -> Box<Report> {
        let cause = self
            .cancel_requests(|_| true)
            .map_or_else(Into::into, |()| cause);
        // The last reply came while the run was draining, so there is a result to give.
        if matches!(cause.kind, FailureKind::Interrupted(_)) && self.top.is_complete() {
            return self.finish(None);
        }
        let is_working = |(_, slot): &(_, &Slot)| slot.status.is_active() && slot.items().is_none();
        let cause = match self.top.slots().find(is_working) {
            Some((id, _)) => self.attribute(id, cause),
            None => cause,
        };
        self.finish(Some(cause))
    }

    pub(super) fn finish(&mut self, stopped_by: Option<Failure>) -> Box<Report> {
        let doubts = self.doubts();
        let in_doubt: Vec<_> = doubts.iter().map(|doubt| doubt.step).collect();
        let mut failures = self.failures(&in_doubt);
        let mut failure = stopped_by.or_else(|| {
            self.main_failure(&failures)
                .map(|place| failures.remove(place))
        });
        if self.phase == Phase::Running && self.top.active > 0 {
            let pending = || {
                Failure::new(
                    FailureKind::Pending,
                    "the run was left waiting for its jobs",
                )
            };
            failure.get_or_insert_with(pending);
        }
        let files =
            self.values_of(|action| matches!(action, Action::Download(_) | Action::Save(_)));
        let paths = files
            .iter()
            .filter_map(|file| Some(file.parse()["output"].as_str()?.to_owned()))
            .collect();
        let result = self.result(&mut failure, &failures, files);
        let jobs = match (&failure, failures.is_empty()) {
            (None, true) => Vec::new(),
            _ => self.open_jobs(failure.is_some()),
        };
        if let Some(failure) = &mut failure {
            failure.needs_resend |= !in_doubt.is_empty();
            if let (None, None, [job]) = (failure.step, &failure.job_id, jobs.as_slice()) {
                failure.job_id.clone_from(&job.id);
            }
            if let Some(streak) = self.halting_streak() {
                failure.message += &format!("; {streak} items in a row failed, so the run stopped");
            }
        }
        let can_retry = |failure: &Failure| {
            (failure.step).is_some_and(|id| self.can_retry(id, !jobs.is_empty()))
        };
        let resumable = self.sent && (failure.is_some() || failures.iter().any(can_retry));
        let resumable = resumable || !jobs.is_empty();
        self.phase = Phase::Finished;
        for (_, id) in std::mem::take(&mut self.timers) {
            // The run is over, so a step that cannot be found changes nothing.
            let _ = self.set_status(id, Status::Idle);
        }
        let mut report = Box::new(Report {
            result: Value::Null,
            unparsed_result: Some(result),
            failure,
            other_failures: failures,
            in_doubt,
            doubts,
            cancelled: Vec::new(),
            jobs,
            files: paths,
            elapsed: self.now.into(),
            sent: self.sent,
            resumable,
            has_started: self.top.slots().any(|(_, slot)| slot.has_started()),
        });
        if !self.retention.defers_result {
            report.parse_result();
        }
        report
    }

    /// In step order, with one for each call in doubt.
    fn failures(&self, in_doubt: &[StepId]) -> Vec<Failure> {
        let failure_of = |(id, slot): (StepId, &Slot)| match slot.status {
            Status::Failed(_) => slot.failure.as_deref().cloned(),
            // Its key or its lookup will settle it in a later resume.
            Status::Parked => None,
            _ => in_doubt
                .binary_search(&id)
                .is_ok()
                .then(|| self.unanswered(id)),
        };
        self.top.slots().filter_map(failure_of).collect()
    }

    /// A call in doubt outranks everything, even under `onError: continue`.
    fn main_failure(&self, failures: &[Failure]) -> Option<usize> {
        let halted = |failure: &Failure| {
            failure
                .step
                .is_some_and(|id| self.phase == Phase::Halting(id))
        };
        let fatal = |failure: &Failure| {
            let slot = failure.step.and_then(|id| self.top.slot(id).ok());
            slot.is_some_and(|slot| slot.status == Status::Failed(FailureScope::Run))
        };
        let unknown = failures
            .iter()
            .position(|failure| failure.kind == FailureKind::Unknown);
        unknown
            .or_else(|| failures.iter().position(halted))
            .or_else(|| failures.iter().position(fatal))
    }

    /// A `result` that lacks a value becomes the run's `failure`.
    fn result(
        &self,
        failure: &mut Option<Failure>,
        others: &[Failure],
        files: Vec<LazyJson>,
    ) -> LazyJson {
        match self.own_result().filter(|_| failure.is_none()) {
            Some(Ok(result)) => result,
            unmet => {
                *failure = failure.take().or(unmet.and_then(Result::err));
                self.usual_result(files, if failure.is_none() { others } else { &[] })
            }
        }
    }

    fn own_result(&self) -> Option<Result<LazyJson, Failure>> {
        let scope = self.scope(StepId::top(0));
        Some(
            match scope.optional_lazy(self.plan.pipeline().result.as_ref()?) {
                Ok(result) => Ok(result.unwrap_or_else(|| Value::Null.into())),
                Err(missing) => {
                    let failure = Failure::new(
                        FailureKind::Failed,
                        format!("every step is done, but in `result`, {missing}"),
                    );
                    let last = StepId::top(self.top.slots.len().saturating_sub(1));
                    let job_id = self.attribute(last, failure.clone()).job_id;
                    Err(Failure {
                        job_id,
                        ..failure.advise(CORRECT_THE_ENVELOPE)
                    })
                }
            },
        )
    }

    fn usual_result(&self, files: Vec<LazyJson>, tolerated: &[Failure]) -> LazyJson {
        let pipeline = self.plan.pipeline();
        let format = |content: &mut Value| pipeline.output_format.apply(content);
        let content = match last_content(&pipeline.steps, &self.top, self.rules) {
            None => Value::Null.into(),
            Some(LazyJson::Object(fields)) => LazyJson::edited_object(fields.to_vec(), format),
            Some(small @ (LazyJson::Parsed(_) | LazyJson::Packed(_))) => {
                let mut content = small.to_value();
                format(&mut content);
                content.into()
            }
            Some(list_or_text) => list_or_text,
        };
        if pipeline.plain {
            return content;
        }
        let mut result = vec![
            ("response", LazyJson::object([("content", content)])),
            ("downloads", LazyJson::List(files.into())),
        ];
        if !tolerated.is_empty() {
            let failures: Value = tolerated.iter().map(failure_json).collect();
            result.push(("failures", failures.into()));
        }
        LazyJson::object(result)
    }

    fn values_of(&self, wanted: impl Fn(&Action) -> bool) -> Vec<LazyJson> {
        let chosen = self
            .top
            .ids()
            .filter(|id| self.plan.step(*id).is_some_and(|step| wanted(&step.action)));
        chosen
            .filter_map(|id| Some(self.top.value(id)?.json().clone()))
            .collect()
    }
}

/// An entry of the result's `failures`, with the keys of the command line's JSON error.
fn failure_json(failure: &Failure) -> Value {
    json!({
        "kind": failure.kind.name(),
        "message": failure.message,
        "step": failure.step.map(StepId::index),
        "item": failure.step.and_then(StepId::item),
        "jobId": failure.job_id,
    })
}

/// The `content` of the last call that ran. In a for-each, that is a list with one for each item.
fn last_content(steps: &[Step], frame: &Frame, rules: &Rules) -> Option<LazyJson> {
    let steps = steps.iter().zip(frame.slots.iter().zip(&frame.values));
    steps
        .rev()
        .find_map(|(step, (slot, value))| match (&step.action, slot.items()) {
            (Action::Call(_), _) => value.as_ref()?.json().field("content"),
            (_, Some(items)) => {
                let contents: Vec<_> = items
                    .frames
                    .iter()
                    .filter(|frame| !frame.is_omitted(rules))
                    .filter_map(|frame| Some(last_content(nested(step), frame, rules)?.packed()))
                    .collect();
                (!contents.is_empty()).then(|| LazyJson::List(contents.into()))
            }
            _ => None,
        })
}
