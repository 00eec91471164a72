//! Where each step stands, for whoever looks at a journal.

use super::Scheduler;
use super::state::{Slot, Status};
use crate::eval::text_of;
use crate::nodes::Delivery;
use crate::plan::Kind;
use crate::{RunStatus, StepId, StepState, StepStatus};

impl Scheduler {
    pub(crate) fn status(&self) -> RunStatus {
        let steps = self.top.slots();
        RunStatus {
            started: self.started.and_then(|started| started.system_time()),
            steps: steps.map(|(id, slot)| self.step_status(id, slot)).collect(),
            jobs: self.open_jobs(!self.top.is_complete()),
            doubts: self.doubts(),
        }
    }

    fn step_status(&self, id: StepId, slot: &Slot) -> StepStatus {
        let state = match slot.status {
            Status::Done => StepState::Done,
            Status::Skipped => StepState::Skipped,
            _ if slot.is_cancelled => StepState::Cancelled,
            _ if slot.delivery() == Delivery::InDoubt => StepState::Unknown,
            Status::Failed(_) => StepState::Failed,
            _ if slot.attempts > 0 || slot.items().is_some() => StepState::Running,
            _ => StepState::Pending,
        };
        let kind = self.plan.step(id).map(Kind::of);
        let value = self
            .top
            .value(id)
            .filter(|_| matches!(kind, Some(Kind::Download | Kind::Save)));
        let job = slot.job.as_deref().map(|job| text_of(job).into_owned());
        StepStatus {
            step: id,
            state,
            job_id: slot.task_id().map(str::to_owned).or(job),
            file: value.and_then(|value| Some(value.json().parse()["output"].as_str()?.to_owned())),
            error: (slot.failure.as_ref())
                .filter(|_| matches!(slot.status, Status::Failed(_)))
                .map(|failure| failure.message.clone()),
        }
    }
}
