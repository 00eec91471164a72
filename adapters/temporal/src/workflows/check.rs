//! Asks one worker whether it could run a batch.

use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult};

use crate::cluster::WORKER_TIMEOUT;
use crate::messages::{Check, Checked};
use crate::worker::Activities;

#[workflow]
#[derive(Default)]
pub(crate) struct CheckWorkflow;

#[workflow_methods]
impl CheckWorkflow {
    #[run(name = "stepgraph.check")]
    pub(crate) async fn run(
        ctx: &mut WorkflowContext<Self>,
        check: Check,
    ) -> WorkflowResult<Checked> {
        // A short time, since the task may go to a worker that has just died.
        let options = ActivityOptions::start_to_close_timeout(WORKER_TIMEOUT / 4);
        Ok((ctx.execute_activity(Activities::check, check, options)).await?)
    }
}
