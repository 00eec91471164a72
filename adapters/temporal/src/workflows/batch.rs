//! One batch: it gives its rows their turns, and remembers which have run.
//!
//! The workflow never ends, so Temporal never drops that memory.

use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{SyncWorkflowContext, WorkflowContext, WorkflowContextView, WorkflowResult};

use super::RowWorkflow;
use super::rows::{Outgoing, Rows};
use crate::ids;
use crate::messages::{Submission, TurnEnd, View};
use crate::packed::Packed;

#[workflow]
pub(crate) struct BatchWorkflow {
    id: String,
    rows: Rows,
    /// A message has come since the workflow last looked at the length of its history.
    has_grown: bool,
}

#[workflow_methods]
impl BatchWorkflow {
    #[init]
    fn new(_ctx: &WorkflowContextView, (id, rows): (String, Option<Packed<Rows>>)) -> Self {
        Self {
            id,
            rows: rows.unwrap_or_default().0.reloaded(),
            has_grown: false,
        }
    }

    #[run(name = "stepgraph.batch")]
    pub(crate) async fn run(ctx: &mut WorkflowContext<Self>) -> WorkflowResult<()> {
        loop {
            (ctx.wait_condition(|batch| batch.has_grown || batch.rows.has_outgoing())).await?;
            if ctx.continue_as_new_suggested() {
                let input = ctx.state(|batch| (batch.id.clone(), Some(Packed(batch.rows.clone()))));
                ctx.continue_as_new(input, Default::default())?;
            }
            let outgoing = ctx.state_mut(|batch| {
                batch.has_grown = false;
                batch.rows.take_outgoing()
            });
            join_all(outgoing.into_iter().map(|message| send(ctx, message))).await;
        }
    }

    /// Gives the reason if it is refused.
    #[update]
    pub(crate) fn submit(
        &mut self,
        _ctx: &mut SyncWorkflowContext<Self>,
        submission: Packed<Submission>,
    ) -> Option<String> {
        self.rows().submit(submission.0).err()
    }

    #[update]
    pub(crate) fn cancel(
        &mut self,
        _ctx: &mut SyncWorkflowContext<Self>,
        reload: bool,
    ) -> Packed<View> {
        self.rows().cancel(reload);
        Packed(self.rows.view(None))
    }

    #[signal]
    pub(crate) fn end_turn(&mut self, _ctx: &mut SyncWorkflowContext<Self>, end: TurnEnd) {
        self.rows().end_turn(end);
    }

    /// The workflow of this row was ended from outside during this turn.
    #[signal]
    pub(crate) fn lose_row(&mut self, _ctx: &mut SyncWorkflowContext<Self>, row: (String, u64)) {
        self.rows().lose_row(&row.0, row.1, true);
    }

    /// A submitter has seen the batch end, so the next redo of a row is a new one.
    #[signal]
    pub(crate) fn forget_redos(&mut self, _ctx: &mut SyncWorkflowContext<Self>) {
        self.rows().forget_redos();
    }

    #[query]
    pub(crate) fn view(&self, _ctx: &WorkflowContextView, since: Option<u64>) -> Packed<View> {
        Packed(self.rows.view(since))
    }
}

impl BatchWorkflow {
    fn rows(&mut self) -> &mut Rows {
        self.has_grown = true;
        &mut self.rows
    }
}

async fn send(ctx: &WorkflowContext<BatchWorkflow>, (key, message): (String, Outgoing)) {
    let row = ctx.external_workflow(ctx.state(|batch| ids::row(&batch.id, &key)), None);
    let options = Default::default();
    let (number, sent, has_begun) = match message {
        Outgoing::Start(turn) => {
            let number = turn.number;
            let sent = row.signal(RowWorkflow::start_turn, *turn, options).await;
            (number, sent, false)
        }
        Outgoing::Stop(number) => {
            let sent = row.signal(RowWorkflow::stop_turn, number, options).await;
            (number, sent, true)
        }
    };
    if sent.is_err() {
        ctx.state_mut(|batch| batch.rows().lose_row(&key, number, has_begun));
    }
}
