//! The report at the end of a run.

use serde_json::{Value, json};
use stepgraph_schema::model::{Action, Step};

use super::state::{Frame, Reach, Status};
use super::{Phase, Scheduler};
use crate::eval::Kept;
use crate::nodes::{CORRECT_THE_ENVELOPE, Delivery};
use crate::plan::nested;
use crate::{Failure, FailureKind, Report, StepId};

impl Scheduler {
    /// Ends the run at once, for a cause that belongs to no step.
    pub(super) fn stop(&mut self, cause: Failure) -> Box<Report> {
        self.cancel_flights(|_| true);
        let under_way = |id: &StepId| {
            self.top
                .slot(*id)
                .is_some_and(|slot| slot.status.is_active() && slot.items().is_none())
        };
        let cause = match self.top.ids().find(under_way) {
            Some(id) => self.attribute(id, cause),
            None => cause,
        };
        self.finish(Some(cause))
    }

    pub(super) fn finish(&mut self, stopped_by: Option<Failure>) -> Box<Report> {
        let in_doubt = self.in_doubt();
        let mut failures = self.failures(&in_doubt);
        let mut failure =
            stopped_by.or_else(|| self.decisive(&failures).map(|place| failures.remove(place)));
        if let Some(failure) = &mut failure {
            failure.needs_resend |= !in_doubt.is_empty();
        }
        let files =
            self.values_of(|action| matches!(action, Action::Download(_) | Action::Save(_)));
        let paths = files
            .iter()
            .filter_map(|file| file["output"].as_str())
            .map(str::to_owned)
            .collect();
        let result = match self.own_result().filter(|_| failure.is_none()) {
            Some(Ok(result)) => result,
            unmet => {
                failure = failure.or(unmet.and_then(Result::err));
                self.usual_result(files)
            }
        };
        self.phase = Phase::Finished;
        for id in std::mem::take(&mut self.timers)
            .into_iter()
            .map(|(_, id)| id)
        {
            self.set_status(id, Status::Idle);
        }
        Box::new(Report {
            result,
            failure,
            other_failures: failures,
            in_doubt,
            files: paths,
            elapsed: self.now.into(),
            sent: self.sent,
        })
    }

    fn in_doubt(&self) -> Vec<StepId> {
        let doubtful = |id: &StepId| {
            self.top
                .slot(*id)
                .is_some_and(|slot| slot.delivery() == Delivery::InDoubt)
        };
        self.top.ids().filter(doubtful).collect()
    }

    /// In step order, with one for each call in doubt.
    fn failures(&self, in_doubt: &[StepId]) -> Vec<Failure> {
        let failure_of = |id| match self.top.slot(id)? {
            slot if matches!(slot.status, Status::Failed(_)) => slot.failure.as_deref().cloned(),
            _ => in_doubt
                .binary_search(&id)
                .is_ok()
                .then(|| self.unanswered(id)),
        };
        self.top.ids().filter_map(failure_of).collect()
    }

    /// A call in doubt outranks everything, even under `onError: continue`.
    fn decisive(&self, failures: &[Failure]) -> Option<usize> {
        let halted = |failure: &Failure| {
            failure
                .step
                .is_some_and(|id| self.phase == Phase::Halting(id))
        };
        let fatal = |failure: &Failure| {
            let slot = failure.step.and_then(|id| self.top.slot(id));
            slot.is_some_and(|slot| slot.status == Status::Failed(Reach::Run))
        };
        let unknown = failures
            .iter()
            .position(|failure| failure.kind == FailureKind::Unknown);
        unknown
            .or_else(|| failures.iter().position(halted))
            .or_else(|| failures.iter().position(fatal))
    }

    fn own_result(&self) -> Option<Result<Value, Failure>> {
        let scope = self.scope(StepId::top(0));
        Some(
            match scope.optional(self.plan.pipeline().result.as_ref()?) {
                Ok(result) => Ok(result.unwrap_or_default().into_owned()),
                Err(absent) => {
                    let failure = Failure::new(
                        FailureKind::Failed,
                        format!("every step is done, but in `result`, {absent}"),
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

    fn usual_result(&self, files: Vec<Value>) -> Value {
        let pipeline = self.plan.pipeline();
        let mut content = last_content(&pipeline.steps, &self.top).unwrap_or_default();
        pipeline.output_format.apply(&mut content);
        if pipeline.plain {
            return content;
        }
        let mut result = json!({"response": {"content": null}, "downloads": null});
        result["response"]["content"] = content;
        result["downloads"] = files.into();
        result
    }

    fn values_of(&self, wanted: impl Fn(&Action) -> bool) -> Vec<Value> {
        let chosen = self
            .top
            .ids()
            .filter(|id| self.plan.step(*id).is_some_and(|step| wanted(&step.action)));
        chosen
            .filter_map(|id| self.top.around(id)?.values.get(id.position())?.as_ref())
            .map(Kept::to_value)
            .collect()
    }
}

/// The `content` of the last call that ran. In a for-each, that is a list with one for each item.
fn last_content(steps: &[Step], frame: &Frame) -> Option<Value> {
    let steps = steps.iter().zip(frame.slots.iter().zip(&frame.values));
    steps
        .rev()
        .find_map(|(step, (slot, value))| match (&step.action, slot.items()) {
            (Action::Call(_), _) => value.as_ref()?.field("content"),
            (_, Some(items)) => {
                let contents: Vec<_> = items
                    .frames
                    .iter()
                    .filter_map(|frame| last_content(nested(step), frame))
                    .collect();
                (!contents.is_empty()).then_some(Value::Array(contents))
            }
            _ => None,
        })
}
