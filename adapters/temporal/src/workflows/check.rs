//! Asks one worker whether it could run a batch.

use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{LocalActivityOptions, WorkflowContext, WorkflowResult};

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
        // A local activity needs none of the places that rows may have filled.
        let options = LocalActivityOptions::builder().schedule_to_close_timeout(WORKER_TIMEOUT);
        Ok((ctx.execute_local_activity(Activities::check, check, options.build())).await?)
    }
}
