//! Reads a batch and its rows from their workflows.

use std::io::Cursor;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use stepgraph_engine::{Failure, Recording, RowOutcome, RowState};
use stepgraph_live::internal::{RowEnd, RowRecord};
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{
    Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowHandle,
};
use tokio::time::timeout;

use super::MAX_REQUESTS;
use crate::messages::{RowDetails, RowId, RowView, View};
use crate::worker::read_journal;
use crate::workflows::{BatchWorkflow, RowWorkflow};
use crate::{Cluster, ids, invalid};

const RESULT_TIMEOUT: Duration = Duration::from_secs(3);
const LOST: &str = "its workflow was ended from outside; if it had a job, that may still be on \
    the server, so look before you redo the row";

/// The batch `id`, on the queue that `cluster` names.
#[derive(Debug)]
pub(super) struct Reader {
    pub(super) cluster: Cluster,
    pub(super) id: String,
    /// How many rows were read whose histories Temporal has dropped.
    pub(super) dropped: usize,
}

impl Reader {
    pub(super) fn new(cluster: &Cluster, id: &str) -> Result<Self, Failure> {
        ids::check_batch_id(id)?;
        Ok(Self {
            cluster: cluster.clone(),
            id: id.into(),
            dropped: 0,
        })
    }

    pub(super) fn workflow(&self) -> WorkflowHandle<Client, BatchWorkflow> {
        (self.cluster.client).get_workflow_handle(ids::batch(&self.id))
    }

    /// The batch's task queue, unless there is no such batch.
    pub(super) async fn queue(&self) -> Result<Option<String>, Failure> {
        let Some(found) = self.describe(ids::batch(&self.id)).await? else {
            return Ok(None);
        };
        if found.status() != WorkflowExecutionStatus::Running {
            return Err(self.ended());
        }
        Ok(Some(found.task_queue().into()))
    }

    fn ended(&self) -> Failure {
        let message = format!(
            "the workflow of the batch `{}` was ended, so it is not known which rows have run",
            self.id
        );
        invalid(message).advise("Another batch id would submit every row anew. Nothing was sent.")
    }

    async fn describe(&self, id: String) -> Result<Option<WorkflowExecutionDescription>, Failure> {
        let workflow = self.cluster.client.get_workflow_handle::<RowWorkflow>(id);
        match workflow.describe(Default::default()).await {
            Ok(found) => Ok(Some(found)),
            Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
            Err(WorkflowInteractionError::Rpc(status)) => Err(self.cluster.failure(&status)),
            Err(error) => Err(self.cluster.failure(&error)),
        }
    }

    pub(super) async fn view(&self, since: Option<u64>) -> Result<View, Failure> {
        let workflow = self.workflow();
        let query = || workflow.query(BatchWorkflow::view, since, Default::default());
        let view = self.cluster.answer(query).await?;
        Ok(view.ok_or_else(|| self.ended())?.0)
    }

    /// Frees the places of the rows whose workflows were ended from outside.
    pub(super) async fn report_lost_rows(&self) -> Result<(), Failure> {
        self.queue().await?;
        let rows = self.view(None).await?.rows.into_iter();
        for RowView { key, entry, .. } in rows.filter(|row| row.is_active) {
            let found = self.describe(ids::row(&self.id, &key)).await?;
            if found.is_none_or(|found| found.status() != WorkflowExecutionStatus::Running) {
                let (workflow, row) = (self.workflow(), (key, entry.version));
                let sent = workflow.signal(BatchWorkflow::lose_row, row, Default::default());
                sent.await.map_err(|error| self.cluster.failure(&error))?;
            }
        }
        Ok(())
    }

    /// Asks the workflows of the rows that `has_details` picks, and with `journals` reads the
    /// journals of the failed ones.
    pub(super) async fn records(
        &mut self,
        rows: Vec<RowView>,
        has_details: impl Fn(&RowView) -> bool,
        journals: bool,
    ) -> Result<Vec<RowRecord>, Failure> {
        let read = |row| self.record(has_details(&row), journals, row);
        let reading = stream::iter(rows).map(read).buffered(MAX_REQUESTS);
        let read: Vec<_> = reading.try_collect().await?;
        self.dropped += read.iter().filter(|(_, is_dropped)| *is_dropped).count();
        Ok(read.into_iter().map(|(record, _)| record).collect())
    }

    async fn record(
        &self,
        has_details: bool,
        journals: bool,
        row: RowView,
    ) -> Result<(RowRecord, bool), Failure> {
        let RowView { key, entry, .. } = row;
        let is_open = row.is_active || row.is_queued;
        let (batch, state) = (self.id.clone(), entry.outcome.state);
        let id = RowId { batch, key };
        let has_details = has_details && !entry.digest.is_empty();
        let details = match has_details {
            true => {
                self.details(&id, state == RowState::Done && !is_open)
                    .await?
            }
            false => None,
        };
        let is_dropped = has_details && details.is_none() && state == RowState::Done;
        let mut record = RowRecord {
            key: id.key.clone(),
            place: entry.place,
            input: Default::default(),
            outputs: Vec::new(),
            is_changed: entry.place.is_some()
                && (is_open || state != RowState::Pending)
                && entry.digest != entry.sheet_digest,
            digest: entry.digest,
            is_redone: row.is_redone,
            is_open,
            end: RowOutcome::PENDING.into(),
            journal: None,
        };
        if let Some(details) = details {
            (record.input, record.outputs) = (details.cells, details.outputs);
            record.end = details.end;
            if !is_open && (details.is_abridged || journals && state == RowState::Failed) {
                let journal = read_journal(&self.cluster, &id, details.journal_len).await?;
                if details.is_abridged {
                    complete(&mut record.end, &journal);
                }
                record.journal = Some(journal).filter(|_| journals);
            }
        }
        record.end.outcome = entry.outcome;
        if is_open {
            (record.end.outcome, record.end.error) = (RowOutcome::RUNNING, None);
        } else if entry.is_lost && state != RowState::Done {
            record.end.error = Some(LOST.into());
        }
        if record.end.outcome.state != RowState::Done {
            record.end.result = None;
        }
        Ok((record, is_dropped))
    }

    async fn details(&self, id: &RowId, is_done: bool) -> Result<Option<RowDetails>, Failure> {
        let workflow = ids::row(&id.batch, &id.key);
        let workflow = self
            .cluster
            .client
            .get_workflow_handle::<RowWorkflow>(workflow);
        // The result costs no worker a replay. A row that could be retried has none yet.
        if is_done
            && let Ok(Ok(details)) =
                timeout(RESULT_TIMEOUT, workflow.get_result(Default::default())).await
        {
            return Ok(Some(details));
        }
        let query = || workflow.query(RowWorkflow::details, (), Default::default());
        self.cluster.answer(query).await
    }
}

/// Takes the files and the result, which were too large for a payload, from a replay.
fn complete(end: &mut RowEnd, journal: &str) {
    let recording = Recording::read(Cursor::new(journal));
    match recording.and_then(|run| run.replay_low_memory(false)) {
        Ok(replayed) => {
            let report = replayed.report();
            end.files = report.map(|report| report.files.clone());
            end.result = report.map(|report| report.display_result().to_string());
        }
        Err(cause) => end.error = Some(format!("its result cannot be read: {cause}")),
    }
}
